// What happens around a kernel: limits, the translation of its arguments, and checks of what it wrote.
#include "launch.h"

#include <cstring>
#include <set>
#include <vector>

#include "memory.h"

namespace emulator {
namespace {

// Aligned for any parameter.
using Argument = std::vector<uint64_t>;
static_assert(__STDCPP_DEFAULT_NEW_ALIGNMENT__ >= 16);

Status check_limits(const Launch& launch, size_t max_dynamic_shared_bytes) {
    const auto& [kernel, grid, block, shared_bytes, arguments] = launch;
    if (volume(grid) == 0 || grid.x > 0x7fffffff || grid.y > 0xffff || grid.z > 0xffff) {
        return refuse(invalid_value, "kernel %s: no GPU takes a grid of %u × %u × %u", kernel->name, grid.x,
                      grid.y, grid.z);
    }
    if (volume(block) == 0 || volume(block) > max_threads(*kernel) || block.z > 64) {
        return refuse(
            invalid_value, "kernel %s: a block of %u × %u × %u, where %s 1 to %u threads", kernel->name,
            block.x, block.y, block.z,
            kernel->launch_bound ? "__launch_bounds__ allows" : "a kernel without __launch_bounds__ takes",
            max_threads(*kernel));
    }
    if (shared_bytes > max_dynamic_shared_bytes) {
        return refuse(invalid_value, "kernel %s: %zu bytes of dynamic shared memory, where its limit is %zu",
                      kernel->name, shared_bytes, max_dynamic_shared_bytes);
    }
    return success;
}

// Copies an argument with host addresses in place of device addresses, and notes the buffers it reaches.
// In a structure, any aligned word in the device's range counts as a pointer.
Argument translate(const Launch& launch, size_t index, std::set<Buffer*>& reached) {
    const Parameter& parameter = launch.kernel->parameters[index];
    Argument argument((parameter.size + 7) / 8);
    memcpy(argument.data(), launch.arguments[index], parameter.size);
    if (parameter.kind == Parameter::Kind::number) return argument;
    // Left-over bits in padding could pass for half an address.
    parameter.clear_padding(argument.data());
    for (uint64_t& word : argument) {
        const bool is_pointer =
            parameter.kind == Parameter::Kind::pointer ? word != 0 : is_device_address(word);
        if (!is_pointer) continue;
        const auto [buffer, offset] = locate(word, 0);
        if (!buffer) {
            fault("kernel %s: parameter %zu holds %#lx, which is %s", launch.kernel->name, index, word,
                  is_device_address(word) ? "freed or out of bounds" : "not a device address");
        }
        word = reinterpret_cast<uint64_t>(buffer->data() + offset);
        reached.insert(buffer);
    }
    return argument;
}

bool is_spoiled(const Kernel& kernel) {
    static const char* prefix = getenv("BOLTZJUMP_EMULATOR_SPOIL");
    return prefix && strncmp(kernel.name, prefix, strlen(prefix)) == 0;
}

// Flips bit 22 of every word that the kernel changes: an f32 is then off by a quarter or more, and finite.
void run_spoiled(const Launch& launch, const std::set<Buffer*>& reached) {
    std::vector<std::vector<unsigned char>> snapshots;
    for (const Buffer* buffer : reached)
        snapshots.emplace_back(buffer->data(), buffer->data() + buffer->size());
    run_grid(launch);
    auto before = snapshots.begin();
    for (const Buffer* buffer : reached) {
        for (size_t offset = 0; offset + 4 <= buffer->size(); offset += 4) {
            if (memcmp(buffer->data() + offset, before->data() + offset, 4) != 0)
                buffer->data()[offset + 2] ^= 0x40;
        }
        ++before;
    }
}

}  // namespace

unsigned max_threads(const Kernel& kernel) {
    // Without a bound nvcc may give each thread 255 registers, and a block has 65536.
    return kernel.launch_bound && kernel.launch_bound <= max_block_threads ? kernel.launch_bound : 256;
}

Status launch_kernel(Launch launch, size_t max_dynamic_shared_bytes) {
    if (const Status status = check_limits(launch, max_dynamic_shared_bytes)) return status;
    const Kernel& kernel = *launch.kernel;
    std::set<Buffer*> reached;
    std::vector<Argument> arguments(kernel.parameter_count);
    std::vector<void*> pointers;
    for (size_t i = 0; i < kernel.parameter_count; ++i) {
        arguments[i] = translate(launch, i, reached);
        pointers.push_back(arguments[i].data());
    }
    launch.arguments = pointers.data();
    is_spoiled(kernel) ? run_spoiled(launch, reached) : run_grid(launch);
    for (const Buffer* buffer : reached) {
        if (!buffer->margins_intact()) {
            fault("kernel %s wrote outside an allocation of %zu bytes", kernel.name, buffer->size());
        }
    }
    return success;
}

}  // namespace emulator
