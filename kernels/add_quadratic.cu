// sums[row] += constant + factor·|a[row] − b[row]|², in f64: a Gaussian's term in a log-weight.
//
// Shapes: a and b are rows × cols.
// Threads: a warp for each row. No shared memory.
#include "distance.cuh"

struct AddQuadratic {
    double* sums;
    const float* a;
    const float* b;  // or null
    double constant, factor;
    int rows, cols;
};

KERNEL(THREADS, 1) add_quadratic(const AddQuadratic add) {
    const int row = grid_warp();
    if (row >= add.rows) return;
    const double squared = warp_squared_distance(add.a, add.b, row, add.cols);
    if (lane() == 0) add.sums[row] += add.constant + add.factor * squared;
}
