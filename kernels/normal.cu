// Standard normal frames, centred unless they are single points. `Noise` in src/backend/operands.rs has the
// bits.
//
// Shapes: rows × atoms × dim.
// Threads: one for each frame, since its stream is sequential. The transform is in f64, which holds all 32
// bits of each uniform number. No shared memory.
#include "centre.cuh"

// xoshiro256++, seeded through SplitMix64 as `Xoshiro256PlusPlus::seed_from_u64` does.
struct Xoshiro {
    uint64_t state[4];

    DEVICE explicit Xoshiro(uint64_t seed) {
#pragma unroll
        for (int index = 0; index < 4; ++index) {
            uint64_t word = seed += 0x9e3779b97f4a7c15u;
            word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9u;
            word = (word ^ word >> 27) * 0x94d049bb133111ebu;
            state[index] = word ^ word >> 31;
        }
    }

    static DEVICE uint64_t rotate(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }

    DEVICE uint64_t next() {
        const uint64_t result = rotate(state[0] + state[3], 23) + state[0], shifted = state[1] << 17;
        state[2] ^= state[0];
        state[3] ^= state[1];
        state[1] ^= state[2];
        state[0] ^= state[3];
        state[2] ^= shifted;
        state[3] = rotate(state[3], 45);
        return result;
    }
};

struct Normal {
    float* output;
    uint64_t key;
    int rows, atoms, dim;
};

KERNEL(THREADS, 1) normal(const Normal normal) {
    if (grid_thread() >= size_t(normal.rows)) return;
    const int row = grid_thread(), coordinates = normal.atoms * normal.dim;
    float* frame = row_of(normal.output, row, coordinates);
    Xoshiro stream(normal.key + row);
    for (int index = 0; index < coordinates; index += 2) {
        const uint64_t word = stream.next();
        const double radius = sqrt(-2.0 * log((double(uint32_t(word >> 32)) + 0.5) * 0x1p-32));
        double sine, cosine;
        sincospi(double(uint32_t(word)) * 0x1p-31, &sine, &cosine);
        frame[index] = float(radius * cosine);
        if (index + 1 < coordinates) frame[index + 1] = float(radius * sine);
    }
    if (normal.atoms == 1) return;
    for (int axis = 0; axis < normal.dim; ++axis) {
        subtract_mean(frame + axis, frame + axis, normal.atoms, normal.dim);
    }
}
