// mma.sync over the fragments of a whole warp, laid out as kernels/ptx.cuh says.
//
// Operands lose exactly the bits that they lose on a GPU. Sums are rounded to nearest, where tensor cores
// may truncate, so results agree to f32 rounding and not bit for bit.
#pragma once

#include "runtime.h"

namespace emulator {

// One lane's share of c += a·b.
struct Fragments {
    float* c;
    const uint32_t* a;
    const uint32_t* b;
};

// The tensor cores ignore the low 13 bits.
inline float operand(uint32_t bits) {
    return __builtin_bit_cast(float, bits & 0xffffe000u);
}

inline void multiply_fragments(const Fragments* lanes) {
    using Row = float __attribute__((vector_size(8 * sizeof(float))));
    constexpr int depth = 8;
    float a[16][depth], b[depth][8], product[16][8];
    for (int lane = 0; lane < warpSize; ++lane) {
        const int group = lane / 4, member = lane % 4;
#pragma GCC unroll 2
        for (int pair = 0; pair < 2; ++pair) {
            const int k = member + 4 * pair;
            a[group][k] = operand(lanes[lane].a[2 * pair]);
            a[group + 8][k] = operand(lanes[lane].a[2 * pair + 1]);
            b[k][group] = operand(lanes[lane].b[pair]);
        }
    }
    for (int row = 0; row < 16; ++row) {
        Row sum = {};
#pragma GCC unroll 8
        for (int k = 0; k < depth; ++k) sum += a[row][k] * __builtin_bit_cast(Row, b[k]);
        __builtin_memcpy(product[row], &sum, sizeof sum);
    }
    for (int lane = 0; lane < warpSize; ++lane) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i)
            lanes[lane].c[i] += product[lane / 4 + 8 * (i / 2)][2 * (lane % 4) + i % 2];
    }
}

}  // namespace emulator
