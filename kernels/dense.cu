// output = activation((input·matrix + addend) ⊙ factor)
//
// Shapes: input is rows × inputs and output is rows × outputs. In `dense_product_compact` they and the addend
// are compact (rows.cuh).
// Threads: a warp for each 16 rows or, where those are few, `ways` warps that share the columns. The matrix
// stays in L1: the kernel is bound by the activations' traffic. Shared memory: a sheet of the input for each
// warp.
#include "product.cuh"
#include "rows.cuh"

template <bool COMPACT>
struct Dense {
    Rows<COMPACT> input, output;
    Matrix matrix;
    RepeatedRows<COMPACT> addend;
    RepeatedRows<false> factor;
    float* output_slope;  // or null
    int silu, ways_log2;
};

template <bool FULL, bool COMPACT>
DEVICE void run_dense(const Dense<COMPACT>& dense) {
    const int index = grid_warp(), ways = 1 << dense.ways_log2,
              first_row = (index >> dense.ways_log2) * FRAGMENT;
    const int count = dense.input.rows;
    if (first_row >= count) return;
    // Rows past the end repeat the last, so that a tail takes the same path as any other row.
    const int rows[2] = {min(first_row + own_row(0), count - 1), min(first_row + own_row(1), count - 1)};
    const Sheet<FULL> input{ptx::dynamic_shared<char>() +
                            warp() * dense.matrix.down * Sheet<FULL>::FRAGMENT_BYTES};
    // Everything is asked for at once, so that a warp waits for memory only once.
    dense.input.prefetch(rows);
    if (dense.addend.repeat == 1) dense.addend.rows.prefetch(rows);
#pragma unroll 2
    for (int fragment = 0; fragment < dense.matrix.down; ++fragment) {
        const auto upper = dense.input.read(dense.input.at(rows[0], fragment));
        const auto lower = dense.input.read(dense.input.at(rows[1], fragment));
        if constexpr (COMPACT) {
            input.store(fragment, 0, upper);
            input.store(fragment, 1, lower);
        } else {
            input.store(fragment, 0, upper.value());
            input.store(fragment, 1, lower.value());
        }
    }
    const auto addend = dense.addend.serving(rows);
    const auto factor = dense.factor.serving(rows);
    sheet_product(
        input, dense.matrix,
        [&](int fragment, int own) { return dense.addend.rows.values ? addend(fragment, own) : splat(0); },
        [&](int fragment, int own, float4 value) {
            const bool live = first_row + own_row(own) < count;
            if (dense.factor.rows.values) value = value * factor(fragment, own);
            if (!COMPACT && dense.silu) {
                const Silu activated = silu<FULL>(value);
                value = activated.value;
                if (dense.output_slope && live) {
                    four(row_of(dense.output_slope, rows[own], dense.output.cols) + own_col(fragment)) =
                        activated.slope;
                }
            }
            if (live) *dense.output.at(rows[own], fragment) = Rows<COMPACT>::Numbers::of(value);
        },
        index & (ways - 1), ways);
}

PRODUCT_KERNELS(dense_product, THREADS, 2, Dense<false>, run_dense)

KERNEL(THREADS, 3) dense_product_compact(const Dense<true> dense) {
    run_dense<false>(dense);
}
