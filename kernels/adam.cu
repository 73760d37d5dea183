// One optimiser step, as `AdamStep` in src/backend/operands.rs defines it.
//
// Shapes: vectors of `length`, and a partial squared norm for each block.
// Threads: two launches of one grid, which strides over the parameters. `adam_norm` leaves the partials.
// Every block of `adam_step` sums them in the same order, so all agree on the norm. Shared memory: 64 bytes.
#include "threads.cuh"

struct Adam {
    const float* gradient;
    float* parameters;
    float* first_moment;
    float* second_moment;
    float* average;
    double* partials;
    double* norm;
    int length;
    float clip, beta1, beta2, epsilon, plain_rate, adaptive_rate, decay, average_rate;
};

KERNEL(THREADS, 1) adam_norm(const Adam adam) {
    double sum = 0;
    for (int index = grid_thread(); index < adam.length; index += gridDim.x * THREADS) {
        const double gradient = adam.gradient[index];
        sum = fma(gradient, gradient, sum);
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) adam.partials[blockIdx.x] = sum;
}

KERNEL(THREADS, 1) adam_step(const Adam adam) {
    const double norm = sqrt(block_sum(adam.partials, gridDim.x));
    if (grid_thread() == 0) *adam.norm += norm;
    if (!isfinite(norm)) return;
    const float shrink = norm > adam.clip ? float(adam.clip / norm) : 1.0f;
    for (int index = grid_thread(); index < adam.length; index += gridDim.x * THREADS) {
        const float gradient = shrink * adam.gradient[index];
        const float first = fmaf(adam.beta1, adam.first_moment[index], (1.0f - adam.beta1) * gradient);
        const float second =
            fmaf(adam.beta2, adam.second_moment[index], (1.0f - adam.beta2) * gradient * gradient);
        const float rate = adam.plain_rate + adam.adaptive_rate / (sqrtf(second) + adam.epsilon);
        const float parameter = fmaf(-first, rate, (1.0f - adam.decay) * adam.parameters[index]);
        adam.first_moment[index] = first;
        adam.second_moment[index] = second;
        adam.parameters[index] = parameter;
        adam.average[index] = fmaf(adam.average_rate, parameter - adam.average[index], adam.average[index]);
    }
}
