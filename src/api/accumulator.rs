//! Estimates from weighted samples, summed in parts.

use super::guest::Guest;
use crate::error::require;
use crate::io::sealed;
use crate::stats::{Estimate, WeightedStats};
use crate::{Error, Result};

const MAX_OBSERVABLES: usize = 1 << 16;
/// Up to so many samples, Pareto k takes its full tail.
const PLANNED: u64 = 1_000_000_000;
const FORMAT_VERSION: u32 = 1;

/// Sums over weighted samples, in bounded memory. Parts of a run can be summed apart and merged.
#[derive(Clone, Debug)]
pub struct Accumulator {
    observables: usize,
    stats: WeightedStats,
}

/// A figure that the weights cannot give is NaN.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Estimates {
    /// All of them, those of weight zero included.
    pub samples: u64,
    /// Those of weight zero.
    pub zero_weights: u64,
    /// The logarithm of the mean weight.
    pub log_z: Estimate,
    /// The weighted mean of each observable.
    pub means: Vec<Estimate>,
    /// `(Σw)²/(N·Σw²)`.
    pub ess_fraction: f64,
    /// Above 0.7, a few weights dominate and the errors cannot be trusted.
    pub pareto_k: f64,
}

impl Accumulator {
    /// For samples that each have a value of so many observables, up to 65,536.
    pub fn new(observables: usize) -> Result<Self> {
        require!(
            observables <= MAX_OBSERVABLES,
            "expected at most {MAX_OBSERVABLES} observables, found {observables}"
        );
        Ok(Self { observables, stats: Guest::visit(|_| WeightedStats::new(observables, PLANNED)) })
    }

    /// As given to [`Self::new`].
    pub fn observables(&self) -> usize {
        self.observables
    }

    /// `values` holds each sample's observables in turn. Add the samples of weight zero too: they count in log Z,
    /// and their values are ignored. After an error, nothing was added.
    pub fn add(&mut self, log_weights: &[f64], values: &[f64]) -> Result<()> {
        let (n, count) = (self.observables, log_weights.len());
        require!(
            values.len() == count * n,
            "expected {n} values for each of {count} samples, found {}",
            values.len()
        );
        let samples =
            || log_weights.iter().enumerate().map(|(row, &log_weight)| (log_weight, &values[row * n..][..n]));
        Guest::visit(|_| {
            for (row, (log_weight, values)) in samples().enumerate() {
                require!(
                    log_weight == f64::NEG_INFINITY
                        || (log_weight.is_finite() && values.iter().all(|x| x.is_finite())),
                    "sample {row} (from 0) has the log-weight {log_weight} and the values {values:?}; expected finite \
                     numbers, or a log-weight of -inf"
                );
            }
            samples().for_each(|(log_weight, values)| self.stats.push(log_weight, values));
            Ok(())
        })
    }

    /// Adds the samples of `other`, which must be other ones of the same sampler and energy.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        let (own, others) = (self.observables, other.observables);
        require!(own == others, "cannot merge an accumulator of {others} observables into one of {own}");
        Guest::visit(|_| self.stats.merge(&other.stats));
        Ok(())
    }

    /// Plain bytes for any machine: at most 1.6 MB, and 24 more for each observable.
    pub fn to_bytes(&self) -> Vec<u8> {
        sealed::seal(&(FORMAT_VERSION, self.observables, &self.stats))
    }

    /// Refuses bytes that are not exactly what [`Self::to_bytes`] gave.
    pub fn from_bytes(mut bytes: &[u8]) -> Result<Self> {
        match sealed::unseal(&mut bytes) {
            Ok(Some((FORMAT_VERSION, observables, stats))) if bytes.is_empty() => {
                Ok(Self { observables, stats })
            }
            _ => Err(Error::Invalid(
                "these are not the bytes of one accumulator, or they are cut short or damaged".into(),
            )),
        }
    }

    /// Of the samples so far.
    pub fn estimates(&self) -> Estimates {
        let stats = &self.stats;
        Guest::visit(|_| Estimates {
            samples: stats.count(),
            zero_weights: stats.zero_weights(),
            log_z: stats.log_z(),
            means: (0..self.observables).map(|observable| stats.mean(observable)).collect(),
            ess_fraction: stats.ess_fraction(),
            pareto_k: stats.pareto_k().unwrap_or(f64::NAN),
        })
    }
}
