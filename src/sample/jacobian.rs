//! The `jacobian` sampler: `x = f(z)` through a chain of steps, weighted by
//!
//! ```text
//! log w = log π̄(x) + Σ log det J − log N(z; 0, I)
//! ```
//!
//! A learned step folds in rare places, so that several points land on one. A sample keeps its
//! weight only if each step's determinant is positive and each step's inverse returns to where the
//! sample started that step. Each `x` is then counted at most once.

use super::chain::{Chain, Step, least_basis};
use super::inverse::{Inverse, Search};
use super::{Proposed, Sampler};
use crate::Result;
use crate::autograd::Value;
use crate::backend::{Backend, Basis, Noise, Precision, Quadratic};
use crate::model::{Model, Route};
use std::ops::Range;

/// How a step's inverse is compared with the sample's own starting point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    /// Accepts as soon as the search for the inverse comes close to that point.
    Shortcut,
    /// Lets every search converge first. This audits the shortcut.
    Full,
}

pub struct Jacobian<'a, B: Backend> {
    chain: Chain<'a, B>,
    test: Test,
}

/// What the device holds of one step.
struct Taken<'a, B: Backend> {
    step: &'a Step<B>,
    from: Value<B>,
    to: Value<B>,
    /// The backward map of `to`, and its squared distance from `from`.
    back: Value<B>,
    misses: B::Sums,
}

impl<'a, B: Backend> Jacobian<'a, B> {
    pub fn new(backend: &'a B, model: &Model, route: &Route, test: Test) -> Result<Self> {
        Ok(Self { chain: Chain::new(backend, model, route)?, test })
    }

    /// In place of [`Precision::Fast`].
    pub fn at(mut self, precision: Precision) -> Self {
        self.chain.precision = precision;
        self
    }

    /// Gives weight zero to the samples that fail the test on this step. Returns the evaluations.
    fn reject_folds(&self, taken: &Taken<B>, log_dets: &mut [f64]) -> Result<u64> {
        let (chain, radius, shortcut) = (&self.chain, taken.step.radius(), self.test == Test::Shortcut);
        let misses = chain.backend.download_sums(&taken.misses)?;
        let passes = |row: usize| shortcut && misses[row] < f64::from(radius).powi(2);
        let doubtful: Vec<usize> =
            (0..log_dets.len()).filter(|&row| log_dets[row].is_finite() && !passes(row)).collect();
        if doubtful.is_empty() {
            return Ok(0);
        }
        let (from, to, back) =
            (chain.download(&taken.from)?, chain.download(&taken.to)?, chain.download(&taken.back)?);
        let search = |&row: &usize| {
            Search::new(to[row].clone(), back[row].clone(), shortcut.then(|| from[row].clone()))
        };
        let mut searches: Vec<Search> = doubtful.iter().map(search).collect();
        let evaluations = Inverse::run(chain, taken.step, &mut searches)?;
        for (row, search) in doubtful.into_iter().zip(searches) {
            if !(search.found && (shortcut || search.guess.metric_distance(&from[row]) < radius)) {
                log_dets[row] = f64::NEG_INFINITY;
            }
        }
        Ok(evaluations)
    }
}

impl<B: Backend> Sampler<B> for Jacobian<'_, B> {
    fn tile(&self) -> usize {
        self.chain.tile()
    }

    fn propose(&self, seed: u64, indices: Range<u64>) -> Result<Proposed> {
        let (chain, Chain { backend, space, .. }) = (&self.chain, &self.chain);
        let count = (indices.end - indices.start) as usize;
        let mut y = Value::from(backend.normal(Noise { seed, draw: 0, first: indices.start }, count, *space));
        let (mut priors, mut log_dets) = (backend.sums(count), backend.sums(count));
        backend.add_quadratic(&mut priors, &y, None, Quadratic::log_gaussian(*space, 1.0));
        let mut path = Vec::with_capacity(chain.steps.len());
        for step in &chain.steps {
            let to = chain.advance(step, &y, least_basis(*space), &mut log_dets);
            let (back, mut misses) = (chain.apply(&step.backward, chain.precision, &to), backend.sums(count));
            backend.add_quadratic(&mut misses, &back, Some(&y), Quadratic::SQUARED_NORM);
            path.push(Taken { step, from: std::mem::replace(&mut y, to.clone()), to, back, misses });
        }

        let per_pass = chain.evaluations_per_step * path.len() as u64;
        let mut evaluations = 2 * per_pass * count as u64;
        let mut log_dets = backend.download_sums(&log_dets)?;
        // Collinear frames have too few rotations, and need all tangents.
        let collinear: Vec<usize> = (0..count).filter(|&row| log_dets[row].is_nan()).collect();
        collinear.iter().for_each(|&row| log_dets[row] = 0.0);
        for taken in path.iter().filter(|_| !collinear.is_empty()) {
            let from = chain.download(&taken.from)?;
            let points: Vec<_> = collinear.iter().map(|&row| &from[row]).collect();
            collinear
                .iter()
                .zip(chain.log_dets(taken.step, &points, Basis::Centred)?)
                .for_each(|(&row, x)| log_dets[row] += x);
        }
        evaluations += per_pass * collinear.len() as u64;
        for taken in &path {
            evaluations += self.reject_folds(taken, &mut log_dets)?;
        }
        let log_factors = log_dets
            .iter()
            .zip(backend.download_sums(&priors)?)
            .map(|(log_det, prior)| log_det - prior)
            .collect();
        Ok(Proposed { frames: backend.download(&y)?, log_factors, evaluations })
    }
}
