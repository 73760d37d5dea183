#pragma once

#include "threads.cuh"

// A factor for each row: `constant` if `column` is null, and otherwise column[row·stride].
struct Scale {
    const float* column;
    int stride;
    float constant;

    DEVICE float operator()(int row) const { return column ? *row_of(column, row, stride) : constant; }
};
