#pragma once

#include "runtime.h"

namespace emulator {

constexpr unsigned max_block_threads = 1024;

struct Launch {
    const Kernel* kernel;
    dim3 grid, block;
    size_t dynamic_shared_bytes;
    void* const* arguments;
};

inline size_t volume(dim3 shape) {
    return size_t{shape.x} * shape.y * shape.z;
}

// Runs every thread of a launch whose shape is valid and whose arguments hold host addresses.
void run_grid(const Launch& launch);

}  // namespace emulator
