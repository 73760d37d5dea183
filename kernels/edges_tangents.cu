// Directional derivatives of `edges_forward`. Each tile is computed again and linearised once for all
// tangents. With dz = dP_i + dQ_j, and dr and dρ the tangents of the lengths of p_i − p_j and y_i − y_j:
//
//   d weight = q·dz + α·dr + β·dρ       q, α and β from one backward product an edge; d share likewise
//   dm       = SiLU'₂ ⊙ ((SiLU'₁ ⊙ dz + dr·v + dρ·w)·hidden)       v and w from the features' slopes
//
// So only dm needs a product for each tangent, and `edges_tangents_cheap` takes the two cases that have none.
// Without messages, dm is not wanted. In the first layer, dz = 0 and dr = dρ, so dm is dρ times one vector.
//
// Shapes: tangents of positions are nodes × dim × count, and those of features (nodes·count) × columns.
// Threads: persistent blocks take tiles of edges (edge_tile.cuh). A quad carries a bundle, which is four
// tangents of one node, through the node's senders with the sums in registers. So a warp's products have 32
// rows, and no sum crosses threads. Each lane does the geometry of one of its bundle's tangents.
// Shared memory: two matrices where they fit, and 176 + n·4·width bytes for each edge of a tile, where n is 4
// without messages, 5 with them, and 7 with attention too.
#include "edge_network.cuh"

struct EdgesTangents {
    EdgePass pass;
    const float* frames;
    const float* update;       // or null
    const float* projections;  // or null
    float* new_update;
    float* messages;  // or null
    int count;

    DEVICE bool attends() const { return pass.attention && messages; }
};

// The vectors of the linearisation: the q of `weight` and of `share`, w and v. They take the places of what
// is no longer needed, and only attention needs the messages themselves.
constexpr int WEIGHT_GRADIENT = ACTIVATION, BY_FRAME_LENGTH = NETWORK_VECTORS,
              SHARE_GRADIENT = NETWORK_VECTORS + 1;

DEVICE int by_length_vectors(const EdgesTangents& tangents) {
    return tangents.pass.attention ? NETWORK_VECTORS + 2 : MESSAGE;
}

// In the first layer, dm/dρ takes the place of SiLU'₂.
constexpr int MESSAGE_BY_LENGTH = SECOND_SLOPE;

// Fills those vectors and the edges' slopes by their lengths, and ends with a barrier.
template <bool PRODUCTS>
DEVICE void linearise(const EdgesTangents& tangents, const Workspace& shared, Tile tile) {
    const EdgePass& pass = tangents.pass;
#pragma unroll 1
    for (int of_share = 0; of_share <= tangents.attends(); ++of_share) {
        pull_back(
            shared, tile,
            [&](int row, int col) {
                const EdgeScalars& scalars = shared.edges[row].scalars;
                const float4 by_message = of_share ? scalars.by_head[2] * head(pass, 2, col)
                                                   : weight_by_message(pass, scalars, col);
                return by_message * shared.vectors(SECOND_SLOPE)(row, col);
            },
            shared.vectors(of_share ? SHARE_GRADIENT : WEIGHT_GRADIENT),
            [&](EdgeScalars& scalars) {
                return of_share ? scalars.share_by_length : scalars.weight_by_length;
            });
    }
    const auto first_layer_by_length = [&](int begin, int end, Vectors result) {
        tile_product(
            shared, tile,
            [&](int row, int col) {
                return feature_columns(shared.edges[row].feature_slopes, col, begin, end);
            },
            FEATURE_MATRIX,
            [&](int row, int col, float4 product) {
                result(row, col) = product * shared.vectors(FIRST_SLOPE)(row, col);
            });
    };
    if (PRODUCTS) {
        first_layer_by_length(0, FEATURES, shared.vectors(by_length_vectors(tangents)));
        first_layer_by_length(FEATURES, EDGE_FEATURES, shared.vectors(BY_FRAME_LENGTH));
    } else if (tangents.messages) {
        first_layer_by_length(0, EDGE_FEATURES, shared.vectors(BY_FRAME_LENGTH));
        __syncthreads();
        tile_product(shared, tile, shared.vectors(BY_FRAME_LENGTH), HIDDEN_MATRIX,
                     [&](int row, int col, float4 product) {
                         shared.vectors(MESSAGE_BY_LENGTH)(row, col) =
                             product * shared.vectors(SECOND_SLOPE)(row, col);
                     });
    }
    __syncthreads();
}

// One number for each of a bundle's tangents.
struct PerTangent {
    float of[QUAD];

    // From the lanes that own the tangents.
    static DEVICE PerTangent gather(float own) {
        PerTangent all;
#pragma unroll
        for (int index = 0; index < QUAD; ++index) {
            all.of[index] = __shfl_sync(ALL_LANES, own, QUAD * quad() + index);
        }
        return all;
    }

    // The quad's sum for this lane's own tangent. Each exchange halves what a lane still has to carry.
    DEVICE float own_sum() const {
        const auto exchange = [](float first, float second, int bit) {
            const bool keeps_second = member() & bit;
            return (keeps_second ? second : first) +
                   __shfl_xor_sync(ALL_LANES, keeps_second ? first : second, bit);
        };
        const float front = exchange(of[0], of[1], 1), back = exchange(of[2], of[3], 1);
        return exchange(front, back, 2);
    }
};

// A quad's work: four tangents of one node, and COLS fragments of their messages from `first_col` on.
template <bool PRODUCTS>
struct Bundle {
    static constexpr int COLS = PRODUCTS ? 4 : 2;

    const EdgesTangents& tangents;
    const Workspace& shared;
    int first_tangent, first_col;
    float update[3] = {};
    float4 messages[QUAD][COLS] = {};

    // Tangents past the end repeat the last, and are not stored.
    DEVICE int tangent(int index) const { return min(first_tangent + index, tangents.count - 1); }

    DEVICE int fragments() const { return unsigned(tangents.pass.width - first_col) / FRAGMENT; }

    // The place of this lane's own tangent among those of positions.
    DEVICE size_t position_index(int node, int axis) const {
        return (size_t(node) * tangents.pass.dim + axis) * tangents.count + tangent(member());
    }

    // Calls `visit(fragment, col)` for this lane's float4 of the messages.
    template <class Visit>
    DEVICE void for_each_column(Visit visit) const {
#pragma unroll
        for (int fragment = 0; fragment < COLS; ++fragment) {
            if (fragment < fragments()) visit(fragment, first_col + FRAGMENT * fragment + 4 * member());
        }
    }

    // messages += factors ⊗ vectors[row]
    DEVICE void add_outer_product(PerTangent factors, Vectors vectors, int row) {
        for_each_column([&](int fragment, int col) {
            const float4 vector = vectors(row, col);
#pragma unroll
            for (int index = 0; index < QUAD; ++index) {
                messages[index][fragment] =
                    multiply_add(factors.of[index], vector, messages[index][fragment]);
            }
        });
    }

    // Adds weight·(dp_i − dp_j) to the update, and returns (dr, dρ) for this lane's own tangent.
    DEVICE float2 move_edge(const Edge& edge) {
        float2 lengths = make_float2(0, 0);
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            if (axis >= tangents.pass.dim) break;
            const size_t receiver = position_index(edge.receiver, axis),
                         sender = position_index(edge.sender, axis);
            const float of_frame = tangents.frames[receiver] - tangents.frames[sender];
            const float of_update =
                tangents.update ? tangents.update[receiver] - tangents.update[sender] : 0.0f;
            const float of_difference = fmaf(edge.reach, of_update, of_frame);
            update[axis] = fmaf(edge.scalars.weight, of_difference, update[axis]);
            lengths.x = fmaf(edge.difference[axis], of_difference, lengths.x);
            lengths.y = fmaf(edge.frame_direction[axis], of_frame, lengths.y);
        }
        lengths.x *= ptx::reciprocal(edge.length);
        return lengths;
    }

    // Goes through dz once. Adds this lane's part of its products with the two q and, with PRODUCTS,
    // share·dm.
    DEVICE void push_features(int row, float2 lengths, PerTangent& of_weight, PerTangent& of_share) {
        const EdgePass& pass = tangents.pass;
        const Edge& edge = shared.edges[row];
        const int stride = 2 * pass.width;
        const float* receiver = nullptr;
        const float* sender = nullptr;
        if (tangents.projections) {
            receiver = row_of(tangents.projections, edge.receiver * tangents.count, stride);
            sender = row_of(tangents.projections, edge.sender * tangents.count, stride) + pass.width;
        }
        PerTangent of_length = {}, of_frame_length = {};
        if (PRODUCTS) {
            of_length = PerTangent::gather(lengths.x);
            of_frame_length = PerTangent::gather(lengths.y);
        }
        float4 products[QUAD][COLS] = {};
#pragma unroll 1
        for (int inner = 0; inner < pass.width; inner += FRAGMENT) {
            const int col = inner + 4 * member();
            float4 rows[QUAD] = {};
            const auto add_dots = [&](PerTangent& sums, float4 vector) {
#pragma unroll
                for (int index = 0; index < QUAD; ++index) {
                    sums.of[index] = add_dot(sums.of[index], rows[index], vector);
                }
            };
            if (tangents.projections) {
#pragma unroll
                for (int index = 0; index < QUAD; ++index) {
                    const unsigned offset = tangent(index) * stride + col;
                    rows[index] = four(receiver + offset) + four(sender + offset);
                }
                add_dots(of_weight, shared.vectors(WEIGHT_GRADIENT)(row, col));
                if (PRODUCTS && pass.attention) add_dots(of_share, shared.vectors(SHARE_GRADIENT)(row, col));
            }
            if (!PRODUCTS) continue;
            const float4 slope = shared.vectors(FIRST_SLOPE)(row, col);
            const float4 by_length = shared.vectors(by_length_vectors(tangents))(row, col);
            const float4 by_frame_length = shared.vectors(BY_FRAME_LENGTH)(row, col);
#pragma unroll
            for (int index = 0; index < QUAD; ++index) {
                rows[index] = multiply_add(of_frame_length.of[index], by_frame_length,
                                           multiply_add(of_length.of[index], by_length, slope * rows[index]));
            }
            warp_accumulate(products, rows, fragments(), shared.full,
                            shared.matrices[HIDDEN_MATRIX].strip(inner, first_col));
        }
        if (!PRODUCTS) return;
        for_each_column([&](int fragment, int col) {
            const float4 slope = edge.scalars.share * shared.vectors(SECOND_SLOPE)(row, col);
#pragma unroll
            for (int index = 0; index < QUAD; ++index) {
                messages[index][fragment] =
                    multiply_add(slope, products[index][fragment], messages[index][fragment]);
            }
        });
    }

    DEVICE void add_edge(int row) {
        const Edge& edge = shared.edges[row];
        const float2 lengths = move_edge(edge);
        PerTangent of_weight = {}, of_share = {};
        if (PRODUCTS || tangents.projections) push_features(row, lengths, of_weight, of_share);
        const auto finish = [&](const PerTangent& parts, const float (&by_length)[2]) {
            const float by_features = tangents.projections ? parts.own_sum() : 0.0f;
            return fmaf(by_length[1], lengths.y, fmaf(by_length[0], lengths.x, by_features));
        };
        const float weight = finish(of_weight, edge.scalars.weight_by_length);
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) update[axis] = fmaf(weight, edge.difference[axis], update[axis]);
        if (!PRODUCTS && tangents.messages) {
            add_outer_product(PerTangent::gather(edge.scalars.share * lengths.y),
                              shared.vectors(MESSAGE_BY_LENGTH), row);
        }
        if (tangents.attends()) {
            add_outer_product(PerTangent::gather(finish(of_share, edge.scalars.share_by_length)),
                              shared.vectors(MESSAGE), row);
        }
    }

    // With `carries_on`, an earlier tile has stored the sums over the node's first senders.
    DEVICE void store(int node, bool carries_on) const {
        if (first_col == 0 && first_tangent + member() < tangents.count) {
            const float* start = carries_on ? tangents.new_update : tangents.update;
#pragma unroll
            for (int axis = 0; axis < 3; ++axis) {
                if (axis >= tangents.pass.dim) break;
                const size_t index = position_index(node, axis);
                tangents.new_update[index] = (start ? start[index] : 0.0f) + update[axis];
            }
        }
        if (!tangents.messages) return;
        float* first = row_of(tangents.messages, node * tangents.count + first_tangent, tangents.pass.width);
        for_each_column([&](int fragment, int col) {
#pragma unroll
            for (int index = 0; index < QUAD; ++index) {
                if (first_tangent + index >= tangents.count) break;
                float4& result = four(first + index * tangents.pass.width + col);
                result = carries_on ? result + messages[index][fragment] : messages[index][fragment];
            }
        });
    }
};

template <bool PRODUCTS>
DEVICE void push_tangents(const EdgesTangents& tangents, bool full) {
    const EdgePass& pass = tangents.pass;
    const Workspace shared(pass, full);
    constexpr int STRIP = Bundle<PRODUCTS>::COLS * FRAGMENT;
    const int node_bundles = divide_up(tangents.count, QUAD);
    const int strips = tangents.messages ? divide_up(pass.width, STRIP) : 1;
    for_each_tile(pass, [&](Tile tile) {
        run_network<true>(pass, shared, tile);
        read_heads<true>(pass, shared, tile);
        linearise<PRODUCTS>(tangents, shared, tile);
        const int bundles = tile.nodes * node_bundles;
        for (int item = warp(); item < divide_up(bundles, QUADS) * strips; item += warps()) {
            // Quads past the end repeat the last bundle, since a product takes the whole warp.
            const int own = item / strips * QUADS + quad(), index = min(own, bundles - 1);
            const int node = index / node_bundles;
            Bundle<PRODUCTS> bundle{tangents, shared, index % node_bundles * QUAD, item % strips * STRIP};
#pragma unroll 1
            for (int sender = 0; sender < tile.senders; ++sender) {
                bundle.add_edge(node * tile.senders + sender);
            }
            if (own < bundles) bundle.store(tile.first_node + node, tile.first_sender > 0);
        }
    });
}

// Its registers leave room for one block of THREADS threads on a multiprocessor, or two of half that.
PRODUCT_KERNELS(edges_tangents, 1, EdgesTangents, push_tangents<true>)

PRODUCT_KERNELS(edges_tangents_cheap, 2, EdgesTangents, push_tangents<false>)
