// output = activation((input ⊙ input_slope)·matrix + addend)
//
// Shapes: input is rows × matrix.rows and output is rows × matrix.cols. With a slope on the input and a
// transposed matrix, this is also the gradient of a dense layer's input.
// Threads: a warp for each patch of 16 × 64. Neighbouring warps share their input rows through L1, where the
// matrix stays too: the kernel is bound by the activations' traffic. No shared memory.
#include "product.cuh"

// A matrix whose rows each serve `repeat` consecutive rows of the output. Absent if `values` is null.
struct RepeatedRows {
    const float* values;
    int repeat;

    DEVICE float4 at(int row, int col, int cols) const {
        return four(row_of(values, row / repeat, cols) + col);
    }
};

struct Dense {
    const float* input;
    const float* input_slope;  // or null
    Matrix matrix;
    RepeatedRows addend, factor;
    float* output;
    float* output_slope;  // or null
    int rows, silu;
};

DEVICE void run_dense(const Dense& dense, bool full) {
    using WarpPatch = Patch<2, 4>;
    const int inputs = dense.matrix.rows, outputs = dense.matrix.cols;
    const int index = grid_warp();
    if (index >= WarpPatch::count(dense.rows, outputs)) return;
    WarpPatch patch(index, dense.rows, outputs);
    patch.add_product(
        [&](int row, int col) {
            const float4 value = four(row_of(dense.input, row, inputs) + col);
            return dense.input_slope ? value * four(row_of(dense.input_slope, row, inputs) + col) : value;
        },
        dense.matrix, full);
    patch.for_each([&](int row, int col, float4 value) {
        if (dense.addend.values) value = value + dense.addend.at(row, col, outputs);
        if (dense.factor.values) value = value * dense.factor.at(row, col, outputs);
        if (dense.silu) {
            const Silu activated = silu(value);
            value = activated.value;
            if (dense.output_slope) four(row_of(dense.output_slope, row, outputs) + col) = activated.slope;
        }
        four(row_of(dense.output, row, outputs) + col) = value;
    });
}

PRODUCT_KERNELS(dense_product, 2, Dense, run_dense)
