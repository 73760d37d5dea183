// The functions of libcuda that cudarc calls, for devices with one context each.
// Work is done before a call returns, so streams and events have nothing to order.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <mutex>
#include <vector>

#include "graph.h"
#include "launch.h"
#include "memory.h"

using namespace emulator;

namespace {

struct Context {
    int references = 0;
};

struct Stream {
    int device;
};

using Module = std::vector<Function>;
using Event = std::chrono::steady_clock::time_point;

const size_t device_count = setting("BOLTZJUMP_EMULATOR_DEVICES", 1);
// Of the GPUs that the kernels are for, 8.6 has the least shared memory.
const int capability = setting("BOLTZJUMP_EMULATOR_CAPABILITY", 86);
const int multiprocessors = setting("BOLTZJUMP_EMULATOR_MULTIPROCESSORS", 3);
const size_t max_shared_bytes = 1024 * (capability == 80 ? 163 : capability == 90 ? 227 : 99);
const size_t multiprocessor_threads = capability == 80 || capability == 90 ? 2048 : 1536;
// What the driver keeps for itself in each block.
constexpr size_t reserved_shared_bytes = 1024;

// If asked for, a line for each call that needs a context. It names any device but the first.
FILE* const trace = [] {
    const char* path = getenv("BOLTZJUMP_EMULATOR_TRACE");
    FILE* file = path ? fopen(path, "w") : nullptr;
    if (file) setlinebuf(file);
    return file;
}();

std::mutex mutex;
bool initialised = false;
auto& primaries = *new std::vector<Context>(device_count);
thread_local Context* current = nullptr;

template <class T, class Value>
Status give(T* destination, Value value) {
    *destination = value;
    return success;
}

template <class Work>
Status on_device(int device, Work work) {
    const std::lock_guard lock(mutex);
    if (!initialised) return refuse(not_initialized, "cuInit has not succeeded");
    return size_t(device) < device_count ? work() : invalid_device;
}

template <class Work>
Status in_context(Work work, const char* caller = __builtin_FUNCTION()) {
    const std::lock_guard lock(mutex);
    if (!current || current->references == 0) {
        return refuse(invalid_context, "%s needs a current context on the calling thread", caller);
    }
    active_device = current - primaries.data();
    if (trace) fprintf(trace, active_device ? "%s on %d\n" : "%s\n", caller, active_device);
    return work();
}

// Streams and kernels work only in the context that made them.
template <class Thing>
void check_owner(const Thing* thing) {
    if (thing && thing->device != active_device) {
        fault("a stream or kernel of device %d is used on device %d", thing->device, active_device);
    }
}

template <class Work>
Status in_stream(const Stream* stream, Work work, const char* caller = __builtin_FUNCTION()) {
    return in_context(
        [&] {
            check_owner(stream);
            return work();
        },
        caller);
}

Status nothing() {
    return success;
}

// Gives `work` the host's view of `size` bytes of device memory.
template <class Work>
Status with_bytes(DeviceAddress address, size_t size, Work work) {
    if (size == 0) return success;
    const auto [buffer, offset] = locate(address, size);
    if (!buffer) return refuse(invalid_value, "no live allocation holds %zu bytes at %#lx", size, address);
    work(buffer->data() + offset);
    return success;
}

// By the numbers of CUdevice_attribute.
int device_attribute(int attribute) {
    switch (attribute) {
        case 1: return max_block_threads;
        case 8: return default_shared_bytes;
        case 10: return warpSize;
        case 16: return multiprocessors;
        case 39: return multiprocessor_threads;
        case 75: return capability / 10;
        case 76: return capability % 10;
        case 81: return max_shared_bytes + reserved_shared_bytes;  // of a multiprocessor
        case 97: return max_shared_bytes;
        case 111: return reserved_shared_bytes;
        case 115: return 1;  // has memory pools
        default: fault("device attribute %d is not emulated", attribute);
    }
}

// CUfunction_attribute.
enum FunctionAttribute { max_threads_per_block = 0, static_shared_size = 1, max_dynamic_shared_size = 8 };

struct Description {
    Status status;
    const char* name;
    const char* text;
};

constexpr Description descriptions[] = {
    {success, "CUDA_SUCCESS", "no error"},
    {invalid_value, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {not_initialized, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {no_device, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {invalid_device, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {invalid_image, "CUDA_ERROR_INVALID_IMAGE", "device kernel image is invalid"},
    {invalid_context, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {no_binary_for_gpu, "CUDA_ERROR_NO_BINARY_FOR_GPU", "no kernel image is available for the device"},
    {not_found, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
};

Status describe(Status status, const char* Description::* field, const char** words) {
    for (const Description& description : descriptions) {
        if (description.status == status) return give(words, description.*field);
    }
    return invalid_value;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Status cuGetErrorName(Status status, const char** name) {
    return describe(status, &Description::name, name);
}

Status cuGetErrorString(Status status, const char** text) {
    return describe(status, &Description::text, text);
}

// The device.

Status cuInit(unsigned) {
    const std::lock_guard lock(mutex);
    initialised = device_count > 0;
    return initialised ? success : no_device;
}

Status cuDriverGetVersion(int* version) {
    return give(version, setting("BOLTZJUMP_EMULATOR_DRIVER", 13000));
}

Status cuDeviceGetCount(int* count) {
    return on_device(0, [&] { return give(count, device_count); });
}

Status cuDeviceGet(int* device, int ordinal) {
    return on_device(ordinal, [&] { return give(device, ordinal); });
}

Status cuDeviceGetName(char* name, int size, int device) {
    return on_device(device,
                     [&] { return snprintf(name, size, "Emulated GPU") < size ? success : invalid_value; });
}

Status cuDeviceGetAttribute(int* value, int attribute, int device) {
    return on_device(device, [&] { return give(value, device_attribute(attribute)); });
}

Status cuDeviceTotalMem_v2(size_t* bytes, int device) {
    return on_device(device, [&] { return give(bytes, total_memory()); });
}

// The context.

Status cuDevicePrimaryCtxRetain(Context** context, int device) {
    return on_device(device, [&] {
        ++primaries[device].references;
        return give(context, &primaries[device]);
    });
}

Status cuDevicePrimaryCtxRelease_v2(int device) {
    return on_device(device, [&] { return --primaries[device].references >= 0 ? success : invalid_context; });
}

Status cuCtxGetCurrent(Context** context) {
    return give(context, current);
}

Status cuCtxSetCurrent(Context* context) {
    return give(&current, context);
}

Status cuCtxGetDevice(int* device) {
    return in_context([&] { return give(device, active_device); });
}

Status cuCtxSetFlags(unsigned) {
    return in_context(nothing);
}

Status cuCtxSynchronize() {
    return in_context(nothing);
}

// Streams and events.

Status cuStreamCreate(Stream** stream, unsigned) {
    return in_context([&] { return give(stream, new Stream{active_device}); });
}

Status cuStreamDestroy_v2(Stream* stream) {
    delete stream;
    return in_context(nothing);
}

Status cuStreamSynchronize(Stream* stream) {
    return in_stream(stream, nothing);
}

Status cuStreamWaitEvent(Stream*, Event*, unsigned) {
    return in_context(nothing);
}

Status cuEventCreate(Event** event, unsigned) {
    return in_context([&] { return give(event, new Event); });
}

Status cuEventDestroy_v2(Event* event) {
    delete event;
    return in_context(nothing);
}

Status cuEventRecord(Event* event, Stream*) {
    return in_context([&] { return give(event, Event::clock::now()); });
}

Status cuEventSynchronize(Event*) {
    return in_context(nothing);
}

Status cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    const std::chrono::duration<float, std::milli> elapsed = *end - *start;
    return in_context([&] { return give(milliseconds, elapsed.count()); });
}

// Memory.

Status cuMemGetInfo_v2(size_t* free, size_t* total) {
    return in_context([&] {
        *total = total_memory();
        return give(free, free_memory());
    });
}

Status cuDeviceGetDefaultMemPool(Context** pool, int device) {
    return on_device(device, [&] { return give(pool, &primaries[device]); });
}

Status cuMemPoolSetAttribute(Context*, int, void*) {
    return success;
}

Status cuMemAllocAsync(DeviceAddress* address, size_t size, Stream* stream) {
    return in_stream(stream, [&] { return allocate(address, size); });
}

Status cuMemFreeAsync(DeviceAddress address, Stream* stream) {
    return in_stream(stream, [&] { return release(address); });
}

Status cuMemsetD8Async(DeviceAddress to, unsigned char value, size_t size, Stream* stream) {
    return in_stream(stream,
                     [&] { return with_bytes(to, size, [&](void* bytes) { memset(bytes, value, size); }); });
}

Status cuMemcpyHtoDAsync_v2(DeviceAddress to, const void* from, size_t size, Stream* stream) {
    return in_stream(stream,
                     [&] { return with_bytes(to, size, [&](void* bytes) { memcpy(bytes, from, size); }); });
}

Status cuMemcpyDtoHAsync_v2(void* to, DeviceAddress from, size_t size, Stream* stream) {
    return in_stream(stream,
                     [&] { return with_bytes(from, size, [&](void* bytes) { memcpy(to, bytes, size); }); });
}

Status cuMemcpyDtoDAsync_v2(DeviceAddress to, DeviceAddress from, size_t size, Stream* stream) {
    void* source = nullptr;
    const Status status =
        in_context([&] { return with_bytes(from, size, [&](void* bytes) { source = bytes; }); });
    return status ? status : cuMemcpyHtoDAsync_v2(to, source, size, stream);
}

// Kernels. The image must be a fatbin or PTX, but what runs is the host's build of the same sources.

Status cuModuleLoadData(Module** module, const char* image) {
    return in_context([&] {
        if (strncmp(image, "\x50\xed\x55\xba", 4) != 0 && strncmp(image, "//", 2) != 0) return invalid_image;
        if (capability < oldest_capability) return no_binary_for_gpu;
        *module = new Module;
        for (const Kernel* kernel = kernels; kernel->name; ++kernel) {
            (*module)->push_back({kernel, default_shared_bytes - kernel->static_shared_bytes, active_device});
        }
        return success;
    });
}

Status cuModuleUnload(Module* module) {
    delete module;
    return in_context(nothing);
}

Status cuModuleGetFunction(Function** found, Module* module, const char* name) {
    return in_context([&] {
        for (Function& function : *module) {
            if (strcmp(function.kernel->name, name) == 0) return give(found, &function);
        }
        return refuse(not_found, "there is no kernel named %s", name);
    });
}

Status cuFuncGetAttribute(int* value, int attribute, Function* function) {
    return in_context([&] {
        switch (attribute) {
            case max_threads_per_block: return give(value, max_threads(*function->kernel));
            case static_shared_size: return give(value, function->kernel->static_shared_bytes);
            case max_dynamic_shared_size: return give(value, function->max_dynamic_shared_bytes);
            default: fault("reading function attribute %d is not emulated", attribute);
        }
    });
}

Status cuFuncSetAttribute(Function* function, int attribute, int value) {
    if (attribute != max_dynamic_shared_size)
        fault("setting function attribute %d is not emulated", attribute);
    return in_context([&] {
        const size_t room = max_shared_bytes - function->kernel->static_shared_bytes;
        if (size_t(value) > room) {
            return refuse(invalid_value,
                          "kernel %s: %d bytes of dynamic shared memory, where the device has %zu",
                          function->kernel->name, value, room);
        }
        return give(&function->max_dynamic_shared_bytes, value);
    });
}

// Registers are left out of the count.
Status cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, Function* function, int threads,
                                                            size_t dynamic_shared_bytes, unsigned) {
    return in_context([&] {
        if (threads <= 0) return invalid_value;
        if (dynamic_shared_bytes > function->max_dynamic_shared_bytes) return give(blocks, 0);
        const size_t bytes =
            function->kernel->static_shared_bytes + dynamic_shared_bytes + reserved_shared_bytes;
        return give(blocks, std::min(multiprocessor_threads / threads,
                                     (max_shared_bytes + reserved_shared_bytes) / bytes));
    });
}

Status cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream* stream,
                      void** arguments, void**) {
    const Launch launch = {
        function->kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, arguments};
    return in_stream(stream, [&] {
        check_owner(function);
        return launch_kernel(launch, function->max_dynamic_shared_bytes);
    });
}

// Graphs.

Status cuGraphCreate(Graph** graph, unsigned) {
    return in_context([&] { return give(graph, new Graph); });
}

Status cuGraphAddKernelNode_v2(Graph::Node** node, Graph* graph, Graph::Node* const* dependencies,
                               size_t count, const KernelNode* kernel) {
    return in_context([&] {
        check_owner(kernel->function);
        return give(node, graph->add(dependencies, count, *kernel));
    });
}

Status cuGraphInstantiateWithFlags(Executable** executable, Graph* graph, unsigned long long) {
    return in_context([&] { return give(executable, new Executable(*graph)); });
}

Status cuGraphExecKernelNodeSetParams_v2(Executable* executable, Graph::Node* node,
                                         const KernelNode* kernel) {
    return in_context([&] { return executable->set(*node, *kernel); });
}

Status cuGraphLaunch(Executable* executable, Stream* stream) {
    return in_stream(stream, [&] { return executable->run(); });
}

Status cuGraphExecDestroy(Executable* executable) {
    delete executable;
    return in_context(nothing);
}

Status cuGraphDestroy(Graph* graph) {
    delete graph;
    return in_context(nothing);
}

}  // extern "C"
#pragma GCC visibility pop
