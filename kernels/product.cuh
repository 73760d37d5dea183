// A warp's product of 16 rows with packed weights.
#pragma once

#include "sheet.cuh"

// Weights as `pack` leaves them: fragments in column-major order, with a uint4 for each lane.
struct Matrix {
    const uint4* parts[2];
    // In fragments.
    int down, across;

    template <bool FULL>
    DEVICE Fragment<FULL> at(int row, int col) const {
        Fragment<FULL> fragment;
#pragma unroll
        for (int part = 0; part <= FULL; ++part)
            fragment.parts[part] = (parts[part] + (col * down * WARP + lane()))[row * WARP];
        return fragment;
    }
};

// The fragments of a result that a warp forms at once.
constexpr int STRIP = 2;

struct NoAddend {
    DEVICE float4 operator()(int, int) const { return splat(0); }
};

// Calls `visit(fragment, own, float4)` for left·matrix + addend, where `left(fragment)` gives an operand and
// `addend(fragment, own)` a float4. A lane's columns are `own_col`. With `ways`, it takes one strip in so
// many.
template <bool FULL, class Left, class Addend, class Visit>
DEVICE void warp_product(Left left, Matrix matrix, Addend addend, Visit visit, int way = 0, int ways = 1) {
#pragma unroll 1
    for (int first = STRIP * way; first < matrix.across; first += STRIP * ways) {
        // An odd last fragment is formed twice.
        const int cols[STRIP] = {first, min(first + 1, matrix.across - 1)};
        Sums added[STRIP], sums[STRIP];
#pragma unroll
        for (int col = 0; col < STRIP; ++col) {
            added[col] = Sums::of(addend(cols[col], 0), addend(cols[col], 1));
            // Tensor cores truncate as they add, so in full precision they do not get the addend.
            sums[col] = FULL ? Sums{} : added[col];
        }
#pragma unroll 2
        for (int inner = 0; inner < matrix.down; ++inner) {
            const Fragment<FULL> rows = left(inner);
#pragma unroll
            for (int col = 0; col < STRIP; ++col) sums[col].add(rows, matrix.at<FULL>(inner, cols[col]));
        }
#pragma unroll
        for (int col = 0; col < STRIP; ++col) {
            if (first + col >= matrix.across) break;
#pragma unroll
            for (int own = 0; own < 2; ++own) {
                visit(first + col, own, FULL ? sums[col].row(own) + added[col].row(own) : sums[col].row(own));
            }
        }
    }
}

// The same with a sheet on the left, which lanes may have written until now and may write again afterwards.
template <bool FULL, class Addend, class Visit>
DEVICE void sheet_product(Sheet<FULL> left, Matrix matrix, Addend addend, Visit visit, int way = 0,
                          int ways = 1) {
    __syncwarp();
    warp_product<FULL>([&](int inner) { return left.left(inner); }, matrix, addend, visit, way, ways);
    __syncwarp();
}
