// The gradients of a dense layer, from δ = gradient ⊙ slope (rows × outputs).
#include "gradient.cuh"
#include "product.cuh"

struct DenseDelta {
    const float* gradient;
    const float* slope;  // or null
    int rows, outputs;

    DEVICE float4 operator()(int row, int col) const {
        const float4 value = read_four(row_of(gradient, row, outputs) + col);
        return slope ? value * read_four(row_of(slope, row, outputs) + col) : value;
    }
};

struct DenseBackward {
    DenseDelta delta;
    Matrix transpose;
    const float* input;
    const float* input_so_far;  // or null
    float* of_input;            // or null
    float* of_addend;           // or null
    float* partials;            // or null
    int bias, warp_bytes;
};

// of_input = δ·matrixᵀ + input_so_far        of_addend = δ        partials[block] = [input, 1]ᵀ·δ
//
// Shapes: partials is blocks × (inputs + bias) × outputs, where `bias` is 0 or 1. `add_partials` sums them.
// Threads: persistent blocks take tiles of rows (gradient.cuh).
// Shared memory: for each warp, 16 scales and sheets of δ and of the input.
template <bool FULL>
DEVICE void run_dense_backward(const DenseBackward& dense) {
    const DenseDelta& delta = dense.delta;
    const int down = dense.transpose.across, across = dense.transpose.down, inputs = FRAGMENT * down;
    char* const memory = ptx::dynamic_shared<char>();
    const Sheet<FULL> deltas{memory + FRAGMENT * sizeof(float)},
        input = deltas.shifted(across * deltas.stride);
    const int own_bytes = warp() * dense.warp_bytes;
    const BlockShare chunks(divide_up(delta.rows, FRAGMENT));
    for (int tile = chunks.begin; tile < chunks.end; tile += warps()) {
        const int first_row = FRAGMENT * (tile + warp()),
                  end = min(FRAGMENT * min(tile + warps(), chunks.end), delta.rows);
        if (first_row < end) {
            const int rows[2] = {min(first_row + own_row(0), end - 1), min(first_row + own_row(1), end - 1)};
            const auto live = [&](int own) { return first_row + own_row(own) < end; };
            const auto place = [&](auto* matrix, int fragment, int own) {
                return row_of(matrix, rows[own], inputs) + own_col(fragment);
            };
            const auto prefetch = [&](const float* matrix, int cols) {
                if (matrix)
                    warp_prefetch(row_of(matrix, first_row, cols),
                                  min(end - first_row, FRAGMENT) * cols * sizeof(float));
            };
            prefetch(delta.gradient, delta.outputs);
            prefetch(delta.slope, delta.outputs);
            prefetch(dense.partials ? dense.input : nullptr, inputs);
            prefetch(dense.input_so_far, inputs);
            float scales[2] = {};
            for_each_place(across, [&](int fragment, int own) {
                scales[own] = largest_magnitude(scales[own], delta(rows[own], own_col(fragment)));
            });
#pragma unroll
            for (int own = 0; own < 2; ++own) {
                scales[own] = scale_for(lane_max<QUAD>(scales[own]));
                if (member() == 0)
                    reinterpret_cast<float*>(memory + own_bytes)[own_row(own)] = live(own) ? scales[own] : 0;
            }
            for_each_place(across, [&](int fragment, int own) {
                const float4 value = delta(rows[own], own_col(fragment));
                deltas.shifted(own_bytes).store(fragment, own, exact_inverse(scales[own]) * value);
                if (dense.of_addend && live(own))
                    four(row_of(dense.of_addend, rows[own], delta.outputs) + own_col(fragment)) = value;
            });
            for_each_place(dense.partials ? down : 0, [&](int fragment, int own) {
                input.shifted(own_bytes).store(fragment, own, read_four(place(dense.input, fragment, own)));
            });
            if (dense.of_input) {
                sheet_product(deltas.shifted(own_bytes), dense.transpose, NoAddend{},
                              [&](int fragment, int own, float4 value) {
                                  const float4 so_far =
                                      dense.input_so_far ? read_four(place(dense.input_so_far, fragment, own))
                                                         : splat(0);
                                  if (live(own))
                                      four(place(dense.of_input, fragment, own)) =
                                          multiply_add(scales[own], value, so_far);
                              });
            }
        }
        if (!dense.partials) continue;
        __syncthreads();
        TileGradients gradients(memory, dense.warp_bytes, end - FRAGMENT * tile, tile == chunks.begin);
        float* const partial = row_of(dense.partials, blockIdx.x * (inputs + dense.bias), delta.outputs);
        const Pair<FULL> ones = Pair<FULL>::of(1, 1);
        gradients.add(
            [&](int chunk, int fragment) {
                return fragment < down ? input.shifted(chunk * dense.warp_bytes).right(fragment)
                                       : Fragment<FULL>::of(ones, ones, ones, ones);
            },
            down + dense.bias, deltas, across,
            [&](int row) { return row <= inputs ? partial + row * delta.outputs : nullptr; });
        __syncthreads();
    }
}

PRODUCT_KERNELS(dense_backward, THREADS, 2, DenseBackward, run_dense_backward)

struct AddendGradient {
    DenseDelta delta;
    float* output;
    int repeat, lanes;
};

// output[row] = Σ δ over the `repeat` consecutive rows that the addend's row served, in a fixed order.
//
// Threads: `lanes` for each four elements of the output, which is one, or a warp where a row served a whole
// batch. No shared memory.
KERNEL(THREADS, 1) addend_gradient(const AddendGradient addend) {
    const size_t index = grid_thread() / addend.lanes * 4;
    const int row = index / addend.delta.outputs, col = index % addend.delta.outputs;
    if (row >= addend.delta.rows / addend.repeat) return;
    const int first_copy = threadIdx.x % addend.lanes;
    float4 sum = splat(0);
#pragma unroll 4
    for (int copy = first_copy; copy < addend.repeat; copy += addend.lanes) {
        sum = sum + addend.delta(row * addend.repeat + copy, col);
    }
    if (addend.lanes == WARP) {
        sum = make_float4(lane_sum<WARP>(sum.x), lane_sum<WARP>(sum.y), lane_sum<WARP>(sum.z),
                          lane_sum<WARP>(sum.w));
    }
    if (first_copy == 0) four(addend.output + index) = sum;
}
