// Tangents through the four dense layers between two edge passes: `AtomTangents` in src/backend/operands.rs.
//
// One by one, those layers are bound by their traffic. Here the tangents are read and written once. A lane's
// four columns of a result are also its part of the next left operand, since the matrices are of the kind
// that `pack` calls `left`, which serves as two right operands with the same renumbering.
//
// Shapes: all tangents are compact (rows.cuh), with rows × width numbers, or twice that for the projections.
// Threads: a warp for each 16 rows, which stay in its registers. The matrices stay in L1. No shared memory.
#include "product.cuh"
#include "rows.cuh"

struct DenseTangents {
    Rows<true> messages, features;  // the second may be null
    Rows<true> new_features, projections;
    RepeatedRows<false> slope;
    Matrix own, of_messages, output, projection;
};

// A warp's 16 rows, of at most MOST fragments.
template <int MOST>
struct HeldRows {
    Four<false> parts[MOST][2];

    // Adds to `sums` one fragment of their product with `matrix`.
    DEVICE void multiply(Sums& sums, Matrix matrix, int col, int fragments) const {
        const auto column = matrix.column<false>(col);
#pragma unroll
        for (int inner = 0; inner < MOST; ++inner) {
            if (inner >= fragments) break;
            const auto& [upper, lower] = parts[inner];
            const auto interleaved = [](uint4 all) { return make_uint4(all.x, all.z, all.y, all.w); };
            sums.add(Fragment<false>::of(upper.front, lower.front, upper.back, lower.back),
                     column(inner).map(interleaved));
        }
    }
};

// The first half of such sums has the even columns.
DEVICE float4 ordered_row(const Sums& sums, int own) {
    const float4 row = sums.row(own);
    return make_float4(row.x, row.z, row.y, row.w);
}

template <int MOST>
DEVICE void push_atoms(const DenseTangents& job, int fragments) {
    const int first_row = grid_warp() * FRAGMENT, count = job.messages.rows;
    if (first_row >= count) return;
    // Rows past the end repeat the last, and are not stored.
    const int rows[2] = {min(first_row + own_row(0), count - 1), min(first_row + own_row(1), count - 1)};
    const auto store = [&](Rows<true> to, int col, int own, Four<false> value) {
        if (first_row + own_row(own) < count) *to.at(rows[own], col) = value;
    };
    const auto for_each_fragment = [&](auto visit) {
#pragma unroll
        for (int col = 0; col < MOST; ++col) {
            if (col < fragments) visit(col);
        }
    };

    HeldRows<MOST> messages = {}, features = {}, hidden = {};
    for_each_fragment([&](int col) {
#pragma unroll
        for (int own = 0; own < 2; ++own) {
            messages.parts[col][own] = Rows<true>::read(job.messages.at(rows[own], col));
            if (job.features.values)
                features.parts[col][own] = Rows<true>::read(job.features.at(rows[own], col));
        }
    });
    const auto slope = job.slope.serving(rows);
    for_each_fragment([&](int col) {
        const float4 slopes[2] = {slope(col, 0), slope(col, 1)};
        Sums sums = {};
        messages.multiply(sums, job.of_messages, col, fragments);
        if (job.features.values) features.multiply(sums, job.own, col, fragments);
#pragma unroll
        for (int own = 0; own < 2; ++own)
            hidden.parts[col][own] = Four<false>::of(ordered_row(sums, own) * slopes[own]);
    });
    for_each_fragment([&](int col) {
        Sums sums = {};
        hidden.multiply(sums, job.output, col, fragments);
#pragma unroll
        for (int own = 0; own < 2; ++own) {
            Four<false>& feature = features.parts[col][own];
            feature = Four<false>::of(ordered_row(sums, own) + feature.value());
            store(job.new_features, col, own, feature);
        }
    });
#pragma unroll 2
    for (int col = 0; col < 2 * fragments; ++col) {
        Sums sums = {};
        features.multiply(sums, job.projection, col, fragments);
#pragma unroll
        for (int own = 0; own < 2; ++own)
            store(job.projections, col, own, Four<false>::of(ordered_row(sums, own)));
    }
}

// For width 32, and for any up to 64 and up to 128.
KERNEL(THREADS / 2, 7) dense_tangents_narrow(const DenseTangents job) {
    push_atoms<2>(job, 2);
}

KERNEL(THREADS / 2, 4) dense_tangents(const DenseTangents job) {
    push_atoms<4>(job, job.output.down);
}

KERNEL(THREADS / 2, 3) dense_tangents_wide(const DenseTangents job) {
    push_atoms<8>(job, job.output.down);
}
