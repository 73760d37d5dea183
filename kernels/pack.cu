// Copies a network's parameters three ways: as they are, and each block and its transpose as a `Matrix`.
//
// Threads: a block of 64 for each 16 × 16 fragment, a warp for each half. Rows are padded with zeros to a
// multiple of 16. No shared memory.
#include "product.cuh"

// Where one fragment lies: `source` counts floats, and the two places in `packed` count fragments.
struct PackFragment {
    int source, rows, cols, direct, transposed;
};

struct Pack {
    const PackFragment* fragments;
    const float* parameters;
    float* plain;
    float4* packed;
    int full;
};

KERNEL(Matrix::FRAGMENT_SIZE, 1) pack(const Pack pack) {
    const PackFragment fragment = pack.fragments[blockIdx.x];
    const auto element = [&](int row, int col) {
        return row < fragment.rows ? pack.parameters[fragment.source + row * fragment.cols + col] : 0.0f;
    };
    const int outer = right_column(warp()), inner = 4 * member();
    const float4 down = make_float4(element(inner, outer), element(inner + 1, outer),
                                    element(inner + 2, outer), element(inner + 3, outer));
    const float4 across = make_float4(element(outer, inner), element(outer, inner + 1),
                                      element(outer, inner + 2), element(outer, inner + 3));
    row_of(pack.packed, fragment.direct, Matrix::FRAGMENT_SIZE)[threadIdx.x] = right_operand(down, pack.full);
    row_of(pack.packed, fragment.transposed, Matrix::FRAGMENT_SIZE)[threadIdx.x] =
        right_operand(across, pack.full);
    if (outer < fragment.rows) four(pack.plain + fragment.source + outer * fragment.cols + inner) = across;
}
