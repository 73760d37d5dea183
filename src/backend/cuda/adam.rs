//! The optimiser's step: kernels/adam.cu.

use super::buffer::Buffer;
use super::launch::{Address, Grid, THREADS};
use super::{Cuda, int};
use crate::backend::{AdamState, AdamStep, Tensor};

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct Adam {
    gradient: Address,
    parameters: Address,
    first_moment: Address,
    second_moment: Address,
    average: Address,
    partials: Address,
    norm: Address,
    length: i32,
    clip: f32,
    beta1: f32,
    beta2: f32,
    epsilon: f32,
    plain_rate: f32,
    adaptive_rate: f32,
    decay: f32,
    average_rate: f32,
    padding: u32,
}

pub fn step(
    cuda: &Cuda,
    state: &mut AdamState<Cuda>,
    gradient: &Tensor<Cuda>,
    step: AdamStep,
    norm: &mut Buffer<f64>,
) {
    let AdamStep { clip, beta1, beta2, epsilon, plain_rate, adaptive_rate, decay, average_rate } = step;
    let length = gradient.cols;
    // Each block sums all the partials, one for each of its threads.
    let grid = Grid::of_blocks(length.div_ceil(THREADS).min(THREADS));
    let partials = cuda.queue.dirty::<f64>(grid.blocks);
    let arguments = Adam {
        gradient: gradient.shaped(1, length),
        parameters: state.parameters.shaped(1, length),
        first_moment: state.first_moment.shaped(1, length),
        second_moment: state.second_moment.shaped(1, length),
        average: state.average.shaped(1, length),
        partials: partials.address(),
        norm: norm.part(0..1),
        length: int(length),
        clip,
        beta1,
        beta2,
        epsilon,
        plain_rate,
        adaptive_rate,
        decay,
        average_rate,
        padding: 0,
    };
    for kernel in ["adam_norm", "adam_step"] {
        // SAFETY: the tensors have one length, and each block has a partial.
        unsafe { cuda.queue.launch(kernel, grid, arguments) };
    }
}
