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

// `per_register` is 1 for tf32 and 2 for f16.
template <int per_register>
float operand(uint32_t bits, int part) {
    if constexpr (per_register == 1) return __builtin_bit_cast(float, bits & 0xffffe000u);
    return __builtin_bit_cast(_Float16, uint16_t(bits >> 16 * part));
}

template <int per_register>
void multiply_fragments(const Fragments* lanes) {
    using Row = float __attribute__((vector_size(8 * sizeof(float))));
    constexpr int depth = 8 * per_register;
    float a[16][depth], b[depth][8], product[16][8];
    for (int lane = 0; lane < warpSize; ++lane) {
        const int group = lane / 4, member = lane % 4;
#pragma GCC unroll 4
        for (int i = 0; i < 2 * per_register; ++i) {
            const int pair = i / per_register, part = i % per_register;
            const int k = (member + 4 * pair) * per_register + part;
            a[group][k] = operand<per_register>(lanes[lane].a[2 * pair], part);
            a[group + 8][k] = operand<per_register>(lanes[lane].a[2 * pair + 1], part);
            b[k][group] = operand<per_register>(lanes[lane].b[pair], part);
        }
    }
    for (int row = 0; row < 16; ++row) {
        Row sum = {};
#pragma GCC unroll 16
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
