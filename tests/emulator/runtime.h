// What kernels compiled for the host and the stand-in driver know of each other.
#pragma once

#include <cstddef>
#include <cstdint>

struct dim3 {
    unsigned x, y, z;
};

// Set by the scheduler for the thread that is running.
[[gnu::visibility("hidden")]] extern dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

namespace emulator {

// The line that called a collective, when `Site::here()` is that collective's default argument.
struct Site {
    const char* file;
    int line;

    static constexpr Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
        return {file, line};
    }
};

enum class Collective { block_barrier, warp_barrier, shuffle, ballot, mma, ldmatrix };

// These suspend the calling thread until every thread that takes part has arrived.
uint64_t exchange(Collective collective, uint32_t mask, uint64_t value, int source_lane, Site site);
void multiply(float* c, const uint32_t* a, const uint32_t* b, Site site);
// `words` holds the row that this lane names, and then its share of the four matrices.
void deal_matrices(uint32_t* words, bool transposed, Site site);

void* dynamic_shared();

struct Parameter {
    enum class Kind { number, pointer, structure };

    Kind kind;
    size_t size;
    void (*clear_padding)(void* value);
};

// A kernel, with the limits that nvcc's PTX gives it.
struct Kernel {
    const char* name;
    unsigned launch_bound;  // 0 without __launch_bounds__
    size_t static_shared_bytes;
    size_t parameter_count;
    const Parameter* parameters;
    void (*call)(void* const* arguments);
};

// Generated from the PTX. The list ends with a kernel that has no name.
[[gnu::externally_visible]] extern const Kernel kernels[];
[[gnu::externally_visible]] extern const int oldest_capability;

}  // namespace emulator
