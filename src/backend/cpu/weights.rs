//! A network's parameters, laid out for the matrix product.

use super::product::Right;
use super::{Buffer, PARALLEL_RUN};
use crate::backend::{Block, WIDTH_STEP};
use rayon::prelude::*;

/// The parameters as they are, and each block and its transpose in strips of [`WIDTH_STEP`] columns. A product
/// then finds its strip in the first-level cache, where rows that lie a wide matrix apart would evict each other.
pub struct Weights {
    values: Buffer,
    strips: Buffer,
    transposed_strips: Buffer,
}

impl Weights {
    /// `blocks` tile the parameters in order.
    pub(super) fn new(parameters: &[f32], blocks: &[Block]) -> Self {
        let mut copies = [(); 3].map(|()| Buffer::dirty(parameters.len()));
        let mut rests = copies.each_mut().map(|copy| &mut copy[..]);
        let mut next = |block: Block| {
            rests.each_mut().map(|rest| rest.split_off_mut(..block.range().len()).expect("the blocks fit"))
        };
        let parts: Vec<_> = blocks.iter().map(|&block| (block, next(block))).collect();
        let together = PARALLEL_RUN * blocks.len() / parameters.len().max(1);
        parts.into_par_iter().with_min_len(together.max(1)).for_each(
            |(block, [copy, strips, transposed])| {
                let values = &parameters[block.range()];
                copy.copy_from_slice(values);
                if block.rows.is_multiple_of(WIDTH_STEP) {
                    pack_block(values, block, strips.as_chunks_mut().0, transposed.as_chunks_mut().0);
                }
            },
        );
        let [values, strips, transposed_strips] = copies;
        Self { values, strips, transposed_strips }
    }

    #[inline(always)]
    pub(super) fn block(&self, block: Block) -> &[f32] {
        &self.values[block.range()]
    }

    /// Of a block whose rows are a multiple of [`WIDTH_STEP`].
    #[inline(always)]
    pub(super) fn matrix(&self, block: Block) -> Right<'_> {
        Right::in_strips(&self.strips[block.range()], block.cols)
    }

    #[inline(always)]
    pub(super) fn transposed(&self, block: Block) -> Right<'_> {
        Right::in_strips(&self.transposed_strips[block.range()], block.rows)
    }
}

type Line = [f32; WIDTH_STEP];

fn pack_block(values: &[f32], block: Block, strips: &mut [Line], transposed: &mut [Line]) {
    let (lines, across): (&[Line], _) = (values.as_chunks().0, block.cols / WIDTH_STEP);
    for (down, strip) in
        (0..block.rows / WIDTH_STEP).flat_map(|down| (0..across).map(move |strip| (down, strip)))
    {
        let square: [Line; WIDTH_STEP] =
            std::array::from_fn(|row| lines[(WIDTH_STEP * down + row) * across + strip]);
        strips[strip * block.rows + WIDTH_STEP * down..][..WIDTH_STEP].copy_from_slice(&square);
        let turned = &mut transposed[down * block.cols + WIDTH_STEP * strip..][..WIDTH_STEP];
        for (col, line) in turned.iter_mut().enumerate() {
            *line = std::array::from_fn(|row| square[row][col]);
        }
    }
}
