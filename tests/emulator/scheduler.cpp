// Runs a grid with one fiber for each thread of a block.
//
// Blocks, warps and lanes take turns in shuffled order, and each goes as far as it can: a lane to its next
// collective, a warp to the next __syncthreads, a block to its end. Code that lacks a barrier thus meets
// stale or poisoned values almost every time.
#include "scheduler.h"

#include <cstring>
#include <utility>
#include <vector>

#include "fiber.h"
#include "memory.h"
#include "mma.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

// From shared.ld.
extern "C" [[gnu::visibility("hidden")]] unsigned char static_shared_begin[], static_shared_end[];

namespace emulator {
namespace {

// A set of a warp's lanes, a bit for each.
using Lanes = uint32_t;
constexpr Lanes all_lanes = ~Lanes{0};

struct Thread {
    Fiber fiber;
    dim3 index;
    bool finished;
    // The collective that it waits at.
    Collective collective;
    Lanes mask;
    Site site;
    int source_lane;
    uint64_t value, result;
};

const Launch* launch;
Buffer* dynamic_shared_buffer;
Thread threads[max_block_threads];
Fragments fragments[warpSize];
uint32_t* matrix_rows[warpSize];
Fiber scheduler;

// The lanes that run before the scheduler's next turn, ending with null, and the one that is running.
Thread* queue[warpSize + 1];
Thread** running;

// SplitMix64. It carries on from launch to launch, so that a repeated launch gets another order.
uint64_t random_bits() {
    static uint64_t state = setting("BOLTZJUMP_EMULATOR_SEED", 0);
    uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

std::vector<size_t> shuffled(size_t count) {
    std::vector<size_t> order(count);
    for (size_t i = 0; i < count; ++i) {
        order[i] = i;
        std::swap(order[i], order[random_bits() % (i + 1)]);
    }
    return order;
}

dim3 unflatten(size_t index, dim3 shape) {
    return {unsigned(index % shape.x), unsigned(index / shape.x % shape.y),
            unsigned(index / shape.x / shape.y)};
}

int first(Lanes lanes) {
    return __builtin_ctz(lanes);
}

bool same_site(const Thread& a, const Thread& b) {
    return a.site.line == b.site.line &&
           (a.site.file == b.site.file || strcmp(a.site.file, b.site.file) == 0);
}

[[noreturn]] void fault_at(const Thread& thread, const char* problem) {
    fault("kernel %s, block (%u, %u, %u), thread %td, at %s:%d: %s", launch->kernel->name, blockIdx.x,
          blockIdx.y, blockIdx.z, &thread - threads, thread.site.file, thread.site.line, problem);
}

void resume_running(Fiber& from) {
    Thread* next = *running;
    if (next) threadIdx = next->index;
    from.switch_to(next ? next->fiber : scheduler);
}

void suspend() {
    resume_running((*running++)->fiber);
}

void thread_main() {
    Fiber::arrive();
    launch->kernel->call(launch->arguments);
    (*running)->finished = true;
    suspend();
}

// Runs each of `lanes` to its next collective or its end. An odd stride and a mask give a permutation that
// is cheap enough to draw afresh every time, and that puts any two lanes in either order equally often.
void run_lanes(Thread* warp, Lanes lanes) {
    const uint64_t bits = random_bits();
    const unsigned stride = bits | 1, offset = bits >> 8, flipped = bits >> 16;
    Thread** end = queue;
    for (unsigned i = 0; i < warpSize; ++i) {
        const unsigned lane = ((i * stride + offset) ^ flipped) % warpSize;
        if (lanes >> lane & 1) *end++ = warp + lane;
    }
    *end = nullptr;
    running = queue;
    resume_running(scheduler);
}

// Does the work of the warp collective at which `lanes` have met.
void complete(Thread* warp, Lanes lanes) {
    const Thread& leader = warp[first(lanes)];
    if (leader.collective == Collective::shuffle) {
        for (Lanes rest = lanes; rest; rest &= rest - 1) {
            Thread& thread = warp[first(rest)];
            // What a lane outside the shuffle gives is undefined, and so poison.
            thread.result = lanes >> thread.source_lane & 1 ? warp[thread.source_lane].value : ~uint64_t{0};
        }
    } else if (leader.collective == Collective::ballot) {
        Lanes votes = 0;
        for (Lanes rest = lanes; rest; rest &= rest - 1) votes |= warp[first(rest)].value << first(rest);
        for (Lanes rest = lanes; rest; rest &= rest - 1) warp[first(rest)].result = votes;
    } else if (leader.collective != Collective::warp_barrier) {
        for (int lane = 0; lane < warpSize; ++lane) {
            if (lanes != all_lanes || !same_site(leader, warp[lane])) {
                fault_at(leader, "divergent mma or ldmatrix: all 32 lanes must reach the same one");
            }
        }
        if (leader.collective == Collective::mma) return multiply_fragments(fragments);
        deal_rows(matrix_rows, leader.value);
    }
}

// Completes every warp collective that all its `live` lanes have reached, and returns those lanes.
Lanes complete_collectives(Thread* warp, Lanes live, Lanes waiting) {
    Lanes released = 0;
    while (waiting) {
        const Thread& leader = warp[first(waiting)];
        Lanes met = 0;
        for (Lanes rest = waiting; rest; rest &= rest - 1) {
            const Thread& thread = warp[first(rest)];
            if (thread.collective == leader.collective && thread.mask == leader.mask) met |= rest & -rest;
        }
        if (met & ~leader.mask)
            fault_at(warp[first(met & ~leader.mask)], "the mask leaves out the calling lane");
        if (met == (leader.mask & live)) {
            complete(warp, met);
            released |= met;
        }
        waiting &= ~met;
    }
    return released;
}

// Runs a warp until each of its lanes has finished or reached __syncthreads.
void run_warp(Thread* warp, Lanes live) {
    Lanes ready = live, waiting = 0;
    while (ready) {
        run_lanes(warp, ready);
        for (Lanes rest = ready; rest; rest &= rest - 1) {
            const Thread& thread = warp[first(rest)];
            if (thread.finished) {
                live &= ~(rest & -rest);
            } else if (thread.collective != Collective::block_barrier) {
                waiting |= rest & -rest;
            }
        }
        ready = complete_collectives(warp, live, waiting);
        waiting &= ~ready;
    }
    if (waiting) fault_at(warp[first(waiting)], "divergent warp: some lanes of the mask never arrive");
}

// Completes the barrier that the block stands at, or returns false at the block's end.
bool complete_barrier(size_t count) {
    const Thread* waiting = threads;
    while (waiting->finished) {
        if (++waiting == threads + count) return false;
    }
    uint64_t any_vote = 0;
    for (size_t i = 0; i < count; ++i) {
        any_vote |= threads[i].value;
        if (threads[i].finished || !same_site(*waiting, threads[i])) {
            fault_at(*waiting, "divergent barrier: other threads have returned or wait at another");
        }
    }
    for (size_t i = 0; i < count; ++i) threads[i].result = any_vote;
    return true;
}

void run_block(size_t count) {
    if (launch->kernel->static_shared_bytes)
        poison(static_shared_begin, static_shared_end - static_shared_begin);
    poison(dynamic_shared_buffer->data(), dynamic_shared_buffer->size());
    for (size_t i = 0; i < count; ++i) {
        threads[i].finished = false;
        threads[i].fiber.start(thread_main);
    }
    do {
        for (const size_t warp : shuffled((count + warpSize - 1) / warpSize)) {
            const size_t rest = count - warp * warpSize;
            run_warp(threads + warp * warpSize, rest < warpSize ? (Lanes{1} << rest) - 1 : all_lanes);
        }
    } while (complete_barrier(count));
}

}  // namespace

uint64_t exchange(Collective collective, uint32_t mask, uint64_t value, int source_lane, Site site) {
    Thread& thread = **running;
    thread.collective = collective;
    thread.mask = mask;
    thread.site = site;
    thread.source_lane = source_lane;
    thread.value = value;
    suspend();
    return thread.result;
}

void multiply(float* c, const uint32_t* a, const uint32_t* b, Site site) {
    fragments[size_t(*running - threads) % warpSize] = {c, a, b};
    exchange(Collective::mma, all_lanes, 0, 0, site);
}

void deal_matrices(uint32_t* words, bool transposed, Site site) {
    matrix_rows[size_t(*running - threads) % warpSize] = words;
    exchange(Collective::ldmatrix, all_lanes, transposed, 0, site);
}

void* dynamic_shared() {
    return dynamic_shared_buffer->data();
}

void run_grid(const Launch& next) {
    Buffer shared(next.dynamic_shared_bytes);
    launch = &next;
    dynamic_shared_buffer = &shared;
    gridDim = next.grid;
    blockDim = next.block;
    for (size_t i = 0; i < volume(blockDim); ++i) threads[i].index = unflatten(i, blockDim);
    for (const size_t block : shuffled(volume(gridDim))) {
        blockIdx = unflatten(block, gridDim);
        run_block(volume(blockDim));
    }
    if (!shared.margins_intact()) {
        fault("kernel %s wrote outside its %zu bytes of dynamic shared memory", next.kernel->name,
              shared.size());
    }
}

}  // namespace emulator
