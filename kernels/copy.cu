// to[index] = from[index], or zero without `from`
//
// Uploads and cleared buffers go through this kernel, so that a batch of work holds nothing but launches.
// Threads: a grid that strides over the 32-bit words. No shared memory.
#include "threads.cuh"

struct CopyWords {
    const uint32_t* from;  // or null
    uint32_t* to;
    size_t words;
};

KERNEL(THREADS, 1) copy(const CopyWords words) {
    for (size_t index = grid_thread(); index < words.words; index += size_t(gridDim.x) * THREADS) {
        words.to[index] = words.from ? words.from[index] : 0;
    }
}
