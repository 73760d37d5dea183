//! The shape of the upper tail of the weights, as Pareto-smoothed importance sampling estimates it.

use serde::{Deserialize, Serialize};

/// The fewest weights above the cutoff that are worth a fit.
const FEWEST: usize = 5;
/// The estimate is pulled towards this shape, as if by this many further weights.
const PRIOR_SHAPE: f64 = 0.5;
const PRIOR_COUNT: f64 = 10.0;

/// The largest log weights seen. Which they are does not depend on the order of pushes and merges.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tail {
    /// Holds the `capacity` largest and at most as many others, in no order.
    candidates: Vec<f64>,
    capacity: usize,
    /// Nothing at or below this can be needed.
    floor: f64,
}

/// How many of `count` weights form the tail.
fn tail_length(count: u64) -> usize {
    (count / 5).min((3.0 * (count as f64).sqrt()) as u64) as usize
}

impl Tail {
    /// For a run of `planned` samples.
    pub fn new(planned: u64) -> Self {
        // One more than the tail, for the cutoff.
        Self { candidates: Vec::new(), capacity: tail_length(planned) + 1, floor: f64::NEG_INFINITY }
    }

    pub fn push(&mut self, log_weight: f64) {
        if log_weight > self.floor {
            self.candidates.push(log_weight);
            if self.candidates.len() > 2 * self.capacity {
                self.floor = *self.candidates.select_nth_unstable_by(self.capacity, |a, b| b.total_cmp(a)).1;
                self.candidates.truncate(self.capacity);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        // A part that has dropped weights vouches for its own capacity only.
        if other.floor.is_finite() {
            self.capacity = self.capacity.min(other.capacity);
        }
        other.candidates.iter().for_each(|&log_weight| self.push(log_weight));
    }

    /// The Pareto shape `k`, given that `count` weights were pushed.
    pub(super) fn shape(&self, count: u64) -> Option<f64> {
        let mut largest = self.candidates.clone();
        largest.sort_unstable_by(|a, b| b.total_cmp(a));
        largest.truncate(self.capacity.min(tail_length(count) + 1));
        let top = *largest.first()?;
        let cutoff = (largest.last()? - top).exp().max(f64::MIN_POSITIVE);
        let excesses = largest.iter().rev().map(|log_weight| (log_weight - top).exp() - cutoff);
        let excesses: Vec<f64> = excesses.filter(|&excess| excess > 0.0).collect();
        (excesses.len() >= FEWEST).then(|| fit_shape(&excesses)).filter(|shape| shape.is_finite())
    }
}

/// Zhang and Stephens's estimate for a generalised Pareto distribution, from excesses in ascending order.
///
/// Given `θ = −k/σ`, the likeliest shape is `k(θ) = mean ln(1 − θ·x)`. The estimate takes the mean of `θ` over
/// quantiles of a prior, weighted by the likelihood at `k(θ)`.
fn fit_shape(excesses: &[f64]) -> f64 {
    let count = excesses.len() as f64;
    let shape = |theta: f64| excesses.iter().map(|x| (-theta * x).ln_1p()).sum::<f64>() / count;
    let (quartile, largest) = (excesses[(excesses.len() + 2) / 4 - 1], excesses[excesses.len() - 1]);
    let points = 30 + excesses.len().isqrt();
    let grid: Vec<(f64, f64)> = (0..points)
        .map(|point| {
            let quantile = 1.0 - (points as f64 / (point as f64 + 0.5)).sqrt();
            let theta = largest.recip() + quantile / (3.0 * quartile);
            let k = shape(theta);
            (theta, count * ((-theta / k).ln() - k - 1.0))
        })
        .filter(|(_, log_likelihood)| log_likelihood.is_finite())
        .collect();
    let peak = grid.iter().map(|point| point.1).fold(f64::NEG_INFINITY, f64::max);
    let (mut total, mut moment) = (0.0, 0.0);
    for (theta, log_likelihood) in grid {
        let weight = (log_likelihood - peak).exp();
        total += weight;
        moment += weight * theta;
    }
    (count * shape(moment / total) + PRIOR_COUNT * PRIOR_SHAPE) / (count + PRIOR_COUNT)
}
