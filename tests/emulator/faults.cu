// Kernels for tests/emulator_faults.rs. Each takes an output, an input and a setting, and most are right for
// one setting and wrong for another.
#include "ptx.cuh"

#define KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(128) name(float* out, const float* in, int setting)

constexpr unsigned all_lanes = 0xffffffffu;

// A template, since g++ treats a template's statics differently.
template <int size>
__device__ float* static_tile() {
    __shared__ float tile[size];
    return tile;
}

// Reverses 128 values. Setting 0 leaves out the barrier.
KERNEL(reverse_block) {
    __shared__ float tile[128];
    tile[threadIdx.x] = in[threadIdx.x];
    if (setting) __syncthreads();
    out[threadIdx.x] = tile[127 - threadIdx.x];
}

// Reverses each 32 values. Setting 0 leaves out the barrier.
KERNEL(reverse_warps) {
    float* tile = ptx::dynamic_shared<float>();
    tile[threadIdx.x] = in[threadIdx.x];
    if (setting) __syncwarp();
    out[threadIdx.x] = tile[threadIdx.x ^ 31];
}

// Writes each block's place in the order of blocks, counted in out[0].
KERNEL(rank_blocks) {
    if (threadIdx.x == 0) out[1 + blockIdx.x] = out[0]++;
}

KERNEL(write_shifted) {
    out[threadIdx.x + setting] = in[threadIdx.x];
}

KERNEL(read_shifted) {
    out[threadIdx.x] = in[threadIdx.x + setting];
}

KERNEL(shift_in_static) {
    static_tile<128>()[threadIdx.x + setting] = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = static_tile<128>()[threadIdx.x];
}

KERNEL(shift_in_dynamic) {
    ptx::dynamic_shared<float>()[threadIdx.x + setting] = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = ptx::dynamic_shared<float>()[threadIdx.x];
}

KERNEL(load_vector) {
    const float4 vector = *reinterpret_cast<const float4*>(in + setting);
    out[threadIdx.x] = vector.x + vector.w;
}

// Each block reads a word of static (0) or dynamic (1) shared memory before it writes it.
KERNEL(read_stale) {
    float* tile = setting ? ptx::dynamic_shared<float>() : static_tile<128>();
    if (threadIdx.x == 0) out[blockIdx.x] = tile[0];
    __syncthreads();
    tile[threadIdx.x] = 1;
}

KERNEL(diverge) {
    const uint32_t a[4] = {}, b[2] = {};
    float c[4] = {};
    const bool odd = threadIdx.x % 2;
    if (setting == 0 && odd) return;
    if (setting == 1 && odd) __syncthreads();
    if (setting == 2 && odd) c[0] = __shfl_xor_sync(all_lanes, in[0], 2);
    if (setting == 3 && odd) c[0] = __shfl_xor_sync(0x55555555u, in[0], 2);
    if (setting == 4 && odd) ptx::mma_tf32(c, a, b);
    if (setting == 4 && !odd) ptx::mma_tf32(c, a, b);
    __syncthreads();
    out[threadIdx.x] = c[0];
}

// One warp, with a row of 32 results for each kind of exchange.
KERNEL(exchange) {
    const int lane = threadIdx.x;
    out[lane] = __shfl_sync(all_lanes, in[lane], 11, 8);
    out[32 + lane] = __shfl_up_sync(all_lanes, lane, 3, 16);
    out[64 + lane] = __shfl_down_sync(all_lanes, double(in[lane]), 5);
    out[96 + lane] = __shfl_xor_sync(lane < 16 ? 0xffffu : 0xffff0000u, in[lane], 6);
    out[128 + lane] = __ballot_sync(all_lanes, lane % 5 == 0 && lane < 16);
    out[160 + lane] = __syncthreads_and(lane != 7) ? -1 : __syncthreads_and(lane < 32);
}

// One warp: out (16 × 8) += a (16 × 16) · b (16 × 8), all row-major, with b after a in the input.
// The setting chooses rounded (0) or unrounded (1) operands.
KERNEL(product) {
    const int group = threadIdx.x / 4, member = threadIdx.x % 4;
    const auto left = [&](int i, int k) { return in[(group + 8 * (i % 2)) * 16 + k]; };
    const auto right = [&](int k) { return in[256 + k * 8 + group]; };
    const auto result = [&](int i) -> float& { return out[(group + 8 * (i / 2)) * 8 + 2 * member + i % 2]; };
    const auto tf32 = [&](float value) {
        return setting == 0 ? ptx::round_tf32(value) : __float_as_uint(value);
    };
    float c[4] = {result(0), result(1), result(2), result(3)};
    uint32_t a[4], b[2];
    for (int k = member; k < 16; k += 8) {
        for (int i = 0; i < 4; ++i) a[i] = tf32(left(i, k + 4 * (i / 2)));
        for (int i = 0; i < 2; ++i) b[i] = tf32(right(k + 4 * i));
        ptx::mma_tf32(c, a, b);
    }
    for (int i = 0; i < 4; ++i) result(i) = c[i];
}

struct Fill {
    float value;
    float* out;
};

extern "C" __global__ void fill(Fill arguments) {
    arguments.out[threadIdx.x] = arguments.value;
}
