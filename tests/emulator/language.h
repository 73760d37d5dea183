// The parts of CUDA C++ that the kernels use, for g++.
#pragma once

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <type_traits>

#include "runtime.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Other threads write through the same pointers while this one is suspended.
#define __restrict__
// Blocks run one after another, so they can take turns with one copy. See shared.ld.
#define __shared__ static

// With the GPU's alignment, which UBSan then checks at every access.
#define EMULATOR_VECTORS(name, T)                       \
    struct alignas(2 * sizeof(T)) name##2 {             \
        T x, y;                                         \
    };                                                  \
    struct name##3 {                                    \
        T x, y, z;                                      \
    };                                                  \
    struct alignas(16) name##4 {                        \
        T x, y, z, w;                                   \
    };                                                  \
    inline name##2 make_##name##2(T x, T y) {           \
        return {x, y};                                  \
    }                                                   \
    inline name##3 make_##name##3(T x, T y, T z) {      \
        return {x, y, z};                               \
    }                                                   \
    inline name##4 make_##name##4(T x, T y, T z, T w) { \
        return {x, y, z, w};                            \
    }
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)

template <class T>
T __ldg(const T* address) {
    return *address;
}

// Barriers, votes and shuffles.

inline int __syncthreads_or(int vote, emulator::Site site = emulator::Site::here()) {
    return emulator::exchange(emulator::Collective::block_barrier, ~0u, vote != 0, 0, site);
}

inline int __syncthreads_and(int vote, emulator::Site site = emulator::Site::here()) {
    return !__syncthreads_or(!vote, site);
}

inline void __syncthreads(emulator::Site site = emulator::Site::here()) {
    __syncthreads_or(0, site);
}

inline void __syncwarp(unsigned mask = ~0u, emulator::Site site = emulator::Site::here()) {
    emulator::exchange(emulator::Collective::warp_barrier, mask, 0, 0, site);
}

inline unsigned __ballot_sync(unsigned mask, int vote, emulator::Site site = emulator::Site::here()) {
    return emulator::exchange(emulator::Collective::ballot, mask, vote != 0, 0, site);
}

inline int __any_sync(unsigned mask, int vote, emulator::Site site = emulator::Site::here()) {
    return __ballot_sync(mask, vote, site) != 0;
}

inline int __all_sync(unsigned mask, int vote, emulator::Site site = emulator::Site::here()) {
    return __ballot_sync(mask, !vote, site) == 0;
}

namespace emulator {

inline int lane() {
    return ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) % warpSize;
}

template <class T>
T shuffle(unsigned mask, T value, int source_lane, Site site) {
    using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    const Bits bits = exchange(Collective::shuffle, mask, __builtin_bit_cast(Bits, value), source_lane, site);
    return __builtin_bit_cast(T, bits);
}

}  // namespace emulator

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize,
              emulator::Site site = emulator::Site::here()) {
    return emulator::shuffle(mask, value, (emulator::lane() & -width) | (source & (width - 1)), site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = warpSize,
                 emulator::Site site = emulator::Site::here()) {
    const int lane = emulator::lane();
    return emulator::shuffle(mask, value, lane % width >= delta ? lane - delta : lane, site);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = warpSize,
                   emulator::Site site = emulator::Site::here()) {
    const int lane = emulator::lane();
    return emulator::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane, site);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = warpSize,
                  emulator::Site site = emulator::Site::here()) {
    const int lane = emulator::lane(), source = lane ^ flipped;
    return emulator::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane, site);
}

// Bits.

#define EMULATOR_BIT_CAST(name, From, To)     \
    inline To name(From value) {              \
        return __builtin_bit_cast(To, value); \
    }
EMULATOR_BIT_CAST(__float_as_uint, float, unsigned)
EMULATOR_BIT_CAST(__uint_as_float, unsigned, float)
EMULATOR_BIT_CAST(__float_as_int, float, int)
EMULATOR_BIT_CAST(__int_as_float, int, float)
EMULATOR_BIT_CAST(__double_as_longlong, double, long long)
EMULATOR_BIT_CAST(__longlong_as_double, long long, double)

inline int __popc(unsigned bits) {
    return __builtin_popcount(bits);
}

inline int __ffs(int bits) {
    return __builtin_ffs(bits);
}

// The mathematics that the C library lacks.

template <class A, class B, class T = std::common_type_t<A, B>>
constexpr T min(A a, B b) {
    if constexpr (std::is_floating_point_v<T>) return fmin(T(a), T(b));
    return T(a) < T(b) ? a : b;
}

template <class A, class B, class T = std::common_type_t<A, B>>
constexpr T max(A a, B b) {
    if constexpr (std::is_floating_point_v<T>) return fmax(T(a), T(b));
    return T(a) > T(b) ? a : b;
}

inline float rsqrtf(float value) {
    return 1 / sqrtf(value);
}

inline double rsqrt(double value) {
    return 1 / sqrt(value);
}

template <class T>
void sincospi(T half_turns, T* sine, T* cosine) {
    const double angle = M_PI * remainder(double(half_turns), 2.0);
    *sine = sin(angle);
    *cosine = cos(angle);
}

inline void sincospif(float half_turns, float* sine, float* cosine) {
    sincospi(half_turns, sine, cosine);
}

// g++ is told never to fuse a product with a sum, which is all that these ask for.
#define EMULATOR_ROUNDED(name, T, operation) \
    inline T name(T a, T b) {                \
        return a operation b;                \
    }
EMULATOR_ROUNDED(__fadd_rn, float, +)
EMULATOR_ROUNDED(__fsub_rn, float, -)
EMULATOR_ROUNDED(__fmul_rn, float, *)
EMULATOR_ROUNDED(__dadd_rn, double, +)
EMULATOR_ROUNDED(__dmul_rn, double, *)
