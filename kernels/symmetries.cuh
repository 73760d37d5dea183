// The matrix G(y) of `Basis` in src/backend/operands.rs: the translations, and then perhaps the rotations.
#pragma once

#include "threads.cuh"

// Three translations and three rotations.
constexpr int MAX_SYMMETRIES = 6;

struct Symmetries {
    // `count` is the number of columns of G, which is zero for a single point.
    int atoms, dim, count;

    DEVICE int coordinates() const { return atoms * dim; }

    DEVICE int tangents() const { return coordinates() - count; }

    DEVICE double entry(const float* frame, int row, int col) const {
        const int axis = row % dim;
        if (col < dim) return axis == col;
        const int about = dim == 2 ? 2 : col - dim;
        if (axis == about) return 0;
        const float along = frame[row - axis + (3 - axis - about)];
        return axis == (about + 1) % 3 ? -along : along;
    }
};
