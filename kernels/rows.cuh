// A matrix in global memory, in f32 or compact.
//
// A compact matrix is f16, in strips of 16 columns one after another. So any eight consecutive rows of a
// fragment lie together. Only rounded tangents of features are stored so.
#pragma once

#include "operand.cuh"

template <bool COMPACT>
struct Rows {
    using Numbers = Four<!COMPACT>;

    // Or null.
    Numbers* values;
    int rows, cols;

    // The distances to the next row and to the next fragment.
    DEVICE int row_stride() const { return COMPACT ? QUAD : cols / 4; }
    DEVICE size_t fragment_stride() const { return COMPACT ? size_t(rows) * QUAD : QUAD; }

    // A row's four numbers from column 4·`place` of a fragment on.
    DEVICE Numbers* at(int row, int fragment, int place = member()) const {
        return values + (size_t(row) * row_stride() + place) + fragment * fragment_stride();
    }

    // Fetches a quad's two rows ahead of their use.
    DEVICE void prefetch(const int (&own_rows)[2]) const {
        const int row = member() % 2 ? own_rows[1] : own_rows[0];
#pragma unroll 1
        for (int fragment = member() / 2; fragment < cols / FRAGMENT; fragment += 2)
            ptx::prefetch(at(row, fragment, 0));
    }

    static DEVICE Numbers read(const Numbers* address) {
        if constexpr (COMPACT) {
            const uint2 words = __ldg(reinterpret_cast<const uint2*>(address));
            return {{words.x}, {words.y}};
        } else {
            return Numbers::of(__ldg(reinterpret_cast<const float4*>(address)));
        }
    }
};

// A matrix whose rows each serve `repeat` consecutive rows of the output.
template <bool COMPACT>
struct RepeatedRows {
    Rows<COMPACT> rows;
    int repeat;

    // A function from (fragment, own) to the numbers that serve this lane's rows of the output.
    DEVICE auto serving(const int (&output_rows)[2]) const {
        const auto start = [&](unsigned row) {
            return rows.values ? ptx::settled(rows.at(repeat == 1 ? row : row / repeat, 0)) : nullptr;
        };
        return [upper = start(output_rows[0]), lower = start(output_rows[1]),
                stride = rows.fragment_stride()](int fragment, int own) {
            return Rows<COMPACT>::read((own ? lower : upper) + fragment * stride).value();
        };
    }
};
