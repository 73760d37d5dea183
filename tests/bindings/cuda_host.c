// A host program with a CUDA context and a stream on the second of two GPUs.
#include <math.h>
#include <pthread.h>

#include "expect.h"

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void**, int), cuCtxSetCurrent(void*), cuCtxGetCurrent(void**);
int cuStreamCreate(void**, unsigned), cuMemAllocAsync(double**, size_t, void*);
int cuMemcpyDtoHAsync_v2(void*, double*, size_t, void*);

enum { N = 24 };

static boltzjump_sampler* sampler;
static double positions[9 * N], terms[N], found[9 * N];

static void* draw_half(void* half) {
    const size_t first = (size_t)half * N / 2;
    WORKS(boltzjump_propose(sampler, 0, first, N / 2, positions + 9 * first, 9 * N / 2, terms + first, NULL));
    return NULL;
}

int main(void) {
    void *context, *current, *stream;
    double *device_positions, *device_terms;
    EXPECT(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 1) && !cuCtxSetCurrent(context));
    EXPECT(!cuStreamCreate(&stream, 0) && !cuMemAllocAsync(&device_positions, sizeof positions, stream));
    EXPECT(!cuMemAllocAsync(&device_terms, sizeof terms, stream));

    boltzjump_model* model;
    WORKS(boltzjump_model_open("water-1", &model));
    boltzjump_options options = {.device = "cuda:current", .cuda_stream = stream, .precision = "fast"};
    WORKS(boltzjump_sampler_new(model, &options, &sampler));
    FAILS(boltzjump_propose_to_device(sampler, 0, 0, 1, device_positions + 9 * N - 1, 9, device_terms, NULL),
          DEVICE, "buffer");
    WORKS(boltzjump_propose_to_device(sampler, 0, 0, N, device_positions, 9 * N, device_terms, NULL));
    boltzjump_sampler_free(sampler);

    // The same samples on the other GPU, from two threads at once.
    options = (boltzjump_options){.device = "cuda:0", .precision = "fast"};
    WORKS(boltzjump_sampler_new(model, &options, &sampler));
    pthread_t other;
    pthread_create(&other, NULL, draw_half, (void*)1);
    draw_half((void*)0);
    pthread_join(other, NULL);
    boltzjump_sampler_free(sampler);

    EXPECT(!cuCtxGetCurrent(&current) && current == context && isfinite(terms[0]));
    EXPECT(!cuMemcpyDtoHAsync_v2(found, device_terms, sizeof terms, stream) &&
           !memcmp(found, terms, sizeof terms));
    EXPECT(!cuMemcpyDtoHAsync_v2(found, device_positions, sizeof found, stream) &&
           !memcmp(found, positions, sizeof found));
    boltzjump_model_free(model);
}
