// kernels/ptx.cuh for the host. Sharing its include guard keeps the original out.
#ifndef BOLTZJUMP_PTX_CUH
#define BOLTZJUMP_PTX_CUH

#include "language.h"

namespace emulator {

inline float flush_subnormal(float value) {
    return fabsf(value) < FLT_MIN ? copysignf(0, value) : value;
}

}  // namespace emulator

namespace ptx {

inline uint32_t round_tf32(float value) {
    return (isnan(value) ? 0x7fffffffu : __float_as_uint(value) + 0x1000u) & 0xffffe000u;
}

inline void mma_tf32(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2],
                     emulator::Site site = emulator::Site::here()) {
    emulator::multiply(c, a, b, site);
}

template <class T>
T* dynamic_shared() {
    return static_cast<T*>(emulator::dynamic_shared());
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
