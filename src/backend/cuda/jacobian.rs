//! Tangent bases and log-determinants: kernels/tangent_basis.cu and kernels/add_log_det.cu.

use super::buffer::Buffer;
use super::launch::{Address, Grid, WARP};
use super::{Cuda, int};
use crate::Space;
use crate::backend::{Basis, COLLINEAR, LinearisedMap, Tensor};

/// The most blocks that any supported multiprocessor holds.
const MULTIPROCESSOR_BLOCKS: usize = 32;
/// A sample has a lane for each symmetry at least.
const FEWEST_LANES: usize = 8;

#[derive(PartialEq)]
#[repr(C)]
struct Symmetries {
    atoms: i32,
    dim: i32,
    count: i32,
}

impl Symmetries {
    fn new(space: Space, basis: Basis) -> Self {
        Self {
            atoms: int(space.atoms),
            dim: int(space.dim),
            count: int(space.coordinates() - basis.tangents(space)),
        }
    }
}

#[derive(PartialEq)]
#[repr(C)]
struct TangentBasis {
    frames: Address,
    basis: Address,
    symmetries: Symmetries,
    samples: i32,
    lanes: i32,
}

#[derive(PartialEq)]
#[repr(C)]
struct AddLogDet {
    sums: Address,
    from: Address,
    to: Address,
    tangents: Address,
    scratch: Address,
    collinear: f64,
    symmetries: Symmetries,
    samples: i32,
}

pub fn tangent_basis(cuda: &Cuda, frames: &Tensor<Cuda>, space: Space, basis: Basis) -> Tensor<Cuda> {
    let (samples, n, symmetries) = (frames.rows, space.coordinates(), Symmetries::new(space, basis));
    let output = cuda.dirty(samples, n * basis.tangents(space));
    let lanes = basis.tangents(space).next_power_of_two().clamp(FEWEST_LANES, WARP);
    let grid = Grid {
        blocks: samples.div_ceil(WARP / lanes),
        threads: WARP,
        shared_bytes: WARP / lanes * symmetries.count as usize * n * size_of::<f64>(),
    };
    let arguments = TangentBasis {
        frames: frames.shaped(samples, n),
        basis: output.buffer.address(),
        symmetries,
        samples: int(samples),
        lanes: int(lanes),
    };
    // SAFETY: `lanes` threads for each sample, with room for its G.
    unsafe { cuda.queue.launch("tangent_basis", grid, arguments) };
    output
}

pub fn add_log_det(cuda: &Cuda, sums: &mut Buffer<f64>, map: LinearisedMap<Cuda>) {
    let (samples, n, limits) = (map.from.rows, map.space.coordinates(), cuda.limits());
    let (threads, matrix_bytes) = (n.next_multiple_of(WARP), n * n * size_of::<f64>());
    let together = threads / n;
    let on_chip = matrix_bytes <= limits.block_shared;
    // In global memory, one matrix for each multiprocessor stays within L2.
    let grid = match on_chip {
        true => Grid {
            blocks: samples.div_ceil(together).min(MULTIPROCESSOR_BLOCKS * limits.multiprocessors),
            threads,
            shared_bytes: together * matrix_bytes,
        },
        false => Grid { blocks: samples.min(limits.multiprocessors), threads, shared_bytes: 0 },
    };
    let scratch = cuda.queue.dirty::<f64>(if on_chip { 0 } else { grid.blocks * n * n });
    let arguments = AddLogDet {
        sums: sums.part(0..samples),
        from: map.from.shaped(samples, n),
        to: map.to.shaped(samples, n),
        tangents: map.tangents.shaped(samples, n * map.basis.tangents(map.space)),
        scratch: scratch.address(),
        collinear: COLLINEAR,
        symmetries: Symmetries::new(map.space, map.basis),
        samples: int(samples),
    };
    // SAFETY: a thread for each column, and a matrix for each sample that a block takes at once. An empty `scratch` is null.
    unsafe { cuda.queue.launch("add_log_det", grid, arguments) };
}
