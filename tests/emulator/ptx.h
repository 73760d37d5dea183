// kernels/ptx.cuh for the host. Sharing its include guard keeps the original out.
#ifndef BOLTZJUMP_PTX_CUH
#define BOLTZJUMP_PTX_CUH

#include <immintrin.h>

#include "language.h"

namespace emulator {

inline float flush_subnormal(float value) {
    return fabsf(value) < FLT_MIN ? copysignf(0, value) : value;
}

}  // namespace emulator

namespace ptx {

inline uint32_t pack_halves(float first, float second) {
    return _cvtss_sh(first, 0) | uint32_t(_cvtss_sh(second, 0)) << 16;
}

inline float2 unpack_halves(uint32_t word) {
    return {_cvtsh_ss(word & 0xffff), _cvtsh_ss(word >> 16)};
}

inline uint32_t repeat_half(uint32_t word, bool second) {
    return (second ? word >> 16 : word & 0xffff) * 0x10001;
}

// This rounds to f32 first, where a GPU rounds once.
inline uint32_t multiply_add_halves(uint32_t a, uint32_t b, uint32_t c) {
    const auto widen = [](uint32_t word) { return _mm_cvtph_ps(_mm_cvtsi32_si128(word)); };
    return _mm_cvtsi128_si32(_mm_cvtps_ph(_mm_fmadd_ps(widen(a), widen(b), widen(c)), 0));
}

inline uint32_t add_halves(uint32_t a, uint32_t b) {
    return multiply_add_halves(a, pack_halves(1, 1), b);
}

inline uint32_t multiply_halves(uint32_t a, uint32_t b) {
    return multiply_add_halves(a, b, pack_halves(-0.0f, -0.0f));
}

[[gnu::noinline]] inline void mma(float (&c)[4], uint4 a, uint2 b,
                                  emulator::Site site = emulator::Site::here()) {
    emulator::multiply(c, &a.x, &b.x, site);
}

[[gnu::noinline]] inline uint4 load_matrices(const void* row, bool transposed,
                                             emulator::Site site = emulator::Site::here()) {
    // Each lane reads the row that it names, where the sanitizers see it.
    uint4 words = *static_cast<const uint4*>(row);
    emulator::deal_matrices(&words.x, transposed, site);
    return words;
}

template <class T>
const T* settled(const T* pointer) {
    return pointer;
}

// A GPU would ignore a bad address, but no kernel needs that.
inline void prefetch(const void* address) {
    (void)*static_cast<const volatile char*>(address);
}

template <class T>
T* dynamic_shared() {
    return static_cast<T*>(emulator::dynamic_shared());
}

// With no more than the 11 bits that PTX promises.
inline float rough_tanh(float value) {
    return _cvtsh_ss(_cvtss_sh(1 - 2 / (1 + expf(2 * value)), 0));
}

inline float exp2(float value) {
    return emulator::flush_subnormal(exp2f(value));
}

inline float reciprocal(float value) {
    return emulator::flush_subnormal(1 / emulator::flush_subnormal(value));
}

inline float rsqrt(float value) {
    return rsqrtf(emulator::flush_subnormal(value));
}

}  // namespace ptx

#endif
