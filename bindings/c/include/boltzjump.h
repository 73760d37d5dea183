// clang-format off
// boltzjump: importance-weighted Boltzmann samples of molecules. cbindgen makes this file from bindings/c/src.
//
// Layout   A frame is atoms * dimensions doubles, atom by atom (x, y, z), and frames follow one another: in C
//          positions[sample][atom][axis], and in Fortran positions(axis, atom, sample). The unweighted mean
//          position of a frame's atoms is zero. A system of one "atom" is a free point, which is not centred.
// Units    Water is in nm, kJ/mol and kJ/(mol nm), with its atoms in the order O H H, O H H, ... A system of
//          your own is in your own units.
// Energy   You give the physical energy alone. The engine adds the wall that keeps a cluster together.
// Weights  Log-weights are raw: the mean weight estimates Z, and -infinity is weight zero.
// Indices  A sample depends on the seed and its index alone, so threads and ranks may draw any ranges.
// Errors   A function that can fail returns a boltzjump_status. After a failure, buffers hold nothing of
//          use, a handle that it was to make is null, and all other handles are as they were.
// Memory   You own every buffer, and those of one call must not overlap. The engine keeps no pointer of yours
//          past a call, apart from a CUDA context and stream. Free each handle once, in any order, when no
//          call is using it.
// Threads  Any thread may use any handle, also at once. Callbacks run on the thread of the call that got them,
//          one at a time, in that thread's floating-point environment. They must return: no exception or
//          longjmp may leave them.
// Hosts    The engine never initialises MPI, handles signals, prints or exits. It leaves the thread's
//          floating-point traps and flags, and its current CUDA context, as it found them.

#ifndef BOLTZJUMP_H
#define BOLTZJUMP_H

#include <stddef.h>
#include <stdint.h>

typedef enum boltzjump_status {
  BOLTZJUMP_OK = 0,
  // A null pointer, a wrong size or a request that cannot be met.
  BOLTZJUMP_INVALID = 1,
  // A file is missing, damaged or in the way.
  BOLTZJUMP_FILE = 2,
  // A GPU is missing, unusable or gave a wrong answer.
  BOLTZJUMP_DEVICE = 3,
  // The energy callback failed, or gave NaN.
  BOLTZJUMP_CALLBACK = 4,
  // The progress callback asked to stop.
  BOLTZJUMP_CANCELLED = 5,
  // Training or HMC left the range of finite numbers.
  BOLTZJUMP_DIVERGED = 6,
  // A bug in the engine.
  BOLTZJUMP_INTERNAL = 7,
} boltzjump_status;

// Sums over weighted samples, in bounded memory.
typedef struct boltzjump_accumulator boltzjump_accumulator;

// Trained networks with their tuned steps.
typedef struct boltzjump_model boltzjump_model;

// A model, ready on a device.
typedef struct boltzjump_sampler boltzjump_sampler;

// A value and its standard error.
typedef struct boltzjump_estimate {
  double value;
  double error;
} boltzjump_estimate;

// A figure that the weights cannot give is NaN.
typedef struct boltzjump_estimates {
  // All of them, those of weight zero included.
  uint64_t samples;
  uint64_t zero_weights;
  struct boltzjump_estimate log_z;
  double ess_fraction;
  // Above 0.7, a few weights dominate and the errors cannot be trusted.
  double pareto_k;
} boltzjump_estimates;

// All of a system but its energy.
typedef struct boltzjump_system {
  // 2 to 64, or 1 for a free point.
  size_t atoms;
  // 2 or 3, or up to 256 for a point.
  size_t dimensions;
  // kT, in the unit of the energies.
  double thermal_energy;
  // A label for each atom, or null if all are alike. The networks treat atoms of one kind alike.
  const uint32_t *kinds;
  // A label for each atom, which those of one molecule share, or null if each atom is a molecule.
  const uint32_t *molecules;
  // The wall's energy is stiffness/2 * max(0, d - radius)^2 for the first atom of each molecule, with d its
  // distance from the mean position of those atoms. Both are zero without a wall.
  double wall_radius;
  double wall_stiffness;
} boltzjump_system;

// What a fit learns from. At most two fifths of the frames are kept back, to choose the steps with and to measure
// the bias.
typedef struct boltzjump_training {
  // 500 or more frames that follow the Boltzmann distribution, wall included. Keep correlated ones in the order of
  // time, or the bias bound will be too low. Or a single frame, from which HMC draws them with the energy
  // callback and its forces, at hundreds of calls or more for each.
  const double *frames;
  // The physical forces at many frames, which make a far better model, or null.
  const double *forces;
  // The numbers in `frames`, and in `forces`.
  size_t length;
  // How many frames HMC draws. Zero means 60,000.
  size_t draws;
  // About how long to train. With zero, the number of steps depends on the system's size alone.
  double minutes;
  uint64_t seed;
} boltzjump_training;

// A member that is zero or null takes its default, and so do all for a null pointer to the whole.
typedef struct boltzjump_options {
  // "auto" (a GPU if there is one), "cpu", "cuda", "cuda:N", or "cuda:current" for the context that is current
  // on the calling thread. That context and `cuda_stream` must outlive the sampler.
  const char *device;
  // With "cuda:current", the cudaStream_t or CUstream for all of the engine's kernels and copies.
  void *cuda_stream;
  // The default is all that the process is allotted.
  size_t threads;
  // "jacobian", "bridge" or "ddpm". A fit ignores this member and those below.
  const char *method;
  // A number of steps that the model was tuned for, or any for "ddpm".
  size_t steps;
  // On a GPU, "fast" or "full". The default is fast unless that would harm the weights or cannot be checked.
  const char *precision;
} boltzjump_options;

// Writes the physical energies of `count` frames, which are finite. +infinity forbids a frame, and NaN is an
// error. `forces` is null, except in a fit from a starting frame: it then takes -dU/dx, shaped as `positions` and
// zero at first, floating-point traps are off, and NaN rejects a trial move.
// It returns 0, or else the call ends with BOLTZJUMP_CALLBACK.
typedef int (*boltzjump_energy)(void *data,
                                size_t count,
                                const double *positions,
                                double *energies,
                                double *forces);

// Called about ten times a second. It returns 0, or else the call ends with BOLTZJUMP_CANCELLED.
typedef int (*boltzjump_progress)(void *data, const char *stage, uint64_t done, uint64_t total);

// Any member may be null, and so may a pointer to the whole.
typedef struct boltzjump_callbacks {
  // In place of the model's built-in energy.
  boltzjump_energy energy;
  boltzjump_progress progress;
  // Passed to both.
  void *data;
} boltzjump_callbacks;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// For samples that each have a value of so many observables: 0 to 65,536.
enum boltzjump_status boltzjump_accumulator_new(size_t observables,
                                                struct boltzjump_accumulator **accumulator);

// `values` holds each sample's observables in turn, so `values_length` is count * observables. Add the samples
// of weight zero too: they count in log Z, and their values are ignored. Any other NaN or infinity is an error.
enum boltzjump_status boltzjump_accumulator_add(struct boltzjump_accumulator *accumulator,
                                                size_t count,
                                                const double *log_weights,
                                                const double *values,
                                                size_t values_length);

// Writes plain bytes for any machine, and their number to `length`: at most 1.6 MB, and 24 more for each
// observable. With null `bytes` it gives only the number.
enum boltzjump_status boltzjump_accumulator_to_bytes(const struct boltzjump_accumulator *accumulator,
                                                     void *bytes,
                                                     size_t capacity,
                                                     size_t *length);

// Adds the samples of the accumulator that gave these bytes, which must be other ones of the same sampler and
// energy.
enum boltzjump_status boltzjump_accumulator_merge_bytes(struct boltzjump_accumulator *accumulator,
                                                        const void *bytes,
                                                        size_t length);

// `means` gets the weighted mean of each of the `observables`.
enum boltzjump_status boltzjump_accumulator_estimates(const struct boltzjump_accumulator *accumulator,
                                                      struct boltzjump_estimates *estimates,
                                                      struct boltzjump_estimate *means,
                                                      size_t observables);

// Null is ignored.
void boltzjump_accumulator_free(struct boltzjump_accumulator *accumulator);

// Trains a model, and tunes its steps. The model holds no energy, so pass yours when you sample. The energy of
// several atoms must not change when all move together.
//
// `bias_bound`, unless it is null, gets the bound for the energy of this fit. Without an energy callback the model
// takes the steps that it was trained on, unmeasured, and the bound is 1.
enum boltzjump_status boltzjump_fit(const struct boltzjump_system *system,
                                    const struct boltzjump_training *training,
                                    const struct boltzjump_options *options,
                                    const struct boltzjump_callbacks *callbacks,
                                    struct boltzjump_model **model,
                                    double *bias_bound);

// `name` is "water-1", "water-3", a mixture such as "gmm-2", or the path of a model file.
enum boltzjump_status boltzjump_model_open(const char *name, struct boltzjump_model **model);

// Writes a new file. It never overwrites one.
enum boltzjump_status boltzjump_model_save(const struct boltzjump_model *model, const char *file);

// The labels belong to the model, and last as long as it does.
enum boltzjump_status boltzjump_model_system(const struct boltzjump_model *model,
                                             struct boltzjump_system *system);

// Null is ignored.
void boltzjump_model_free(struct boltzjump_model *model);

enum boltzjump_status boltzjump_sampler_new(const struct boltzjump_model *model,
                                            const struct boltzjump_options *options,
                                            struct boltzjump_sampler **sampler);

// Draws the `count` samples from the index `first` on, and weighs them by the energy callback or else by the
// model's built-in energy.
//
// `positions` has `positions_length` = count * atoms * dimensions numbers, or is null with a length of zero.
// `log_weights` has `count`, and so has `energies` unless it is null. The energies include the wall. A sample
// that the sampler rejects is not given to the callback, and has +infinity.
enum boltzjump_status boltzjump_sample(const struct boltzjump_sampler *sampler,
                                       uint64_t seed,
                                       uint64_t first,
                                       size_t count,
                                       double *positions,
                                       size_t positions_length,
                                       double *log_weights,
                                       double *energies,
                                       const struct boltzjump_callbacks *callbacks);

// Draws the same samples, and leaves their energies to you: log_weight = log_term - energy / kT, with the
// physical energy. A sample whose term is -infinity needs no energy, and may not be finite.
enum boltzjump_status boltzjump_propose(const struct boltzjump_sampler *sampler,
                                        uint64_t seed,
                                        uint64_t first,
                                        size_t count,
                                        double *positions,
                                        size_t positions_length,
                                        double *log_terms,
                                        const struct boltzjump_callbacks *callbacks);

// As boltzjump_propose, into memory of the sampler's GPU. The copies follow the earlier work of the sampler's
// stream, and are done when it returns.
enum boltzjump_status boltzjump_propose_to_device(const struct boltzjump_sampler *sampler,
                                                  uint64_t seed,
                                                  uint64_t first,
                                                  size_t count,
                                                  double *positions,
                                                  size_t positions_length,
                                                  double *log_terms,
                                                  const struct boltzjump_callbacks *callbacks);

// An upper limit on the share of the probability that the samples miss. Estimates are certified up to 1e-3.
//
// It holds only for the energy that it was measured on. So with `own_energy` other than zero it is 1, which
// says nothing, unless the method is unbiased. boltzjump_fit gives the bound for the energy that it was given.
enum boltzjump_status boltzjump_sampler_bias_bound(const struct boltzjump_sampler *sampler,
                                                   int own_energy,
                                                   double *bias_bound);

// Ends the sampler's threads. Null is ignored.
void boltzjump_sampler_free(struct boltzjump_sampler *sampler);

// What went wrong in this thread's last call that failed, in UTF-8. It is valid until the next one that fails.
const char *boltzjump_last_error(void);

// For a wrapper in another language that finds a fault itself: makes `message` this thread's last error, and
// returns BOLTZJUMP_INVALID.
enum boltzjump_status boltzjump_refuse(const char *message);

// Such as "0.1.0".
const char *boltzjump_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* BOLTZJUMP_H */
