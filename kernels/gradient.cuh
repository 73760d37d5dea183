// What the backward kernels share: gradients scaled into the range of f16, and the gradient of a matrix.
//
// Each row of a gradient is divided by a power of two of its own, so that it keeps its digits however small
// it is. A block takes a tile of rows, a chunk of 16 in each warp, whose memory starts with the rows' scales.
#pragma once

#include "sheet.cuh"

// Of a positive power of two.
DEVICE float exact_inverse(float scale) {
    return __uint_as_float((254u << 23) - __float_as_uint(scale));
}

// The scale that brings `magnitude` to between 8 and 16, which leaves room for a few thousandfold growth.
DEVICE float scale_for(float magnitude) {
    return __uint_as_float((max(__float_as_uint(magnitude) >> 23, 4u) - 3) << 23);
}

// Sums leftᵀ·right over a tile's rows into the block's partial sums, after a barrier. The warps take patches
// of 32 × 32 in turn, from the last warp down, since the work beside this goes from the first warp up.
struct TileGradients {
    const char* first_chunk;
    int chunk_bytes, chunks;
    // Whether this is the block's first tile.
    bool starts;
    float largest = 0;
    int turn = warps() - 1 - warp();

    // Zero for rows past the end.
    DEVICE const float* scales(int chunk) const {
        return reinterpret_cast<const float*>(first_chunk + chunk * chunk_bytes);
    }

    DEVICE TileGradients(const char* first_chunk, int chunk_bytes, int rows, bool starts)
        : first_chunk(first_chunk),
          chunk_bytes(chunk_bytes),
          chunks(divide_up(rows, FRAGMENT)),
          starts(starts) {
        for (int row = lane(); row < rows; row += WARP) {
            largest = fmaxf(largest, scales(row / FRAGMENT)[row % FRAGMENT]);
        }
        largest = lane_max<WARP>(largest);
    }

    // `left(chunk, fragment)` is laid out as `Sheet::right`, and `right` is the first chunk's. `target(row)`
    // is where a row of the result goes, or null.
    template <bool FULL, class Left, class Target>
    DEVICE void add(Left left, int down, Sheet<FULL> right, int across, Target target) {
        constexpr int SIDE = 2;
        const int patches_across = divide_up(across, SIDE), patches = divide_up(down, SIDE) * patches_across;
        const float inverse = exact_inverse(largest);
#pragma unroll 1
        for (; turn < patches; turn += warps()) {
            const int first_row = turn / patches_across * SIDE, first_col = turn % patches_across * SIDE;
            // Calls `visit(sums, own, half, the two numbers' place)`.
            const auto for_each = [&](Sums(&patch)[SIDE][SIDE], auto visit) {
#pragma unroll
                for (int index = 0; index < 2 * SIDE; ++index) {
                    const int row = index / 2, own = index % 2;
                    float* numbers = first_row + row < down
                                         ? target(FRAGMENT * (first_row + row) + own_row(own))
                                         : nullptr;
#pragma unroll
                    for (int half = 0; half < 2 * SIDE; ++half) {
                        if (!numbers || first_col + half / 2 >= across) continue;
                        float* sums = patch[row][half / 2].halves[half % 2] + 2 * own;
                        visit(sums[0], sums[1],
                              reinterpret_cast<float2*>(numbers + FRAGMENT * first_col + 8 * half)[member()]);
                    }
                }
            };
            Sums sums[SIDE][SIDE] = {}, before[SIDE][SIDE] = {};
            if (!starts)
                for_each(before, [](float& a, float& b, float2 stored) { a = stored.x, b = stored.y; });
#pragma unroll 2
            for (int chunk = 0; chunk < chunks; ++chunk) {
                const auto ratios = [&](int first) {
                    const float2 own = reinterpret_cast<const float2*>(scales(chunk) + first)[member()];
                    return ptx::pack_halves(inverse * own.x, inverse * own.y);
                };
                const uint32_t front = ratios(0), back = ratios(QUADS);
                Fragment<FULL> rights[SIDE];
#pragma unroll
                for (int col = 0; col < SIDE; ++col) {
                    rights[col] = right.shifted(chunk * chunk_bytes).right(min(first_col + col, across - 1));
                }
#pragma unroll
                for (int row = 0; row < SIDE; ++row) {
                    if (first_row + row >= down) break;
                    const Fragment<FULL> columns = left(chunk, first_row + row).map([&](uint4 words) {
                        return make_uint4(
                            ptx::multiply_halves(words.x, front), ptx::multiply_halves(words.z, front),
                            ptx::multiply_halves(words.y, back), ptx::multiply_halves(words.w, back));
                    });
#pragma unroll
                    for (int col = 0; col < SIDE; ++col) sums[row][col].add(columns, rights[col]);
                }
            }
#pragma unroll
            for (int index = 0; index < SIDE * SIDE; ++index) {
                Sums& total = before[index / SIDE][index % SIDE];
                const Sums& tile = sums[index / SIDE][index % SIDE];
                total = Sums::of(multiply_add(largest, tile.row(0), total.row(0)),
                                 multiply_add(largest, tile.row(1), total.row(1)));
            }
            for_each(before, [](float a, float b, float2& stored) { stored = make_float2(a, b); });
        }
        turn -= patches;
    }
};
