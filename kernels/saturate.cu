// Keeps the tensor cores as busy as `mma.sync` can, so that their peak rate can be measured.
//
// Threads: each warp runs CHAINS independent chains of 16 × 8 × 16 products in registers, `rounds` long. The
// operands vary between lanes, since a chip runs faster on zeros. No shared memory.
#include "threads.cuh"

constexpr int CHAINS = 8;

struct Saturate {
    float* output;  // one for each thread
    int rounds;
};

KERNEL(THREADS, 2) saturate(const Saturate work) {
    const auto operand = [](int index) {
        return ptx::pack_halves(1.0f / (lane() + index) - 0.1f, 0.3f / index);
    };
    const uint4 left = make_uint4(operand(1), operand(2), operand(3), operand(4));
    const uint2 right = make_uint2(operand(5), operand(6));
    float sums[CHAINS][4] = {};
#pragma unroll
    for (int chain = 0; chain < CHAINS; ++chain) sums[chain][0] = chain;
    for (int round = 0; round < work.rounds; ++round) {
#pragma unroll
        for (int chain = 0; chain < CHAINS; ++chain) ptx::mma(sums[chain], left, right);
    }
    float total = 0;
#pragma unroll
    for (int chain = 0; chain < CHAINS; ++chain) total += sums[chain][0];
    work.output[grid_thread()] = total;
}
