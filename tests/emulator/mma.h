// mma.sync and ldmatrix over the fragments of a whole warp, laid out as kernels/ptx.cuh says.
//
// Sums are rounded to nearest, where tensor cores truncate, so results agree to f32 rounding and not bit for
// bit.
#pragma once

#include <immintrin.h>

#include "runtime.h"

namespace emulator {

// One lane's share of c += a·b.
struct Fragments {
    float* c;
    const uint32_t* a;
    const uint32_t* b;
};

inline void multiply_fragments(const Fragments* lanes) {
    using Row = float __attribute__((vector_size(8 * sizeof(float))));
    constexpr int depth = 16;
    float a[16][depth], b[depth][8], product[16][8];
    for (int lane = 0; lane < warpSize; ++lane) {
        const int group = lane / 4, k = 2 * (lane % 4);
        const __m256 left = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(lanes[lane].a)));
        const __m128 right = _mm_cvtph_ps(_mm_loadu_si64(lanes[lane].b));
#pragma GCC unroll 8
        for (int i = 0; i < 8; ++i) a[group + 8 * (i / 2 % 2)][k + 8 * (i / 4) + i % 2] = left[i];
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) b[k + 8 * (i / 2) + i % 2][group] = right[i];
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

// Each lane's four words hold a row of one of four 8 × 8 matrices, and then its share of each matrix.
inline void deal_rows(uint32_t* const* words, bool transposed) {
    uint16_t rows[warpSize][8];
    for (int lane = 0; lane < warpSize; ++lane) __builtin_memcpy(rows[lane], words[lane], sizeof rows[lane]);
    for (int lane = 0; lane < warpSize; ++lane) {
#pragma GCC unroll 4
        for (int matrix = 0; matrix < 4; ++matrix) {
            const auto element = [&](int col) -> uint32_t {
                return transposed ? rows[8 * matrix + col][lane / 4] : rows[8 * matrix + lane / 4][col];
            };
            words[lane][matrix] = element(2 * (lane % 4)) | element(2 * (lane % 4) + 1) << 16;
        }
    }
}

}  // namespace emulator
