// A sheet is a warp's 16 rows of operands in shared memory: written as results come, and read as fragments.
//
// A fragment's part has rows of 32 bytes, whose halves change places in every second four rows. Neither
// stores nor `ldmatrix` then meet a bank conflict. Lanes pass values through a sheet only across a
// `__syncwarp`.
#pragma once

#include "operand.cuh"

constexpr int PART_BYTES = 2 * FRAGMENT * FRAGMENT;

template <bool FULL>
struct Sheet {
    static constexpr int FRAGMENT_BYTES = (1 + FULL) * PART_BYTES;

    char* first;
    // From one fragment to the next. Sheets that lie interleaved are a constant apart.
    int stride = FRAGMENT_BYTES;

    DEVICE Sheet shifted(int bytes) const { return {first + bytes, stride}; }

    // `col` counts within the fragment.
    template <class Words>
    DEVICE Words& words(int fragment, int row, int col, int part) const {
        const int within = 2 * FRAGMENT * row + (2 * col ^ 4 * (row & 4));
        return *reinterpret_cast<Words*>(first + fragment * stride + within + part * PART_BYTES);
    }

    DEVICE Pair<FULL> pair(int fragment, int row, int col) const {
        return Pair<FULL>::of_words(words<uint32_t>(fragment, row, col, 0),
                                    words<uint32_t>(fragment, row, col, FULL));
    }

    DEVICE void store_pair(int row, int col, float a, float b) const {
#pragma unroll
        for (int part = 0; part <= FULL; ++part)
            words<uint32_t>(0, row, col, part) = Pair<FULL>::of(a, b).word(part);
    }

    // This lane's columns of any row.
    DEVICE Four<FULL> four(int fragment, int row) const {
        const uint2 high = words<uint2>(fragment, row, own_col(0), 0),
                    low = words<uint2>(fragment, row, own_col(0), FULL);
        return {Pair<FULL>::of_words(high.x, low.x), Pair<FULL>::of_words(high.y, low.y)};
    }

    // Eight columns of any row, as four pairs.
    DEVICE Fragment<FULL> eight(int fragment, int row, int col) const {
        Fragment<FULL> loaded;
#pragma unroll
        for (int part = 0; part <= FULL; ++part) loaded.parts[part] = words<uint4>(fragment, row, col, part);
        return loaded;
    }

    DEVICE float4 load(int fragment, int own) const { return four(fragment, own_row(own)).value(); }

    DEVICE void store(int fragment, int own, Four<FULL> value) const {
#pragma unroll
        for (int part = 0; part <= FULL; ++part) {
            words<uint2>(fragment, own_row(own), own_col(0), part) = Column<FULL>::of(value).parts[part];
        }
    }

    DEVICE void store(int fragment, int own, float4 value) const {
        store(fragment, own, Four<FULL>::of(value));
    }

    DEVICE void multiply(int fragment, int own, float4 factor) const {
        store(fragment, own, four(fragment, own_row(own)) * Four<FULL>::of(factor));
    }

    DEVICE Fragment<FULL> operand(int fragment, bool transposed) const {
        Fragment<FULL> loaded;
#pragma unroll
        for (int part = 0; part <= FULL; ++part) {
            const uint4& row = words<uint4>(fragment, lane() % FRAGMENT, lane() / FRAGMENT * 8, part);
            loaded.parts[part] = ptx::load_matrices(&row, transposed);
        }
        return loaded;
    }

    DEVICE Fragment<FULL> left(int fragment) const { return operand(fragment, false); }

    // A lane's columns of a product with this are 2·member and the next, and the same from 8 on.
    DEVICE Fragment<FULL> right(int fragment) const { return operand(fragment, true); }
};

// Calls `visit(fragment, own)` for this lane's places in a sheet.
template <class Visit>
DEVICE void for_each_place(int fragments, Visit visit) {
#pragma unroll 2
    for (int fragment = 0; fragment < fragments; ++fragment) {
        visit(fragment, 0);
        visit(fragment, 1);
    }
}
