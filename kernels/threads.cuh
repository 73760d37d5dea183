// Names for a thread's place, and sums across threads. Grids and blocks are one-dimensional, and blocks are
// whole warps. A quad is four neighbouring lanes, which share a row of every tensor-core fragment.
#pragma once

#include "ptx.cuh"

#define DEVICE __device__ __forceinline__
#define KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)

constexpr int WARP = 32;
constexpr int QUAD = 4;
constexpr int QUADS = WARP / QUAD;
// The block size of every kernel that does not state another.
constexpr int THREADS = 256;
constexpr unsigned ALL_LANES = 0xffffffffu;

DEVICE int lane() {
    return threadIdx.x % WARP;
}

DEVICE int quad() {
    return lane() / QUAD;
}

DEVICE int member() {
    return threadIdx.x % QUAD;
}

// The whole warp calls this. The shuffle shows the compiler that branches on the result do not diverge.
DEVICE int warp() {
    return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
}

DEVICE int warps() {
    return blockDim.x / WARP;
}

DEVICE size_t grid_thread() {
    return size_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

DEVICE int grid_warp() {
    return blockIdx.x * warps() + warp();
}

DEVICE int divide_up(int count, int step) {
    return unsigned(count + step - 1) / step;
}

// A count of rows fits an int, but a count of elements may not.
template <class T>
DEVICE T* row_of(T* matrix, int row, int cols) {
    return matrix + size_t(row) * cols;
}

// Fetches `bytes` of global memory ahead of their use, by a whole warp.
DEVICE void warp_prefetch(const void* first, int bytes) {
    constexpr int LINE = 64;
#pragma unroll 1
    for (int at = LINE * lane(); at < bytes; at += LINE * WARP)
        ptx::prefetch(static_cast<const char*>(first) + at);
}

// The sum over each run of LANES lanes, with the same bits in all of them. The whole warp takes part.
template <int LANES, class T>
DEVICE T lane_sum(T value) {
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    }
    return value;
}

// Member m gets the quad's sum of `values[m]`. Each exchange halves what a lane still has to carry.
DEVICE float quad_deal_sums(const float (&values)[QUAD]) {
    const auto exchange = [](float first, float second, int bit) {
        const bool keeps_second = member() & bit;
        return (keeps_second ? second : first) +
               __shfl_xor_sync(ALL_LANES, keeps_second ? first : second, bit);
    };
    const float front = exchange(values[0], values[1], 1), back = exchange(values[2], values[3], 1);
    return exchange(front, back, 2);
}

// The largest over each run of LANES lanes. The whole warp takes part.
template <int LANES>
DEVICE float lane_max(float value) {
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2) {
        value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// This block's share of `count` items: consecutive ones, and as many as the other blocks have, or one fewer.
struct BlockShare {
    int begin, end;

    DEVICE explicit BlockShare(int count) {
        const unsigned each = count / gridDim.x, more = count % gridDim.x;
        begin = blockIdx.x * each + min(blockIdx.x, more);
        end = begin + each + (blockIdx.x < more);
    }
};

// The sum over a block of THREADS threads, in a fixed order and in all of them. A kernel calls it once.
DEVICE double block_sum(double value) {
    __shared__ double warp_sums[THREADS / WARP];
    value = lane_sum<WARP>(value);
    if (lane() == 0) warp_sums[threadIdx.x / WARP] = value;
    __syncthreads();
    double sum = 0;
    for (double part : warp_sums) sum += part;
    return sum;
}

// The same for `count` numbers in memory.
DEVICE double block_sum(const double* values, int count) {
    double sum = 0;
    for (int index = threadIdx.x; index < count; index += THREADS) sum += values[index];
    return block_sum(sum);
}
