// The network on a warp's 16 edges, linearised once for all tangents. With dz = dP_i + dQ_j, and dr and dρ
// the tangents of the lengths of p_i − p_j and y_i − y_j:
//
//   da          = SiLU'₁ ⊙ dz + dr·v + dρ·w       the first layer; v and w come from the features' slopes
//   d weight    = q·da + α·dr                     q comes from one backward product an edge
//   d (share·m) = share·SiLU'₂ ⊙ (da·hidden) + (s·da)·m       s likewise, and only with attention
//
// In the network's first layer, dz = 0 and dr = dρ. Then α takes in all of d weight, and w all of d
// (share·m). The last layer needs only d weight = (q ⊙ SiLU'₁)·dz + (α + q·v)·dr + (q·w)·dρ.
#pragma once

#include "edge_network.cuh"

// Tangents go through the products in tiles of 8, so many at once.
constexpr int TANGENT_TILES = 3;
constexpr int TANGENT_GROUP = TANGENT_TILES * QUADS;

struct alignas(16) EdgeSlopes {
    // p_i − p_j, and `weight`.
    float difference[4];
    // y_i − y_j over its length, and α.
    float frame_direction[4];
    float inverse_length;
    // q·w in the last layer, and otherwise zero.
    float by_frame;
};

// A warp's shared memory.
template <bool FULL>
struct Linearisation {
    static constexpr int BYTES = Sheet<FULL>::FRAGMENT_BYTES;

    // TANGENT_RECORD_BYTES in src/backend/cuda/edge_plan.rs.
    struct alignas(16) Record {
        EdgeSlopes edges[FRAGMENT];
        // For one node and one group of tangents: (dr, dρ), and dF' apart from q·da.
        Pair<FULL> lengths[FRAGMENT][TANGENT_GROUP];
        float updates[3][TANGENT_GROUP];
    };
    static_assert(sizeof(Record) == (FULL ? 4128 : 2592));

    Record& record;
    // `second_slopes` includes `share`. The last two exist only with attention, in global memory.
    Sheet<FULL> features, first_slopes, second_slopes, v, w, q, messages, s;

    DEVICE Linearisation(char* memory, char* attention_sheets)
        : record(*reinterpret_cast<Record*>(memory)),
          features{memory + sizeof(Record)},
          first_slopes{features.first + 2 * BYTES, 5 * BYTES},
          second_slopes(first_slopes.shifted(BYTES)),
          v(first_slopes.shifted(2 * BYTES)),
          w(first_slopes.shifted(3 * BYTES)),
          q(first_slopes.shifted(4 * BYTES)),
          messages{attention_sheets, 2 * BYTES},
          s(messages.shifted(BYTES)) {}

    // Fills it for this lane's edge. With `attends`, also `messages` and `s`.
    DEVICE void fill(const Workspace<FULL>& shared, const Receiver& receiver, int number,
                     bool attends) const {
        const EdgePass& pass = shared.pass;
        // Until their turn, q holds the activations, and v and w the gradients at the second layer.
        const Edge edge = measure_edge<true>(pass, receiver, number, features);
        const EdgeScalars scalars = run_network(
            shared, edge, features, q,
            [&](int fragment, int own, Silu activated) {
                first_slopes.store(fragment, own, activated.slope);
            },
            [&](int fragment, int own, Silu message) {
                second_slopes.store(fragment, own, message.slope);
                if (attends) messages.store(fragment, own, message.value);
            });
        EdgeSlopes& slopes = record.edges[edge_row()];
        const float inverse_length = ptx::reciprocal(edge.length),
                    alpha = of_partner(scalars.weight_by_length);
        const float4 difference = make_float4(edge.difference[0], edge.difference[1], edge.difference[2], 0);
        if (takes_frame()) {
            four(slopes.frame_direction) =
                multiply_add(inverse_length, difference, make_float4(0, 0, 0, alpha));
        } else {
            four(slopes.difference) = make_float4(difference.x, difference.y, difference.z, scalars.weight);
            slopes.inverse_length = inverse_length;
            slopes.by_frame = 0;
        }

        const RowFactors plain(scalars.by_head[0]), stretched(scalars.by_head[1]),
            attended(scalars.by_head[2]);
        const RowFactors shares(scalars.share);
        for_each_place(pass.fragments(), [&](int fragment, int own) {
            const Four<FULL> slope = second_slopes.four(fragment, own_row(own));
            const auto store = [&](Sheet<FULL> sheet, float4 factor) {
                sheet.store(fragment, own, slope * Four<FULL>::of(factor));
            };
            store(v, multiply_add(stretched.of[own], pass.head(1, fragment),
                                  plain.of[own] * pass.head(0, fragment)));
            if (attends) store(w, attended.of[own] * pass.head(2, fragment));
            store(second_slopes, splat(shares.of[own]));
        });
#pragma unroll 1
        for (int of_share = 0; of_share <= attends; ++of_share) {
            const Sheet<FULL> result = of_share ? s : q;
            sheet_product(of_share ? w : v, shared.matrix(HIDDEN_TRANSPOSE), NoAddend{},
                          [&](int fragment, int own, float4 sum) { result.store(fragment, own, sum); });
        }
    }

    // Fills `sheet` with SiLU'₁ times the first layer's slope by either length or both.
    DEVICE void fill_by_length(const Workspace<FULL>& shared, Sheet<FULL> sheet, bool by_length,
                               bool by_frame) const {
        const bool front = 2 * member() < FEATURES ? by_length : by_frame;
        const Fragment<FULL> slopes = features.left(1).map([&](uint4 words) {
            return make_uint4(front ? words.x : 0, front ? words.y : 0, by_frame ? words.z : 0,
                              by_frame ? words.w : 0);
        });
        warp_product<FULL>([&](int) { return slopes; }, shared.matrix(FEATURE_MATRIX), NoAddend{},
                           [&](int fragment, int own, float4 sum) {
                               sheet.store(fragment, own,
                                           first_slopes.four(fragment, own_row(own)) * Four<FULL>::of(sum));
                           });
    }

    // Completes it for a later layer.
    DEVICE void finish(const Workspace<FULL>& shared) const {
        fill_by_length(shared, v, true, false);
        fill_by_length(shared, w, false, true);
        __syncwarp();
    }

    // Follows `finish`.
    DEVICE void finish_last_layer(const EdgePass& pass) const {
        // The two rows' q·v, and then their q·w.
        float products[QUAD] = {};
        for_each_place(pass.fragments(), [&](int fragment, int own) {
            const float4 gradient = q.load(fragment, own);
            products[own] = add_dot(products[own], gradient, v.load(fragment, own));
            products[2 + own] = add_dot(products[2 + own], gradient, w.load(fragment, own));
            q.store(fragment, own, gradient * first_slopes.load(fragment, own));
        });
        EdgeSlopes& slopes = record.edges[edge_row()];
        (takes_frame() ? slopes.by_frame : slopes.frame_direction[3]) += quad_deal_sums(products);
        __syncwarp();
    }

    DEVICE void finish_first_layer(const Workspace<FULL>& shared, bool attends) const {
        fill_by_length(shared, v, true, true);
        // The two rows' q·v, and then their s·v.
        float products[QUAD] = {};
        for_each_place(shared.pass.fragments(), [&](int fragment, int own) {
            const float4 by_length = v.load(fragment, own);
            products[own] = add_dot(products[own], q.load(fragment, own), by_length);
            if (attends) products[2 + own] = add_dot(products[2 + own], s.load(fragment, own), by_length);
        });
        const float product = quad_deal_sums(products);
        if (!takes_frame()) record.edges[edge_row()].frame_direction[3] += product;
        const RowFactors of_share(of_partner(product));
        sheet_product(v, shared.matrix(HIDDEN_MATRIX), NoAddend{}, [&](int fragment, int own, float4 sum) {
            sum = sum * second_slopes.load(fragment, own);
            w.store(fragment, own,
                    attends ? multiply_add(of_share.of[own], messages.load(fragment, own), sum) : sum);
        });
    }
};
