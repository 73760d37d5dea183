// The network on one tile of edges, which all edge kernels share. src/backend/edge.rs has the formulas.
#pragma once

#include "edge_tile.cuh"

// As in src/backend/edge.rs. The tests of the operations fail on any difference.
constexpr float SOFTENING = 1e-4f;
constexpr float STRETCH_LIMIT = 6.0f;
constexpr float GATE_LIMIT = 15.0f;
constexpr float DIRECTION_OFFSET = 0.3f;
constexpr float NEAR_BUMP = 1.5f, FAR_BUMP = 2.5f;

// The place of u among the features.
constexpr int STRETCH = 1;

// The `Vectors` that `run_network` fills: each layer's SiLU and, for derivatives, its slope.
enum NetworkVectors { ACTIVATION, MESSAGE, FIRST_SLOPE, SECOND_SLOPE, NETWORK_VECTORS };

struct Clipped {
    float value, slope;
};

DEVICE Clipped soft_clip(float input, float limit) {
    const float ratio = input * (1.0f / limit), factor = ptx::rsqrt(fmaf(ratio, ratio, 1.0f));
    return {input * factor, factor * factor * factor};
}

DEVICE float softened_length(const float (&vector)[3]) {
    return sqrtf(
        fmaf(vector[2], vector[2], fmaf(vector[1], vector[1], fmaf(vector[0], vector[0], SOFTENING))));
}

// Writes FEATURES features of `length`, and their slopes if they are wanted.
template <bool SLOPES>
DEVICE void describe_length(float length, float usual, float inverse_spread, float* features, float* slopes) {
    const Clipped stretch = soft_clip((length - usual) * inverse_spread, STRETCH_LIMIT);
    const float inverse = ptx::reciprocal(length + 0.5f);
    const float from_near = length - NEAR_BUMP, near_bump = exponential(-2.0f * from_near * from_near);
    const float from_far = length - FAR_BUMP, far_bump = exponential(-2.0f * from_far * from_far);
    features[0] = 0.5f * length;
    features[1] = stretch.value;
    features[2] = stretch.value * stretch.value * (1.0f / STRETCH_LIMIT);
    features[3] = inverse;
    features[4] = near_bump;
    features[5] = far_bump;
    if (!SLOPES) return;
    slopes[0] = 0.5f;
    slopes[1] = stretch.slope * inverse_spread;
    slopes[2] = stretch.slope * inverse_spread * stretch.value * (2.0f / STRETCH_LIMIT);
    slopes[3] = -inverse * inverse;
    slopes[4] = -4.0f * from_near * near_bump;
    slopes[5] = -4.0f * from_far * far_bump;
}

// Fills in an edge, apart from its scalars. In two dimensions, vectors end in a zero.
template <bool SLOPES>
DEVICE void measure_edge(const EdgePass& pass, Tile tile, int row, Edge& edge) {
    const int receiver = tile.first_node + row / tile.senders,
              number = tile.first_sender + row % tile.senders;
    const int atom = receiver % pass.atoms, other = number + (number >= atom);
    const int sender = receiver - atom + other, edge_class = pass.edge_classes[atom * pass.atoms + other];
    const float* clock = row_of(pass.clock, receiver / pass.atoms, pass.clock_stride);
    const float cosine = clock[0], sine = clock[1], reach = clock[2];
    const float2 lengths = pass.lengths[edge_class];
    const auto across = [&](const float* positions, int axis) {
        if (!positions || axis >= pass.dim) return 0.0f;
        return row_of(positions, receiver, pass.dim)[axis] - row_of(positions, sender, pass.dim)[axis];
    };
    float difference[3], frame_difference[3];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        frame_difference[axis] = across(pass.frames, axis);
        difference[axis] = fmaf(reach, across(pass.update, axis), frame_difference[axis]);
    }
    const float length = softened_length(difference), frame_length = softened_length(frame_difference);
    const float usual = lengths.x * cosine, spread = lengths.y * cosine;
    const float inverse_spread = ptx::rsqrt(fmaf(spread, spread, 2.0f * sine * sine));
    describe_length<SLOPES>(length, usual, inverse_spread, edge.features, edge.feature_slopes);
    describe_length<SLOPES>(frame_length, usual, inverse_spread, edge.features + FEATURES,
                            edge.feature_slopes + FEATURES);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        edge.difference[axis] = difference[axis];
        if (SLOPES) edge.frame_direction[axis] = frame_difference[axis] * ptx::reciprocal(frame_length);
    }
    edge.length = length;
    edge.reach = reach;
    edge.receiver = receiver;
    edge.sender = sender;
    edge.edge_class = edge_class;
}

// Columns `col` to `col + 3` of an edge's features or their slopes, as zero outside `begin` to `end`.
DEVICE float4 feature_columns(const float* features, int col, int begin = 0, int end = EDGE_FEATURES) {
    const float4 all = col < EDGE_FEATURES ? four(features + col) : splat(0);
    const auto keep = [&](int step, float value) {
        return col + step >= begin && col + step < end ? value : 0.0f;
    };
    return make_float4(keep(0, all.x), keep(1, all.y), keep(2, all.z), keep(3, all.w));
}

// Fills the tile's edges and `NetworkVectors`, and ends with a barrier.
template <bool SLOPES>
DEVICE void run_network(const EdgePass& pass, const Workspace& shared, Tile tile) {
    for (int row = threadIdx.x; row < tile.rows(); row += blockDim.x) {
        measure_edge<SLOPES>(pass, tile, row, shared.edges[row]);
    }
    __syncthreads();
    const auto activate = [&](int values, int slopes, int row, int col, float4 input) {
        const Silu activated = silu(input);
        shared.vectors(values)(row, col) = activated.value;
        if (SLOPES) shared.vectors(slopes)(row, col) = activated.slope;
    };
    tile_product(
        shared, tile, [&](int row, int col) { return feature_columns(shared.edges[row].features, col); },
        FEATURE_MATRIX,
        [&](int row, int col, float4 product) {
            const Edge& edge = shared.edges[row];
            const float4 receiver = four(row_of(pass.projections, edge.receiver, 2 * pass.width) + col);
            const float4 sender =
                four(row_of(pass.projections, edge.sender, 2 * pass.width) + pass.width + col);
            const float4 of_class = four(pass.classes + edge.edge_class * pass.width + col);
            activate(ACTIVATION, FIRST_SLOPE, row, col, receiver + sender + of_class + product);
        });
    __syncthreads();
    tile_product(shared, tile, shared.vectors(ACTIVATION), HIDDEN_MATRIX,
                 [&](int row, int col, float4 product) {
                     activate(MESSAGE, SECOND_SLOPE, row, col, product + four(pass.bias + col));
                 });
    __syncthreads();
}

DEVICE float4 head(const EdgePass& pass, int index, int col) {
    return four(pass.heads + index * pass.width + col);
}

// The product of an edge's message with `vector`, by a quad in `for_each_row_by_quads`.
DEVICE float quad_dot_message(const EdgePass& pass, const Workspace& shared, int row, const float* vector) {
    float sum = 0;
    for (int col = 4 * member(); col < pass.width; col += FRAGMENT) {
        sum = add_dot(sum, shared.vectors(MESSAGE)(row, col), four(vector + col));
    }
    return lane_sum<QUAD>(sum);
}

// An edge's scalars, by a quad in `for_each_row_by_quads`.
template <bool SLOPES>
DEVICE EdgeScalars quad_read_heads(const EdgePass& pass, const Workspace& shared, int row) {
    float products[3] = {};
    for (int col = 4 * member(); col < pass.width; col += FRAGMENT) {
        const float4 message = shared.vectors(MESSAGE)(row, col);
        products[0] = add_dot(products[0], message, head(pass, 0, col));
        products[1] = add_dot(products[1], message, head(pass, 1, col));
        if (pass.attention) products[2] = add_dot(products[2], message, head(pass, 2, col));
    }
    const Edge& edge = shared.edges[row];
    const float stretch = edge.features[STRETCH], by_stretch = lane_sum<QUAD>(products[1]);
    const Clipped gate = soft_clip(fmaf(stretch, by_stretch, lane_sum<QUAD>(products[0])), GATE_LIMIT);
    const float attention = pass.attention ? sigmoid(lane_sum<QUAD>(products[2])) : 1.0f;
    const float damping = ptx::reciprocal(edge.length + DIRECTION_OFFSET);
    EdgeScalars scalars = {};
    scalars.weight = gate.value * damping;
    scalars.share = attention * ptx::rsqrt(float(pass.atoms - 1));
    if (SLOPES) {
        scalars.by_head[0] = gate.slope * damping;
        scalars.by_head[1] = scalars.by_head[0] * stretch;
        scalars.by_head[2] = scalars.share * (1.0f - attention);
        scalars.weight_by_length[0] =
            fmaf(scalars.by_head[0] * by_stretch, edge.feature_slopes[STRETCH], -scalars.weight * damping);
    }
    return scalars;
}

// Fills the scalars of the tile's edges, and ends with a barrier.
template <bool SLOPES>
DEVICE void read_heads(const EdgePass& pass, const Workspace& shared, Tile tile) {
    for_each_row_by_quads(tile, [&](int row, bool live) {
        const EdgeScalars scalars = quad_read_heads<SLOPES>(pass, shared, row);
        if (live && member() == 0) shared.edges[row].scalars = scalars;
    });
    __syncthreads();
}

// The gradient of `weight` with respect to the message.
DEVICE float4 weight_by_message(const EdgePass& pass, const EdgeScalars& scalars, int col) {
    return multiply_add(scalars.by_head[1], head(pass, 1, col), scalars.by_head[0] * head(pass, 0, col));
}

// Takes `gradient(row, col)`, at the second layer's sum, back to the first layer's sum, which it stores in
// `result`. After a barrier, it takes that back to the two lengths, and adds those to `by_length(scalars)`.
template <class Gradient, class ByLength>
DEVICE void pull_back(const Workspace& shared, Tile tile, Gradient gradient, Vectors result,
                      ByLength by_length) {
    tile_product(shared, tile, gradient, HIDDEN_TRANSPOSE, [&](int row, int col, float4 product) {
        result(row, col) = product * shared.vectors(FIRST_SLOPE)(row, col);
    });
    __syncthreads();
    using FeaturePatch = Patch<2, 1>;
    for (int index = warp(); index < FeaturePatch::count(tile.rows(), FRAGMENT); index += warps()) {
        FeaturePatch patch(index, tile.rows(), FRAGMENT);
        patch.add_product(result, shared.matrices[FEATURE_TRANSPOSE], shared.full);
#pragma unroll
        for (int own = 0; own < 2; ++own) {
            Edge& edge = shared.edges[patch.clamped_row(own)];
#pragma unroll
            for (int length = 0; length < 2; ++length) {
                const float4 slopes = feature_columns(edge.feature_slopes, 4 * member(), length * FEATURES,
                                                      (length + 1) * FEATURES);
                const float sum = lane_sum<QUAD>(add_dot(0, patch.sum[own][0], slopes));
                if (patch.row(own) < tile.rows() && member() == 0) by_length(edge.scalars)[length] += sum;
            }
        }
    }
}
