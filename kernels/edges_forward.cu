// One EGNN layer on all edges (src/backend/edge.rs):
//
//   F'_i = F_i + Σ_j weight_ij·(p_i − p_j)        M_i = Σ_j share_ij·m_ij
//
// Shapes: update is nodes × dim, and messages nodes × width.
// Threads: persistent blocks take tiles of edges (edge_tile.cuh), and their warps share each tile's two
// products. Then a thread for each node and four columns sums over the senders.
// Shared memory: two matrices where they fit, and 176 + 2·4·width bytes for each edge of a tile.
#include "edge_network.cuh"

struct EdgesForward {
    EdgePass pass;
    float* update;
    float* messages;  // or null
};

DEVICE void run_forward(const EdgesForward& forward, bool full) {
    const EdgePass& pass = forward.pass;
    const Workspace shared(pass, full);
    for_each_tile(pass, [&](Tile tile) {
        run_network<false>(pass, shared, tile);
        read_heads<false>(pass, shared, tile);
        for_each_element<1>(tile.nodes, pass.dim, [&](int node, int axis) {
            const float* start = tile.first_sender > 0 ? forward.update : pass.update;
            float sum = start ? row_of(start, tile.first_node + node, pass.dim)[axis] : 0.0f;
            for (int sender = 0; sender < tile.senders; ++sender) {
                const Edge& edge = shared.edges[node * tile.senders + sender];
                sum = fmaf(edge.scalars.weight, edge.difference[axis], sum);
            }
            row_of(forward.update, tile.first_node + node, pass.dim)[axis] = sum;
        });
        if (!forward.messages) return;
        sum_over_senders(pass, tile, forward.messages, pass.width, [&](int row, int col) {
            return shared.edges[row].scalars.share * shared.vectors(MESSAGE)(row, col);
        });
    });
}

PRODUCT_KERNELS(edges_forward, 2, EdgesForward, run_forward)
