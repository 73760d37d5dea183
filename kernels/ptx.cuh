// The only file with inline PTX or CUDA headers. tests/emulator/ptx.h defines the same functions for the
// host, and takes this file's place by defining its include guard first.
//
// Fragment layouts, for a lane with group = lane / 4 and member = lane % 4, as (row, column):
//
//   c[i]   16 × 8    (group + 8·(i / 2), 2·member + i % 2)
//   a[i]   16 × 16   (group + 8·(i % 2), 2·member + 8·(i / 2)) and the next column
//   b[i]   16 × 8    (2·member + 8·i, group) and the next row
//
// A word holds two f16 numbers, the first in its low bits.
#ifndef BOLTZJUMP_PTX_CUH
#define BOLTZJUMP_PTX_CUH

#include <stdint.h>

namespace ptx {

// To nearest, and to infinity beyond 65,504.
__device__ __forceinline__ uint32_t pack_halves(float first, float second) {
    uint32_t word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
    return word;
}

__device__ __forceinline__ float2 unpack_halves(uint32_t word) {
    float2 both;
    asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
        : "=f"(both.x), "=f"(both.y)
        : "r"(word));
    return both;
}

// One of the two numbers, twice. Arithmetic on words does this for free.
__device__ __forceinline__ uint32_t repeat_half(uint32_t word, bool second) {
    uint32_t repeated;
    if (second) {
        asm("{.reg .f16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, b};}" : "=r"(repeated) : "r"(word));
    } else {
        asm("{.reg .f16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {a, a};}" : "=r"(repeated) : "r"(word));
    }
    return repeated;
}

__device__ __forceinline__ uint32_t add_halves(uint32_t a, uint32_t b) {
    uint32_t sum;
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    return sum;
}

__device__ __forceinline__ uint32_t multiply_halves(uint32_t a, uint32_t b) {
    uint32_t product;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
    return product;
}

__device__ __forceinline__ uint32_t multiply_add_halves(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t sum;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
    return sum;
}

// c += a·b, by all 32 lanes of a warp together.
__device__ __forceinline__ void mma(float (&c)[4], uint4 a, uint2 b) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Four matrices of 8 × 8 from shared memory, by all 32 lanes together. Lane 8·i + r names row r of matrix i.
// Word i is (group, 2·member) and the next column of that matrix, or of its transpose.
__device__ __forceinline__ uint4 load_matrices(const void* row, bool transposed) {
    const uint32_t address = __cvta_generic_to_shared(row);
    uint4 words;
    if (transposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                     : "r"(address)
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                     : "r"(address)
                     : "memory");
    }
    return words;
}

// The same pointer, with its origin hidden. Otherwise the compiler merges its offset with later ones, and
// pays four instructions for each access in place of one.
template <class T>
__device__ __forceinline__ const T* settled(const T* pointer) {
    asm("" : "+l"(pointer));
    return pointer;
}

// Starts some global memory on its way to the second-level cache.
__device__ __forceinline__ void prefetch(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// The shared memory whose size the launch gives, aligned to 16 bytes.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
    extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
    return reinterpret_cast<T*>(dynamic_shared_bytes);
}

// One special-function instruction, good to 11 bits.
__device__ __forceinline__ float rough_tanh(float value) {
    float result;
    asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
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
