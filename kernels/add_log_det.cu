// sums[sample] += log(det[G(to), tangents] / √det(G(from)ᵀG(from))), in f64, by elimination with row pivots.
// It adds −∞ for a determinant that is not positive, and NaN for an input that is not finite or is collinear.
//
// Shapes: from and to are samples × n, and tangents samples × n × (n − symmetries), for n coordinates.
// Threads: persistent blocks take as many samples at a time as they have a thread for each column of. Every
// thread finds each pivot for itself, which costs less than its share of the elimination and leaves one
// barrier a step. Shared memory: 8·n² bytes for each matrix. Where one does not fit, the block's part of
// `scratch` holds it.
#include "symmetries.cuh"

struct AddLogDet {
    double* sums;
    const float* from;
    const float* to;
    const float* tangents;
    double* scratch;  // or null
    double collinear;
    Symmetries symmetries;
    int samples;
};

// log det(GᵀG), or NaN. With the frame centred, GᵀG is `atoms`·I beside the inertia tensor RᵀR.
DEVICE double log_gram_determinant(const float* frame, Symmetries symmetries, double collinear) {
    const int atoms = symmetries.atoms, dim = symmetries.dim;
    double x = 0, y = 0, z = 0;
    if (atoms == 1) {
        for (int axis = 0; axis < dim; ++axis) x += frame[axis];
        return isfinite(x) ? 0.0 : NAN;
    }
    for (const float* atom = frame; atom < frame + atoms * dim; atom += dim) {
        x += atom[0];
        y += atom[1];
        if (dim == 3) z += atom[2];
    }
    if (!isfinite(x + y + z)) return NAN;
    const double of_translations = dim * log(double(atoms));
    if (symmetries.count == dim) return of_translations;
    const double mean_x = x / atoms, mean_y = y / atoms, mean_z = z / atoms;
    double xx = 0, yy = 0, zz = 0, xy = 0, xz = 0, yz = 0;
    for (const float* atom = frame; atom < frame + atoms * dim; atom += dim) {
        x = atom[0] - mean_x;
        y = atom[1] - mean_y;
        z = dim == 3 ? atom[2] - mean_z : 0.0;
        xx += x * x, yy += y * y, zz += z * z;
        xy += x * y, xz += x * z, yz += y * z;
    }
    const double size = xx + yy + zz, about_x = yy + zz, about_y = xx + zz, about_z = xx + yy;
    const double inertia = dim == 2 ? size
                                    : about_x * (about_y * about_z - yz * yz) - about_y * xz * xz -
                                          about_z * xy * xy - 2 * xy * xz * yz;
    return inertia > collinear * (dim == 2 ? size : size * size * size) ? of_translations + log(inertia)
                                                                        : NAN;
}

// log det of a row-major n × n matrix, in the thread of each column: NaN if a column is all NaN, and
// otherwise −∞ unless the determinant is positive. A step leaves its own column as it is, since the others
// read it.
DEVICE double block_log_determinant(double* matrix, int n, int col, bool live) {
    constexpr double RANGE = 1e100;
    double logarithm = 0, product = 1;
    bool negative = false;
    for (int step = 0; step < n; ++step, __syncthreads()) {
        if (!live) continue;
        const double displaced = matrix[step * n + step];
        double pivot = displaced;
        int pivot_row = step;
        for (int row = step + 1; row < n; ++row) {
            const double candidate = matrix[row * n + step];
            if (fabs(candidate) > fabs(pivot)) pivot = candidate, pivot_row = row;
        }
        negative ^= (pivot < 0) ^ (pivot_row != step);
        product *= fabs(pivot);
        if (product > RANGE || product < 1 / RANGE) logarithm += log(product), product = 1;
        if (col > step && pivot != 0) {
            const double factor = matrix[pivot_row * n + col] / pivot;
            matrix[pivot_row * n + col] = matrix[step * n + col];
            for (int row = step + 1; row < n; ++row) {
                const double leading = row == pivot_row ? displaced : matrix[row * n + step];
                matrix[row * n + col] = fma(-leading, factor, matrix[row * n + col]);
            }
        }
    }
    logarithm += log(product);
    return negative ? logarithm - INFINITY : logarithm;
}

KERNEL(THREADS, 1) add_log_det(const AddLogDet job) {
    const Symmetries symmetries = job.symmetries;
    const int n = symmetries.coordinates(), count = symmetries.tangents();
    const int together = blockDim.x / n, place = threadIdx.x / n, col = threadIdx.x % n;
    double* matrix = job.scratch ? row_of(job.scratch, blockIdx.x, n * n)
                                 : row_of(ptx::dynamic_shared<double>(), min(place, together - 1), n * n);
    for (int first = blockIdx.x * together; first < job.samples; first += gridDim.x * together) {
        const int sample = first + place;
        const bool live = place < together && sample < job.samples;
        if (live) {
            const float* to = row_of(job.to, sample, n);
            const float* tangents = row_of(job.tangents, sample, n * count);
            bool finite = isfinite(to[col]);
            for (int row = 0; row < n; ++row) {
                const double entry = col < symmetries.count ? symmetries.entry(to, row, col)
                                                            : tangents[row * count + col - symmetries.count];
                finite = finite && isfinite(entry);
                matrix[row * n + col] = entry;
            }
            for (int row = 0; row < n && !finite; ++row) matrix[row * n + col] = NAN;
        }
        __syncthreads();
        const double logarithm = block_log_determinant(matrix, n, col, live);
        if (live && col == 0) {
            const float* from = row_of(job.from, sample, n);
            job.sums[sample] += logarithm - 0.5 * log_gram_determinant(from, symmetries, job.collinear);
        }
    }
}
