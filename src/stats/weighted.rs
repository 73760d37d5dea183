//! Streaming estimates from importance weights.

use super::{Moments, Summand, Tail};
use serde::{Deserialize, Serialize};

/// Above this Pareto k, the weights that a run has not met can outweigh its errors.
pub const HEAVY_TAIL: f64 = 0.7;
/// Below this, errors are rough.
const FEW_EFFECTIVE_SAMPLES: f64 = 100.0;

/// Why the errors of so many effective samples may be too small, if so.
pub fn doubt(effective: f64, pareto_k: Option<f64>) -> Option<&'static str> {
    match effective < FEW_EFFECTIVE_SAMPLES {
        true => Some("there are few effective samples"),
        false => pareto_k.is_some_and(|k| k > HEAVY_TAIL).then_some("the weights have a heavy tail"),
    }
}

/// Sums over weighted samples, in bounded memory. Parts of a run can be summed apart and merged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WeightedStats {
    pub moments: Moments,
    pub tail: Tail,
}

impl WeightedStats {
    /// `planned` is the number of samples in the whole run, after all merges. It sets how many of the
    /// largest weights are kept for [`Self::pareto_k`], which fits a shorter tail if more samples come.
    pub fn new(observables: usize, planned: u64) -> Self {
        Self { moments: Moments::new(observables), tail: Tail::new(planned) }
    }

    /// Adds a sample, as [`Moments::of`] takes it.
    pub fn push(&mut self, log_weight: f64, values: &[f64]) {
        self.moments.add(&Moments::of(log_weight, values));
        self.tail.push(log_weight);
    }

    /// Adds the samples of `other`, which has the same observables.
    pub fn merge(&mut self, other: &Self) {
        self.moments.add(&other.moments);
        self.tail.merge(&other.tail);
    }

    pub fn pareto_k(&self) -> Option<f64> {
        self.moments.pareto_k(&self.tail)
    }
}

impl std::ops::Deref for WeightedStats {
    type Target = Moments;

    fn deref(&self) -> &Moments {
        &self.moments
    }
}
