// gradient += Σ partials, in a fixed order: the second half of every sum of parameter gradients.
//
// Shapes: partials is count × length. Its columns before `split` go to `front`, and the rest to `back`.
// Threads: a block for each 32 columns, whose warps take the partials in turn. Shared memory: 1 KB.
#include "threads.cuh"

struct AddPartials {
    const float* partials;
    float* front;
    float* back;
    int count, length, split;
};

KERNEL(THREADS, 1) add_partials(const AddPartials add) {
    constexpr int WARPS = THREADS / WARP;
    __shared__ float warp_sums[WARPS][WARP];
    const int col = blockIdx.x * WARP + lane(), first_row = warp();
    float sum = 0;
    if (col < add.length) {
        for (int row = first_row; row < add.count; row += WARPS)
            sum += row_of(add.partials, row, add.length)[col];
    }
    warp_sums[first_row][lane()] = sum;
    __syncthreads();
    if (first_row > 0 || col >= add.length) return;
    for (int other = 1; other < WARPS; ++other) sum += warp_sums[other][lane()];
    (col < add.split ? add.front[col] : add.back[col - add.split]) += sum;
}
