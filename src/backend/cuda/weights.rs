//! A network's parameters in the order in which the tensor cores take them: kernels/pack.cu.

use super::buffer::Buffer;
use super::driver::KernelName;
use super::launch::{Address, Grid, WARP};
use super::{Cuda, int};
use crate::backend::{Block, Precision, Tensor, WIDTH_STEP};
use bytemuck::{Pod, Zeroable};
use std::sync::{Arc, PoisonError};

/// The side of a fragment.
pub const FRAGMENT: usize = WIDTH_STEP;
const FRAGMENT_SIZE: usize = FRAGMENT * FRAGMENT;

/// A right operand, as in kernels/product.cuh.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Matrix {
    fragments: Address,
    rows: i32,
    pub cols: i32,
}

impl Matrix {
    pub fn bytes(self) -> usize {
        self.rows as usize * self.cols as usize * size_of::<f32>()
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PackFragment {
    source: i32,
    rows: i32,
    cols: i32,
    direct: i32,
    transposed: i32,
}

#[derive(PartialEq)]
#[repr(C)]
struct Pack {
    fragments: Address,
    parameters: Address,
    plain: Address,
    packed: Address,
    full: i32,
}

/// Where one network's blocks go: each as its fragments, and then as those of its transpose. It is kept, so
/// that packing after an optimiser step is one launch and no upload.
pub struct Packing {
    blocks: Vec<Block>,
    /// Each block's first fragment in the packed copy.
    starts: Vec<usize>,
    fragments: Buffer<PackFragment>,
}

/// A snapshot of a network's parameters.
pub struct Weights {
    packing: Arc<Packing>,
    plain: Buffer<f32>,
    packed: Buffer<f32>,
    full: bool,
}

impl Weights {
    /// A block as it is in the parameters.
    pub(super) fn plain(&self, block: Block) -> Address {
        self.plain.part(block.range())
    }

    /// A block and its transpose, with the block's rows padded to whole fragments.
    pub(super) fn matrices(&self, block: Block) -> [Matrix; 2] {
        let index = self.packing.blocks.iter().position(|&packed| packed == block);
        let start = self.packing.starts[index.expect("the block was packed")] * FRAGMENT_SIZE;
        let (rows, cols) = (block.rows.next_multiple_of(FRAGMENT), block.cols);
        let matrix = |start, rows, cols| Matrix {
            fragments: self.packed.part(start..start + rows * cols),
            rows: int(rows),
            cols: int(cols),
        };
        [matrix(start, rows, cols), matrix(start + rows * cols, cols, rows)]
    }

    /// The version of a product's kernel that takes these weights.
    pub(super) fn kernel(&self, stem: &'static str) -> KernelName {
        KernelName { stem, full: self.full }
    }
}

fn packing(cuda: &Cuda, blocks: &[Block]) -> Arc<Packing> {
    let mut known = cuda.packings.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(packing) = known.iter().find(|packing| packing.blocks == blocks) {
        return packing.clone();
    }
    let (mut starts, mut fragments) = (Vec::new(), Vec::new());
    for block in blocks {
        assert!(block.offset % FRAGMENT == 0 && block.cols % FRAGMENT == 0, "{block:?} is not aligned");
        let (start, down, across) =
            (2 * fragments.len(), block.rows.div_ceil(FRAGMENT), block.cols / FRAGMENT);
        starts.push(start);
        for (row, col) in (0..down).flat_map(|row| (0..across).map(move |col| (row, col))) {
            fragments.push(PackFragment {
                source: int(block.offset + FRAGMENT * (row * block.cols + col)),
                rows: int(FRAGMENT.min(block.rows - FRAGMENT * row)),
                cols: int(block.cols),
                direct: int(start + row * across + col),
                transposed: int(start + down * across + col * down + row),
            });
        }
    }
    let packing =
        Arc::new(Packing { blocks: blocks.to_vec(), starts, fragments: cuda.queue.upload(&fragments) });
    known.push(packing.clone());
    packing
}

pub fn pack(cuda: &Cuda, parameters: &Tensor<Cuda>, blocks: &[Block], precision: Precision) -> Weights {
    let len = blocks.iter().map(|block| block.range().end).max().unwrap_or(0);
    let packing = packing(cuda, blocks);
    let count = packing.fragments.len();
    let (plain, packed) = (cuda.queue.dirty(len), cuda.queue.dirty(2 * count * FRAGMENT_SIZE));
    let weights = Weights { packing, plain, packed, full: precision == Precision::Full };
    let arguments = Pack {
        fragments: weights.packing.fragments.address(),
        parameters: parameters.shaped(1, len),
        plain: weights.plain.address(),
        packed: weights.packed.address(),
        full: weights.full.into(),
    };
    // SAFETY: a block for each fragment, whose places lie within the three buffers.
    unsafe { cuda.queue.launch("pack", Grid { threads: 2 * WARP, ..Grid::of_blocks(count) }, arguments) };
    weights
}
