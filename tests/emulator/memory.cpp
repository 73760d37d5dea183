#include "memory.h"

#include <map>
#include <new>

// Null unless ASan is loaded.
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void* begin, size_t size);

namespace emulator {
namespace {

// Not canonical on x86-64, and unlikely as an integer, a double or two floats.
constexpr DeviceAddress first_address = 0xde71'c000'0000'0000;
constexpr size_t address_space = size_t{1} << 44;
constexpr size_t alignment = 256;

struct Memory {
    std::map<DeviceAddress, Buffer> allocations;
    size_t used_bytes = 0;
};

// Never destroyed, since the host may free memory while the process exits.
auto& memories = *new std::map<int, Memory>;
DeviceAddress next_address = first_address;

bool is_poisoned(const unsigned char* begin, size_t size) {
    unsigned char common_bits = 0xff;
    for (size_t i = 0; i < size; ++i) common_bits &= begin[i];
    return common_bits == 0xff;
}

}  // namespace

void poison(void* begin, size_t size) {
    asm volatile("rep stosb" : "+D"(begin), "+c"(size) : "a"(0xff) : "memory");
}

Buffer::Buffer(size_t size)
    : storage_(new (std::align_val_t{alignment}) unsigned char[size + 2 * margin]), size_(size) {
    poison(storage_, size + 2 * margin);
    if (__asan_poison_memory_region) {
        __asan_poison_memory_region(storage_, margin);
        __asan_poison_memory_region(data() + size, margin);
    }
}

Buffer::~Buffer() {
    operator delete[](storage_, std::align_val_t{alignment});
}

bool Buffer::margins_intact() const {
    return is_poisoned(storage_, margin) && is_poisoned(data() + size_, margin);
}

size_t total_memory() {
    static const size_t bytes = setting("BOLTZJUMP_EMULATOR_MEMORY", size_t{2} << 30);
    return bytes;
}

size_t free_memory() {
    return total_memory() - memories[active_device].used_bytes;
}

Status allocate(DeviceAddress* address, size_t size) {
    *address = 0;
    if (size == 0) return success;
    if (size > free_memory()) return out_of_memory;
    auto& [allocations, used_bytes] = memories[active_device];
    *address = next_address;
    allocations.try_emplace(next_address, size);
    // The gap keeps the end of one allocation apart from the start of the next.
    next_address += (size / alignment + 2) * alignment;
    used_bytes += size;
    return success;
}

Status release(DeviceAddress address) {
    if (address == 0) return success;
    auto& [allocations, used_bytes] = memories[active_device];
    const auto found = allocations.find(address);
    if (found == allocations.end()) fault("%#lx is freed, but no live allocation starts there", address);
    used_bytes -= found->second.size();
    allocations.erase(found);
    return success;
}

bool is_device_address(uint64_t address) {
    return address - first_address < address_space;
}

Location locate(DeviceAddress address, size_t size) {
    auto& allocations = memories[active_device].allocations;
    const auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return {};
    auto& [start, buffer] = *std::prev(after);
    const size_t offset = address - start;
    return offset <= buffer.size() && size <= buffer.size() - offset ? Location{&buffer, offset} : Location{};
}

}  // namespace emulator
