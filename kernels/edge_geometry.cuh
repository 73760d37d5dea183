// The lengths and features of a warp's 16 edges. src/backend/edge.rs has the formulas.
//
// Two lanes share an edge. Members 0 and 1 of a quad take p_i − p_j of its two rows, and members 2 and 3 take
// y_i − y_j. In two dimensions, vectors end in a zero.
#pragma once

#include "edge_pass.cuh"

// As in src/backend/edge.rs. The tests of the operations fail on any difference.
constexpr int FEATURES = 6;
constexpr int EDGE_FEATURES = 2 * FEATURES;
constexpr float SOFTENING = 1e-4f;
constexpr float STRETCH_LIMIT = 6.0f;
constexpr float NEAR_BUMP = 1.5f, FAR_BUMP = 2.5f;

DEVICE int edge_row() {
    return own_row(member() % 2);
}

// Whether this lane takes y_i − y_j.
DEVICE bool takes_frame() {
    return member() >= 2;
}

// `value` in the lane that takes p_i − p_j of one of this quad's rows.
template <class T>
DEVICE T of_row(T value, int own) {
    return __shfl_sync(ALL_LANES, value, own, QUAD);
}

// `value` in the other lane of this edge.
DEVICE float of_partner(float value) {
    return __shfl_xor_sync(ALL_LANES, value, 2);
}

struct Clipped {
    float value, slope;
};

DEVICE Clipped soft_clip(float input, float limit) {
    const float ratio = input * (1.0f / limit), factor = ptx::rsqrt(fmaf(ratio, ratio, 1.0f));
    return {input * factor, factor * factor * factor};
}

struct Receiver {
    int node, atom;
    float cosine, sine, reach;

    DEVICE Receiver(const EdgePass& pass, unsigned node) : node(node), atom(node % pass.atoms) {
        const float* clock = row_of(pass.clock, node / pass.atoms, pass.clock_stride);
        cosine = __ldg(clock), sine = __ldg(clock + 1), reach = __ldg(clock + 2);
    }

    DEVICE int sender(int number) const { return node - atom + number + (number >= atom); }
};

// This lane's half of an edge.
struct Edge {
    int receiver, sender, edge_class;
    float difference[3], length;
    // u, and its slope by the length.
    Clipped stretch;
};

// Writes the features as a fragment whose last four columns are zero, and with SLOPES their slopes by the
// lengths as the fragment after it.
template <bool SLOPES, bool FULL>
DEVICE Edge measure_edge(const EdgePass& pass, const Receiver& receiver, int number, Sheet<FULL> features) {
    Edge edge = {receiver.node, receiver.sender(number)};
    edge.edge_class =
        __ldg(pass.edge_classes + (receiver.atom * (pass.atoms + 1) + edge.sender - edge.receiver));
    const float2 lengths = __ldg(pass.lengths + edge.edge_class);
    // Without an update, the frames stand in for it, with a reach of zero.
    const float reach = takes_frame() || !pass.update ? 0.0f : receiver.reach;
    const auto across = [&](const float* positions, int axis) {
        if (axis == 2 && pass.dim == 2) return 0.0f;
        return __ldg(row_of(positions, edge.receiver, pass.dim) + axis) -
               __ldg(row_of(positions, edge.sender, pass.dim) + axis);
    };
    float squared = SOFTENING;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        edge.difference[axis] =
            fmaf(reach, across(pass.update ? pass.update : pass.frames, axis), across(pass.frames, axis));
        squared = fmaf(edge.difference[axis], edge.difference[axis], squared);
    }
    const float length = edge.length = FULL ? sqrtf(squared) : squared * ptx::rsqrt(squared);
    const float spread = lengths.y * receiver.cosine;
    const float inverse_spread = ptx::rsqrt(fmaf(spread, spread, 2.0f * receiver.sine * receiver.sine));
    edge.stretch = soft_clip((length - lengths.x * receiver.cosine) * inverse_spread, STRETCH_LIMIT);
    edge.stretch.slope *= inverse_spread;

    const float stretch = edge.stretch.value, inverse = ptx::reciprocal(length + 0.5f);
    const float from_near = length - NEAR_BUMP, near_bump = exponential(-2.0f * from_near * from_near);
    const float from_far = length - FAR_BUMP, far_bump = exponential(-2.0f * from_far * from_far);
    const auto store = [](Sheet<FULL> sheet, const float (&values)[FEATURES]) {
#pragma unroll
        for (int index = 0; index < FEATURES; index += 2) {
            sheet.store_pair(edge_row(), FEATURES * takes_frame() + index, values[index], values[index + 1]);
        }
        sheet.store_pair(edge_row(), EDGE_FEATURES + 2 * takes_frame(), 0, 0);
    };
    store(features,
          {0.5f * length, stretch, stretch * stretch * (1.0f / STRETCH_LIMIT), inverse, near_bump, far_bump});
    if (SLOPES) {
        store(features.shifted(features.stride),
              {0.5f, edge.stretch.slope, edge.stretch.slope * stretch * (2.0f / STRETCH_LIMIT),
               -inverse * inverse, -4.0f * from_near * near_bump, -4.0f * from_far * far_bump});
    }
    return edge;
}
