//! The inverse of one step, as a function of the landing point alone.
//!
//! It starts from the backward map `b`. The iteration `y ← y + b(x) − b(f(y))` then uses `b` as an
//! approximate inverse of `f`, at two evaluations a round. Where that stalls, Newton's method with
//! backtracking takes over. A search that is told its sample's own starting point only stops
//! earlier or later: the points that it visits are the same.

use super::chain::{Chain, Map, Point};
use crate::Result;
use crate::backend::{Backend, Basis, Mode, Precision};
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

impl<B: Backend> Chain<'_, B> {
    /// Two points before this step count as the same within this distance.
    pub fn radius(&self, step: usize) -> f32 {
        SAME * self.widths[step]
    }
}

pub struct Search {
    /// The best point so far.
    pub guess: Point,
    /// Whether the search reached `own` or, without one, converged.
    pub found: bool,
    step: usize,
    radius: f32,
    tolerance: f32,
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
    pub fn new<B: Backend>(
        chain: &Chain<B>,
        step: usize,
        [target, anchor]: [Point; 2],
        own: Option<Point>,
    ) -> Self {
        let rounding = 2e-6 * (chain.space.coordinates() as f32).sqrt();
        Self {
            step,
            radius: chain.radius(step),
            tolerance: CONVERGED * chain.widths[step + 1] + rounding,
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

    /// Whether it converged to what counts as `point`.
    pub fn ends_at(&self, point: &Point) -> bool {
        self.found && self.guess.metric_distance(point) < self.radius
    }

    fn propose(&mut self, trial: Point) {
        self.found = self.own.as_ref().is_some_and(|own| own.metric_distance(&trial) < self.radius);
        self.trial = trial;
    }

    /// Moves to the trial, and says so, if its image leaves less than `share` of the miss.
    fn consider(&mut self, image: Point, share: f32) -> bool {
        let miss = image.metric_distance(&self.target);
        let better = miss < share * self.miss;
        if better {
            (self.guess, self.image, self.miss) = (self.trial.clone(), image, miss);
            self.found = self.own.is_none() && miss < self.tolerance;
        }
        better
    }
}

/// Runs searches together, at whatever steps they are. Each round is one round trip to a GPU.
pub struct Inverse<'a, B: Backend> {
    chain: &'a Chain<'a, B>,
    evaluations: u64,
}

impl<'a, B: Backend> Inverse<'a, B> {
    /// Returns the number of network evaluations.
    pub fn run(chain: &'a Chain<'a, B>, searches: &mut [Search]) -> Result<u64> {
        let mut inverse = Self { chain, evaluations: 0 };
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
        let (chain, mut images) = (self.chain, Vec::with_capacity(open.len()));
        self.evaluations += open.len() as u64;
        for open in open.chunks(chain.search_tile(Mode::Forward)) {
            let points = chain.upload(open.iter().map(|search| point(search)));
            let map = chain.select(map, open.iter().map(|search| search.step));
            images.extend(chain.download(&chain.apply(&map, &points), open.len())?);
        }
        Ok(images)
    }

    /// Splits the searches into those that their trials improved and the others, dropping any that are done.
    fn try_trials<'s>(
        &mut self,
        mut open: Vec<&'s mut Search>,
        share: f32,
    ) -> Result<[Vec<&'s mut Search>; 2]> {
        open.retain(|search| !search.found);
        let images = self.apply(&self.chain.table.forward, &open, |search| &search.trial)?;
        let (mut improved, mut others) = (Vec::new(), Vec::new());
        for (search, image) in open.into_iter().zip(images) {
            match search.consider(image, share) {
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
            let returns = self.apply(&self.chain.table.backward, &open, |search| &search.image)?;
            for (search, back) in open.iter_mut().zip(returns) {
                search.propose(&search.guess + &search.anchor - back);
            }
        }
        Ok(())
    }

    fn newton(&mut self, mut open: Vec<&mut Search>) -> Result<()> {
        open.retain(|search| search.miss.is_finite());
        for _ in 0..NEWTON_ROUNDS {
            let mut trying = self.propose_newton_steps(std::mem::take(&mut open))?;
            for _ in 0..HALVINGS {
                let [improved, others] = self.try_trials(trying, 1.0)?;
                open.extend(improved);
                trying = others;
                for search in &mut trying {
                    search.propose((&search.guess + &search.trial) / 2.0);
                }
            }
        }
        Ok(())
    }

    /// Returns the searches whose Jacobians are not singular.
    fn propose_newton_steps<'s>(&mut self, open: Vec<&'s mut Search>) -> Result<Vec<&'s mut Search>> {
        self.evaluations += open.len() as u64;
        let (chain, space, mut tangents) = (self.chain, self.chain.space, Vec::with_capacity(open.len()));
        // A tangent in full precision takes the room of two.
        for open in open.chunks(chain.search_tile(Mode::Tangents(2 * space.freedoms()))) {
            let guesses = chain.upload(open.iter().map(|search| &search.guess));
            let map = chain.select(&chain.table.forward, open.iter().map(|search| search.step));
            let linearised = chain.linearise(&map, Precision::Full, &guesses, Basis::Centred);
            let download = |tensor| chain.download(tensor, open.len());
            tangents.extend(download(&linearised.basis)?.into_iter().zip(download(&linearised.images)?));
        }
        let matrix =
            |values: Point| DMatrix::from_row_slice(space.coordinates(), space.freedoms(), values.as_slice());
        let propose = |(search, (basis, images)): (&'s mut Search, _)| {
            let basis = matrix(basis);
            let change =
                basis.tr_mul(&matrix(images)).lu().solve(&basis.tr_mul(&(&search.target - &search.image)))?;
            search.propose(&search.guess + basis * change);
            Some(search)
        };
        Ok(open.into_iter().zip(tangents).filter_map(propose).collect())
    }
}
