// The gradients of `edges_forward`, from those of its outputs, F̄' and M̄. The edges are computed again, and
// then
//
//   δ₂ = SiLU'₂ ⊙ ((F̄'_i·(p_i − p_j))·∂weight/∂m + (M̄_i·m)·∂share/∂m + share·M̄_i)
//   δ₁ = SiLU'₁ ⊙ (δ₂·hiddenᵀ)          P̄_i = Σ_j δ₁          Q̄_j = Σ_i δ₁
//
// Shapes: as the inputs. partials is blocks × (12 + classes + width + 1 + heads) × width: each block's sum of
// the gradients of the layer's weights, in their order, which `add_partials` finishes.
// Threads: a persistent block owns whole samples, and takes their edges in tiles (gradient.cuh), receiver by
// receiver. Each warp goes forth and back through its own edges. After a barrier, the block sums for the
// weights and for the nodes. A node's sums run in the order of the edges, wherever the tiles end. Shared
// memory: for each warp, a `ChunkRecord`, the features with their slopes, and four sheets.
#include "edge_network.cuh"
#include "gradient.cuh"

struct EdgesBackward {
    EdgePass pass;
    const float* upstream_update;
    const float* upstream_messages;  // or null
    float* frames;                   // or null
    float* update;                   // or null
    float* projections;
    float* partials;  // or null
};

struct ChunkRecord {
    float scales[FRAGMENT];
    int classes[FRAGMENT];
    // What each edge adds to its receiver's gradients of y and of F, and takes from its sender's.
    float moves[2][3][FRAGMENT];
};

static_assert(sizeof(ChunkRecord) == 512, "CHUNK_RECORD_BYTES in src/backend/cuda/edge_plan.rs");

// A warp's shared memory. The two δ take the places of the slopes.
template <bool FULL>
struct BackwardChunk {
    // The padding puts neighbouring fragments of a row into different banks.
    static constexpr int BYTES = Sheet<FULL>::FRAGMENT_BYTES, STRIDE = 4 * BYTES + 32;

    ChunkRecord& record;
    // The features' four spare columns take the gradients of the heads' products, and a 1 for the bias.
    Sheet<FULL> features, activations, messages, first_deltas, second_deltas;

    DEVICE explicit BackwardChunk(char* memory)
        : record(*reinterpret_cast<ChunkRecord*>(memory)),
          features{memory + sizeof(ChunkRecord)},
          activations{features.first + 2 * BYTES, STRIDE},
          messages(activations.shifted(BYTES)),
          first_deltas(activations.shifted(2 * BYTES)),
          second_deltas(activations.shifted(3 * BYTES)) {}
};

// Edges `begin` to `end`, counted from those into the block's first node.
struct EdgeTile {
    int first_node, begin, end;
};

// The gradient of this lane's length, scaled as δ₁ is.
template <bool FULL>
DEVICE float pull_back_to_length(const Workspace<FULL>& shared, const BackwardChunk<FULL>& chunk) {
    const Matrix transpose = shared.matrix(FEATURE_TRANSPOSE);
    Sums sums = {};
    __syncwarp();
#pragma unroll 2
    for (int inner = 0; inner < transpose.down; ++inner)
        sums.add(chunk.first_deltas.left(inner), transpose.column<FULL>(0)(inner));
    float parts[QUAD];
#pragma unroll
    for (int own = 0; own < 2; ++own) {
        const float4 terms = sums.row(own) * chunk.features.load(1, own);
        const float front = terms.x + terms.y, back = terms.z + terms.w;
        const bool front_of_frame = own_col(0) >= FEATURES, back_of_frame = own_col(0) + 2 >= FEATURES;
        parts[own] = (front_of_frame ? 0 : front) + (back_of_frame ? 0 : back);
        parts[2 + own] = (front_of_frame ? front : 0) + (back_of_frame ? back : 0);
    }
    return quad_deal_sums(parts);
}

// Fills a warp's chunk, whose first edge is `first`.
template <bool FULL>
DEVICE void go_forth_and_back(const EdgesBackward& backward, const Workspace<FULL>& shared, EdgeTile tile,
                              int first) {
    const EdgePass& pass = backward.pass;
    const BackwardChunk<FULL> chunk(shared.of_warp(warp()));
    // Rows past the end repeat the last edge, with a scale of zero.
    const unsigned index = min(first + edge_row(), tile.end - 1);
    const Receiver receiver(pass, tile.first_node + index / pass.senders());
    const Edge edge = measure_edge<true>(pass, receiver, index % pass.senders(), chunk.features);
    float of_update[3], of_weight = 0;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        of_update[axis] =
            axis < pass.dim ? __ldg(row_of(backward.upstream_update, edge.receiver, pass.dim) + axis) : 0.0f;
        of_weight = fmaf(of_update[axis], edge.difference[axis], of_weight);
    }
    const auto upstream_row = [&](int own) {
        return OwnColumns(backward.upstream_messages
                              ? row_of(backward.upstream_messages, of_row(edge.receiver, own), pass.width)
                              : pass.bias);
    };
    const OwnColumns of_messages[2] = {upstream_row(0), upstream_row(1)};
    const auto of_message = [&](int fragment, int own) { return of_messages[own](fragment); };
    const bool attends = pass.attention && backward.upstream_messages;

    float largest[2] = {}, overlaps[QUAD] = {};
    const EdgeScalars scalars = run_network(
        shared, edge, chunk.features, chunk.activations,
        [&](int fragment, int own, Silu activated) {
            chunk.first_deltas.store(fragment, own, activated.slope);
        },
        [&](int fragment, int own, Silu message) {
            chunk.messages.store(fragment, own, message.value);
            chunk.second_deltas.store(fragment, own, message.slope);
            if (!backward.upstream_messages) return;
            const float4 upstream = of_message(fragment, own);
            largest[own] = largest_magnitude(largest[own], upstream);
            if (attends) overlaps[own] = add_dot(overlaps[own], upstream, message.value);
        });

    const float upper = lane_max<QUAD>(largest[0]), lower = lane_max<QUAD>(largest[1]);
    const float4 unscaled = make_float4(of_weight * scalars.by_head[0], of_weight * scalars.by_head[1],
                                        attends ? quad_deal_sums(overlaps) * scalars.by_head[2] : 0.0f,
                                        (member() % 2 ? lower : upper) * scalars.share);
    const float scale = of_row(scale_for(largest_magnitude(0, unscaled)), member() % 2);
    const float4 of_heads = exact_inverse(scale) * unscaled;
    if (!takes_frame()) {
        chunk.record.scales[edge_row()] = first + edge_row() < tile.end ? scale : 0;
        chunk.record.classes[edge_row()] = edge.edge_class;
        chunk.features.store_pair(edge_row(), EDGE_FEATURES, of_heads.x, of_heads.y);
        chunk.features.store_pair(edge_row(), EDGE_FEATURES + 2, of_heads.z, 1);
    }
    const RowFactors plain(of_heads.x), stretched(of_heads.y), attended(of_heads.z);
    const RowFactors shares(exact_inverse(scale) * scalars.share);
    for_each_place(pass.fragments(), [&](int fragment, int own) {
        float4 gradient =
            multiply_add(stretched.of[own], pass.head(1, fragment), plain.of[own] * pass.head(0, fragment));
        if (backward.upstream_messages)
            gradient = multiply_add(shares.of[own], of_message(fragment, own), gradient);
        if (attends) gradient = multiply_add(attended.of[own], pass.head(2, fragment), gradient);
        chunk.second_deltas.multiply(fragment, own, gradient);
    });
    sheet_product(
        chunk.second_deltas, shared.matrix(HIDDEN_TRANSPOSE), NoAddend{},
        [&](int fragment, int own, float4 sum) { chunk.first_deltas.multiply(fragment, own, sum); });
    if (!backward.frames && !backward.update) return;

    // With p = y + reach·F, the gradient of p_i − p_j goes to both. That of y_i − y_j goes to the frames
    // alone.
    const float direct = takes_frame() ? 0.0f : of_weight * scalars.weight_by_length;
    const float of_length =
        fmaf(scale, pull_back_to_length(shared, chunk), direct) * ptx::reciprocal(edge.length);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const float own =
            fmaf(of_length, edge.difference[axis], takes_frame() ? 0.0f : scalars.weight * of_update[axis]);
        const float partner = of_partner(own);
        chunk.record.moves[!takes_frame()][axis][edge_row()] =
            takes_frame() ? own + partner : receiver.reach * own;
    }
}

template <bool FULL>
DEVICE void add_weight_gradients(const EdgesBackward& backward, const Workspace<FULL>& shared,
                                 EdgeTile tile) {
    const EdgePass& pass = backward.pass;
    const int first_rows = EDGE_FEATURES + pass.class_count, bias_row = first_rows + pass.width;
    const int heads = 2 + pass.attention, across = pass.fragments();
    float* const partials = row_of(backward.partials, blockIdx.x * (bias_row + 1 + heads), pass.width);
    const auto partial = [&](int row) { return partials + row * pass.width; };
    const auto chunk = [&](int index) { return BackwardChunk<FULL>(shared.of_warp(index)); };
    TileGradients gradients(shared.of_warp(0), pass.warp_bytes, tile.end - tile.begin, tile.begin == 0);
    gradients.add([&](int index, int fragment) { return chunk(index).activations.right(fragment); }, across,
                  chunk(0).second_deltas, across, [&](int row) { return partial(first_rows + row); });

    // After the features come the classes, each with an input of 1 on its own edges.
    const auto features_and_classes = [&](int index, int fragment) {
        if (fragment == 0) return chunk(index).features.right(0);
        const auto is_of = [&](int first_row, int own) {
            const int* classes = chunk(index).record.classes + first_row + 2 * member();
            const int wanted = FRAGMENT * (fragment - 1) + own_row(own);
            return Pair<FULL>::of(classes[0] == wanted, classes[1] == wanted);
        };
        return Fragment<FULL>::of(is_of(0, 0), is_of(QUADS, 0), is_of(0, 1), is_of(QUADS, 1));
    };
    enum { MESSAGES, FIRST_DELTAS, SECOND_DELTAS };
#pragma unroll 1
    for (int sheet = MESSAGES; sheet <= SECOND_DELTAS; ++sheet) {
        const int down = sheet == FIRST_DELTAS ? 1 + divide_up(pass.class_count, FRAGMENT) : 1;
        gradients.add(features_and_classes, down, chunk(0).messages.shifted(sheet * chunk(0).BYTES), across,
                      [&](int row) {
                          const int spare = row - EDGE_FEATURES, edge_class = row - FRAGMENT;
                          if (sheet == MESSAGES)
                              return spare >= 0 && spare < heads ? partial(bias_row + 1 + spare) : nullptr;
                          if (sheet == SECOND_DELTAS)
                              return row == FRAGMENT - 1 ? partial(bias_row) : nullptr;
                          if (spare < 0) return partial(row);
                          return edge_class >= 0 && edge_class < pass.class_count
                                     ? partial(EDGE_FEATURES + edge_class)
                                     : nullptr;
                      });
    }
}

// One node of the samples that a tile touches. Rows count from the tile's first.
struct TouchedNode {
    int node, atom, senders, rows;
    // The row of the first edge of the node's sample, which may lie before the tile.
    int sample_row;

    // Whether no earlier tile touched the sample.
    DEVICE bool starts() const { return sample_row >= 0; }

    DEVICE int first_received() const { return sample_row + atom * senders; }

    template <class Visit>
    DEVICE void for_each_received(Visit visit) const {
        const int end = min(first_received() + senders, rows);
#pragma unroll 2
        for (int row = max(first_received(), 0); row < end; ++row) visit(row);
    }

    // The edges to the atoms before this one, or to those after it.
    template <class Visit>
    DEVICE void for_each_sent(bool after, Visit visit) const {
        int row = after ? first_received() + senders + atom : sample_row + max(atom - 1, 0);
        const int end = min(after ? sample_row + senders * (senders + 1) : first_received(), rows);
        while (row < 0) row += senders;
#pragma unroll 2
        for (; row < end; row += senders) visit(row);
    }
};

// Calls `work(node, part)` for `parts` parts of each such node, spread over the block from thread `first` on.
template <class Work>
DEVICE void for_each_touched_node(const EdgePass& pass, EdgeTile tile, int parts, int first, Work work) {
    const unsigned edges = pass.atoms * pass.senders(), first_sample = tile.begin / edges;
    const unsigned count = (divide_up(tile.end, edges) - first_sample) * pass.atoms * parts;
#pragma unroll 1
    for (unsigned index = (threadIdx.x + blockDim.x - first) % blockDim.x; index < count;
         index += blockDim.x) {
        const unsigned node = index / parts, sample = first_sample + node / pass.atoms;
        work(TouchedNode{int(tile.first_node + first_sample * pass.atoms + node), int(node % pass.atoms),
                         pass.senders(), tile.end - tile.begin, int(sample * edges) - tile.begin},
             index % parts);
    }
}

template <bool FULL>
DEVICE void sum_node_gradients(const EdgesBackward& backward, const Workspace<FULL>& shared, EdgeTile tile) {
    const EdgePass& pass = backward.pass;
    char* const first_chunk = shared.of_warp(0);
    const auto chunk = [&](unsigned row) {
        return BackwardChunk<FULL>(first_chunk + row / FRAGMENT * pass.warp_bytes);
    };
    constexpr int COLS = 8;
    for_each_touched_node(pass, tile, pass.width / COLS, 0, [&](TouchedNode node, unsigned part) {
        const auto sum = [&](int offset, auto for_each_row) {
            float* const result =
                row_of(backward.projections, node.node, 2 * pass.width) + offset + COLS * part;
            float4 front = node.starts() ? splat(0) : four(result),
                   back = node.starts() ? splat(0) : four(result + 4);
            for_each_row([&](unsigned row) {
                const Fragment<FULL> delta =
                    chunk(row).first_deltas.eight(part / 2, row % FRAGMENT, part % 2 * COLS);
                const float scale = chunk(row).record.scales[row % FRAGMENT];
                front = multiply_add(scale, Four<FULL>{delta.pair(0), delta.pair(1)}.value(), front);
                back = multiply_add(scale, Four<FULL>{delta.pair(2), delta.pair(3)}.value(), back);
            });
            four(result) = front, four(result + 4) = back;
        };
        const bool receives = node.first_received() < node.rows && node.first_received() + node.senders > 0;
        if (receives || node.starts()) sum(0, [&](auto add) { node.for_each_received(add); });
        sum(pass.width, [&](auto add) { node.for_each_sent(false, add), node.for_each_sent(true, add); });
    });
    if (!backward.frames && !backward.update) return;
    const int kinds = backward.frames && backward.update ? 2 : 1;
    for_each_touched_node(pass, tile, pass.dim * kinds, warps() / 2 * WARP, [&](TouchedNode node, int part) {
        const bool of_update = part >= pass.dim || !backward.frames;
        const int axis = part >= pass.dim ? part - pass.dim : part;
        const size_t index = size_t(node.node) * pass.dim + axis;
        float& result = (of_update ? backward.update : backward.frames)[index];
        float sum = !node.starts() ? result : of_update ? backward.upstream_update[index] : 0.0f;
        const auto move = [&](unsigned row) {
            return chunk(row).record.moves[of_update][axis][row % FRAGMENT];
        };
        node.for_each_sent(false, [&](int row) { sum -= move(row); });
        node.for_each_received([&](int row) { sum += move(row); });
        node.for_each_sent(true, [&](int row) { sum -= move(row); });
        result = sum;
    });
}

template <bool FULL>
DEVICE void run_backward(const EdgesBackward& backward) {
    const EdgePass& pass = backward.pass;
    const Workspace<FULL> shared(pass);
    const BlockShare samples(pass.samples);
    const int edges = (samples.end - samples.begin) * pass.atoms * pass.senders();
#pragma unroll 1
    for (int begin = 0; begin < edges; begin += FRAGMENT * warps()) {
        const EdgeTile tile{samples.begin * pass.atoms, begin, min(begin + FRAGMENT * warps(), edges)};
        const int first = begin + FRAGMENT * warp();
        if (first < tile.end) go_forth_and_back(backward, shared, tile, first);
        __syncthreads();
        if (backward.partials) add_weight_gradients(backward, shared, tile);
        sum_node_gradients(backward, shared, tile);
        __syncthreads();
    }
}

PRODUCT_KERNELS(edges_backward, EDGE_THREADS, 1, EdgesBackward, run_backward)

KERNEL(EDGE_THREADS, 1) edges_backward_narrow(const EdgesBackward backward) {
    run_backward<false>(narrowed(backward, 4));
}
