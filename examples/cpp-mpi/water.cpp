// Each rank of an MPI program draws its own range of samples, and the first merges their sums.
//
//     mpirun -n 4 water [SAMPLES]
#include <boltzjump.h>
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

static void check(boltzjump_status status) {
    if (status == BOLTZJUMP_OK) return;
    std::fprintf(stderr, "%s\n", boltzjump_last_error());
    MPI_Abort(MPI_COMM_WORLD, 1);
}

// Calls a function whose last argument takes a new handle.
template <class Handle, class Make, class... Arguments>
static auto own(void (*free)(Handle*), Make make, Arguments... arguments) {
    Handle* handle;
    check(make(arguments..., &handle));
    return std::unique_ptr<Handle, decltype(free)>(handle, free);
}

int main(int argc, char** argv) {
    int rank, ranks, provided;
    // The engine has threads of its own, which never call MPI.
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const uint64_t samples = argc > 1 ? std::stoull(argv[1]) : 10000, batch = 100000;

    boltzjump_options options{};
    options.threads = 1;
    const auto model = own(boltzjump_model_free, boltzjump_model_open, "water-1");
    const auto sampler = own(boltzjump_sampler_free, boltzjump_sampler_new, model.get(), &options);
    const auto sums = own(boltzjump_accumulator_free, boltzjump_accumulator_new, 1);
    std::vector<double> log_weights(batch), energies(batch);
    for (uint64_t first = samples * rank / ranks, end = samples * (rank + 1) / ranks; first < end;
         first += batch) {
        const size_t count = std::min(batch, end - first);
        check(boltzjump_sample(sampler.get(), 0, first, count, nullptr, 0, log_weights.data(),
                               energies.data(), nullptr));
        check(boltzjump_accumulator_add(sums.get(), count, log_weights.data(), energies.data(), count));
    }

    if (rank > 0) {
        size_t length;
        check(boltzjump_accumulator_to_bytes(sums.get(), nullptr, 0, &length));
        std::vector<char> bytes(length);
        check(boltzjump_accumulator_to_bytes(sums.get(), bytes.data(), bytes.size(), &length));
        MPI_Send(bytes.data(), int(length), MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    } else {
        for (int other = 1; other < ranks; ++other) {
            MPI_Status message;
            int length;
            MPI_Probe(other, 0, MPI_COMM_WORLD, &message);
            MPI_Get_count(&message, MPI_BYTE, &length);
            std::vector<char> bytes(length);
            MPI_Recv(bytes.data(), length, MPI_BYTE, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            check(boltzjump_accumulator_merge_bytes(sums.get(), bytes.data(), bytes.size()));
        }
        boltzjump_estimates all;
        boltzjump_estimate energy;
        check(boltzjump_accumulator_estimates(sums.get(), &all, &energy, 1));
        std::printf("log Z  %.10f +- %.10f\n", all.log_z.value, all.log_z.error);
        std::printf("energy %.10f +- %.10f\n", energy.value, energy.error);
    }
    MPI_Finalize();
}
