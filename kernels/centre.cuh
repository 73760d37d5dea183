#pragma once

#include "threads.cuh"

// Subtracts their mean from `atoms` numbers that lie `stride` apart. `output` may be `input`.
DEVICE void subtract_mean(const float* input, float* output, int atoms, int stride) {
    float sum = 0;
    for (int atom = 0; atom < atoms; ++atom) sum += input[atom * stride];
    const float mean = sum / float(atoms);
    for (int atom = 0; atom < atoms; ++atom) output[atom * stride] = input[atom * stride] - mean;
}
