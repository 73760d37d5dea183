//! The inverse of one step, as a function of the landing point alone.
//!
//! It starts from the backward map `b`. The iteration `y ← y + b(x) − b(f(y))` then uses `b` as an
//! approximate inverse of `f`, at two evaluations a round. Where that stalls, Newton's method with
//! backtracking takes over. A search that is told its sample's own starting point only stops
//! earlier or later: the points that it visits are the same.

use super::chain::{Chain, Map, Point, Step};
use crate::Result;
use crate::backend::{Backend, Basis, Precision};
use nalgebra::DMatrix;

/// Two points before a step count as the same within this many widths.
const SAME: f32 = 0.1;
/// A search has converged when it lands within this many widths of its target.
const CONVERGED: f32 = 2e-3;
/// The cheap iteration goes on while each round leaves less than this share of the miss.
const CONTRACTION: f32 = 0.8;
const CHEAP_ROUNDS: usize = 12;
const NEWTON_ROUNDS: usize = 12;
const HALVINGS: usize = 8;

impl<B: Backend> Step<B> {
    pub fn radius(&self) -> f32 {
        SAME * self.widths[0]
    }
}

pub struct Search {
    /// The best point so far.
    pub guess: Point,
    /// Whether the search reached `own` or, without one, converged.
    pub found: bool,
    target: Point,
    own: Option<Point>,
    /// `b(target)`.
    anchor: Point,
    /// The next point to try.
    trial: Point,
    /// `f(guess)`, and its distance from the target.
    image: Point,
    miss: f32,
}

impl Search {
    /// `anchor` is the backward map of `target`.
    pub fn new(target: Point, anchor: Point, own: Option<Point>) -> Self {
        Self {
            guess: anchor.clone(),
            trial: anchor.clone(),
            image: target.clone(),
            found: false,
            miss: f32::INFINITY,
            target,
            own,
            anchor,
        }
    }

    fn propose(&mut self, trial: Point, radius: f32) {
        self.found = self.own.as_ref().is_some_and(|own| own.metric_distance(&trial) < radius);
        self.trial = trial;
    }

    /// Moves to the trial, and says so, if its image leaves less than `share` of the miss.
    fn consider(&mut self, image: Point, share: f32, tolerance: f32) -> bool {
        let miss = image.metric_distance(&self.target);
        let better = miss < share * self.miss;
        if better {
            (self.guess, self.image, self.miss) = (self.trial.clone(), image, miss);
            self.found = self.own.is_none() && miss < tolerance;
        }
        better
    }
}

/// Runs the searches through one step together.
pub struct Inverse<'a, B: Backend> {
    chain: &'a Chain<'a, B>,
    step: &'a Step<B>,
    tolerance: f32,
    evaluations: u64,
}

impl<'a, B: Backend> Inverse<'a, B> {
    /// Returns the number of network evaluations.
    pub fn run(chain: &'a Chain<'a, B>, step: &'a Step<B>, searches: &mut [Search]) -> Result<u64> {
        let rounding = 2e-6 * (chain.space.coordinates() as f32).sqrt();
        let mut inverse =
            Self { chain, step, tolerance: CONVERGED * step.widths[1] + rounding, evaluations: 0 };
        inverse.iterate(searches.iter_mut().collect())?;
        inverse.newton(searches.iter_mut().filter(|search| !search.found).collect())?;
        Ok(inverse.evaluations * chain.evaluations_per_step)
    }

    fn apply(
        &mut self,
        map: &Map<B>,
        open: &[&mut Search],
        point: fn(&Search) -> &Point,
    ) -> Result<Vec<Point>> {
        if open.is_empty() {
            return Ok(Vec::new());
        }
        self.evaluations += open.len() as u64;
        let points = self.chain.upload(open.iter().map(|search| point(search)));
        self.chain.download(&self.chain.apply(map, Precision::Full, &points))
    }

    /// Splits the searches into those that their trials improved and the others, dropping any that are done.
    fn try_trials<'s>(
        &mut self,
        mut open: Vec<&'s mut Search>,
        share: f32,
    ) -> Result<[Vec<&'s mut Search>; 2]> {
        open.retain(|search| !search.found);
        let images = self.apply(&self.step.forward, &open, |search| &search.trial)?;
        let (mut improved, mut others) = (Vec::new(), Vec::new());
        for (search, image) in open.into_iter().zip(images) {
            match search.consider(image, share, self.tolerance) {
                true if search.found => {}
                true => improved.push(search),
                false => others.push(search),
            }
        }
        Ok([improved, others])
    }

    fn iterate(&mut self, mut open: Vec<&mut Search>) -> Result<()> {
        for _ in 0..CHEAP_ROUNDS {
            [open, _] = self.try_trials(open, CONTRACTION)?;
            let returns = self.apply(&self.step.backward, &open, |search| &search.image)?;
            for (search, back) in open.iter_mut().zip(returns) {
                search.propose(&search.guess + &search.anchor - back, self.step.radius());
            }
        }
        Ok(())
    }

    fn newton(&mut self, mut open: Vec<&mut Search>) -> Result<()> {
        // Tensor cores round the map that made the target. Where the map is nearly singular, that
        // would put the root out of the sample's reach, so its target is made again without them.
        open.retain(|search| search.miss.is_finite());
        if B::ROUNDS && open.iter().all(|search| search.own.is_some()) {
            let targets =
                self.apply(&self.step.forward, &open, |search| search.own.as_ref().unwrap_or(&search.guess))?;
            for (search, target) in open.iter_mut().zip(targets) {
                (search.miss, search.target) = (target.metric_distance(&search.image), target);
            }
        }
        for _ in 0..NEWTON_ROUNDS {
            let mut trying = self.propose_newton_steps(std::mem::take(&mut open))?;
            for _ in 0..HALVINGS {
                let [improved, others] = self.try_trials(trying, 1.0)?;
                open.extend(improved);
                trying = others;
                for search in &mut trying {
                    search.propose((&search.guess + &search.trial) / 2.0, self.step.radius());
                }
            }
        }
        Ok(())
    }

    /// Returns the searches whose Jacobians are not singular.
    fn propose_newton_steps<'s>(&mut self, open: Vec<&'s mut Search>) -> Result<Vec<&'s mut Search>> {
        if open.is_empty() {
            return Ok(open);
        }
        self.evaluations += open.len() as u64;
        let (chain, space) = (self.chain, self.chain.space);
        let guesses = chain.upload(open.iter().map(|search| &search.guess));
        let linearised = chain.linearise(&self.step.forward, Precision::Full, &guesses, Basis::Centred);
        let tangents =
            chain.download(&linearised.basis)?.into_iter().zip(chain.download(&linearised.images)?);
        let matrix =
            |values: Point| DMatrix::from_row_slice(space.coordinates(), space.freedoms(), values.as_slice());
        let propose = |(search, (basis, images)): (&'s mut Search, _)| {
            let basis = matrix(basis);
            let change =
                basis.tr_mul(&matrix(images)).lu().solve(&basis.tr_mul(&(&search.target - &search.image)))?;
            search.propose(&search.guess + basis * change, self.step.radius());
            Some(search)
        };
        Ok(open.into_iter().zip(tangents).filter_map(propose).collect())
    }
}
