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
    const uint4 a = {};
    const uint2 b = {};
    float c[4] = {};
    const bool odd = threadIdx.x % 2;
    if (setting == 0 && odd) return;
    if (setting == 1 && odd) __syncthreads();
    if (setting == 2 && odd) c[0] = __shfl_xor_sync(all_lanes, in[0], 2);
    if (setting == 3 && odd) c[0] = __shfl_xor_sync(0x55555555u, in[0], 2);
    if (setting == 4 && odd) ptx::mma(c, a, b);
    if (setting == 4 && !odd) ptx::mma(c, a, b);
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
// The operands go through shared memory, and with setting 1 they lie there transposed.
KERNEL(product) {
    const int lane = threadIdx.x, group = lane / 4, member = lane % 4;
    uint32_t* words = ptx::dynamic_shared<uint32_t>();
    // Word `pair` of a lane's row of matrix number lane / 8.
    for (int pair = 0; pair < 4; ++pair) {
        const auto word = [&](auto element) {
            const auto at = [&](int col) {
                return setting ? element(col, lane % 8) : element(lane % 8, col);
            };
            return ptx::pack_halves(at(2 * pair), at(2 * pair + 1));
        };
        words[4 * lane + pair] =
            word([&](int row, int k) { return in[(row + (lane & 8)) * 16 + k + lane / 16 * 8]; });
        words[128 + 4 * lane + pair] =
            word([&](int col, int k) { return in[256 + (k + (lane & 8)) * 8 + col]; });
    }
    __syncwarp();
    const uint4 a = ptx::load_matrices(words + 4 * lane, setting),
                b = ptx::load_matrices(words + 128 + 4 * lane, setting);
    const auto result = [&](int i) -> float& { return out[(group + 8 * (i / 2)) * 8 + 2 * member + i % 2]; };
    float c[4] = {result(0), result(1), result(2), result(3)};
    ptx::mma(c, a, make_uint2(b.x, b.y));
    for (int i = 0; i < 4; ++i) result(i) = c[i];
}

struct Fill {
    float value;
    float* out;
};

extern "C" __global__ void fill(Fill arguments) {
    arguments.out[threadIdx.x] = arguments.value;
}
