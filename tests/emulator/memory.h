// Device memory. The host is given addresses that no processor can read, and that are never used twice.
// Copies and launches translate them, so an address stored in device memory cannot be followed.
#pragma once

#include <cstddef>
#include <cstdint>

#include "support.h"

namespace emulator {

using DeviceAddress = uint64_t;

// That of the context in which the present call runs. The other devices' memory is out of its reach.
inline int active_device = 0;

// Sets every bit, which is NaN in f32 and f64. It passes unseen over ASan's red zones.
void poison(void* begin, size_t size);

// Poisoned bytes between two margins. ASan sees any access to a margin; without it, a read gives NaN and a
// write shows in `margins_intact`.
class Buffer {
  public:
    explicit Buffer(size_t size);
    Buffer(const Buffer&) = delete;
    ~Buffer();

    unsigned char* data() const { return storage_ + margin; }
    size_t size() const { return size_; }
    bool margins_intact() const;

  private:
    static constexpr size_t margin = 1024;

    unsigned char* storage_;
    size_t size_;
};

struct Location {
    Buffer* buffer;  // null outside all live allocations
    size_t offset;
};

size_t total_memory();
size_t free_memory();
Status allocate(DeviceAddress* address, size_t size);
Status release(DeviceAddress address);

// Whether the address lies in the device's range, allocated or not.
bool is_device_address(uint64_t address);

// The allocation that holds all `size` bytes at `address`.
Location locate(DeviceAddress address, size_t size);

}  // namespace emulator
