// Arithmetic on four neighbouring columns, the unit in which activations are loaded, stored and multiplied.
//
// The kernels are compiled without implicit fused multiply-adds: two unrolled copies of one formula might be
// fused differently, and a sample's bits would then depend on its row.
#pragma once

#include "threads.cuh"

DEVICE float4 splat(float value) {
    return make_float4(value, value, value, value);
}

DEVICE float4 operator+(float4 a, float4 b) {
    return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

DEVICE float4 operator-(float4 a, float4 b) {
    return make_float4(a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w);
}

DEVICE float4 operator*(float4 a, float4 b) {
    return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
}

DEVICE float4 operator*(float a, float4 b) {
    return splat(a) * b;
}

// a·b + c
DEVICE float4 multiply_add(float4 a, float4 b, float4 c) {
    return make_float4(fmaf(a.x, b.x, c.x), fmaf(a.y, b.y, c.y), fmaf(a.z, b.z, c.z), fmaf(a.w, b.w, c.w));
}

DEVICE float4 multiply_add(float a, float4 b, float4 c) {
    return multiply_add(splat(a), b, c);
}

// sum + Σ a·b
DEVICE float add_dot(float sum, float4 a, float4 b) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

DEVICE float largest_magnitude(float so_far, float4 a) {
    return fmaxf(fmaxf(fmaxf(so_far, fabsf(a.x)), fmaxf(fabsf(a.y), fabsf(a.z))), fabsf(a.w));
}

// The four numbers from `address` on, which is a multiple of 16 bytes. `read_four` takes global memory that
// the kernel does not write.
DEVICE float4 read_four(const float* address) {
    return __ldg(reinterpret_cast<const float4*>(address));
}

DEVICE float4& four(float* address) {
    return *reinterpret_cast<float4*>(address);
}

DEVICE float exponential(float value) {
    constexpr float LOG2_E = 1.44269504f;
    return ptx::exp2(LOG2_E * value);
}

DEVICE float sigmoid(float value) {
    return ptx::reciprocal(1.0f + exponential(-value));
}

struct Silu {
    float4 value, slope;
};

// Without FULL it takes half the special-function instructions, and is good to |input|·2⁻¹².
template <bool FULL>
DEVICE Silu silu(float4 input) {
    if (FULL) {
        const float4 gate =
            make_float4(sigmoid(input.x), sigmoid(input.y), sigmoid(input.z), sigmoid(input.w));
        const float4 value = input * gate;
        return {value, multiply_add(value, splat(1.0f) - gate, gate)};
    }
    const float4 half = 0.5f * input;
    const float4 tanh = make_float4(ptx::rough_tanh(half.x), ptx::rough_tanh(half.y), ptx::rough_tanh(half.z),
                                    ptx::rough_tanh(half.w));
    const float4 value = multiply_add(half, tanh, half), gate = multiply_add(0.5f, tanh, splat(0.5f));
    return {value, multiply_add(value, splat(1.0f) - gate, gate)};
}
