// output = Σ scale·values over up to four terms, in order. The host chains longer sums.
//
// Shapes: output is rows × cols. A term of one row has the stride 0.
// Threads: one for each element. No shared memory.
#include "scale.cuh"

constexpr int COMBINE_TERMS = 4;

struct CombineTerm {
    Scale scale;
    const float* values;
    int stride;
};

struct Combine {
    float* output;
    int count, rows, cols;
    // Last, because the emulator's g++ 12 clears the wrong bytes for any padding after a long array.
    CombineTerm terms[COMBINE_TERMS];
};

KERNEL(THREADS, 1) combine(const Combine combine) {
    const size_t index = grid_thread();
    const int row = index / combine.cols, col = index % combine.cols;
    if (row >= combine.rows) return;
    float sum = 0;
#pragma unroll
    for (int number = 0; number < COMBINE_TERMS; ++number) {
        const CombineTerm& term = combine.terms[number];
        if (number < combine.count)
            sum = fmaf(term.scale(row), row_of(term.values, row, term.stride)[col], sum);
    }
    combine.output[index] = sum;
}
