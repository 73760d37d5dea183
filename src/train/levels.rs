//! The noise levels of improved consistency training (Song and Dhariwal, 2023).
//!
//! The number of intervals doubles through equally long stages of a run. An interval is drawn with the
//! probability that a log-normal distribution gives it, and weighted by one over its length.

use super::Batch;
use crate::Space;
use crate::autograd::Value;
use crate::backend::{Backend, Distance, Tensor};
use crate::model::flow::{Jump, factors};
use crate::model::{Model, Role, Scaling};
use serde::{Deserialize, Serialize};
use statrs::function::erf::erf;

/// The mean and the standard deviation of `log t`.
const LOG_NORMAL: [f64; 2] = [-1.1, 2.0];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GridSettings {
    /// The first and the last number of intervals.
    pub intervals: [usize; 2],
    /// The pseudo-Huber distance turns from a square to a norm at this error in each coordinate.
    pub huber: f64,
}

impl Default for GridSettings {
    fn default() -> Self {
        Self { intervals: [10, 1280], huber: 0.00054 }
    }
}

impl GridSettings {
    pub fn distance(self, space: Space) -> Distance {
        Distance::PseudoHuber(self.huber as f32 * (space.freedoms() as f32).sqrt())
    }
}

pub struct Levels<B: Backend> {
    grids: Vec<Grid<B>>,
    pub distance: Distance,
}

/// One stage's levels, from ε up. Its tensors have a row for each.
pub struct Grid<B: Backend> {
    pub levels: Vec<f64>,
    /// The probability of all intervals below each level.
    below: Vec<f64>,
    home: Jump<B>,
    mix: [Tensor<B>; 2],
}

/// A batch's frames at one level for each, and the model's jump from there to the data.
pub struct Rung<B: Backend> {
    pub noisy: Value<B>,
    pub home: Jump<B>,
}

/// An interval for each sample.
pub struct Intervals<B: Backend> {
    /// The numbers of their lower levels.
    pub numbers: Vec<u32>,
    pub high: Rung<B>,
    pub low: Rung<B>,
    pub weight: Tensor<B>,
}

impl<B: Backend> Levels<B> {
    pub fn new(backend: &B, role: Role, model: &Model, settings: GridSettings) -> Self {
        let [first, last] = settings.intervals;
        let counts = std::iter::successors(Some(first), |&count| (count < last).then(|| last.min(2 * count)));
        let grids = counts.map(|count| Grid::new(backend, role, model.scaling, count)).collect();
        Self { grids, distance: settings.distance(model.space()) }
    }

    pub fn grid(&self, batch: &Batch<B>) -> &Grid<B> {
        &self.grids[(batch.progress * self.grids.len() as f64) as usize]
    }
}

impl<B: Backend> Grid<B> {
    fn new(backend: &B, role: Role, scaling: Scaling, intervals: usize) -> Self {
        let ([mean, spread], levels) = (LOG_NORMAL, scaling.karras_levels(intervals));
        let mass = |t: f64| erf((t.ln() - mean) / (spread * 2f64.sqrt()));
        let (least, most) = (mass(levels[0]), mass(levels[intervals]));
        let times: Vec<_> = levels.iter().map(|t| (t.atan(), levels[0].atan())).collect();
        Self {
            below: levels.iter().map(|&t| (mass(t) - least) / (most - least)).collect(),
            home: Jump::new(backend, role, scaling, &times),
            mix: [f64::cos, f64::sin].map(|f| factors(backend, &times, |(from, _)| f(*from))),
            levels,
        }
    }

    /// The number of the interval that a uniform number stands for.
    pub fn pick(&self, uniform: f64) -> u32 {
        self.below.partition_point(|&below| below <= uniform) as u32 - 1
    }

    pub fn rung(&self, batch: &Batch<B>, numbers: &[u32]) -> Rung<B> {
        let mix = self.mix.each_ref().map(|table| batch.backend.gather(table, numbers));
        Rung { noisy: batch.mix(&mix), home: self.home.gather(batch.backend, numbers) }
    }

    /// With their weights multiplied by `weight`.
    pub fn intervals(&self, batch: &Batch<B>, weight: f64) -> Intervals<B> {
        let numbers = batch.draw(|[uniform, ..]| self.pick(uniform));
        let length = |&n: &u32| self.levels[n as usize + 1] - self.levels[n as usize];
        Intervals {
            high: self.rung(batch, &numbers.iter().map(|n| n + 1).collect::<Vec<_>>()),
            low: self.rung(batch, &numbers),
            weight: factors(batch.backend, &numbers, |n| weight * batch.weight / length(n)),
            numbers,
        }
    }
}
