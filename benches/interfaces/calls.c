// The time for each sample on one thread, in calls of one sample and of many. They take turns, so that a
// change in the machine's speed meets both.
#include <boltzjump.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SAMPLES = 200, ROUNDS = 101 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e6 * time.tv_sec + 1e-3 * time.tv_nsec;
}

static int ascending(const void* a, const void* b) {
    return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static int zero(void* data, size_t count, const double* positions, double* energies, double* forces) {
    for (size_t i = 0; i < count; ++i) energies[i] = 0;
    return 0;
}

int main(int argc, char** argv) {
    static double positions[192 * SAMPLES], weights[SAMPLES], times[3][ROUNDS];
    const boltzjump_callbacks callbacks = {.energy = zero};
    const boltzjump_options options = {.device = "cpu",
                                       .threads = 1,
                                       .method = argc > 3 ? argv[2] : NULL,
                                       .steps = argc > 3 ? atoi(argv[3]) : 0};
    boltzjump_model* model;
    boltzjump_sampler* sampler;
    boltzjump_system system;
    if (boltzjump_model_open(argv[1], &model) || boltzjump_model_system(model, &system) ||
        boltzjump_sampler_new(model, &options, &sampler))
        return puts(boltzjump_last_error()), 1;
    for (int round = 0; round < 3 * ROUNDS; ++round) {
        const size_t count = round % 3 == 2 ? SAMPLES : 1, length = count * system.atoms * system.dimensions;
        const double started = now();
        for (size_t first = 0; first < SAMPLES; first += count) {
            if (boltzjump_sample(sampler, round, round % 3 == 1 ? SAMPLES - first : first, count, positions,
                                 length, weights, NULL, &callbacks))
                return puts(boltzjump_last_error()), 1;
        }
        times[round % 3][round / 3] = (now() - started) / SAMPLES;
    }
    for (int size = 0; size < 3; ++size) qsort(times[size], ROUNDS, sizeof(double), ascending);
    printf("%s: %.1f µs for one in order, %.1f µs for one out of order, %.1f µs for each of many\n", argv[1],
           times[0][ROUNDS / 2], times[1][ROUNDS / 2], times[2][ROUNDS / 2]);
}
