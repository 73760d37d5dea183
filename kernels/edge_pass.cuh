// What all edge kernels are given, and their shared memory. src/backend/cuda/edge_plan.rs chooses the sizes.
//
// A node is one atom of one sample. Its senders are numbered from 0 to atoms − 2, leaving out the node
// itself. Shared memory holds the first `resident` matrices, and then `warp_bytes` for each warp.
#pragma once

#include "product.cuh"

// The most that a block of an edge kernel has.
constexpr int EDGE_THREADS = 512;

// In the order in which they are made resident. HIDDEN_LEFT is the kind that `pack` calls `left`.
enum EdgeMatrix {
    FEATURE_MATRIX,
    HIDDEN_MATRIX,
    HIDDEN_TRANSPOSE,
    FEATURE_TRANSPOSE,
    HIDDEN_LEFT,
    EDGE_MATRICES
};

struct EdgePass {
    const int* edge_classes;
    const float2* lengths;  // mean and spread
    Matrix matrices[EDGE_MATRICES];
    const float* classes;
    const float* bias;
    const float* heads;
    const float* clock;
    const float* frames;
    const float* update;  // or null
    const float* projections;
    // An even number of them: see `Combine` in combine.cu on padding after a long array.
    int clock_stride, samples, nodes, atoms, dim, width, class_count, attention;
    int resident, warp_bytes;

    DEVICE int fragments() const { return unsigned(width) / FRAGMENT; }

    DEVICE int senders() const { return atoms - 1; }

    // 1/√(atoms − 1).
    DEVICE float plain_share() const { return ptx::rsqrt(float(senders())); }

    DEVICE float4 head(int index, int fragment) const {
        return OwnColumns(heads)(index * fragments() + fragment);
    }
};

// The kernels named `_narrow` take networks of this width without attention, with all their matrices
// resident.
constexpr int NARROW = 32;

// Tells the compiler so. Index arithmetic would otherwise take as long as the network itself.
template <class Job>
DEVICE Job narrowed(Job job, int resident) {
    job.pass.width = NARROW;
    job.pass.attention = 0;
    job.pass.resident = resident;
#pragma unroll
    for (int index = 0; index < EDGE_MATRICES; ++index) {
        job.pass.matrices[index].down = index == FEATURE_MATRIX ? 1 : NARROW / FRAGMENT;
        job.pass.matrices[index].across = index == FEATURE_TRANSPOSE ? 1 : NARROW / FRAGMENT;
    }
    return job;
}

// Matrices that are not resident are streamed through the caches.
template <bool FULL>
struct Workspace {
    const EdgePass& pass;

    // Of a matrix's part, in uint4.
    DEVICE int size(int index) const {
        return pass.matrices[index].down * pass.matrices[index].across * WARP;
    }

    // Where resident matrix number `index` starts.
    DEVICE uint4* place(int index) const {
        uint4* next = ptx::dynamic_shared<uint4>();
#pragma unroll
        for (int earlier = 0; earlier < HIDDEN_LEFT; ++earlier)
            next += earlier < index ? (1 + FULL) * size(earlier) : 0;
        return next;
    }

    // Copies the resident matrices, and ends with a barrier.
    DEVICE explicit Workspace(const EdgePass& pass) : pass(pass) {
#pragma unroll
        for (int index = 0; index < HIDDEN_LEFT; ++index) {
#pragma unroll
            for (int part = 0; part <= FULL && index < pass.resident; ++part) {
#pragma unroll 1
                for (int element = threadIdx.x; element < size(index); element += blockDim.x) {
                    place(index)[part * size(index) + element] = pass.matrices[index].parts[part][element];
                }
            }
        }
        __syncthreads();
    }

    DEVICE Matrix matrix(EdgeMatrix index) const {
        Matrix matrix = pass.matrices[index];
        if (index < pass.resident) {
            matrix.parts[0] = place(index);
            matrix.parts[1] = place(index) + size(index);
        }
        // As constants, these rid the products of loops.
        if (index == FEATURE_MATRIX) matrix.down = 1;
        if (index == FEATURE_TRANSPOSE) matrix.across = 1;
        return matrix;
    }

    DEVICE char* of_warp(int warp) const {
        return reinterpret_cast<char*>(place(pass.resident)) + warp * pass.warp_bytes;
    }
};
