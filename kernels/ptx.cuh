// The only file with inline PTX or CUDA headers. tests/emulator/ptx.h defines the same functions for the
// host, and takes this file's place by defining its include guard first.
//
// Fragment layouts, for a lane with group = lane / 4 and member = lane % 4, as (row, column):
//
//   c[i]        16 × 8   (group + 8·(i / 2), 2·member + i % 2)
//   tf32 a[i]   16 × 8   (group + 8·(i % 2), member + 4·(i / 2))
//   tf32 b[i]    8 × 8   (member + 4·i, group)
#ifndef BOLTZJUMP_PTX_CUH
#define BOLTZJUMP_PTX_CUH

#include <stdint.h>

namespace ptx {

// To nearest, ties away from zero. The tensor cores truncate an operand that was not rounded.
__device__ __forceinline__ uint32_t round_tf32(float value) {
    uint32_t rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
    return rounded;
}

// c += a·b, by all 32 lanes of a warp together.
__device__ __forceinline__ void mma_tf32(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// The shared memory whose size the launch gives, aligned to 16 bytes.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
    extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
    return reinterpret_cast<T*>(dynamic_shared_bytes);
}

// The next three are one special-function instruction each: good to about two units in the last place,
// with subnormal inputs and results flushed to zero.
__device__ __forceinline__ float exp2(float value) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

__device__ __forceinline__ float reciprocal(float value) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

__device__ __forceinline__ float rsqrt(float value) {
    float result;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

}  // namespace ptx

#endif
