// Numbers as the tensor cores take them, in fragments of 16 × 16.
//
// Without FULL, an operand is rounded to f16. With it, an operand has two f16 parts, the second being what
// the first leaves over, and three products are summed. An operand is then good to 22 bits, or to 3·10⁻⁸.
#pragma once

#include "vector.cuh"

// Defines the kernels `name` and `name_full`, which call `body<FULL>(arguments)`.
#define PRODUCT_KERNELS(name, threads, blocks, Arguments, body)      \
    KERNEL(threads, blocks) name(const Arguments arguments) {        \
        body<false>(arguments);                                      \
    }                                                                \
    KERNEL(threads, blocks) name##_full(const Arguments arguments) { \
        body<true>(arguments);                                       \
    }

constexpr int FRAGMENT = 16;

// Two numbers, with the arithmetic of their precision. `low` is ignored without FULL.
template <bool FULL>
struct Pair;

template <>
struct Pair<false> {
    uint32_t bits;

    static DEVICE Pair of(float first, float second) { return {ptx::pack_halves(first, second)}; }
    static DEVICE Pair of_words(uint32_t high, uint32_t) { return {high}; }
    DEVICE uint32_t word(int) const { return bits; }
    DEVICE float2 value() const { return ptx::unpack_halves(bits); }
    DEVICE Pair twice(bool second) const { return {ptx::repeat_half(bits, second)}; }
    DEVICE Pair operator+(Pair other) const { return {ptx::add_halves(bits, other.bits)}; }
    DEVICE Pair operator*(Pair other) const { return {ptx::multiply_halves(bits, other.bits)}; }
    DEVICE Pair plus_product(Pair a, Pair b) const {
        return {ptx::multiply_add_halves(a.bits, b.bits, bits)};
    }
};

template <>
struct alignas(8) Pair<true> {
    float x, y;

    static DEVICE Pair of(float first, float second) { return {first, second}; }

    static DEVICE Pair of_words(uint32_t high, uint32_t low) {
        const float2 a = ptx::unpack_halves(high), b = ptx::unpack_halves(low);
        return {a.x + b.x, a.y + b.y};
    }

    DEVICE uint32_t word(int part) const {
        const uint32_t high = ptx::pack_halves(x, y);
        const float2 taken = ptx::unpack_halves(high);
        return part ? ptx::pack_halves(x - taken.x, y - taken.y) : high;
    }

    DEVICE float2 value() const { return make_float2(x, y); }
    DEVICE Pair twice(bool second) const { return second ? Pair{y, y} : Pair{x, x}; }
    DEVICE Pair operator+(Pair other) const { return {x + other.x, y + other.y}; }
    DEVICE Pair operator*(Pair other) const { return {x * other.x, y * other.y}; }
    DEVICE Pair plus_product(Pair a, Pair b) const { return {fmaf(a.x, b.x, x), fmaf(a.y, b.y, y)}; }
};

// Four neighbouring columns.
template <bool FULL>
struct alignas(2 * sizeof(Pair<FULL>)) Four {
    Pair<FULL> front, back;

    static DEVICE Four of(float4 all) { return {Pair<FULL>::of(all.x, all.y), Pair<FULL>::of(all.z, all.w)}; }

    DEVICE float4 value() const {
        const float2 a = front.value(), b = back.value();
        return make_float4(a.x, a.y, b.x, b.y);
    }

    DEVICE Four operator+(Four other) const { return {front + other.front, back + other.back}; }
    DEVICE Four operator*(Four other) const { return {front * other.front, back * other.back}; }

    DEVICE Four plus_product(Pair<FULL> a, Four b) const {
        return {front.plus_product(a, b.front), back.plus_product(a, b.back)};
    }
};

// A right operand of 16 × 8.
template <bool FULL>
struct Column {
    uint2 parts[1 + FULL];

    static DEVICE Column of(Four<FULL> rows) {
        Column column;
#pragma unroll
        for (int part = 0; part <= FULL; ++part) {
            column.parts[part] = make_uint2(rows.front.word(part), rows.back.word(part));
        }
        return column;
    }
};

// A left operand, or two right ones.
template <bool FULL>
struct Fragment {
    uint4 parts[1 + FULL];

    static DEVICE Fragment of(Pair<FULL> a, Pair<FULL> b, Pair<FULL> c, Pair<FULL> d) {
        Fragment fragment;
#pragma unroll
        for (int part = 0; part <= FULL; ++part) {
            fragment.parts[part] = make_uint4(a.word(part), b.word(part), c.word(part), d.word(part));
        }
        return fragment;
    }

    DEVICE Pair<FULL> pair(int index) const {
        const auto word = [&](uint4 all) {
            return index == 0 ? all.x : index == 1 ? all.y : index == 2 ? all.z : all.w;
        };
        return Pair<FULL>::of_words(word(parts[0]), word(parts[FULL]));
    }

    // Applies a function from uint4 to uint4 to each part.
    template <class Change>
    DEVICE Fragment map(Change change) const {
        Fragment changed;
#pragma unroll
        for (int part = 0; part <= FULL; ++part) changed.parts[part] = change(parts[part]);
        return changed;
    }

    DEVICE Column<FULL> column(int half) const {
        Column<FULL> column;
#pragma unroll
        for (int part = 0; part <= FULL; ++part) {
            const uint4 all = parts[part];
            column.parts[part] = half ? make_uint2(all.z, all.w) : make_uint2(all.x, all.y);
        }
        return column;
    }
};

template <bool FULL>
DEVICE void add_product(float (&sums)[4], const Fragment<FULL>& left, const Column<FULL>& right) {
    if (FULL) {
        ptx::mma(sums, left.parts[FULL], right.parts[0]);
        ptx::mma(sums, left.parts[0], right.parts[FULL]);
    }
    ptx::mma(sums, left.parts[0], right.parts[0]);
}

// A result of 16 × 16. A lane holds four columns of its two own rows, `quad` and `quad + 8`.
struct Sums {
    float halves[2][4];

    static DEVICE Sums of(float4 upper, float4 lower) {
        return {{{upper.x, upper.y, lower.x, lower.y}, {upper.z, upper.w, lower.z, lower.w}}};
    }

    DEVICE float4 row(int own) const {
        return make_float4(halves[0][2 * own], halves[0][2 * own + 1], halves[1][2 * own],
                           halves[1][2 * own + 1]);
    }

    template <bool FULL>
    DEVICE void add(const Fragment<FULL>& left, const Fragment<FULL>& right) {
        add_product(halves[0], left, right.column(0));
        add_product(halves[1], left, right.column(1));
    }
};

DEVICE int own_row(int own) {
    return quad() + QUADS * own;
}

// The first of a lane's four columns in a fragment.
DEVICE int own_col(int fragment) {
    return FRAGMENT * fragment + 4 * member();
}

// A lane's columns of one row in global memory, which the kernel does not write.
struct OwnColumns {
    const float* first;

    DEVICE explicit OwnColumns(const float* row) : first(ptx::settled(row + own_col(0))) {}

    DEVICE float4 operator()(int fragment) const { return read_four(first + size_t(fragment) * FRAGMENT); }
};
