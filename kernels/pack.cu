// Copies a network's parameters four ways: as they are, and each block as three kinds of `Matrix`.
//
// `direct` and `transposed` are right operands, whose columns are renumbered so that a lane gets four
// neighbours of the result. `left` is the block's transpose as a left operand, renumbered so that a lane
// takes four neighbours of the right operand and gets two of the result.
//
// Shapes: packed is 2 parts × 3 kinds × fragments. Rows are padded with zeros to a multiple of 16.
// Threads: a block of one warp for each fragment. No shared memory.
#include "product.cuh"

// Where one fragment lies: `source` counts floats, and the places in column-major and row-major order count
// fragments.
struct PackFragment {
    int source, rows, cols, by_columns, by_rows;
};

struct Pack {
    const PackFragment* fragments;
    const float* parameters;
    float* plain;
    uint4* packed;
};

KERNEL(WARP, 1) pack(const Pack pack) {
    enum { DIRECT, TRANSPOSED, LEFT, KINDS };
    const PackFragment fragment = pack.fragments[blockIdx.x];
    const auto element = [&](int row, int col) {
        return row < fragment.rows ? pack.parameters[fragment.source + row * fragment.cols + col] : 0.0f;
    };
    const auto down = [&](int row, int col) { return Pair<true>{element(row, col), element(row + 1, col)}; };
    const auto across = [&](int col, int row) {
        return Pair<true>{element(row, col), element(row, col + 1)};
    };
    const auto right = [](auto pair) {
        const int inner = 2 * member(), outer = 4 * (quad() / 2) + quad() % 2;
        return Fragment<true>::of(pair(inner, outer), pair(inner + 8, outer), pair(inner, outer + 2),
                                  pair(inner + 8, outer + 2));
    };
    const auto store = [&](int kind, int place, Fragment<true> value) {
#pragma unroll
        for (int part = 0; part < 2; ++part) {
            row_of(pack.packed, (part * KINDS + kind) * gridDim.x + place, WARP)[lane()] = value.parts[part];
        }
    };
    store(DIRECT, fragment.by_columns, right(down));
    store(TRANSPOSED, fragment.by_rows, right(across));
    const int inner = own_col(0), outer = 2 * quad();
    store(LEFT, fragment.by_columns,
          Fragment<true>::of(down(inner, outer), down(inner, outer + 1), down(inner + 2, outer),
                             down(inner + 2, outer + 1)));
    for (int row = quad(); row < fragment.rows; row += QUADS) {
        const int index = fragment.source + row * fragment.cols + own_col(0);
        four(pack.plain + index) = read_four(pack.parameters + index);
    }
}
