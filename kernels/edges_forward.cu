// One EGNN layer on all edges (src/backend/edge.rs):
//
//   F'_i = F_i + Σ_j weight_ij·(p_i − p_j)        M_i = Σ_j share_ij·m_ij
//
// Shapes: update is nodes × dim, and messages nodes × width.
// Threads: a warp takes 16 nodes through their senders together, one edge of each at a time. So no sum
// crosses threads, and there are no barriers. Shared memory: for each warp, the features and a sheet of
// activations. With messages also their sums in f32, and with attention a sheet of them.
#include "edge_network.cuh"

struct EdgesForward {
    EdgePass pass;
    float* update;
    float* messages;  // or null
};

template <bool FULL>
DEVICE void run_forward(const EdgesForward& forward) {
    const EdgePass& pass = forward.pass;
    const Workspace<FULL> shared(pass);
    const int fragments = pass.fragments(), summed = forward.messages ? fragments : 0;
    const Sheet<FULL> features{shared.of_warp(warp())}, activations = features.shifted(features.stride);
    float4* const totals = reinterpret_cast<float4*>(activations.first + fragments * activations.stride);
    const Sheet<FULL> messages{reinterpret_cast<char*>(totals + 2 * WARP * fragments)};
    const auto total = [&](int fragment, int own) -> float4& {
        return totals[(2 * fragment + own) * WARP + lane()];
    };

    const BlockShare chunks(divide_up(pass.nodes, FRAGMENT));
    for (int chunk = chunks.begin + warp(); chunk < chunks.end; chunk += warps()) {
        const int first_node = FRAGMENT * chunk, node = first_node + edge_row();
        warp_prefetch(row_of(pass.projections, first_node, 2 * pass.width),
                      min(pass.nodes - first_node, FRAGMENT) * 2 * pass.width * sizeof(float));
        // Rows past the end repeat the last node.
        const Receiver receiver(pass, min(node, pass.nodes - 1));
        float update[3] = {};
        for_each_place(summed, [&](int fragment, int own) { total(fragment, own) = splat(0); });
#pragma unroll 1
        for (int number = 0; number < pass.senders(); ++number) {
            const Edge edge = measure_edge<false>(pass, receiver, number, features);
            const EdgeScalars scalars = run_network(
                shared, edge, features, activations, [](int, int, Silu) {},
                [&](int fragment, int own, Silu message) {
                    if (!forward.messages) return;
                    if (pass.attention) return messages.store(fragment, own, message.value);
                    total(fragment, own) =
                        multiply_add(pass.plain_share(), message.value, total(fragment, own));
                });
#pragma unroll
            for (int axis = 0; axis < 3; ++axis)
                update[axis] = fmaf(scalars.weight, edge.difference[axis], update[axis]);
            if (!pass.attention) continue;
            const RowFactors shares(scalars.share);
            for_each_place(summed, [&](int fragment, int own) {
                total(fragment, own) =
                    multiply_add(shares.of[own], messages.load(fragment, own), total(fragment, own));
            });
        }
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            if (takes_frame() || node >= pass.nodes || axis >= pass.dim) break;
            const float before = pass.update ? row_of(pass.update, node, pass.dim)[axis] : 0.0f;
            row_of(forward.update, node, pass.dim)[axis] = before + update[axis];
        }
        for_each_place(summed, [&](int fragment, int own) {
            if (first_node + own_row(own) >= pass.nodes) return;
            four(row_of(forward.messages, first_node + own_row(own), pass.width) + own_col(fragment)) =
                total(fragment, own);
        });
    }
}

PRODUCT_KERNELS(edges_forward, EDGE_THREADS, 1, EdgesForward, run_forward)

template <bool FULL>
DEVICE void run_narrow_forward(const EdgesForward& forward) {
    run_forward<FULL>(narrowed(forward, 2));
}

PRODUCT_KERNELS(edges_forward_narrow, EDGE_THREADS, 1, EdgesForward, run_narrow_forward)
