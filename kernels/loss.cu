// total += Σ weight[row]·distance(s), with s = |estimate[row] − target[row]|², and its gradient. The distance
// is s, or the pseudo-Huber √(s + c²) − c.
//
// Shapes: estimate, target and gradient are rows × cols.
// Threads: a warp for each row, which leaves its term in `terms`. One block of `add_total` then sums them in
// a fixed order. Shared memory: 64 bytes, in `add_total`.
#include "distance.cuh"
#include "scale.cuh"

struct Loss {
    const float* estimate;
    const float* target;
    Scale weight;
    float* gradient;
    double* terms;
    int rows, cols, pseudo_huber;
    float c;
};

KERNEL(THREADS, 1) loss(const Loss loss) {
    const int row = grid_warp();
    if (row >= loss.rows) return;
    const double squared = warp_squared_distance(loss.estimate, loss.target, row, loss.cols);
    const double weight = loss.weight(row), c = loss.c, root = sqrt(squared + c * c);
    if (lane() == 0) loss.terms[row] = weight * (loss.pseudo_huber ? root - c : squared);
    const float factor = float(loss.pseudo_huber ? weight / root : 2.0 * weight);
    for (int col = lane(); col < loss.cols; col += WARP) {
        const size_t index = size_t(row) * loss.cols + col;
        loss.gradient[index] = factor * (loss.estimate[index] - loss.target[index]);
    }
}

struct AddTotal {
    const double* terms;
    double* total;
    int count;
};

KERNEL(THREADS, 1) add_total(const AddTotal add) {
    const double sum = block_sum(add.terms, add.count);
    if (threadIdx.x == 0) *add.total += sum;
}
