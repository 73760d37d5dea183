// How the edge kernels divide their work and their shared memory. src/backend/cuda/edge_plan.rs chooses the
// sizes.
//
// A node is one atom of one sample. A block owns `block_nodes` consecutive nodes with all edges into them,
// and takes those edges a tile at a time. A tile is whole nodes or, where one node's edges do not fit, some
// senders of one node. That split depends on the shapes alone, never on the batch, and so do a node's bits.
//
// Shared memory: the first `resident` matrices, an `Edge` for each row of a tile, and then each row's vectors
// side by side. Those rows are `vector_stride` apart, an odd multiple of 16, so that the two rows which a
// quarter of a warp reads together lie in different banks.
#pragma once

#include "product.cuh"

// As in src/backend/edge.rs.
constexpr int FEATURES = 6;
constexpr int EDGE_FEATURES = 2 * FEATURES;

// In the order in which they are made resident.
enum EdgeMatrix { FEATURE_MATRIX, HIDDEN_MATRIX, FEATURE_TRANSPOSE, HIDDEN_TRANSPOSE, EDGE_MATRICES };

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
    int clock_stride, nodes, atoms, dim, width, class_count, attention;
    int block_nodes, tile_nodes, tile_senders, resident, vector_stride;
};

// Senders are numbered from 0 to atoms − 2, leaving out the receiver. Rows run through a node's senders
// first.
struct Tile {
    int first_node, nodes, first_sender, senders;

    DEVICE int rows() const { return nodes * senders; }
};

// An edge's two scalar results: F'_i gains weight·(p_i − p_j), and M_i gains share·m_ij.
struct EdgeScalars {
    float weight, share;
    // The slopes of `weight` by the first two heads' products with m_ij, and of `share` by the third's.
    float by_head[3];
    // The slopes by the lengths of p_i − p_j and of y_i − y_j. `pull_back` adds the paths through m_ij.
    float weight_by_length[2], share_by_length[2];
};

struct alignas(16) Edge {
    float features[EDGE_FEATURES];
    // Each feature's slope by its length.
    float feature_slopes[EDGE_FEATURES];
    // p_i − p_j and its length; y_i − y_j over its length.
    float difference[3], length, frame_direction[3];
    float reach;
    int receiver, sender, edge_class;
    EdgeScalars scalars;
};

// An odd number of float4, which spreads neighbouring edges over the banks.
static_assert(sizeof(Edge) == 176, "EDGE_BYTES in src/backend/cuda/edge_plan.rs");

// A vector of `width` numbers for each row of a tile.
struct Vectors {
    float* values;
    int stride;

    DEVICE float& element(int row, int col) const { return values[row * stride + col]; }

    DEVICE float4& operator()(int row, int col) const { return four(&element(row, col)); }
};

// A block's view of its shared memory. Matrices that are not resident are streamed through L1.
struct Workspace {
    Matrix matrices[EDGE_MATRICES];
    Edge* edges;
    Vectors first_vectors;
    int width;
    bool full;

    // Copies the resident matrices, which may be read after the next barrier.
    DEVICE Workspace(const EdgePass& pass, bool full) : width(pass.width), full(full) {
        float4* next = ptx::dynamic_shared<float4>();
#pragma unroll
        for (int index = 0; index < EDGE_MATRICES; ++index) {
            matrices[index] = pass.matrices[index];
            if (index >= pass.resident) continue;
            const int size = matrices[index].rows * matrices[index].cols / 4;
            for (int element = threadIdx.x; element < size; element += blockDim.x) {
                next[element] = pass.matrices[index].fragments[element];
            }
            matrices[index].fragments = next;
            next += size;
        }
        // As a constant, this rids the first layer's products of their loop.
        matrices[FEATURE_MATRIX].rows = FRAGMENT;
        edges = reinterpret_cast<Edge*>(next);
        first_vectors = {reinterpret_cast<float*>(edges + pass.tile_nodes * pass.tile_senders),
                         pass.vector_stride};
    }

    DEVICE Vectors vectors(int index) const {
        return {first_vectors.values + index * width, first_vectors.stride};
    }
};

// Calls `work(tile)` for the block's tiles in the order of their edges, with a barrier after each.
template <class Work>
DEVICE void for_each_tile(const EdgePass& pass, Work work) {
    const int begin = blockIdx.x * pass.block_nodes, end = min(begin + pass.block_nodes, pass.nodes);
    for (int node = begin; node < end; node += pass.tile_nodes) {
        for (int sender = 0; sender < pass.atoms - 1; sender += pass.tile_senders) {
            work(Tile{node, min(pass.tile_nodes, end - node), sender,
                      min(pass.tile_senders, pass.atoms - 1 - sender)});
            __syncthreads();
        }
    }
}

// Calls `work(row, col)` for all of `rows` × `cols`, spread over the block, with `col` in steps of STEP.
template <int STEP, class Work>
DEVICE void for_each_element(int rows, int cols, Work work) {
    const int steps = cols / STEP;
    for (int index = threadIdx.x; index < rows * steps; index += blockDim.x) {
        work(index / steps, index % steps * STEP);
    }
}

// Calls `work(row, live)` with a quad for each row. Whole warps enter, so that `work` may shuffle: the quads
// past the end repeat the last row, and are not live.
template <class Work>
DEVICE void for_each_row_by_quads(Tile tile, Work work) {
    for (int first = warp() * QUADS; first < tile.rows(); first += warps() * QUADS) {
        work(min(first + quad(), tile.rows() - 1), first + quad() < tile.rows());
    }
}

using TilePatch = Patch<2, 2>;

// Calls `visit(row, col, float4)` for all of left·matrix, whose patches of 16 × 32 the warps take in turn.
template <class Left, class Visit>
DEVICE void tile_product(const Workspace& shared, Tile tile, Left left, EdgeMatrix right, Visit visit) {
    const Matrix matrix = shared.matrices[right];
    for (int index = warp(); index < TilePatch::count(tile.rows(), matrix.cols); index += warps()) {
        TilePatch patch(index, tile.rows(), matrix.cols);
        patch.add_product(left, matrix, shared.full);
        patch.for_each(visit);
    }
}

// output[node] = Σ term(row, col) over the node's edges, carried on from the tiles before. `output` has
// `stride` columns, of which the first `width` are written.
template <class Term>
DEVICE void sum_over_senders(const EdgePass& pass, Tile tile, float* output, int stride, Term term) {
    for_each_element<4>(tile.nodes, pass.width, [&](int node, int col) {
        float4& result = four(row_of(output, tile.first_node + node, stride) + col);
        float4 sum = tile.first_sender > 0 ? result : splat(0);
        for (int sender = 0; sender < tile.senders; ++sender) {
            sum = sum + term(node * tile.senders + sender, col);
        }
        result = sum;
    });
}
