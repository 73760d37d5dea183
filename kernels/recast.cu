// features[sample·copies + copy, col] = frames[sample, col·copies + copy], or the other way round. Features
// past the coordinates are zero.
//
// Shapes: features is rows × width, and frames is (rows/copies) × (coordinates·copies).
// Threads: one for each element of the features. No shared memory.
#include "threads.cuh"

struct Recast {
    const float* input;
    float* output;
    int rows, coordinates, copies, width, to_features;
};

KERNEL(THREADS, 1) recast(const Recast recast) {
    const size_t feature = grid_thread(), row = feature / recast.width;
    if (row >= size_t(recast.rows)) return;
    const int col = feature % recast.width;
    const size_t place =
        (row / recast.copies * recast.coordinates + col) * recast.copies + row % recast.copies;
    if (recast.to_features) {
        recast.output[feature] = col < recast.coordinates ? recast.input[place] : 0.0f;
    } else if (col < recast.coordinates) {
        recast.output[place] = recast.input[feature];
    }
}
