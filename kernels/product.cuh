// A warp's product of 16 rows with packed weights.
#pragma once

#include "sheet.cuh"

// Weights as `pack` leaves them: fragments in column-major order, with a uint4 for each lane.
struct Matrix {
    const uint4* parts[2];
    // In fragments.
    int down, across;

    // A function from `row` to the fragments of one column.
    template <bool FULL>
    DEVICE auto column(int col) const {
        const auto start = [&](int part) { return parts[part] + lane() + col * down * WARP; };
        return [high = start(0), low = start(FULL)](int row) {
            Fragment<FULL> fragment;
#pragma unroll
            for (int part = 0; part <= FULL; ++part)
                fragment.parts[part] = (part ? low : high)[size_t(row) * WARP];
            return fragment;
        };
    }
};

// The fragments of a result that a warp forms at once.
constexpr int STRIP = 2;

// Adding −0 changes no number, so the compiler leaves it out.
struct NoAddend {
    DEVICE float4 operator()(int, int) const { return splat(-0.0f); }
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
        const float4 added[STRIP][2] = {{addend(cols[0], 0), addend(cols[0], 1)},
                                        {addend(cols[1], 0), addend(cols[1], 1)}};
        const auto front = matrix.column<FULL>(cols[0]), back = matrix.column<FULL>(cols[1]);
        Sums sums[STRIP] = {};
#pragma unroll 2
        for (int inner = 0; inner < matrix.down; ++inner) {
            const Fragment<FULL> rows = left(inner);
            sums[0].add(rows, front(inner));
            sums[1].add(rows, back(inner));
        }
#pragma unroll
        for (int col = 0; col < STRIP; ++col) {
            if (first + col >= matrix.across) break;
#pragma unroll
            for (int own = 0; own < 2; ++own) {
                visit(first + col, own, sums[col].row(own) + added[col][own]);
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
