//! Importance sampling on paths `x_N, …, x_0` with Gaussian steps both ways, in `x = y/cos φ`:
//!
//! ```text
//! log w = log π̄(x_0) + Σ log up(x_n | x_{n−1}) − log N(x_N; 0, T²) − Σ log down(x_{n−1} | x_n)
//! ```
//!
//! The weights are unbiased whatever the network does.

use super::{Proposed, Sampler};
use crate::Result;
use crate::autograd::{Tape, Value};
use crate::backend::{Backend, Mode, Noise, Quadratic, Scale::Constant};
use crate::model::MAX_NOISE;
use crate::nets::{Conditioning, Network};
use std::ops::Range;
use std::sync::Arc;

/// `on_input·x + on_field·F(to_network·x, times)`.
pub(super) struct Mean<B: Backend> {
    pub times: Conditioning<B>,
    pub to_network: f64,
    pub on_input: f64,
    pub on_field: f64,
}

/// A Gaussian about a mean or, without one, about its input.
pub(super) struct Kernel<B: Backend> {
    pub mean: Option<Mean<B>>,
    pub variance: f64,
}

/// Between `x_{n−1}` and `x_n`.
pub(super) struct Link<B: Backend> {
    pub down: Kernel<B>,
    pub up: Kernel<B>,
}

/// `a² − b²`, without the cancellation of the squares.
pub(super) fn variance_between(a: f64, b: f64) -> f64 {
    (a - b) * (a + b)
}

pub struct Markov<'a, B: Backend> {
    pub(super) backend: &'a B,
    pub(super) network: Arc<Network<B>>,
    /// From `n = 1` up.
    pub(super) links: Vec<Link<B>>,
}

impl<B: Backend> Markov<'_, B> {
    fn mean(&self, kernel: &Kernel<B>, x: &Value<B>) -> Value<B> {
        let Some(mean) = &kernel.mean else { return x.clone() };
        let mut tape = Tape::new(self.backend);
        let y = tape.combine([(Constant(mean.to_network as f32), x)]);
        let field = self.network.frozen().at(&mut tape, &y, &mean.times);
        tape.combine([(Constant(mean.on_input as f32), x), (Constant(mean.on_field as f32), &field)])
    }

    /// Draws from `forth` at `x`, and adds `log back(x | next) − log forth(next | x)` to `sums`.
    fn cross(
        &self,
        [forth, back]: [&Kernel<B>; 2],
        x: &Value<B>,
        noise: Noise,
        sums: &mut B::Sums,
    ) -> Value<B> {
        let (backend, space) = (self.backend, self.network.space());
        let (mean, normal) = (self.mean(forth, x), backend.normal(noise, x.rows, space));
        let next =
            Value::from(backend.combine(
                x.rows,
                &[(Constant(1.0), &mean), (Constant(forth.variance.sqrt() as f32), &normal)],
            ));
        backend.add_quadratic(
            sums,
            &next,
            Some(&mean),
            Quadratic::log_gaussian(space, forth.variance).negated(),
        );
        backend.add_quadratic(
            sums,
            x,
            Some(&self.mean(back, &next)),
            Quadratic::log_gaussian(space, back.variance),
        );
        next
    }

    fn prior(&self) -> Quadratic {
        Quadratic::log_gaussian(self.network.space(), MAX_NOISE * MAX_NOISE)
    }

    /// The forward Kullback–Leibler divergence up to a constant: the mean of `log w − log π̄` over
    /// paths that go up from `frames` of the target, in scaled units.
    pub(super) fn forward_divergence(&self, frames: &Value<B>, noise: Noise) -> Result<f64> {
        let mut sums = self.backend.sums(frames.rows);
        let climb = |x, (link, draw): (&Link<B>, _)| {
            self.cross([&link.up, &link.down], &x, Noise { draw, ..noise }, &mut sums)
        };
        let top = self.links.iter().zip(0..).fold(frames.clone(), climb);
        self.backend.add_quadratic(&mut sums, &top, None, self.prior());
        Ok(-self.backend.download_sums(&sums)?.iter().sum::<f64>() / frames.rows as f64)
    }
}

impl<B: Backend> Sampler<B> for Markov<'_, B> {
    fn tile(&self) -> usize {
        self.backend.tile(self.network.egnn.work(Mode::Forward))
    }

    fn propose(&self, seed: u64, indices: Range<u64>) -> Result<Proposed> {
        let (backend, count) = (self.backend, (indices.end - indices.start) as usize);
        let noise = |draw| Noise { seed, draw, first: indices.start };
        let normal = backend.normal(noise(0), count, self.network.space());
        let top = Value::from(backend.combine(count, &[(Constant(MAX_NOISE as f32), &normal)]));
        let mut sums = backend.sums(count);
        backend.add_quadratic(&mut sums, &top, None, self.prior().negated());
        let descend =
            |x, (link, draw): (&Link<B>, _)| self.cross([&link.down, &link.up], &x, noise(draw), &mut sums);
        let x = self.links.iter().rev().zip(1..).fold(top, descend);
        let means = self.links.iter().flat_map(|link| [&link.down.mean, &link.up.mean]).flatten().count();
        Ok(Proposed {
            frames: backend.download(&x)?,
            log_factors: backend.download_sums(&sums)?,
            evaluations: (means * count) as u64,
        })
    }
}
