//! Sums of parameter gradients in a fixed order, without atomics: kernels/add_partials.cu.

use super::buffer::Buffer;
use super::launch::{Address, Grid, WARP};
use super::{Cuda, int};
use crate::backend::Tensor;
use std::ops::Range;

#[derive(PartialEq)]
#[repr(C)]
struct AddPartials {
    partials: Address,
    front: Address,
    back: Address,
    count: i32,
    length: i32,
    split: i32,
}

/// Room for `count` partial sums, each of the gradients of two ranges of the parameters.
pub struct Partials {
    values: Buffer<f32>,
    count: usize,
    ranges: [Range<usize>; 2],
}

impl Partials {
    pub fn new(cuda: &Cuda, count: usize, ranges: [Range<usize>; 2]) -> Self {
        Self { values: cuda.queue.dirty(count * (ranges[0].len() + ranges[1].len())), count, ranges }
    }

    pub fn address(&self) -> Address {
        self.values.address()
    }

    pub fn add_to(self, cuda: &Cuda, parameters: &mut Tensor<Cuda>) {
        let [front, back] = self.ranges;
        let length = front.len() + back.len();
        let arguments = AddPartials {
            partials: self.values.address(),
            count: int(self.count),
            length: int(length),
            split: int(front.len()),
            front: parameters.buffer.part(front),
            back: parameters.buffer.part(back),
        };
        // SAFETY: both ranges lie within the parameters.
        unsafe { cuda.queue.launch("add_partials", Grid::of_blocks(length.div_ceil(WARP)), arguments) };
    }
}
