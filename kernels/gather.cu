// output[row] = table[rows[row]]
//
// Threads: one for each element of the output. No shared memory.
#include "threads.cuh"

struct Gather {
    const float* table;
    const int* rows;
    float* output;
    int count, cols;
};

KERNEL(THREADS, 1) gather(const Gather gather) {
    const size_t index = grid_thread(), row = index / gather.cols;
    if (row >= size_t(gather.count)) return;
    gather.output[index] = row_of(gather.table, gather.rows[row], gather.cols)[index % gather.cols];
}
