// The network on a warp's 16 edges, which all edge kernels share. src/backend/edge.rs has the formulas.
#pragma once

#include "edge_geometry.cuh"

// As in src/backend/edge.rs.
constexpr float GATE_LIMIT = 15.0f;
constexpr float DIRECTION_OFFSET = 0.3f;

// An edge's two scalar results: F'_i gains weight·(p_i − p_j), and M_i gains share·m_ij. They hold in the
// lane that takes p_i − p_j.
struct EdgeScalars {
    float weight, share;
    // The slopes of `weight` by the first two heads' products with m_ij, and of `share` by the third's.
    float by_head[3];
    // The slope of `weight` by the length, apart from the path through m_ij.
    float weight_by_length;
};

// Fills `activations` from `features`, and shows each layer's SiLU to its `visit(fragment, own, Silu)`.
template <bool FULL, class First, class Second>
DEVICE EdgeScalars run_network(const Workspace<FULL>& shared, const Edge& edge, Sheet<FULL> features,
                               Sheet<FULL> activations, First visit_first, Second visit_second) {
    const EdgePass& pass = shared.pass;
    struct Addends {
        OwnColumns receiver, sender, of_class;
    };
    const auto addends_of = [&](int own) {
        return Addends{
            OwnColumns(row_of(pass.projections, of_row(edge.receiver, own), 2 * pass.width)),
            OwnColumns(row_of(pass.projections + pass.width, of_row(edge.sender, own), 2 * pass.width)),
            OwnColumns(row_of(pass.classes, of_row(edge.edge_class, own), pass.width))};
    };
    const Addends addends[2] = {addends_of(0), addends_of(1)};
    sheet_product(
        features, shared.matrix(FEATURE_MATRIX),
        [&](int fragment, int own) {
            return addends[own].receiver(fragment) + addends[own].sender(fragment) +
                   addends[own].of_class(fragment);
        },
        [&](int fragment, int own, float4 sum) {
            const Silu activated = silu<FULL>(sum);
            activations.store(fragment, own, activated.value);
            visit_first(fragment, own, activated);
        });

    // Each head's product with the two rows' messages.
    float gates[QUAD] = {}, attentions[QUAD] = {};
    sheet_product(
        activations, shared.matrix(HIDDEN_MATRIX),
        [&](int fragment, int) { return OwnColumns(pass.bias)(fragment); },
        [&](int fragment, int own, float4 sum) {
            const Silu message = silu<FULL>(sum);
            gates[own] = add_dot(gates[own], message.value, pass.head(0, fragment));
            gates[2 + own] = add_dot(gates[2 + own], message.value, pass.head(1, fragment));
            if (pass.attention)
                attentions[own] = add_dot(attentions[own], message.value, pass.head(2, fragment));
            visit_second(fragment, own, message);
        });

    const float plain = quad_deal_sums(gates), by_stretch = of_partner(plain);
    const Clipped gate = soft_clip(fmaf(edge.stretch.value, by_stretch, plain), GATE_LIMIT);
    const float attention = pass.attention ? sigmoid(quad_deal_sums(attentions)) : 1.0f;
    const float damping = ptx::reciprocal(edge.length + DIRECTION_OFFSET), by_gate = gate.slope * damping;
    const float weight = gate.value * damping, share = attention * pass.plain_share();
    return {weight,
            share,
            {by_gate, by_gate * edge.stretch.value, share * (1.0f - attention)},
            fmaf(by_gate * by_stretch, edge.stretch.slope, -weight * damping)};
}

// A scalar of each of this lane's two rows.
struct RowFactors {
    float of[2];

    DEVICE explicit RowFactors(float value) : of{of_row(value, 0), of_row(value, 1)} {}
};
