// Matrix products on tensor cores, in fragments of 16 × 16.
//
// A lane holds columns 4·member to 4·member + 3 of rows `quad` and `quad + 8`, of the left operand and of the
// result alike. That is the instruction's own layout with the inner index and the output columns renumbered,
// which only the right operand has to know. So every activation moves as a float4, from wherever it lies.
//
// With `full`, each operand is split into two tf32 numbers and three products are summed, which is as good as
// f32. Without it, operands are rounded to the nearest tf32.
#pragma once

#include "vector.cuh"

// Defines the kernels `name` and `name_full`, which call `body(arguments, full)`. Everything is inlined, so
// each keeps the code and the registers of its own precision alone.
#define PRODUCT_KERNELS(name, blocks, Arguments, body)               \
    KERNEL(THREADS, blocks) name(const Arguments arguments) {        \
        body(arguments, false);                                      \
    }                                                                \
    KERNEL(THREADS, blocks) name##_full(const Arguments arguments) { \
        body(arguments, true);                                       \
    }

constexpr int FRAGMENT = 16;

// Rows 4·member to 4·member + 3 of the columns `right_column(0)` and `right_column(1)`.
struct RightFragment {
    float4 half[2];
};

DEVICE int right_column(int half) {
    return 4 * (quad() / 2) + 2 * half + quad() % 2;
}

// A right operand as `pack` leaves it: fragments in row-major order, each as two float4 for each lane.
struct Matrix {
    static constexpr int FRAGMENT_SIZE = 2 * WARP;

    const float4* fragments;
    int rows, cols;

    // A function from `index` to the fragment that lies so many to the right of the one at (row, col).
    DEVICE auto strip(int row, int col) const {
        const float4* first = fragments + (unsigned(row * cols + FRAGMENT * col) / 4 + lane());
        return [first](int index) {
            return RightFragment{{first[index * FRAGMENT_SIZE], first[index * FRAGMENT_SIZE + WARP]}};
        };
    }
};

// PTX leaves the 13 unused bits of a tf32 undefined. They are cleared in a number that is `subtracted`.
DEVICE float4 to_tf32(float4 value, bool subtracted = false) {
    const auto round = [&](float part) {
        return __uint_as_float(ptx::round_tf32(part) & (subtracted ? 0xffffe000u : 0xffffffffu));
    };
    return make_float4(round(value.x), round(value.y), round(value.z), round(value.w));
}

// A right operand's numbers as `warp_accumulate` expects them.
DEVICE float4 right_operand(float4 value, bool full) {
    return full ? value : to_tf32(value);
}

// One fragment times another, both already in tf32: four instructions.
DEVICE void warp_multiply(float4& upper_sum, float4& lower_sum, float4 upper, float4 lower,
                          const RightFragment& right) {
    const auto bits = [](float value) { return __float_as_uint(value); };
    float first[4] = {upper_sum.x, upper_sum.y, lower_sum.x, lower_sum.y};
    float second[4] = {upper_sum.z, upper_sum.w, lower_sum.z, lower_sum.w};
    const uint32_t front[4] = {bits(upper.x), bits(lower.x), bits(upper.y), bits(lower.y)};
    const uint32_t back[4] = {bits(upper.z), bits(lower.z), bits(upper.w), bits(lower.w)};
    ptx::mma_tf32(first, front, {bits(right.half[0].x), bits(right.half[0].y)});
    ptx::mma_tf32(second, front, {bits(right.half[1].x), bits(right.half[1].y)});
    ptx::mma_tf32(first, back, {bits(right.half[0].z), bits(right.half[0].w)});
    ptx::mma_tf32(second, back, {bits(right.half[1].z), bits(right.half[1].w)});
    upper_sum = make_float4(first[0], first[1], second[0], second[1]);
    lower_sum = make_float4(first[2], first[3], second[2], second[3]);
}

// sum[row][col] += left[row]·right(col) for the first `cols` of COLS fragments. A lane's ROWS rows pair up
// into fragments, which share each load of the right operand.
template <int ROWS, int COLS, class Right>
DEVICE void warp_accumulate(float4 (&sum)[ROWS][COLS], const float4 (&left)[ROWS], int cols, bool full,
                            Right right) {
    float4 high[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) high[row] = to_tf32(left[row], full);
    if (!full) {
        // Nothing is moved across the tests of `cols`, so loads are made as far ahead as registers allow.
        constexpr int AHEAD = 8 / ROWS;
        RightFragment rights[COLS];
#pragma unroll
        for (int col = 0; col < COLS; ++col) {
            if (col >= cols) break;
#pragma unroll
            for (int later = col; later < COLS; ++later) {
                if (col == later / AHEAD * AHEAD && later < cols) rights[later] = right(later);
            }
#pragma unroll
            for (int row = 0; row < ROWS; row += 2) {
                warp_multiply(sum[row][col], sum[row + 1][col], high[row], high[row + 1], rights[col]);
            }
        }
        return;
    }
    float4 low[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) low[row] = to_tf32(left[row] - high[row]);
#pragma unroll
    for (int col = 0; col < COLS; ++col) {
        if (col >= cols) break;
        const RightFragment whole = right(col);
        const RightFragment right_high = {{to_tf32(whole.half[0], true), to_tf32(whole.half[1], true)}};
        const RightFragment right_low = {
            {to_tf32(whole.half[0] - right_high.half[0]), to_tf32(whole.half[1] - right_high.half[1])}};
#pragma unroll
        for (int row = 0; row < ROWS; row += 2) {
            // Tensor cores truncate as they add, so the long sum is left to the ordinary adders.
            float4 upper = splat(0), lower = splat(0);
            warp_multiply(upper, lower, low[row], low[row + 1], right_high);
            warp_multiply(upper, lower, high[row], high[row + 1], right_low);
            warp_multiply(upper, lower, high[row], high[row + 1], right_high);
            sum[row][col] = sum[row][col] + upper;
            sum[row + 1][col] = sum[row + 1][col] + lower;
        }
    }
}

// The part of a result that one warp forms: ROWS rows and COLS float4 in each lane.
template <int ROWS, int COLS>
struct Patch {
    static constexpr int HEIGHT = ROWS * QUADS;
    static constexpr int WIDTH = COLS * FRAGMENT;

    int rows, cols, first_row, first_col;
    float4 sum[ROWS][COLS] = {};

    static DEVICE int count(int rows, int cols) { return divide_up(rows, HEIGHT) * divide_up(cols, WIDTH); }

    // Patch number `index`, in row-major order, of a result of `rows` × `cols`.
    DEVICE Patch(int index, int rows, int cols)
        : rows(rows),
          cols(cols),
          first_row(index / divide_up(cols, WIDTH) * HEIGHT),
          first_col(index % divide_up(cols, WIDTH) * WIDTH) {}

    DEVICE int fragments() const { return unsigned(cols - first_col) / FRAGMENT; }

    DEVICE int row(int own) const { return first_row + QUADS * own + quad(); }

    // Rows past the end repeat the last, so that a tail takes the same path as any other row.
    DEVICE int clamped_row(int own) const { return min(row(own), rows - 1); }

    // Adds left·matrix, where `left(row, col)` gives a float4.
    template <class Left>
    DEVICE void add_product(Left left, Matrix matrix, bool full) {
        float4 next[ROWS];
        const auto fetch = [&](int inner) {
#pragma unroll
            for (int own = 0; own < ROWS; ++own) next[own] = left(clamped_row(own), inner + 4 * member());
        };
        fetch(0);
#pragma unroll 1
        for (int inner = 0; inner < matrix.rows; inner += FRAGMENT) {
            float4 current[ROWS];
#pragma unroll
            for (int own = 0; own < ROWS; ++own) current[own] = next[own];
            if (inner + FRAGMENT < matrix.rows) fetch(inner + FRAGMENT);
            warp_accumulate(sum, current, fragments(), full, matrix.strip(inner, first_col));
        }
    }

    // Adds leftᵀ·right over their rows from `begin` to `end`: the gradient of a matrix. Both operands are
    // functions from (row, col) to a float.
    template <class Left, class Right>
    DEVICE void add_transposed_product(Left left, Right right, int begin, int end, bool full) {
#pragma unroll 1
        for (int inner = begin; inner < end; inner += FRAGMENT) {
            const auto column = [&](auto operand, int col) {
                const auto element = [&](int step) {
                    const int row = inner + QUAD * step + member();
                    return row < end ? operand(row, col) : 0.0f;
                };
                return make_float4(element(0), element(1), element(2), element(3));
            };
            float4 columns[ROWS];
#pragma unroll
            for (int own = 0; own < ROWS; ++own) columns[own] = column(left, clamped_row(own));
            warp_accumulate(sum, columns, fragments(), full, [&](int col) {
                const int first = first_col + FRAGMENT * col;
                return RightFragment{{right_operand(column(right, first + right_column(0)), full),
                                      right_operand(column(right, first + right_column(1)), full)}};
            });
        }
    }

    // Calls `visit(row, col, float4)` for what lies within the result.
    template <class Visit>
    DEVICE void for_each(Visit visit) const {
#pragma unroll
        for (int own = 0; own < ROWS; ++own) {
#pragma unroll
            for (int col = 0; col < COLS; ++col) {
                if (row(own) < rows && col < fragments()) {
                    visit(row(own), first_col + FRAGMENT * col + 4 * member(), sum[own][col]);
                }
            }
        }
    }
};
