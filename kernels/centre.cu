// output[row, atom] = input[row, atom] − mean over the atoms
//
// Shapes: rows × atoms × cols.
// Threads: one for each row and column. No shared memory.
#include "centre.cuh"

struct Centre {
    const float* input;
    float* output;
    int rows, atoms, cols;
};

KERNEL(THREADS, 1) centre(const Centre centre) {
    const size_t row = grid_thread() / centre.cols;
    if (row >= size_t(centre.rows)) return;
    const size_t first = row * centre.atoms * centre.cols + grid_thread() % centre.cols;
    subtract_mean(centre.input + first, centre.output + first, centre.atoms, centre.cols);
}
