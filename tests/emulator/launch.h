#pragma once

#include "scheduler.h"
#include "support.h"

namespace emulator {

// A block's shared memory, static and dynamic together, unless cuFuncSetAttribute has raised it.
constexpr size_t default_shared_bytes = 48 * 1024;

// A kernel as a module has loaded it.
struct Function {
    const Kernel* kernel;
    size_t max_dynamic_shared_bytes;
    int device;
};

// The largest block that the kernel is sure to launch with on a GPU.
unsigned max_threads(const Kernel& kernel);

// Checks a launch as the host gave it, with device addresses, and runs it.
Status launch_kernel(Launch launch, size_t max_dynamic_shared_bytes);

}  // namespace emulator
