// Directional derivatives of `edges_forward`, by the formulas of edge_linearisation.cuh.
//
// The products are transposed: the tangents' da are the right operand, 8 at a time. The left operand is the
// hidden matrix with an edge's SiLU'₂ folded in, and three further rows (p_i − p_j) ⊗ q. So the tensor cores
// also take the sum over the senders, for dM and dF' alike.
//
// Shapes: tangents of positions are nodes × dim × count, and those of features (nodes·count) × columns, which
// are compact (rows.cuh) unless the precision is full.
// Threads: a warp linearises the edges into a few nodes or, past 16 senders, some of those into one. It then
// takes one node at a time, with a lane for each tangent in the geometry. There are no barriers. Shared
// memory: a `Linearisation` for each warp.
#include "edge_linearisation.cuh"
#include "rows.cuh"

template <bool FULL>
struct EdgesTangents {
    EdgePass pass;
    const float* frames;
    const float* update;      // or null
    Rows<!FULL> projections;  // or null in the first layer, which has no update either
    float* new_update;
    Rows<!FULL> messages;  // or null
    // `attention_bytes` for each warp of the grid if there are messages with attention, or else null.
    char* attention_sheets;
    int count, tile_nodes, tile_senders, attention_bytes;

    DEVICE bool attends() const { return pass.attention && messages.values; }
};

// Some senders of one node, which start at `first_row` of a linearisation, and one group of its tangents.
template <bool FULL>
struct Bundle {
    using Two = Pair<FULL>;

    const EdgesTangents<FULL>& job;
    const Linearisation<FULL>& linear;
    Receiver receiver;
    int first_row, first_sender, senders, first_tangent;

    // Tangents past the end repeat the last, and are not stored.
    DEVICE int clamped(int index) const { return min(index, job.count - first_tangent - 1); }

    // The row of one of the group's tangents among those of features.
    DEVICE int feature_row(int index) const { return receiver.node * job.count + first_tangent + index; }

    // How many nodes a sender lies from the receiver.
    DEVICE int distance(int index) const { return receiver.sender(first_sender + index) - receiver.node; }

    // Fills the record's `lengths` and `updates`.
    DEVICE void move_edges() const {
        if (lane() >= TANGENT_GROUP) return;
        const int dim = job.pass.dim, node_stride = dim * job.count;
        // The frames stand in for an absent update, and the second axis for an absent third, to no effect.
        const float reach = job.update ? receiver.reach : 0.0f;
        const float *frames[3], *updates[3];
        float frame[3], update[3], moved[3] = {};
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            const auto start = [&](const float* tangents) {
                return ptx::settled(row_of(tangents, receiver.node, node_stride) +
                                    (min(axis, dim - 1) * job.count + clamped(lane()) + first_tangent));
            };
            frames[axis] = start(job.frames), updates[axis] = start(job.update ? job.update : job.frames);
            frame[axis] = __ldg(frames[axis]), update[axis] = __ldg(updates[axis]);
        }
#pragma unroll 2
        for (int index = 0; index < senders; ++index) {
            const EdgeSlopes edge = linear.record.edges[first_row + index];
            const int offset = distance(index) * node_stride;
            float length = 0, frame_length = 0;
#pragma unroll
            for (int axis = 0; axis < 3; ++axis) {
                const float of_frame = frame[axis] - __ldg(frames[axis] + offset);
                const float of_difference =
                    fmaf(reach, update[axis] - __ldg(updates[axis] + offset), of_frame);
                moved[axis] = fmaf(edge.difference[3], of_difference, moved[axis]);
                length = fmaf(edge.difference[axis], of_difference, length);
                frame_length = fmaf(edge.frame_direction[axis], of_frame, frame_length);
            }
            length *= edge.inverse_length;
            const float of_weight = fmaf(edge.frame_direction[3], length, edge.by_frame * frame_length);
            linear.record.lengths[index][lane()] = Two::of(length, frame_length);
#pragma unroll
            for (int axis = 0; axis < 3; ++axis)
                moved[axis] = fmaf(of_weight, edge.difference[axis], moved[axis]);
        }
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            linear.record.updates[axis][lane()] =
                moved[axis] + (first_sender == 0 && job.update ? update[axis] : 0.0f);
        }
    }

    // Earlier senders' sums are carried on.
    template <class T>
    DEVICE void store(T& result, T sum) const {
        result = first_sender > 0 ? result + sum : sum;
    }

    DEVICE void store_updates() const {
        if (lane() >= min(TANGENT_GROUP, job.count - first_tangent)) return;
        float* const result =
            row_of(job.new_update, receiver.node, job.pass.dim * job.count) + (first_tangent + lane());
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            if (axis < 2 || job.pass.dim == 3)
                store(result[axis * job.count], linear.record.updates[axis][lane()]);
        }
    }

    // dM of the network's first layer. A quad has one tangent of each tile.
    DEVICE void push_lengths() const {
#pragma unroll 1
        for (int fragment = 0; fragment < job.pass.fragments(); ++fragment) {
            Four<FULL> sums[TANGENT_TILES] = {};
#pragma unroll 2
            for (int index = 0; index < senders; ++index) {
                const Four<FULL> by_length = linear.w.four(fragment, first_row + index);
#pragma unroll
                for (int tile = 0; tile < TANGENT_TILES; ++tile) {
                    sums[tile] = sums[tile].plus_product(linear.record.lengths[index][own_row(tile)].twice(0),
                                                         by_length);
                }
            }
#pragma unroll
            for (int tile = 0; tile < TANGENT_TILES; ++tile) {
                if (first_tangent + own_row(tile) < job.count)
                    store(*job.messages.at(feature_row(own_row(tile)), fragment), sums[tile]);
            }
        }
    }

    // dP_i, and the place of dQ_i, for a quad's tangent of each tile and one fragment.
    template <int TILES>
    struct Projections {
        Four<FULL> own[TILES];
        const Four<FULL>* sent[TILES];
    };

    template <int TILES>
    DEVICE Projections<TILES> projections(int fragment) const {
        Projections<TILES> found;
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile) {
            const Four<FULL>* first =
                ptx::settled(job.projections.at(feature_row(clamped(own_row(tile))), fragment));
            found.own[tile] = Rows<!FULL>::read(first);
            found.sent[tile] = ptx::settled(first + job.pass.fragments() * job.projections.fragment_stride());
        }
        return found;
    }

    // How far a sender's dQ_j lies from dQ_i.
    DEVICE int sender_offset(int index) const {
        return distance(index) * job.count * job.projections.row_stride();
    }

    // The left operand (p_i − p_j) ⊗ q.
    DEVICE Fragment<FULL> along_edge(int fragment, int row) const {
        const float along = linear.record.edges[row].difference[quad() % 4];
        const Four<FULL> q = linear.q.four(fragment, row) * Four<FULL>::of(splat(along));
        return Fragment<FULL>::of(q.front, Two{}, q.back, Two{});
    }

    // Completes the record's `updates`. A lane has two tangents of each tile, and a quad one axis.
    template <int TILES>
    DEVICE void add_updates(const float (&sums)[TILES][4]) const {
        if (quad() >= 3) return;
#pragma unroll
        for (int place = 0; place < 2 * TILES; ++place) {
            linear.record.updates[quad()][QUADS * (place / 2) + 2 * member() + place % 2] +=
                sums[place / 2][place % 2];
        }
    }

    // The network's last layer, which has no dM.
    template <int TILES>
    DEVICE void push_weights() const {
        float updates[TILES][4] = {};
#pragma unroll 1
        for (int inner = 0; inner < job.pass.fragments(); ++inner) {
            const Projections<TILES> given = projections<TILES>(inner);
#pragma unroll 4
            for (int index = 0; index < senders; ++index) {
                const Fragment<FULL> left = along_edge(inner, first_row + index);
#pragma unroll
                for (int tile = 0; tile < TILES; ++tile) {
                    const Four<FULL> sent = Rows<!FULL>::read(given.sent[tile] + sender_offset(index));
                    add_product(updates[tile], left, Column<FULL>::of(given.own[tile] + sent));
                }
            }
        }
        add_updates(updates);
    }

    // Forms `cols` fragments of dM from `first_col` on, taking DEPTH fragments of da through the senders at
    // once. DEPTH divides their number.
    template <int COLS, int DEPTH, int TILES>
    DEVICE void push_features(int first_col, int cols) const {
        const int fragments = job.pass.fragments();
        float messages[COLS][TILES][4] = {}, updates[TILES][4] = {};
#pragma unroll 1
        for (int first_inner = 0; first_inner < fragments; first_inner += DEPTH) {
            Fragment<FULL> hidden[DEPTH][COLS] = {};
            Projections<TILES> given[DEPTH];
            // The next sender's dQ_j.
            Four<FULL> next[DEPTH][TILES];
            const auto read_sender = [&](int depth, int index) {
#pragma unroll
                for (int tile = 0; tile < TILES; ++tile)
                    next[depth][tile] = Rows<!FULL>::read(given[depth].sent[tile] + sender_offset(index));
            };
#pragma unroll
            for (int depth = 0; depth < DEPTH; ++depth) {
                const int inner = first_inner + depth;
                Matrix matrix = job.pass.matrices[HIDDEN_LEFT];
#pragma unroll
                for (int part = 0; part <= FULL; ++part)
                    matrix.parts[part] =
                        ptx::settled(matrix.parts[part] + (first_col * fragments + inner) * WARP);
#pragma unroll
                for (int col = 0; col < COLS; ++col) {
                    if (col < cols) hidden[depth][col] = matrix.column<FULL>(col)(0);
                }
                given[depth] = projections<TILES>(inner);
                read_sender(depth, 0);
            }
#pragma unroll 1
            for (int index = 0; index < senders; ++index) {
                const int row = first_row + index;
                // Nothing moves across the tests of `cols` below, so all loads come first.
                Two slopes[COLS], lengths[TILES];
#pragma unroll
                for (int col = 0; col < COLS; ++col) {
                    slopes[col] =
                        col < cols ? linear.second_slopes.pair(first_col + col, row, 2 * quad()) : Two{};
                }
#pragma unroll
                for (int tile = 0; tile < TILES; ++tile)
                    lengths[tile] = linear.record.lengths[index][own_row(tile)];
#pragma unroll
                for (int depth = 0; depth < DEPTH; ++depth) {
                    const int inner = first_inner + depth;
                    const Four<FULL> slope = linear.first_slopes.four(inner, row);
                    const Four<FULL> v = linear.v.four(inner, row), w = linear.w.four(inner, row);
                    Column<FULL> activations[TILES];
#pragma unroll
                    for (int tile = 0; tile < TILES; ++tile) {
                        activations[tile] =
                            Column<FULL>::of((slope * (given[depth].own[tile] + next[depth][tile]))
                                                 .plus_product(lengths[tile].twice(0), v)
                                                 .plus_product(lengths[tile].twice(1), w));
                    }
                    read_sender(depth, min(index + 1, senders - 1));
                    const auto add = [&](float (&sums)[TILES][4], Fragment<FULL> left) {
#pragma unroll
                        for (int tile = 0; tile < TILES; ++tile)
                            add_product(sums[tile], left, activations[tile]);
                    };
                    add(updates, along_edge(inner, row));
#pragma unroll
                    for (int col = 0; col < COLS; ++col) {
                        if (col >= cols) break;
                        const auto folded = [&](int word) {
                            return hidden[depth][col].pair(word) * slopes[col].twice(word % 2);
                        };
                        add(messages[col], Fragment<FULL>::of(folded(0), folded(1), folded(2), folded(3)));
                    }
                    if (!job.attends()) continue;
                    const Four<FULL> s = linear.s.four(inner, row);
#pragma unroll
                    for (int col = 0; col < COLS; ++col) {
                        if (col >= cols) break;
                        const Two message = linear.messages.pair(first_col + col, row, 2 * quad());
                        const Two upper = message.twice(0), lower = message.twice(1);
                        add(messages[col], Fragment<FULL>::of(upper * s.front, lower * s.front,
                                                              upper * s.back, lower * s.back));
                    }
                }
            }
        }

        if (first_col == 0) add_updates(updates);
        // A quad has two columns of each fragment.
        const int live = job.count - first_tangent - 2 * member();
#pragma unroll
        for (int col = 0; col < COLS; ++col) {
            if (col >= cols) break;
            Two* const result =
                &job.messages.at(feature_row(2 * member()), first_col + col, 0)->front + quad();
#pragma unroll
            for (int place = 0; place < 2 * TILES; ++place) {
                const int tile = place / 2, side = place % 2, index = QUADS * tile + side;
                if (index < live)
                    store(result[2 * index * job.messages.row_stride()],
                          Two::of(messages[col][tile][side], messages[col][tile][2 + side]));
            }
        }
    }

    template <int COLS, int DEPTH, int TILES>
    DEVICE void push_projections() const {
        if (!job.messages.values) return push_weights<TILES>();
#pragma unroll 1
        for (int first_col = 0; first_col < job.pass.fragments(); first_col += COLS)
            push_features<COLS, DEPTH, TILES>(first_col, job.pass.fragments() - first_col);
    }

    template <int COLS, int DEPTH>
    DEVICE void push() const {
        move_edges();
        __syncwarp();
        const int tiles = divide_up(job.count - first_tangent, QUADS);
        if (!job.projections.values) {
            if (job.messages.values) push_lengths();
        } else if (FULL || tiles >= 3) {
            push_projections<COLS, DEPTH, 3>();
        } else if (tiles == 2) {
            push_projections<COLS, DEPTH, 2>();
        } else {
            push_projections<COLS, DEPTH, 1>();
        }
        __syncwarp();
        store_updates();
    }
};

template <bool FULL>
DEVICE void prefetch_tangents(const EdgesTangents<FULL>& job, int first_node, int nodes) {
    const int positions = job.pass.dim * job.count;
    warp_prefetch(row_of(job.frames, first_node, positions), nodes * positions * sizeof(float));
    if (job.update)
        warp_prefetch(row_of(job.update, first_node, positions), nodes * positions * sizeof(float));
    const int compact_fragments = FULL || !job.projections.values ? 0 : 2 * job.pass.fragments();
#pragma unroll 1
    for (int fragment = 0; fragment < compact_fragments; ++fragment) {
        warp_prefetch(job.projections.at(first_node * job.count, fragment, 0),
                      nodes * job.count * QUAD * sizeof(Four<FULL>));
    }
}

// COLS fragments of dM are summed at once, in registers.
template <int COLS, int DEPTH, bool FULL>
DEVICE void push_tangents(const EdgesTangents<FULL>& job) {
    const EdgePass& pass = job.pass;
    const Workspace<FULL> shared(pass);
    const BlockShare tiles(divide_up(pass.nodes, job.tile_nodes));
#pragma unroll 1
    for (int tile = tiles.begin + warp(); tile < tiles.end; tile += warps()) {
        const int first_node = tile * job.tile_nodes, nodes = min(job.tile_nodes, pass.nodes - first_node);
        prefetch_tangents(job, first_node, nodes);
#pragma unroll 1
        for (int first_sender = 0; first_sender < pass.senders(); first_sender += job.tile_senders) {
            // Made anew each time, or the compiler would keep all its addresses in registers throughout.
            const Linearisation<FULL> linear(
                shared.of_warp(warp()), job.attention_sheets + size_t(grid_warp()) * job.attention_bytes);
            const int senders = min(job.tile_senders, pass.senders() - first_sender);
            // Rows past the end repeat the last edge.
            const unsigned row = min(edge_row(), nodes * senders - 1);
            linear.fill(shared, Receiver(pass, first_node + row / senders), first_sender + row % senders,
                        job.attends());
            job.projections.values ? linear.finish(shared) : linear.finish_first_layer(shared, job.attends());
            if (job.projections.values && !job.messages.values) linear.finish_last_layer(pass);
#pragma unroll 1
            for (int node = 0; node < nodes; ++node) {
                Bundle<FULL> bundle{
                    job, linear, Receiver(pass, first_node + node), node * senders, first_sender, senders, 0};
#pragma unroll 1
                for (; bundle.first_tangent < job.count; bundle.first_tangent += TANGENT_GROUP)
                    bundle.template push<COLS, DEPTH>();
            }
        }
    }
}

KERNEL(EDGE_THREADS, 1) edges_tangents(const EdgesTangents<false> job) {
    push_tangents<1, 1>(job);
}

KERNEL(3 * EDGE_THREADS / 4, 1) edges_tangents_narrow(const EdgesTangents<false> job) {
    push_tangents<2, 2>(narrowed(job, 3));
}

// The next two need twice the registers.
KERNEL(THREADS, 1) edges_tangents_wide(const EdgesTangents<false> job) {
    push_tangents<8, 1>(job);
}

KERNEL(THREADS, 1) edges_tangents_full(const EdgesTangents<true> job) {
    push_tangents<4, 1>(job);
}
