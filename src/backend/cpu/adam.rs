//! The optimiser step.

use crate::backend::cpu::Cpu;
use crate::backend::{AdamState, AdamStep};

/// Moments below this are flushed to zero before they decay into slow subnormal numbers.
const NEGLIGIBLE: f32 = 1e-30;

/// Returns the gradient's norm.
#[inline(always)]
pub fn adam(state: &mut AdamState<Cpu>, gradient: &[f32], step: AdamStep) -> f64 {
    let mut partial = [0.0; 16];
    for chunk in gradient.chunks(partial.len()) {
        partial.iter_mut().zip(chunk).for_each(|(sum, &g)| *sum += f64::from(g).powi(2));
    }
    let norm = partial.iter().sum::<f64>().sqrt();
    if norm.is_finite() {
        let shrink = (f64::from(step.clip) / norm).min(1.0) as f32;
        let flushed = |x: f32| if x.abs() < NEGLIGIBLE { 0.0 } else { x };
        let weights = state.parameters.buffer.iter_mut().zip(state.average.buffer.iter_mut());
        let moments = state.first_moment.buffer.iter_mut().zip(state.second_moment.buffer.iter_mut());
        for (((parameter, average), (first, second)), g) in weights.zip(moments).zip(gradient) {
            let g = g * shrink;
            *first = flushed(step.beta1 * *first + (1.0 - step.beta1) * g);
            *second = flushed(step.beta2 * *second + (1.0 - step.beta2) * g * g);
            *parameter *= 1.0 - step.decay;
            *parameter -= *first * (step.plain_rate + step.adaptive_rate / (second.sqrt() + step.epsilon));
            *average += step.average_rate * (*parameter - *average);
        }
    }
    norm
}
