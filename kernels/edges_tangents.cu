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
    Rows<!FULL> projections;  // or null
    float* new_update;
    Rows<!FULL> messages;  // or null
    // `attention_bytes` for each warp of the grid if there are messages with attention, or else null.
    char* attention_sheets;
    int count, tile_nodes, tile_senders, attention_bytes;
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
    DEVICE int tangent(int index) const { return min(first_tangent + index, job.count - 1); }

    // Fills the record's `lengths` and `updates`.
    DEVICE void move_edges() const {
        if (lane() >= TANGENT_GROUP) return;
        const int dim = job.pass.dim;
        const auto read = [&](const float* tangents, int node, int axis) {
            if (!tangents || (axis == 2 && dim == 2)) return 0.0f;
            const float* of_receiver = row_of(tangents, receiver.node, dim * job.count) + tangent(lane());
            return __ldg(of_receiver + ((node - receiver.node) * dim + axis) * job.count);
        };
        float frame[3], update[3], moved[3] = {};
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            frame[axis] = read(job.frames, receiver.node, axis);
            update[axis] = read(job.update, receiver.node, axis);
        }
#pragma unroll 2
        for (int index = 0; index < senders; ++index) {
            const EdgeSlopes edge = linear.record.edges[first_row + index];
            const int sender = receiver.sender(first_sender + index);
            float length = 0, frame_length = 0;
#pragma unroll
            for (int axis = 0; axis < 3; ++axis) {
                const float of_frame = frame[axis] - read(job.frames, sender, axis);
                const float of_difference =
                    fmaf(receiver.reach, update[axis] - read(job.update, sender, axis), of_frame);
                moved[axis] = fmaf(edge.difference[3], of_difference, moved[axis]);
                length = fmaf(edge.difference[axis], of_difference, length);
                frame_length = fmaf(edge.frame_direction[axis], of_frame, frame_length);
            }
            length *= edge.inverse_length;
            linear.record.lengths[index][lane()] = Two::of(length, frame_length);
#pragma unroll
            for (int axis = 0; axis < 3; ++axis)
                moved[axis] = fmaf(edge.frame_direction[3] * length, edge.difference[axis], moved[axis]);
        }
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            linear.record.updates[axis][lane()] = moved[axis] + (first_sender == 0 ? update[axis] : 0.0f);
        }
    }

    // Forms dF', and `cols` fragments of dM from `first_col` on.
    template <int COLS, int TILES>
    DEVICE void push_features(int first_col, int cols) const {
        const Rows<!FULL>& projections = job.projections;
        const int fragments = job.pass.fragments(), node_stride = job.count * projections.row_stride();
        float messages[COLS][TILES][4] = {}, updates[TILES][4] = {};
#pragma unroll 1
        for (int inner = 0; inner < fragments; ++inner) {
            Fragment<FULL> hidden[COLS];
#pragma unroll
            for (int col = 0; col < COLS; ++col) {
                if (col < cols)
                    hidden[col] = job.pass.matrices[HIDDEN_LEFT].template at<FULL>(inner, first_col + col);
            }
            // The tangents of P or Q, at the node that lies so far from the receiver.
            const auto read = [&](Four<FULL>(&tiles)[TILES], int fragment, int distance) {
#pragma unroll
                for (int tile = 0; tile < TILES; ++tile) {
                    const int row = receiver.node * job.count + tangent(QUADS * tile + quad());
                    tiles[tile] =
                        projections.values
                            ? projections.read(projections.at(row, fragment) + distance * node_stride)
                            : Four<FULL>{};
                }
            };
            const auto read_sender = [&](Four<FULL>(&tiles)[TILES], int index) {
                read(tiles, fragments + inner, receiver.sender(first_sender + index) - receiver.node);
            };
            Four<FULL> own[TILES], next[TILES];
            read(own, inner, 0);
            read_sender(next, 0);
#pragma unroll 1
            for (int index = 0; index < senders; ++index) {
                const int row = first_row + index;
                const Four<FULL> slope = linear.first_slopes.four(inner, row);
                const Four<FULL> v = linear.v.four(inner, row), w = linear.w.four(inner, row);
                Column<FULL> activations[TILES];
#pragma unroll
                for (int tile = 0; tile < TILES; ++tile) {
                    const Two lengths = linear.record.lengths[index][QUADS * tile + quad()];
                    activations[tile] = Column<FULL>::of((slope * (own[tile] + next[tile]))
                                                             .plus_product(lengths.twice(0), v)
                                                             .plus_product(lengths.twice(1), w));
                }
                read_sender(next, min(index + 1, senders - 1));
                const auto add = [&](float (&sums)[TILES][4], Fragment<FULL> left) {
#pragma unroll
                    for (int tile = 0; tile < TILES; ++tile) add_product(sums[tile], left, activations[tile]);
                };
                const float along = linear.record.edges[row].difference[quad() % 4];
                const Four<FULL> q = linear.q.four(inner, row) * Four<FULL>::of(splat(along));
                add(updates, Fragment<FULL>::of(q.front, Two{}, q.back, Two{}));
#pragma unroll
                for (int col = 0; col < COLS; ++col) {
                    if (col >= cols) break;
                    const Two slopes = linear.second_slopes.pair(first_col + col, row, 2 * quad());
                    const auto folded = [&](int word) {
                        return hidden[col].pair(word) * slopes.twice(word % 2);
                    };
                    add(messages[col], Fragment<FULL>::of(folded(0), folded(1), folded(2), folded(3)));
                }
                if (!job.attention_sheets) continue;
                const Four<FULL> s = linear.s.four(inner, row);
#pragma unroll
                for (int col = 0; col < COLS; ++col) {
                    if (col >= cols) break;
                    const Two message = linear.messages.pair(first_col + col, row, 2 * quad());
                    const Two upper = message.twice(0), lower = message.twice(1);
                    add(messages[col],
                        Fragment<FULL>::of(upper * s.front, lower * s.front, upper * s.back, lower * s.back));
                }
            }
        }

        // A lane has two tangents of each tile. Earlier senders' sums are carried on.
#pragma unroll
        for (int place = 0; place < 2 * TILES; ++place) {
            const int tile = place / 2, side = place % 2, index = QUADS * tile + 2 * member() + side;
            if (first_tangent + index >= job.count) continue;
            if (first_col == 0 && quad() < job.pass.dim) {
                float& result = row_of(job.new_update, receiver.node,
                                       job.pass.dim * job.count)[quad() * job.count + first_tangent + index];
                result = (first_sender > 0 ? result : 0.0f) +
                         (linear.record.updates[quad()][index] + updates[tile][side]);
            }
#pragma unroll
            for (int col = 0; col < COLS; ++col) {
                if (col >= cols) break;
                Two& result = reinterpret_cast<Two*>(job.messages.at(
                    receiver.node * job.count + first_tangent + index, first_col + col, 0))[quad()];
                const Two sum = Two::of(messages[col][tile][side], messages[col][tile][2 + side]);
                result = first_sender > 0 ? result + sum : sum;
            }
        }
    }

    template <int COLS>
    DEVICE void push() const {
        move_edges();
        __syncwarp();
        const int across = job.messages.values ? job.pass.fragments() : 0,
                  tiles = divide_up(job.count - first_tangent, QUADS);
#pragma unroll 1
        for (int first_col = 0; first_col < max(across, 1); first_col += COLS) {
            if (FULL || tiles >= 3) {
                push_features<COLS, 3>(first_col, across - first_col);
            } else if (tiles == 2) {
                push_features<COLS, 2>(first_col, across - first_col);
            } else {
                push_features<COLS, 1>(first_col, across - first_col);
            }
        }
        __syncwarp();
    }
};

// COLS fragments of dM are summed at once, in registers.
template <int COLS, bool FULL>
DEVICE void push_tangents(const EdgesTangents<FULL>& job) {
    const EdgePass& pass = job.pass;
    const Workspace<FULL> shared(pass);
    const Linearisation<FULL> linear(shared.of_warp(warp()),
                                     job.attention_sheets + size_t(grid_warp()) * job.attention_bytes);
    const BlockShare tiles(divide_up(pass.nodes, job.tile_nodes));
#pragma unroll 1
    for (int tile = tiles.begin + warp(); tile < tiles.end; tile += warps()) {
        const int first_node = tile * job.tile_nodes, nodes = min(job.tile_nodes, pass.nodes - first_node);
        const int positions = pass.dim * job.count;
        warp_prefetch(row_of(job.frames, first_node, positions), nodes * positions * sizeof(float));
        if (job.update)
            warp_prefetch(row_of(job.update, first_node, positions), nodes * positions * sizeof(float));
#pragma unroll 1
        for (int fragment = 0; !FULL && job.projections.values && fragment < 2 * pass.fragments();
             ++fragment) {
            warp_prefetch(job.projections.at(first_node * job.count, fragment, 0),
                          nodes * job.count * QUAD * sizeof(Four<FULL>));
        }
#pragma unroll 1
        for (int first_sender = 0; first_sender < pass.senders(); first_sender += job.tile_senders) {
            const unsigned senders = min(job.tile_senders, pass.senders() - first_sender);
            // Rows past the end repeat the last edge.
            const unsigned row = min(edge_row(), int(nodes * senders) - 1);
            linear.fill(shared, Receiver(pass, first_node + row / senders), first_sender + row % senders,
                        job.attention_sheets);
#pragma unroll 1
            for (int node = 0; node < nodes; ++node) {
                const Receiver receiver(pass, first_node + node);
#pragma unroll 1
                for (int first_tangent = 0; first_tangent < job.count; first_tangent += TANGENT_GROUP) {
                    Bundle<FULL>{job,          linear,       receiver,     int(node * senders),
                                 first_sender, int(senders), first_tangent}
                        .template push<COLS>();
                }
            }
        }
    }
}

KERNEL(EDGE_THREADS, 1) edges_tangents(const EdgesTangents<false> job) {
    push_tangents<2>(job);
}

// The next two need twice the registers.
KERNEL(THREADS, 1) edges_tangents_wide(const EdgesTangents<false> job) {
    push_tangents<8>(job);
}

KERNEL(THREADS, 1) edges_tangents_full(const EdgesTangents<true> job) {
    push_tangents<4>(job);
}
