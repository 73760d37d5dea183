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
use crate::backend::{Backend, Mode, Noise, Quadratic, Scale::Constant, Tensor};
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

    /// Draws from `forth` at `x`, and adds `log back(x | next) − log forth(next | x)` to `sums`. Returns the
    /// draw, and the mean of `back` there.
    fn cross(
        &self,
        [forth, back]: [&Kernel<B>; 2],
        x: &Value<B>,
        normal: Tensor<B>,
        sums: &mut B::Sums,
    ) -> [Value<B>; 2] {
        let (backend, space) = (self.backend, self.network.space());
        let mean = self.mean(forth, x);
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
        let returned = self.mean(back, &next);
        backend.add_quadratic(sums, x, Some(&returned), Quadratic::log_gaussian(space, back.variance));
        [next, returned]
    }

    fn prior(&self) -> Quadratic {
        Quadratic::log_gaussian(self.network.space(), MAX_NOISE * MAX_NOISE)
    }

    /// `log w − log π̄` of paths that go up from `frames` of the target, in scaled units. `normal` gives a step's
    /// noise for some rows. `visit` sees each step's number, its lower end, and the mean of the step down.
    pub(super) fn climb(
        &self,
        frames: &[f32],
        normal: impl Fn(usize, Range<usize>) -> Tensor<B>,
        mut visit: impl FnMut(usize, &Value<B>, &Value<B>),
    ) -> Result<Vec<f64>> {
        let (backend, n, mut log_weights) = (self.backend, self.network.space().coordinates(), Vec::new());
        for tile in frames.chunks(self.tile() * n) {
            let mut x = Value::from(backend.upload(tile.len() / n, n, tile));
            let (mut sums, rows) = (backend.sums(x.rows), log_weights.len()..log_weights.len() + x.rows);
            for (step, link) in self.links.iter().enumerate() {
                let [next, mean] =
                    self.cross([&link.up, &link.down], &x, normal(step, rows.clone()), &mut sums);
                visit(step, &x, &mean);
                x = next;
            }
            backend.add_quadratic(&mut sums, &x, None, self.prior());
            log_weights.extend(backend.download_sums(&sums)?.iter().map(|sum| -sum));
        }
        Ok(log_weights)
    }
}

impl<B: Backend> Sampler<B> for Markov<'_, B> {
    fn tile(&self) -> usize {
        self.backend.tile(self.network.design.work(Mode::Forward))
    }

    fn propose(&self, seed: u64, indices: Range<u64>) -> Result<Proposed> {
        let (backend, count) = (self.backend, (indices.end - indices.start) as usize);
        let normal =
            |draw| backend.normal(Noise { seed, draw, first: indices.start }, count, self.network.space());
        let top = Value::from(backend.combine(count, &[(Constant(MAX_NOISE as f32), &normal(0))]));
        let mut sums = backend.sums(count);
        backend.add_quadratic(&mut sums, &top, None, self.prior().negated());
        let descend = |x, (link, draw): (&Link<B>, _)| {
            let [next, _] = self.cross([&link.down, &link.up], &x, normal(draw), &mut sums);
            next
        };
        let x = self.links.iter().rev().zip(1..).fold(top, descend);
        let means = self.links.iter().flat_map(|link| [&link.down.mean, &link.up.mean]).flatten().count();
        Ok(Proposed {
            frames: backend.download(&x)?,
            log_factors: backend.download_sums(&sums)?,
            evaluations: (means * count) as u64,
        })
    }
}
