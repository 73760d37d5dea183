//! Estimates from importance weights, which are never clipped, trimmed or smoothed.

use super::{Estimate, Summand, Tail};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The sums over some weighted samples from which their estimates follow.
///
/// A log weight of NaN or +∞ makes every estimate NaN, so that it cannot pass unseen. An error that the
/// samples cannot show, as with fewer than two of positive weight, is NaN too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moments {
    count: u64,
    zero_weights: u64,
    /// Those of them with a value that is not finite.
    non_finite: u64,
    /// The largest log weight. All weights below are relative to it, so none overflows.
    scale: f64,
    /// `Σw`.
    weight: f64,
    /// `Σw²`.
    squared_weight: f64,
    observables: SmallVec<Observable, 7>,
}

/// Moments about running means, which do not cancel when a mean is far larger than the spread.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Observable {
    /// Weighted by `w`.
    mean: f64,
    /// The mean weighted by `w²`.
    centre: f64,
    /// `Σw²·(x − centre)²`.
    scatter: f64,
}

impl Summand for Moments {
    /// `later` has the same observables.
    fn add(&mut self, later: &Self) {
        assert_eq!(later.observables.len(), self.observables.len(), "one value for each observable");
        self.count += later.count;
        self.zero_weights += later.zero_weights;
        self.non_finite += later.non_finite;
        if later.count == later.zero_weights {
            return;
        }
        let largest = self.scale.max(later.scale);
        let (ours, theirs) = ((self.scale - largest).exp(), (later.scale - largest).exp());
        let weights = [self.weight * ours, later.weight * theirs];
        let squares = [self.squared_weight * ours * ours, later.squared_weight * theirs * theirs];
        for (own, other) in self.observables.iter_mut().zip(&later.observables) {
            let gap = other.centre - own.centre;
            let scatter = match squares {
                [0.0, _] => other.scatter,
                [_, 0.0] => own.scatter,
                [a, b] => {
                    own.scatter * ours * ours + other.scatter * theirs * theirs + a * b / (a + b) * gap * gap
                }
            };
            let mean = weighted_mean([own.mean, other.mean], weights);
            *own = Observable { mean, centre: weighted_mean([own.centre, other.centre], squares), scatter };
        }
        (self.scale, self.weight, self.squared_weight) =
            (largest, weights[0] + weights[1], squares[0] + squares[1]);
    }
}

impl Moments {
    /// Of no samples.
    pub fn new(observables: usize) -> Self {
        let observables = std::iter::repeat_n(Observable::default(), observables).collect();
        Self {
            count: 0,
            zero_weights: 0,
            non_finite: 0,
            scale: f64::NEG_INFINITY,
            weight: 0.0,
            squared_weight: 0.0,
            observables,
        }
    }

    /// Of one sample, with a value for each observable. With a log weight of −∞ it counts among the samples, and
    /// its values are ignored.
    pub fn of(log_weight: f64, values: &[f64]) -> Self {
        if log_weight == f64::NEG_INFINITY {
            let non_finite = u64::from(!values.iter().all(|value| value.is_finite()));
            return Self { count: 1, zero_weights: 1, non_finite, ..Self::new(values.len()) };
        }
        let observables = values.iter().map(|&value| Observable { mean: value, centre: value, scatter: 0.0 });
        let weight = if log_weight.is_finite() { 1.0 } else { f64::NAN };
        Self {
            count: 1,
            zero_weights: 0,
            non_finite: 0,
            scale: log_weight,
            weight,
            squared_weight: weight,
            observables: observables.collect(),
        }
    }

    /// All samples, those of weight zero included.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn zero_weights(&self) -> u64 {
        self.zero_weights
    }

    /// The samples of weight zero with a value that is not finite.
    pub fn non_finite(&self) -> u64 {
        self.non_finite
    }

    /// `max w/Σw`, or NaN without any weight.
    pub fn largest_share(&self) -> f64 {
        if self.weight > 0.0 { self.weight.recip() } else { f64::NAN }
    }

    /// `(Σw)²/(N·Σw²)`, or zero without any weight.
    pub fn ess_fraction(&self) -> f64 {
        if self.weight == 0.0 {
            return 0.0;
        }
        (self.weight * self.weight / (self.count as f64 * self.squared_weight)).clamp(0.0, 1.0)
    }

    /// The logarithm of the mean weight. Its error is the relative error of that mean.
    pub fn log_z(&self) -> Estimate {
        let count = self.count as f64;
        let variance = (self.ess_fraction().recip() - 1.0) / (count - 1.0);
        self.estimate(self.scale + (self.weight / count).ln(), variance)
    }

    /// `Σw·x/Σw` for an observable, with the delta method's error `√(Σw²·(x − mean)²)/Σw`.
    pub fn mean(&self, observable: usize) -> Estimate {
        let Observable { mean, centre, scatter } = self.observables[observable];
        let variance = (scatter + self.squared_weight * (centre - mean).powi(2)) / self.weight.powi(2);
        self.estimate(if self.weight > 0.0 { mean } else { f64::NAN }, variance)
    }

    fn estimate(&self, value: f64, variance: f64) -> Estimate {
        Estimate {
            value,
            stderr: if self.count - self.zero_weights >= 2 { variance.sqrt() } else { f64::NAN },
        }
    }

    /// The Pareto shape of the largest weights. Above 0.5 their variance is infinite, and above 0.7 the
    /// estimates and their errors are unreliable. There is none if under five weights stand out from the
    /// rest: with under 25 samples, with equal weights, or where a few are e⁷⁰⁰ times all others.
    pub fn pareto_k(&self, tail: &Tail) -> Option<f64> {
        tail.shape(self.count - self.zero_weights).filter(|_| self.weight.is_finite())
    }
}

/// Starts from the heavier value, so that a huge one of negligible weight leaves no rounding error.
fn weighted_mean(values: [f64; 2], weights: [f64; 2]) -> f64 {
    let (heavy, light) = if weights[0] >= weights[1] { (0, 1) } else { (1, 0) };
    if weights[light] == 0.0 {
        return values[heavy];
    }
    values[heavy] + (values[light] - values[heavy]) * (weights[light] / (weights[0] + weights[1]))
}
