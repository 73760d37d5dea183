// The gradients of a dense layer's matrix, bias and addend, from δ = gradient ⊙ slope (rows × outputs).
#include "product.cuh"

struct DenseDelta {
    const float* gradient;
    const float* slope;  // or null
    int rows, outputs;

    DEVICE float operator()(int row, int col) const {
        const float value = row_of(gradient, row, outputs)[col];
        return slope ? value * row_of(slope, row, outputs)[col] : value;
    }
};

struct DenseParameters {
    DenseDelta delta;
    const float* input;
    float* partials;
    int inputs, bias, slice_rows;
};

// partials[slice] = [input, 1]ᵀ·δ over one slice of the rows. `add_partials` sums the slices.
//
// Shapes: partials is slices × (inputs + bias) × outputs, where `bias` is 0 or 1.
// Threads: a warp for each slice and each patch of 32 × 32. No shared memory.
DEVICE void sum_dense_parameters(const DenseParameters& dense, bool full) {
    using WarpPatch = Patch<4, 2>;
    const int rows = dense.inputs + dense.bias, cols = dense.delta.outputs;
    const int patches = WarpPatch::count(rows, cols), index = grid_warp(), slice = index / patches;
    if (slice >= divide_up(dense.delta.rows, dense.slice_rows)) return;
    const int begin = slice * dense.slice_rows, end = min(begin + dense.slice_rows, dense.delta.rows);
    WarpPatch patch(index % patches, rows, cols);
    patch.add_transposed_product(
        [&](int row, int col) {
            return col < dense.inputs ? row_of(dense.input, row, dense.inputs)[col] : 1.0f;
        },
        dense.delta, begin, end, full);
    float* partial = row_of(dense.partials, slice, rows * cols);
    patch.for_each([&](int row, int col, float4 value) { four(partial + row * cols + col) = value; });
}

PRODUCT_KERNELS(dense_parameters, 2, DenseParameters, sum_dense_parameters)

struct AddendGradient {
    DenseDelta delta;
    float* output;
    int repeat, lanes;
};

// output[row] = Σ δ over the `repeat` consecutive rows that the addend's row served, in a fixed order.
//
// Threads: `lanes` for each element of the output, which is one, or a warp where a row served a whole batch.
// No shared memory.
KERNEL(THREADS, 1) addend_gradient(const AddendGradient addend) {
    const size_t index = grid_thread() / addend.lanes;
    const int row = index / addend.delta.outputs, col = index % addend.delta.outputs;
    if (row >= addend.delta.rows / addend.repeat) return;
    const int first_copy = threadIdx.x % addend.lanes;
    float sum = 0;
    for (int copy = first_copy; copy < addend.repeat; copy += addend.lanes) {
        sum += addend.delta(row * addend.repeat + copy, col);
    }
    if (addend.lanes == WARP) sum = lane_sum<WARP>(sum);
    if (first_copy == 0) addend.output[index] = sum;
}
