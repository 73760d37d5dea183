// Copies a matrix from f32 to its compact form (rows.cuh), or back.
//
// Threads: one for each four numbers. No shared memory.
#include "rows.cuh"

struct Convert {
    Rows<false> plain;
    Rows<true> compact;
    int compacts;
};

KERNEL(THREADS, 1) convert(const Convert convert) {
    const size_t index = grid_thread() / QUAD, fragments = convert.plain.cols / FRAGMENT;
    if (index / fragments >= size_t(convert.plain.rows)) return;
    Four<true>& plain = *convert.plain.at(index / fragments, index % fragments);
    Four<false>& compact = *convert.compact.at(index / fragments, index % fragments);
    if (convert.compacts) {
        compact = Four<false>::of(plain.value());
    } else {
        plain = Four<true>::of(compact.value());
    }
}
