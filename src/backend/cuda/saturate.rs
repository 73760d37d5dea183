//! The tensor cores' peak rate: kernels/saturate.cu.

use super::Cuda;
use super::launch::{Address, Grid, THREADS, WARP};
use crate::backend::Peak;

/// Of one round in one warp: `CHAINS` products of 16 × 8 × 16.
const ROUND_FLOPS: usize = 8 * 2 * 16 * 8 * 16;

#[derive(PartialEq)]
#[repr(C)]
struct Saturate {
    output: Address,
    rounds: i32,
}

impl Peak for Cuda {
    fn saturate(&self, rounds: usize) -> f64 {
        let grid = Grid::of_blocks(2 * self.limits().multiprocessors);
        let output = self.dirty(grid.blocks, THREADS);
        let arguments = Saturate { output: output.buffer.address(), rounds: super::int(rounds) };
        // SAFETY: the output has a number for each thread.
        unsafe { self.queue.launch("saturate", grid, arguments) };
        (grid.blocks * THREADS / WARP * ROUND_FLOPS) as f64 * rounds as f64
    }
}
