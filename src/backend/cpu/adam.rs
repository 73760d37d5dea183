//! The optimiser step, in runs of parameters that all threads share.

use super::{Cpu, PARALLEL_RUN};
use crate::backend::{AdamState, AdamStep};
use fearless_simd::{Level, dispatch};
use rayon::prelude::*;

const NEGLIGIBLE: f32 = 1e-30;

/// Returns the gradient's norm.
pub fn adam(level: Level, state: &mut AdamState<Cpu>, gradient: &[f32], step: AdamStep) -> f64 {
    let runs = || gradient.par_chunks(PARALLEL_RUN);
    let squares: Vec<f64> = runs().map(|run| dispatch!(level, _ => squared_norm(run))).collect();
    let norm = squares.iter().sum::<f64>().sqrt();
    if norm.is_finite() {
        let shrink = (f64::from(step.clip) / norm).min(1.0) as f32;
        let AdamState { parameters, first_moment, second_moment, average } = state;
        let [a, b, c, d] = [parameters, first_moment, second_moment, average]
            .map(|tensor| tensor.buffer.par_chunks_mut(PARALLEL_RUN));
        (a, b, c, d, runs())
            .into_par_iter()
            .for_each(|(a, b, c, d, run)| dispatch!(level, _ => update([a, b, c, d], run, shrink, step)));
    }
    norm
}

#[inline(always)]
fn squared_norm(gradient: &[f32]) -> f64 {
    let mut partial = [0.0; 16];
    for chunk in gradient.chunks(partial.len()) {
        partial.iter_mut().zip(chunk).for_each(|(sum, &g)| *sum += f64::from(g).powi(2));
    }
    partial.iter().sum()
}

#[inline(always)]
fn update(
    [parameters, first, second, average]: [&mut [f32]; 4],
    gradient: &[f32],
    shrink: f32,
    step: AdamStep,
) {
    let flushed = |x: f32| if x.abs() < NEGLIGIBLE { 0.0 } else { x };
    let (weights, moments) = (parameters.iter_mut().zip(average), first.iter_mut().zip(second));
    for (((parameter, average), (first, second)), g) in weights.zip(moments).zip(gradient) {
        let g = g * shrink;
        *first = flushed(step.beta1 * *first + (1.0 - step.beta1) * g);
        *second = flushed(step.beta2 * *second + (1.0 - step.beta2) * g * g);
        *parameter *= 1.0 - step.decay;
        *parameter -= *first * (step.plain_rate + step.adaptive_rate / (second.sqrt() + step.epsilon));
        *average += step.average_rate * (*parameter - *average);
    }
}
