#pragma once

#include "threads.cuh"

// |a[row] − b[row]|² in f64, by a whole warp. A null `b` is zero.
DEVICE double warp_squared_distance(const float* a, const float* b, int row, int cols) {
    double sum = 0;
    for (int col = lane(); col < cols; col += WARP) {
        const double difference = double(row_of(a, row, cols)[col]) - (b ? row_of(b, row, cols)[col] : 0.0f);
        sum = fma(difference, difference, sum);
    }
    return lane_sum<WARP>(sum);
}
