//! Maps along the probability-flow ODE `dy/dφ = −F`.
//!
//! Each takes its times as pairs `(from, to)`: one for each sample, or one for all.

use super::{Role, Scaling};
use crate::autograd::{Tape, Value};
use crate::backend::{Backend, Scale, Scale::Rows, Tensor, for_rows};
use crate::nets::{Conditioning, Field};

/// A factor for each of `items`.
pub fn factors<B: Backend, T: Sync>(
    backend: &B,
    items: &[T],
    factor: impl Fn(&T) -> f64 + Sync,
) -> Tensor<B> {
    backend.upload(items.len(), 1, &for_rows::<B, _>(items.len(), |row| factor(&items[row]) as f32))
}

/// One network evaluation: `y′ = α·y + β·F(y, from, to)`. Every kind of model is of this form.
pub struct Jump<B: Backend> {
    times: Conditioning<B>,
    alpha: Tensor<B>,
    beta: Tensor<B>,
}

impl<B: Backend> Jump<B> {
    /// With the coefficients of `role`.
    pub fn new(backend: &B, role: Role, scaling: Scaling, times: &[(f64, f64)]) -> Self {
        let coefficients = for_rows::<B, _>(times.len(), |row| role.coefficients(times[row]));
        Self::with(backend, scaling, times, &coefficients)
    }

    /// With any `[α, β]`.
    pub fn with(backend: &B, scaling: Scaling, times: &[(f64, f64)], coefficients: &[[f64; 2]]) -> Self {
        let [alpha, beta] = [0, 1].map(|which| factors(backend, coefficients, |both| both[which]));
        Self { times: scaling.conditioning(backend, times), alpha, beta }
    }

    /// The jump whose samples take these rows of this one's times.
    pub fn gather(&self, backend: &B, rows: &[u32]) -> Self {
        let [alpha, beta] = [&self.alpha, &self.beta].map(|factors| backend.gather(factors, rows));
        Self { times: self.times.gather(backend, rows), alpha, beta }
    }

    pub fn apply<'a>(&'a self, tape: &mut Tape<'a, B>, field: &Field<'a, B>, y: &Value<B>) -> Value<B> {
        let velocity = field.at(tape, y, &self.times);
        tape.combine([(Rows(&self.alpha), y), (Rows(&self.beta), &velocity)])
    }
}

/// One step of an ODE solver on a denoiser.
pub struct Solver<B: Backend> {
    /// At the start, the middle and the end.
    times: [Conditioning<B>; 3],
    /// Δ over 1, 2, 3 and 6.
    shares: [Tensor<B>; 4],
}

impl<B: Backend> Solver<B> {
    pub fn new(backend: &B, scaling: Scaling, times: &[(f64, f64)]) -> Self {
        let at = |share: f64| {
            times
                .iter()
                .map(|(from, to)| from + share * (to - from))
                .map(|angle| (angle, angle))
                .collect::<Vec<_>>()
        };
        Self {
            times: [0.0, 0.5, 1.0].map(|share| scaling.conditioning(backend, &at(share))),
            shares: [1.0, 2.0, 3.0, 6.0]
                .map(|divisor| factors(backend, times, |(from, to)| (from - to) / divisor)),
        }
    }

    /// The step whose samples take these rows of this one's times.
    pub fn gather(&self, backend: &B, rows: &[u32]) -> Self {
        Self {
            times: self.times.each_ref().map(|times| times.gather(backend, rows)),
            shares: self.shares.each_ref().map(|shares| backend.gather(shares, rows)),
        }
    }

    /// Second order, in two evaluations.
    pub fn midpoint<'a>(&'a self, tape: &mut Tape<'a, B>, field: &Field<'a, B>, y: &Value<B>) -> Value<B> {
        let ([start, middle, _], [whole, half, ..]) = (&self.times, self.shares.each_ref().map(Rows));
        let first = field.at(tape, y, start);
        let halfway = tape.combine([(Scale::Constant(1.0), y), (half, &first)]);
        let second = field.at(tape, &halfway, middle);
        tape.combine([(Scale::Constant(1.0), y), (whole, &second)])
    }

    /// Fourth order, in four evaluations.
    pub fn runge_kutta<'a>(&'a self, tape: &mut Tape<'a, B>, field: &Field<'a, B>, y: &Value<B>) -> Value<B> {
        let ([start, middle, end], [whole, half, third, sixth]) =
            (&self.times, self.shares.each_ref().map(Rows));
        let first = field.at(tape, y, start);
        let mut probe = |share, velocity: &Value<B>, times| {
            let ahead = tape.combine([(Scale::Constant(1.0), y), (share, velocity)]);
            field.at(tape, &ahead, times)
        };
        let second = probe(half, &first, middle);
        let again = probe(half, &second, middle);
        let last = probe(whole, &again, end);
        tape.combine([
            (sixth, &first),
            (third, &second),
            (third, &again),
            (sixth, &last),
            (Scale::Constant(1.0), y),
        ])
    }
}
