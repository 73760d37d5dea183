//! The samplers' tuned times, as a model stores them.

use super::{MAX_NOISE, Role};
use crate::Result;
use crate::error::require;
use crate::stats::{Estimate, Histogram};
use serde::{Deserialize, Serialize};
use std::f64::consts::FRAC_PI_2;

/// The most steps of the `jacobian` and `bridge` samplers.
pub const MAX_STEPS: usize = 64;
/// Estimates count as certified up to this bound on the missing probability.
pub const BIAS_LIMIT: f64 = 1e-3;
/// Standard errors by which two estimates for one energy do not differ.
const MISMATCH: f64 = 5.0;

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
            Role::Denoiser => "denoiser midpoint step".into(),
            Role::Finished => "finished BCTM jump".into(),
            other => other.to_string().to_uppercase() + " jump",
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
    /// If the frames are of an outside energy.
    #[serde(default)]
    pub signature: Option<Signature>,
    /// Of the frames, for a run to be compared with.
    #[serde(default)]
    pub reference: Vec<Histogram>,
}

/// What tells a run whether its outside energy is the one that a bias was measured for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    pub squared_norm: Estimate,
    /// Frames alone do not give it.
    pub log_z: Option<Estimate>,
}

impl Signature {
    /// How a run's estimates differ, if by more than chance makes them.
    pub fn mismatch(self, log_z: Estimate, squared_norm: Estimate) -> Option<String> {
        let compare = |name: &str, own: Estimate, found: Estimate| {
            ((own.value - found.value).abs() > MISMATCH * own.stderr.hypot(found.stderr)).then(|| {
                format!(
                    "the bias was measured where {name} is {:.4} and not {:.4}, so for another energy",
                    own.value, found.value
                )
            })
        };
        let by_log_z = self.log_z.and_then(|own| compare("log Z", own, log_z));
        by_log_z.or_else(|| compare("the squared norm", self.squared_norm, squared_norm))
    }
}

impl Certificate {
    /// One that vouches for nothing.
    pub fn unmeasured(route: Route) -> Self {
        Self {
            route,
            frames: 0,
            failures: 0,
            leak: 0.0,
            bias_bound: 1.0,
            ess_fraction: 0.0,
            signature: None,
            reference: Vec::new(),
        }
    }

    pub fn certified(&self) -> bool {
        self.bias_bound <= BIAS_LIMIT
    }
}

impl std::fmt::Display for Certificate {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { route, frames, failures, leak, bias_bound, ess_fraction, signature, .. } = self;
        write!(f, "{route}: ")?;
        // Without energies there is no ESS.
        if *ess_fraction > 0.0 {
            write!(f, "ESS {:.1}%, ", 100.0 * ess_fraction)?;
        }
        if *frames == 0 {
            return write!(f, "bias not measured (NOT CERTIFIED)");
        }
        write!(f, "{failures} of {frames} frames out of reach, ")?;
        if signature.is_none() {
            write!(f, "leak {leak:.1e}, ")?;
        }
        write!(
            f,
            "bias bound {bias_bound:.1e} ({})",
            if self.certified() { "certified" } else { "NOT CERTIFIED" }
        )
    }
}

/// The noise levels `t` of one step of the `bridge` sampler, between `low` and the next step's `low`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BridgeStep {
    /// Where the jump down lands, before noise takes it to `low`.
    pub down: f64,
    pub low: f64,
    /// Where the jump up from `low` lands, before noise takes it to the next step.
    pub up: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BridgeTimes {
    pub network: Role,
    /// From the data up.
    pub steps: Vec<BridgeStep>,
}

impl BridgeTimes {
    /// Each step, and the level at its upper end.
    pub fn spans(&self) -> impl Iterator<Item = (BridgeStep, f64)> {
        self.steps.iter().copied().zip(self.steps.iter().skip(1).map(|step| step.low).chain([MAX_NOISE]))
    }

    pub fn validate(&self) -> Result<()> {
        let ordered =
            |(BridgeStep { down, low, up }, high)| 0.0 < down && down < low && low <= up && up < high;
        require!(
            (1..=MAX_STEPS).contains(&self.steps.len()) && self.spans().all(ordered),
            "a bridge needs 1 to {MAX_STEPS} steps, whose times rise to {MAX_NOISE}"
        );
        Ok(())
    }
}

/// The variances of the `ddpm` sampler's steps down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DdpmVariances {
    pub network: Role,
    /// From the data up, each as a multiple of the posterior's variance.
    pub factors: Vec<f64>,
}

impl DdpmVariances {
    pub const MAX_STEPS: usize = 10_000;

    pub fn untuned(network: Role, steps: usize) -> Result<Self> {
        require!(
            (1..=Self::MAX_STEPS).contains(&steps),
            "ddpm takes 1 to {} steps, not {steps}",
            Self::MAX_STEPS
        );
        Ok(Self { network, factors: vec![1.0; steps] })
    }

    pub fn validate(&self) -> Result<()> {
        require!(
            self.factors.iter().all(|x| x.is_normal() && *x > 0.0),
            "a variance of ddpm is not positive"
        );
        Self::untuned(self.network, self.factors.len()).map(drop)
    }
}
