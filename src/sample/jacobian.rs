//! The `jacobian` sampler: `x = f(z)` through a chain of steps, weighted by
//!
//! ```text
//! log w = log π̄(x) + Σ log det J − log N(z; 0, I)
//! ```
//!
//! A learned step folds in rare places, so that several points land on one. A sample keeps its
//! weight only if each step's determinant is positive and each step's inverse returns to where the
//! sample started that step. Each `x` is then counted at most once.

use super::chain::{Chain, Point};
use super::inverse::{Inverse, Search};
use super::{Proposed, Sampler};
use crate::Result;
use crate::autograd::Value;
use crate::backend::{Backend, Basis, Noise, Precision, Quadratic};
use crate::model::{Model, Route};
use std::ops::Range;

/// A GPU draws this many tiles before it searches for their inverses, which takes many round trips.
const GPU_TILES: usize = 4;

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
struct Taken<B: Backend> {
    from: Value<B>,
    to: Value<B>,
    /// The backward map of `to`, and its squared distance from `from`.
    back: Value<B>,
    misses: B::Sums,
}

/// The steps whose backward maps did not return, each with its sample's row and, unless its search knows that,
/// the point that it started from.
#[derive(Default)]
struct Doubts {
    searches: Vec<Search>,
    starts: Vec<(usize, Option<Point>)>,
}

impl<'a, B: Backend> Jacobian<'a, B> {
    pub fn new(backend: &'a B, model: &Model, route: &Route, test: Test) -> Result<Self> {
        Ok(Self { chain: Chain::new(backend, model, route)?, test })
    }

    /// Of the tangents, in place of [`Precision::Fast`].
    pub fn at(mut self, precision: Precision) -> Self {
        self.chain.precision = precision;
        self
    }

    /// Adds one tile's samples to `proposed`, as if none of their `doubts` failed.
    fn draw(&self, noise: Noise, count: usize, proposed: &mut Proposed, doubts: &mut Doubts) -> Result<()> {
        let (chain, Chain { backend, space, .. }) = (&self.chain, &self.chain);
        let mut y = Value::from(backend.normal(noise, count, *space));
        let (mut priors, mut log_dets) = (backend.sums(count), backend.sums(count));
        backend.add_quadratic(&mut priors, &y, None, Quadratic::log_gaussian(*space, 1.0));
        let mut path = Vec::with_capacity(chain.steps.len());
        for step in &chain.steps {
            let to = chain.advance(step, &y, chain.basis, &mut log_dets);
            let (back, mut misses) = (chain.apply(&step.backward, &to), backend.sums(count));
            backend.add_quadratic(&mut misses, &back, Some(&y), Quadratic::SQUARED_NORM);
            path.push(Taken { from: std::mem::replace(&mut y, to.clone()), to, back, misses });
        }

        let mut log_dets = backend.download_sums(&log_dets)?;
        // Collinear frames have too few rotations, and need all tangents.
        let collinear: Vec<usize> = (0..count).filter(|&row| log_dets[row].is_nan()).collect();
        collinear.iter().for_each(|&row| log_dets[row] = 0.0);
        for (step, taken) in chain.steps.iter().zip(&path).filter(|_| !collinear.is_empty()) {
            let points = chain.download_rows(&taken.from, &collinear)?;
            let found = chain.log_dets(step, &points.iter().collect::<Vec<_>>(), Basis::Centred)?;
            collinear.iter().zip(found).for_each(|(&row, x)| log_dets[row] += x);
        }
        for (step, taken) in path.iter().enumerate() {
            self.doubt(step, taken, &log_dets, proposed.log_factors.len(), doubts)?;
        }
        let priors = backend.download_sums(&priors)?;
        proposed.log_factors.extend(log_dets.iter().zip(priors).map(|(log_det, prior)| log_det - prior));
        proposed.frames.extend(backend.download(&y)?);
        proposed.evaluations +=
            chain.evaluations_per_step * (path.len() * (2 * count + collinear.len())) as u64;
        Ok(())
    }

    /// Adds the doubts about one step of a tile that starts at `first_row`.
    fn doubt(
        &self,
        step: usize,
        taken: &Taken<B>,
        log_dets: &[f64],
        first_row: usize,
        doubts: &mut Doubts,
    ) -> Result<()> {
        let (chain, shortcut) = (&self.chain, self.test == Test::Shortcut);
        let misses = chain.backend.download_sums(&taken.misses)?;
        let passes = |row: usize| shortcut && misses[row] < f64::from(chain.radius(step)).powi(2);
        let rows: Vec<usize> =
            (0..log_dets.len()).filter(|&row| log_dets[row].is_finite() && !passes(row)).collect();
        if rows.is_empty() {
            return Ok(());
        }
        let [from, to, back] =
            [&taken.from, &taken.to, &taken.back].map(|all| chain.download_rows(all, &rows));
        for (((row, from), to), back) in rows.into_iter().zip(from?).zip(to?).zip(back?) {
            let (told, withheld) = if shortcut { (Some(from), None) } else { (None, Some(from)) };
            doubts.searches.push(Search::new(chain, step, [to, back], told));
            doubts.starts.push((first_row + row, withheld));
        }
        Ok(())
    }
}

impl<B: Backend> Sampler<B> for Jacobian<'_, B> {
    fn tile(&self) -> usize {
        self.chain.tile() * if B::SINGLE_CORE { 1 } else { GPU_TILES }
    }

    fn propose(&self, seed: u64, indices: Range<u64>) -> Result<Proposed> {
        let (mut proposed, mut doubts, tile) = (Proposed::default(), Doubts::default(), self.chain.tile());
        for first in indices.clone().step_by(tile) {
            let count = tile.min((indices.end - first) as usize);
            self.draw(Noise { seed, draw: 0, first }, count, &mut proposed, &mut doubts)?;
        }
        proposed.evaluations += Inverse::run(&self.chain, &mut doubts.searches)?;
        for (search, (row, withheld)) in doubts.searches.iter().zip(doubts.starts) {
            if !withheld.map_or(search.found, |start| search.ends_at(&start)) {
                proposed.log_factors[row] = f64::NEG_INFINITY;
            }
        }
        Ok(proposed)
    }
}
