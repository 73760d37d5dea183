// A host program that makes mistakes, uses threads, forks, and has its own floating-point environment.
#define _GNU_SOURCE
#include <dirent.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

enum { N = 3000, THREADS = 4 };

static boltzjump_model* model;
static boltzjump_sampler* sampler;
static boltzjump_accumulator* sums;
static double positions[9 * N], weights[N], energies[N], expected[N];

typedef struct {
    double energy;
    int code, traps;
    pthread_t thread;
} Script;

static int scripted(void* data, size_t count, const double* x, double* found, double* forces) {
    const Script* script = data;
    EXPECT(pthread_equal(script->thread, pthread_self()) && fegetexcept() == script->traps && !forces);
    for (size_t i = 0; i < count; ++i) {
        EXPECT(isfinite(x[9 * i]));
        found[i] = script->energy;
    }
    return script->code;
}

static boltzjump_status weigh(double energy, int code, uint64_t first, size_t count, double* found) {
    Script script = {energy, code, fegetexcept(), pthread_self()};
    const boltzjump_callbacks callbacks = {.energy = scripted, .data = &script};
    return boltzjump_sample(sampler, 0, first, count, NULL, 0, found, NULL, &callbacks);
}

static int idle(void* data, size_t count, const double* x, double* found, double* forces) {
    return 0;
}

static int cancel(void* data, const char* stage, uint64_t done, uint64_t total) {
    return strlen(stage) > 0 && done <= total;
}

static int count_threads(void) {
    DIR* tasks = opendir("/proc/self/task");
    int count = -2;
    while (readdir(tasks)) ++count;
    closedir(tasks);
    return count;
}

static void null_pointers_and_wrong_sizes(void) {
    boltzjump_model* none = model;
    boltzjump_sampler* other;
    boltzjump_estimates all;
    size_t length;
    FAILS(boltzjump_model_open(NULL, &none), INVALID, "`name` is null");
    EXPECT(!none);
    FAILS(boltzjump_model_open("water-1", NULL), INVALID, "`model` is null");
    FAILS(boltzjump_model_open("missing\xff", &none), FILE, "no such file");
    FAILS(boltzjump_model_save(model, NULL), INVALID, "null");
    FAILS(boltzjump_model_system(model, NULL), INVALID, "null");
    FAILS(boltzjump_sampler_new(NULL, NULL, &other), INVALID, "null");
    FAILS(boltzjump_sampler_new(model, &(boltzjump_options){.device = "tpu"}, &other), INVALID, "tpu");
    FAILS(boltzjump_sampler_new(model, &(boltzjump_options){.method = "magic"}, &other), INVALID, "bridge");
    FAILS(boltzjump_sampler_new(model, &(boltzjump_options){.steps = 7}, &other), INVALID, "boltzjump tune");
    FAILS(boltzjump_sampler_new(model, &(boltzjump_options){.threads = -1}, &other), INVALID, "threads");
    FAILS(boltzjump_sampler_new(model, &(boltzjump_options){.device = "cuda:current"}, &other), DEVICE,
          "current");
    FAILS(boltzjump_sampler_bias_bound(sampler, 0, NULL), INVALID, "null");
    FAILS(boltzjump_sample(NULL, 0, 0, 1, NULL, 0, weights, NULL, NULL), INVALID, "`sampler`");
    FAILS(boltzjump_sample(sampler, 0, 0, 1, NULL, 0, NULL, NULL, NULL), INVALID, "`log_weights`");
    FAILS(boltzjump_sample(sampler, 0, 0, 1, NULL, 9, weights, NULL, NULL), INVALID, "`positions`");
    FAILS(boltzjump_sample(sampler, 0, 0, 2, positions, 9, weights, NULL, NULL), INVALID, "2 * 9");
    FAILS(boltzjump_sample(sampler, 0, 0, -1, NULL, 0, weights, NULL, NULL), INVALID, "length");
    FAILS(boltzjump_sample(sampler, 0, -1, 2, NULL, 0, weights, NULL, NULL), INVALID, "last index");
    FAILS(boltzjump_propose(sampler, 0, 0, 1, positions, 10, weights, NULL), INVALID, "found 10");
    FAILS(boltzjump_propose_to_device(sampler, 0, 0, 1, positions, 9, weights, NULL), INVALID, "CPU");
    WORKS(boltzjump_sample(sampler, 0, 0, 0, NULL, 0, NULL, NULL, NULL));
    FAILS(boltzjump_accumulator_new(-1, &(boltzjump_accumulator*){0}), INVALID, "observables");
    FAILS(boltzjump_accumulator_add(NULL, 1, weights, NULL, 0), INVALID, "null");
    FAILS(boltzjump_accumulator_add(sums, 2, weights, energies, 2), INVALID, "found 2");
    FAILS(boltzjump_accumulator_add(sums, 1, &(double){NAN}, NULL, 0), INVALID, "NaN");
    FAILS(boltzjump_accumulator_estimates(sums, &all, NULL, 1), INVALID, "means");
    FAILS(boltzjump_accumulator_to_bytes(sums, energies, 3, &length), INVALID, "found 3");
    WORKS(boltzjump_accumulator_to_bytes(sums, energies, sizeof energies, &length));
    FAILS(boltzjump_accumulator_merge_bytes(sums, energies, length - 1), INVALID, "cut short");
    const boltzjump_system system = {.atoms = 3, .dimensions = 3, .thermal_energy = 1};
    const boltzjump_training training = {.frames = positions, .length = 9 * N - 1};
    FAILS(boltzjump_fit(NULL, &training, NULL, NULL, &none, NULL), INVALID, "`system`");
    FAILS(boltzjump_fit(&system, &training, NULL, NULL, &none, NULL), INVALID, "frames of 9 numbers");
    FAILS(boltzjump_fit(&(boltzjump_system){.atoms = -1}, &training, NULL, NULL, &none, NULL), INVALID,
          "atoms");
    FAILS(boltzjump_fit(&(boltzjump_system){0}, &training, NULL, NULL, &none, NULL), INVALID, "expected");
    boltzjump_model_free(NULL), boltzjump_sampler_free(NULL), boltzjump_accumulator_free(NULL);
}

static void failing_callbacks(void) {
    for (size_t count = 1; count <= N; count *= N) {
        FAILS(weigh(0, 42, 0, count, weights), CALLBACK, "42");
        FAILS(weigh(NAN, 0, 0, count, weights), CALLBACK, "NaN");
        FAILS(weigh(-INFINITY, 0, 0, count, weights), CALLBACK, "-inf");
        FAILS(boltzjump_sample(sampler, 0, 0, count, NULL, 0, weights, NULL, &(boltzjump_callbacks){idle}),
              CALLBACK, "nothing");
        WORKS(weigh(INFINITY, 0, 0, count, weights));
        EXPECT(weights[0] == -INFINITY);
    }
    const size_t many = 10000000;
    double* room = malloc(many * sizeof(double));
    const boltzjump_callbacks callbacks = {.progress = cancel};
    FAILS(boltzjump_sample(sampler, 0, 0, many, NULL, 0, room, NULL, &callbacks), CANCELLED, "cancelled");
    free(room);
}

static void* draw_a_share(void* share) {
    const size_t count = N / THREADS, first = (size_t)share * count;
    EXPECT(!*boltzjump_last_error());
    WORKS(weigh(0, 0, first, 1, weights + first));
    WORKS(weigh(0, 0, first + 1, count - 1, weights + first + 1));
    WORKS(boltzjump_accumulator_add(sums, count, weights + first, NULL, 0));
    return NULL;
}

static void threads_and_a_fork(void) {
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; ++i) pthread_create(threads + i, NULL, draw_a_share, (void*)i);
    for (size_t i = 0; i < THREADS; ++i) pthread_join(threads[i], NULL);
    boltzjump_estimates all;
    WORKS(boltzjump_accumulator_estimates(sums, &all, NULL, 0));
    EXPECT(all.samples == N && memcmp(weights, expected, sizeof weights) == 0);

    if (fork() == 0) {
        WORKS(weigh(0, 0, 0, N, energies));
        boltzjump_sampler_free(sampler);
        _exit(memcmp(energies, expected, sizeof energies) != 0);
    }
    int status;
    EXPECT(wait(&status) > 0 && status == 0);
}

static int quartic(void* data, size_t count, const double* x, double* found, double* forces) {
    for (size_t i = 0; i < count; ++i) {
        found[i] = 5 * pow(x[i] * x[i] - 1, 2) * x[i] * x[i] * x[i] * x[i];
        if (forces) forces[i] = -20 * (x[i] * x[i] - 1) * (2 * x[i] * x[i] - 1) * x[i] * x[i] * x[i];
    }
    return 0;
}

static void a_floating_point_environment_of_its_own(void) {
    feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW);
    fesetround(FE_UPWARD);
    boltzjump_sampler_free(sampler);
    WORKS(boltzjump_sampler_new(model, &(boltzjump_options){.threads = 1}, &sampler));
    WORKS(weigh(0, 0, 0, N, weights));
    EXPECT(fegetround() == FE_UPWARD && fegetexcept() && !fetestexcept(FE_ALL_EXCEPT));
    EXPECT(memcmp(weights, expected, sizeof weights) == 0);
    boltzjump_model* fitted;
    const boltzjump_system point = {.atoms = 1, .dimensions = 1, .thermal_energy = 1};
    const boltzjump_training training = {.frames = &(double){1}, .length = 1, .draws = 500, .minutes = 0.005};
    WORKS(boltzjump_fit(&point, &training, NULL, &(boltzjump_callbacks){quartic}, &fitted, NULL));
    boltzjump_model_free(fitted);
    fesetenv(FE_DFL_ENV);
}

int main(void) {
    double bound;
    WORKS(boltzjump_model_open("water-1", &model));
    WORKS(boltzjump_sampler_new(model, &(boltzjump_options){.device = "cpu", .threads = 3}, &sampler));
    WORKS(boltzjump_accumulator_new(0, &sums));
    // With an energy of zero, a weight is its proposal's term.
    WORKS(boltzjump_propose(sampler, 0, 0, N, positions, 9 * N, expected, NULL));
    WORKS(boltzjump_sample(sampler, 0, 0, 1, NULL, 0, weights, NULL, NULL));
    EXPECT(count_threads() == 4);
    WORKS(boltzjump_sampler_bias_bound(sampler, 0, &bound));
    EXPECT(bound < 1e-3);
    WORKS(boltzjump_sampler_bias_bound(sampler, 1, &bound));
    EXPECT(bound == 1);

    null_pointers_and_wrong_sizes();
    failing_callbacks();
    threads_and_a_fork();
    a_floating_point_environment_of_its_own();

    boltzjump_model_free(model);
    WORKS(weigh(0, 0, 0, 1, weights));
    boltzjump_sampler_free(sampler);
    boltzjump_accumulator_free(sums);
    const int signals[] = {SIGINT, SIGTERM, SIGUSR1, SIGPIPE, SIGXFSZ};
    for (int i = 0; i < 5; ++i) EXPECT(signal(signals[i], SIG_DFL) == SIG_DFL);
}
