// An orthonormal basis Q of the complement of G(y), with det[G, Q] > 0.
//
// Householder reflections H_k = I − v_k·v_kᵀ, with |v_k|² = 2, make G triangular, and Q is the last columns
// of H_1·…·H_count. That is orthonormal even where G loses rank. All of it is in f64.
//
// Shapes: frames is samples × coordinates, and basis samples × coordinates × tangents.
// Threads: blocks of one warp, with `lanes` lanes for each sample. These take rows while they factorise, and
// then columns of Q. Shared memory: 8·count·coordinates bytes for each G, whose columns become the v_k.
#include "symmetries.cuh"

struct TangentBasis {
    const float* frames;
    float* basis;
    Symmetries symmetries;
    // `lanes` is 8, 16 or 32.
    int samples, lanes;
};

// Σ a·b over the rows that this lane owns from `first` on, summed over its sample's lanes.
DEVICE double warp_dot(const double* a, const double* b, int first, int rows, int lanes) {
    double sum = 0;
    for (int row = lane() & (lanes - 1); row < rows; row += lanes) {
        if (row >= first) sum = fma(a[row], b[row], sum);
    }
    for (int distance = 1; distance < lanes; distance *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    return sum;
}

// Turns the columns into the v_k, and returns the sign that det[G, Q] has. A lane touches only its own rows.
DEVICE double warp_triangularise(double* columns, int rows, int count, int lanes) {
    const int place = lane() & (lanes - 1);
    double sign = 1;
    for (int step = 0; step < count; ++step) {
        double* vector = columns + step * rows;
        const double diagonal =
            __shfl_sync(ALL_LANES, place == step ? vector[step] : 0.0, lane() - place + step);
        const double norm = sqrt(warp_dot(vector, vector, step, rows, lanes));
        // The reflection leaves −shift on the diagonal, and its own determinant is −1. Any will do for a
        // column of zeros.
        const double shift = norm == 0 ? 1.0 : diagonal < 0 ? -norm : norm;
        const double scale = norm == 0 ? sqrt(2.0) : 1.0 / sqrt(shift * (shift + diagonal));
        if (shift < 0) sign = -sign;
        for (int row = place; row < rows; row += lanes) {
            vector[row] = row < step ? 0.0 : scale * (row == step ? diagonal + shift : vector[row]);
        }
        for (int later = step + 1; later < count; ++later) {
            double* column = columns + later * rows;
            const double overlap = warp_dot(vector, column, step, rows, lanes);
            for (int row = place; row < rows; row += lanes)
                column[row] = fma(-overlap, vector[row], column[row]);
        }
    }
    return sign;
}

KERNEL(WARP, 1) tangent_basis(const TangentBasis job) {
    const int rows = job.symmetries.coordinates(), count = job.symmetries.count;
    const int tangents = job.symmetries.tangents();
    const int lanes = job.lanes, place = lane() % lanes, sample = grid_thread() / lanes;
    const float* frame = row_of(job.frames, min(sample, job.samples - 1), rows);
    double* vectors = row_of(ptx::dynamic_shared<double>(), lane() / lanes, count * rows);
    for (int col = 0; col < count; ++col) {
        for (int row = place; row < rows; row += lanes) {
            vectors[col * rows + row] = job.symmetries.entry(frame, row, col);
        }
    }
    const double sign = warp_triangularise(vectors, rows, count, lanes);
    __syncthreads();
    if (sample >= job.samples) return;
    float* basis = row_of(job.basis, sample, rows * tangents);
    for (int tangent = place; tangent < tangents; tangent += lanes) {
        // The column is a unit vector less Σ amounts[k]·v_k, and the last reflection acts first.
        double amounts[MAX_SYMMETRIES] = {};
        const auto element = [&](int row) {
            double value = row == count + tangent;
#pragma unroll
            for (int step = 0; step < MAX_SYMMETRIES; ++step) {
                if (step < count) value = fma(-amounts[step], vectors[step * rows + row], value);
            }
            return value;
        };
#pragma unroll
        for (int step = MAX_SYMMETRIES - 1; step >= 0; --step) {
            if (step >= count) continue;
            double overlap = 0;
#pragma unroll 1
            for (int row = step; row < rows; ++row)
                overlap = fma(vectors[step * rows + row], element(row), overlap);
            amounts[step] = overlap;
        }
        for (int row = 0; row < rows; ++row) {
            basis[row * tangents + tangent] = float(tangent == 0 ? sign * element(row) : element(row));
        }
    }
}
