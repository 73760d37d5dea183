//! A network's parameters in the order in which the tensor cores take them: kernels/pack.cu.

use super::buffer::Buffer;
use super::driver::KernelName;
use super::launch::{Address, Grid, WARP};
use super::{Cuda, int};
use crate::backend::{Block, Precision, Tensor, WIDTH_STEP};
use bytemuck::{Pod, Zeroable};
use half::f16;
use std::sync::{Arc, PoisonError};

/// The side of a fragment.
pub const FRAGMENT: usize = WIDTH_STEP;
const FRAGMENT_SIZE: usize = FRAGMENT * FRAGMENT;

/// `Matrix` in kernels/product.cuh.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Matrix {
    parts: [Address; 2],
    down: i32,
    across: i32,
}

/// The forms in which kernels/pack.cu leaves each block, in their order.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Direct,
    Transposed,
    Left,
}

const KINDS: usize = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PackFragment {
    source: i32,
    rows: i32,
    cols: i32,
    by_columns: i32,
    by_rows: i32,
}

#[derive(PartialEq)]
#[repr(C)]
struct Pack {
    fragments: Address,
    parameters: Address,
    plain: Address,
    packed: Address,
}

/// Where one network's blocks go. It is kept, so that packing after an optimiser step is one launch and
/// no upload.
pub struct Packing {
    blocks: Vec<Block>,
    /// Each block's first fragment in each kind and part of the packed copy.
    starts: Vec<usize>,
    fragments: Buffer<PackFragment>,
}

/// A snapshot of a network's parameters.
pub struct Weights {
    packing: Arc<Packing>,
    plain: Buffer<f32>,
    packed: Buffer<f16>,
    pub(super) precision: Precision,
}

impl Weights {
    /// A block as it is in the parameters.
    pub(super) fn plain(&self, block: Block) -> Address {
        self.plain.part(block.range())
    }

    /// A block with its rows padded to whole fragments.
    pub(super) fn matrix(&self, block: Block, kind: Kind) -> Matrix {
        let index = self.packing.blocks.iter().position(|&packed| packed == block);
        let start = self.packing.starts[index.expect("the block was packed")];
        let sides = [block.rows.div_ceil(FRAGMENT), block.cols / FRAGMENT];
        let parts = [0, 1].map(|part| {
            let first = (part * KINDS + kind as usize) * self.packing.fragments.len() + start;
            self.packed.part(first * FRAGMENT_SIZE..(first + sides[0] * sides[1]) * FRAGMENT_SIZE)
        });
        let [down, across] = if kind == Kind::Transposed { [sides[1], sides[0]] } else { sides }.map(int);
        Matrix { parts, down, across }
    }

    /// The version of a product's kernel that values and their gradients take.
    pub(super) fn kernel(&self, stem: &'static str) -> KernelName {
        KernelName { stem, full: self.precision != Precision::Fast }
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
        let (start, down, across) = (fragments.len(), block.rows.div_ceil(FRAGMENT), block.cols / FRAGMENT);
        starts.push(start);
        for (row, col) in (0..down).flat_map(|row| (0..across).map(move |col| (row, col))) {
            fragments.push(PackFragment {
                source: int(block.offset + FRAGMENT * (row * block.cols + col)),
                rows: int(FRAGMENT.min(block.rows - FRAGMENT * row)),
                cols: int(block.cols),
                by_columns: int(start + col * down + row),
                by_rows: int(start + row * across + col),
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
    let (plain, packed) = (cuda.queue.dirty(len), cuda.queue.dirty(2 * KINDS * count * FRAGMENT_SIZE));
    let weights = Weights { packing, plain, packed, precision };
    let arguments = Pack {
        fragments: weights.packing.fragments.address(),
        parameters: parameters.shaped(1, len),
        plain: weights.plain.address(),
        packed: weights.packed.address(),
    };
    // SAFETY: a block for each fragment, whose places lie within the three buffers.
    unsafe { cuda.queue.launch("pack", Grid { threads: WARP, ..Grid::of_blocks(count) }, arguments) };
    weights
}
