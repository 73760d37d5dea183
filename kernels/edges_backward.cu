// The gradients of `edges_forward`, from those of its outputs, F̄' and M̄. Each tile is computed again, and
// then
//
//   δ₂ = SiLU'₂ ⊙ ((F̄'_i·(p_i − p_j))·∂weight/∂m + (M̄_i·m)·∂share/∂m + share·M̄_i)
//   δ₁ = SiLU'₁ ⊙ (δ₂·hiddenᵀ)          P̄_i = Σ_j δ₁          Q̄_j = Σ_i δ₁
//
// Shapes: as the inputs. partials is blocks × (12 + classes + width + 1 + heads) × width: each block's sum of
// the gradients of the layer's weights, in their order, which `add_partials` finishes.
// Threads: as in `edges_forward`, but a block owns whole samples, since senders gather gradients too. Each
// node's sums run in the order of the edges, wherever the tiles end.
// Shared memory: four matrices where they fit, and 176 + 4·4·width bytes for each edge of a tile.
#include "edge_network.cuh"

struct EdgesBackward {
    EdgePass pass;
    const float* upstream_update;
    const float* upstream_messages;  // or null
    float* frames;                   // or null
    float* update;                   // or null
    float* projections;
    float* partials;  // or null
};

// The two gradients take the places of the slopes.
constexpr int FIRST_DELTA = FIRST_SLOPE, SECOND_DELTA = SECOND_SLOPE;

// Fills δ₂. An edge's slopes by its heads and lengths are stored times their upstream gradients.
DEVICE void start_backward(const EdgesBackward& backward, const Workspace& shared, Tile tile) {
    const EdgePass& pass = backward.pass;
    for_each_row_by_quads(tile, [&](int row, bool live) {
        Edge& edge = shared.edges[row];
        EdgeScalars scalars = quad_read_heads<true>(pass, shared, row);
        const float* of_update = row_of(backward.upstream_update, edge.receiver, pass.dim);
        const float* of_message = backward.upstream_messages
                                      ? row_of(backward.upstream_messages, edge.receiver, pass.width)
                                      : nullptr;
        float of_weight = 0;
        for (int axis = 0; axis < pass.dim; ++axis) {
            of_weight = fmaf(of_update[axis], edge.difference[axis], of_weight);
        }
        const bool attends = pass.attention && backward.upstream_messages;
        scalars.by_head[0] *= of_weight;
        scalars.by_head[1] *= of_weight;
        scalars.by_head[2] *= attends ? quad_dot_message(pass, shared, row, of_message) : 0.0f;
        scalars.weight_by_length[0] *= of_weight;
        if (!live) return;
        if (member() == 0) edge.scalars = scalars;
        for (int col = 4 * member(); col < pass.width; col += FRAGMENT) {
            float4 gradient = weight_by_message(pass, scalars, col);
            if (of_message) gradient = multiply_add(scalars.share, four(of_message + col), gradient);
            if (attends) gradient = multiply_add(scalars.by_head[2], head(pass, 2, col), gradient);
            shared.vectors(SECOND_DELTA)(row, col) = gradient * shared.vectors(SECOND_SLOPE)(row, col);
        }
    });
    __syncthreads();
}

// Adds leftᵀ·right to `rows` rows of the block's partial sums, which its first tile starts.
template <class Left>
DEVICE void add_weight_gradient(const EdgePass& pass, bool full, Tile tile, float* partial, int rows,
                                Left left, Vectors right) {
    const bool starts = tile.first_node == int(blockIdx.x) * pass.block_nodes && tile.first_sender == 0;
    // From the last warp down, since the work beside this goes from the first warp up.
    for (int index = warps() - 1 - warp(); index < TilePatch::count(rows, pass.width); index += warps()) {
        TilePatch patch(index, rows, pass.width);
        patch.add_transposed_product(
            left, [&](int row, int col) { return right.element(row, col); }, 0, tile.rows(), full);
        patch.for_each([&](int row, int col, float4 value) {
            float4& sum = four(partial + row * pass.width + col);
            sum = starts ? value : sum + value;
        });
    }
}

// Calls `work(node, col, starts)` for `cols` columns of every node of the samples that the tile touches.
// `starts` tells that no tile before it touched the node's sample.
template <int STEP, class Work>
DEVICE void for_each_touched_node(const EdgePass& pass, Tile tile, int cols, Work work) {
    const int begin = tile.first_node / pass.atoms * pass.atoms;
    const int end = divide_up(tile.first_node + tile.nodes, pass.atoms) * pass.atoms;
    const bool first_sample_starts = begin == tile.first_node && tile.first_sender == 0;
    for_each_element<STEP>(end - begin, cols, [&](int node, int col) {
        work(begin + node, col, node >= pass.atoms || first_sample_starts);
    });
}

// Goes through the tile in order, calling `sent(row)` for the edges from `node` and `received(row)` for those
// into it.
template <class Sent, class Received>
DEVICE void for_each_edge_of(const EdgePass& pass, Tile tile, int node, Sent sent, Received received) {
    const int atom = node % pass.atoms, end = min(node - atom + pass.atoms, tile.first_node + tile.nodes);
    for (int receiver = max(node - atom, tile.first_node); receiver < end; ++receiver) {
        const int first_row = (receiver - tile.first_node) * tile.senders;
        const int sender = atom - (node > receiver) - tile.first_sender;
        if (receiver == node) {
            for (int row = first_row; row < first_row + tile.senders; ++row) received(row);
        } else if (sender >= 0 && sender < tile.senders) {
            sent(first_row + sender);
        }
    }
}

DEVICE void sum_projection_gradients(const EdgesBackward& backward, Vectors delta, Tile tile) {
    const EdgePass& pass = backward.pass;
    sum_over_senders(pass, tile, backward.projections, 2 * pass.width, delta);
    for_each_touched_node<4>(pass, tile, pass.width, [&](int node, int col, bool starts) {
        float4& result = four(row_of(backward.projections, node, 2 * pass.width) + pass.width + col);
        float4 sum = starts ? splat(0) : result;
        for_each_edge_of(pass, tile, node, [&](int row) { sum = sum + delta(row, col); }, [](int) {});
        result = sum;
    });
}

// With p = y + reach·F, the gradient of p goes to both. That of y_i − y_j goes to the frames alone.
DEVICE void sum_position_gradients(const EdgesBackward& backward, const Workspace& shared, Tile tile) {
    const EdgePass& pass = backward.pass;
    for_each_touched_node<1>(pass, tile, pass.dim, [&](int node, int axis, bool starts) {
        const size_t index = size_t(node) * pass.dim + axis;
        float of_frame = starts || !backward.frames ? 0.0f : backward.frames[index];
        float of_update =
            starts || !backward.update ? backward.upstream_update[index] : backward.update[index];
        const auto add = [&](int row, float sign) {
            const Edge& edge = shared.edges[row];
            const float upstream = row_of(backward.upstream_update, edge.receiver, pass.dim)[axis];
            const float direction = edge.difference[axis] * ptx::reciprocal(edge.length);
            const float* of_length = edge.scalars.weight_by_length;
            const float of_difference = fmaf(of_length[0], direction, edge.scalars.weight * upstream);
            of_frame = fmaf(sign, fmaf(of_length[1], edge.frame_direction[axis], of_difference), of_frame);
            of_update = fmaf(sign * edge.reach, of_difference, of_update);
        };
        for_each_edge_of(
            pass, tile, node, [&](int row) { add(row, -1.0f); }, [&](int row) { add(row, 1.0f); });
        if (backward.frames) backward.frames[index] = of_frame;
        if (backward.update) backward.update[index] = of_update;
    });
}

DEVICE void run_backward(const EdgesBackward& backward, bool full) {
    const EdgePass& pass = backward.pass;
    const Workspace shared(pass, full);
    // A bias is a row whose input is 1, and a class's row one whose input is 1 on that class's edges.
    const int first_rows = EDGE_FEATURES + pass.class_count, second_rows = pass.width + 1;
    const int head_rows = 2 + pass.attention;
    const auto first_input = [&](int row, int col) {
        const Edge& edge = shared.edges[row];
        return col < EDGE_FEATURES ? edge.features[col] : float(col - EDGE_FEATURES == edge.edge_class);
    };
    const auto second_input = [&](int row, int col) {
        return col < pass.width ? shared.vectors(ACTIVATION).element(row, col) : 1.0f;
    };
    const auto of_heads = [&](int row, int col) { return shared.edges[row].scalars.by_head[col]; };
    const auto partial = [&](int row) {
        return row_of(backward.partials, blockIdx.x * (first_rows + second_rows + head_rows) + row,
                      pass.width);
    };
    for_each_tile(pass, [&](Tile tile) {
        run_network<true>(pass, shared, tile);
        start_backward(backward, shared, tile);
        pull_back(shared, tile, shared.vectors(SECOND_DELTA), shared.vectors(FIRST_DELTA),
                  [](EdgeScalars& scalars) { return scalars.weight_by_length; });
        if (backward.partials) {
            add_weight_gradient(pass, full, tile, partial(0), first_rows, first_input,
                                shared.vectors(FIRST_DELTA));
            add_weight_gradient(pass, full, tile, partial(first_rows), second_rows, second_input,
                                shared.vectors(SECOND_DELTA));
            add_weight_gradient(pass, full, tile, partial(first_rows + second_rows), head_rows, of_heads,
                                shared.vectors(MESSAGE));
        }
        sum_projection_gradients(backward, shared.vectors(FIRST_DELTA), tile);
        if (!backward.frames && !backward.update) return;
        __syncthreads();
        sum_position_gradients(backward, shared, tile);
    });
}

PRODUCT_KERNELS(edges_backward, 2, EdgesBackward, run_backward)
