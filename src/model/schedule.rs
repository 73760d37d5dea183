//! The samplers' tuned times, as a model stores them.

use super::Role;
use crate::Result;
use crate::error::require;
use serde::{Deserialize, Serialize};
use std::f64::consts::FRAC_PI_2;

/// The most steps of the `jacobian` and `bridge` samplers.
pub const MAX_STEPS: usize = 64;
/// Estimates count as certified up to this bound on the missing probability.
pub const BIAS_LIMIT: f64 = 1e-3;

/// The chain of steps of the `jacobian` sampler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// A denoiser takes midpoint steps, and the others jump.
    pub network: Role,
    /// From π/2 down to 0.
    pub angles: Vec<f64>,
}

impl Route {
    pub fn steps(&self) -> usize {
        self.angles.len().saturating_sub(1)
    }

    pub fn evaluations_per_step(&self) -> usize {
        if self.network == Role::Denoiser { 2 } else { 1 }
    }

    pub fn validate(&self) -> Result<()> {
        require!(
            (1..=MAX_STEPS).contains(&self.steps())
                && self.angles[0] == FRAC_PI_2
                && self.angles[self.steps()] == 0.0
                && self.angles.is_sorted_by(|a, b| a > b),
            "the times of a route must fall from π/2 to 0 in 1 to {MAX_STEPS} steps"
        );
        Ok(())
    }
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let kind = match self.network {
            Role::Denoiser => "denoiser midpoint step",
            Role::Bctm => "BCTM jump",
            Role::Finished => "finished BCTM jump",
        };
        write!(f, "{} {kind}{}", self.steps(), if self.steps() == 1 { "" } else { "s" })
    }
}

/// A route, and what was measured on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    pub route: Route,
    /// Frames of the target that were inverted, counted by their effective number.
    pub frames: u64,
    /// Those that the sampler cannot reach.
    pub failures: u64,
    /// The share of weight that the shortcut accepted and a full inversion would not.
    pub leak: f64,
    /// The 95% upper limit on `failures/frames`, plus `leak`.
    pub bias_bound: f64,
    /// Of the samples drawn to measure the leak.
    pub ess_fraction: f64,
}

impl Certificate {
    pub fn certified(&self) -> bool {
        self.bias_bound <= BIAS_LIMIT
    }
}

impl std::fmt::Display for Certificate {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { route, frames, failures, leak, bias_bound, ess_fraction } = self;
        write!(
            f,
            "{route}: ESS {:.1}%, {failures} of {frames} frames out of reach, leak {leak:.1e}, bias bound {bias_bound:.1e} ({})",
            100.0 * ess_fraction,
            if self.certified() { "certified" } else { "NOT CERTIFIED" }
        )
    }
}

/// The times of the `bridge` sampler, each as a logit of its share of the range open to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BridgeTimes {
    /// For step `n = 1, 2, …`: those of `t_{n−1}`, `r_{n−1}` and `p_{n−1}`. The very first is unused.
    pub logits: Vec<[f64; 3]>,
}

impl BridgeTimes {
    /// Past this, a variance would round to zero.
    pub const MAX_LOGIT: f64 = 12.0;

    pub fn steps(&self) -> usize {
        self.logits.len()
    }

    pub fn validate(&self) -> Result<()> {
        require!(
            (1..=MAX_STEPS).contains(&self.steps())
                && self.logits.as_flattened().iter().all(|x| x.abs() <= Self::MAX_LOGIT),
            "a bridge needs 1 to {MAX_STEPS} steps, with logits within ±{}",
            Self::MAX_LOGIT
        );
        Ok(())
    }
}
