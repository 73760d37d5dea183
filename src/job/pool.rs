//! All weighted frames that an adapting fit has, and the equally weighted ones that it trains on.

use crate::outside::Evaluated;
use serde::{Deserialize, Serialize};

/// Tempering keeps the latest round's ESS at this.
const LEAST_ESS: f64 = 0.25;
/// Training frames for each weighted one, and in all.
const COPIES: (usize, usize) = (4, 2_000_000);

#[derive(Serialize, Deserialize)]
pub(super) struct Round {
    pub evaluated: Evaluated,
    pub log_weights: Vec<f64>,
    /// Below 1 for a trajectory.
    pub independence: f64,
}

impl Round {
    /// Raised to `power`, with a sum of 1 unless all are zero.
    pub fn weights(&self, power: f64) -> Vec<f64> {
        let largest = self.log_weights.iter().copied().fold(f64::MIN, f64::max);
        let weights = self.log_weights.iter().map(|log_weight| (power * (log_weight - largest)).exp());
        let sum = weights.clone().sum::<f64>().max(1.0);
        weights.map(|weight| weight / sum).collect()
    }

    pub fn ess_fraction(&self, power: f64) -> f64 {
        let squares: f64 = self.weights(power).iter().map(|weight| weight * weight).sum();
        if squares > 0.0 { 1.0 / (squares * self.log_weights.len() as f64) } else { 0.0 }
    }

    fn effective(&self, power: f64) -> f64 {
        self.independence * self.ess_fraction(power) * self.log_weights.len() as f64
    }
}

/// Systematic resampling: `count` rows, each about as often as its weight calls for.
pub(super) fn picks(weights: &[f64], count: f64) -> Vec<usize> {
    let (mut picks, mut sum) = (Vec::new(), 0.5);
    for (row, weight) in weights.iter().enumerate() {
        sum += weight * count;
        picks.resize(sum as usize, row);
    }
    picks
}

#[derive(Default)]
pub(super) struct Pool(pub Vec<Round>);

impl Pool {
    /// Weights raised to this lead that share of the way from the model's energy, `−kT·log q`, to the new one.
    pub fn power(&self) -> f64 {
        let latest = self.0.last().expect("a pool is used once it has a round");
        let mut powers = (1..=50).rev().map(|step| f64::from(step) / 50.0);
        powers.find(|&power| latest.ess_fraction(power) >= LEAST_ESS).unwrap_or(0.01)
    }

    pub fn effective(&self, power: f64) -> f64 {
        self.0.iter().map(|round| round.effective(power)).sum()
    }

    /// Frames, and forces if all have them. Each round has a share by its effective number, for the least variance.
    pub fn resample(&self, power: f64, coordinates: usize) -> (Vec<f64>, Option<Vec<f64>>) {
        let count =
            COPIES.1.min(COPIES.0 * self.0.iter().map(|round| round.log_weights.len()).sum::<usize>());
        let (each, mut frames, mut forces) = (count as f64 / self.effective(power), Vec::new(), Vec::new());
        for round in &self.0 {
            for row in picks(&round.weights(power), each * round.effective(power)) {
                let own = |values: &'_ [f32]| -> Vec<f64> {
                    values[row * coordinates..][..coordinates].iter().map(|&x| x.into()).collect()
                };
                frames.extend(own(&round.evaluated.frames));
                forces.extend(own(&round.evaluated.forces));
            }
        }
        (frames, self.0.iter().all(|round| round.evaluated.has_forces).then_some(forces))
    }
}
