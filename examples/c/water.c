// Weighs samples of one water molecule by an energy of this program's own.
//
//     water [SAMPLES]
#include <boltzjump.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static int flexible_water(void* data, size_t count, const double* x, double* energies, double* forces) {
    (void)data, (void)forces;
    for (size_t i = 0; i < count; ++i, x += 9) {
        double uu = 0, vv = 0, uv = 0;
        for (int axis = 0; axis < 3; ++axis) {
            const double u = x[3 + axis] - x[axis], v = x[6 + axis] - x[axis];
            uu += u * u, vv += v * v, uv += u * v;
        }
        const double bonds = pow(sqrt(uu) - 0.09572, 2) + pow(sqrt(vv) - 0.09572, 2);
        energies[i] = 462750.4 / 2 * bonds + 836.8 / 2 * pow(acos(uv / sqrt(uu * vv)) - 1.82421813418, 2);
    }
    return 0;
}

static void check(boltzjump_status status) {
    if (status == BOLTZJUMP_OK) return;
    fprintf(stderr, "%s\n", boltzjump_last_error());
    exit(1);
}

int main(int argc, char** argv) {
    const size_t count = argc > 1 ? strtoull(argv[1], NULL, 10) : 10000;
    double* positions = calloc(count, 9 * sizeof(double));
    double *log_weights = calloc(count, sizeof(double)), *energies = calloc(count, sizeof(double));

    boltzjump_model* model;
    boltzjump_sampler* sampler;
    const boltzjump_callbacks callbacks = {.energy = flexible_water};
    check(boltzjump_model_open("water-1", &model));
    check(boltzjump_sampler_new(model, NULL, &sampler));
    check(boltzjump_sample(sampler, 0, 0, count, positions, 9 * count, log_weights, energies, &callbacks));

    boltzjump_accumulator* sums;
    boltzjump_estimates all;
    boltzjump_estimate energy;
    check(boltzjump_accumulator_new(1, &sums));
    check(boltzjump_accumulator_add(sums, count, log_weights, energies, count));
    check(boltzjump_accumulator_estimates(sums, &all, &energy, 1));
    printf("log Z  %.10f +- %.10f\n", all.log_z.value, all.log_z.error);
    printf("energy %.10f +- %.10f\n", energy.value, energy.error);

    boltzjump_accumulator_free(sums);
    boltzjump_sampler_free(sampler);
    boltzjump_model_free(model);
    free(positions), free(log_weights), free(energies);
    return 0;
}
