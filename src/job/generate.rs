//! A run of samples without weights.

use super::run::{FORMAT_VERSION, Run, check_count, conclude};
use super::{Job, Out};
use crate::Result;
use crate::backend::{Backend, Precision};
use crate::error::require;
use crate::io::Plan;
use crate::model::{Ability, MAX_NOISE, Model, Role};
use crate::run::{Layout, Shard};
use crate::sample::{Generator, Scheme};
use crate::stats::Estimate;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

const MAX_STEPS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum Generation {
    /// One jump from noise to the data
    OneStep,
    /// To the data, and back up by noise, several times
    Multistep,
    /// Jumps past each level, and noise up to it
    Gamma,
    /// To the data, and back up by a little noise and a jump
    Zigzag,
    /// First-order steps along the ODE
    Euler,
    /// Second-order steps along the ODE
    Heun,
    /// From Euler's steps to DDPM's, as eta goes from 0 to 1
    Ddim,
}

impl std::fmt::Display for Generation {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What is absent takes a default that suits the model and the sampler.
#[derive(Clone, Debug, Default)]
pub struct Generating {
    pub sampler: Option<Generation>,
    pub network: Option<Role>,
    pub steps: Option<usize>,
    /// The noise levels at which the steps after the first start, in the system's unit.
    pub times: Option<Vec<f64>>,
    pub gamma: Option<f64>,
    /// The share of each of zigzag's levels that comes from noise.
    pub fresh: Option<f64>,
    pub eta: Option<f64>,
    pub samples: u64,
    pub seed: u64,
}

/// The contents of `summary.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Generated {
    pub format_version: u32,
    pub system: String,
    pub temperature: Option<f64>,
    pub seed: u64,
    pub samples: u64,
    pub sampler: Generation,
    /// Its γ, share of fresh noise or η.
    pub parameter: Option<f64>,
    pub network: Role,
    /// Whether that is a mixture's analytic score.
    pub exact: bool,
    /// The noise level at which each step starts, in the system's unit.
    pub times: Vec<f64>,
    pub device: String,
    pub seconds: f64,
    pub network_evaluations: u64,
    /// Plain means, which carry the model's bias.
    pub observables: BTreeMap<&'static str, Estimate>,
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Generating {
    fn sampler(&self, model: &Model) -> Generation {
        let can = |ability| !model.able(ability, self.network).is_empty();
        let jumps = can(Ability::ToData) || !can(Ability::Velocity);
        let one_step = self.steps.is_none_or(|steps| steps == 1) && self.times.is_none();
        self.sampler.unwrap_or(match (jumps, one_step) {
            (true, true) => Generation::OneStep,
            (true, false) => Generation::Multistep,
            (false, _) => Generation::Heun,
        })
    }

    /// With its parameter and its usual number of steps.
    fn scheme(&self, sampler: Generation) -> Result<(Scheme, Option<f64>, usize)> {
        let options = [
            ("gamma", self.gamma, Generation::Gamma),
            ("fresh", self.fresh, Generation::Zigzag),
            ("eta", self.eta, Generation::Ddim),
        ];
        for (name, value, owner) in options {
            require!(value.is_none() || owner == sampler, "--{name} is for --sampler {owner}, not {sampler}");
            require!(value.is_none_or(|value| (0.0..=1.0).contains(&value)), "--{name} must be from 0 to 1");
        }
        let with = |scheme: fn(f64) -> Scheme, value: f64, steps| (scheme(value), Some(value), steps);
        Ok(match sampler {
            Generation::OneStep => (Scheme::Multistep, None, 1),
            Generation::Multistep => (Scheme::Multistep, None, 2),
            Generation::Gamma => with(Scheme::Gamma, self.gamma.unwrap_or(0.0), 4),
            Generation::Zigzag => with(Scheme::Zigzag, self.fresh.unwrap_or(0.25), 2),
            Generation::Euler => (Scheme::Ddim(0.0), None, 100),
            Generation::Heun => (Scheme::Heun, None, 40),
            Generation::Ddim => with(Scheme::Ddim, self.eta.unwrap_or(0.0), 100),
        })
    }

    fn levels(&self, model: &Model, scheme: Scheme, usual: usize) -> Result<Vec<f64>> {
        let steps = self.times.as_ref().map(|times| times.len() + 1).or(self.steps).unwrap_or(usual);
        require!((1..=MAX_STEPS).contains(&steps), "generate takes 1 to {MAX_STEPS} steps, not {steps}");
        require!(
            self.steps.is_none_or(|asked| asked == steps),
            "these --times make {steps} steps, and --steps differs"
        );
        let Some(times) = &self.times else { return Ok(scheme.levels(model.scaling, steps)) };
        let (length, least) = (model.scaling.length, model.scaling.min_noise());
        let levels: Vec<f64> =
            [MAX_NOISE].into_iter().chain(times.iter().map(|time| time / length)).collect();
        require!(
            levels.is_sorted_by(|a, b| a > b) && levels[steps - 1] > least,
            "--times must fall, from below {:.3e} to above {:.3e}",
            MAX_NOISE * length,
            least * length
        );
        Ok(levels)
    }
}

impl<B: Backend> Job<'_, B> {
    /// Writes a run into `out`, or goes on with the one there.
    pub fn generate<'o>(
        &self,
        model: &Model,
        generating: &Generating,
        out: impl Into<Out<'o>>,
    ) -> Result<Generated> {
        let (sampler, &Generating { samples, seed, .. }) = (generating.sampler(model), generating);
        let (scheme, parameter, usual) = generating.scheme(sampler)?;
        let levels = generating.levels(model, scheme, usual)?;
        require!(
            sampler != Generation::OneStep || levels.len() == 1,
            "one-step takes one step; use --sampler multistep"
        );
        let network = model.choose(&format!("{sampler} sampling"), scheme.ability(), generating.network)?;
        check_count(samples)?;
        self.check_device(&model.design(network)?)?;
        let times: Vec<f64> = levels.iter().map(|level| level * model.scaling.length).collect();
        let settings = serde_json::json!({
            "system": model.system.to_string(),
            "model_checksum": model.fingerprint()?,
            "seed": seed,
            "sampler": sampler,
            "parameter": parameter,
            "network": network,
            "steps": times.len(),
            "times": generating.times,
        });
        let mut folder =
            self.claim(out.into(), (&model.system, None), Plan::new("generate", settings), samples)?;

        folder.update(|ledger| ledger.chosen = serde_json::json!({ "system": model.system }))?;
        let (space, energies) = (model.space(), model.system.target().is_ok());
        let layout =
            Layout { space, samples, shard: Shard::WHOLE, positions: true, log_weights: false, energies };
        let run = Run { model, layout, seed, precision: Precision::Full };
        let totals = self.stream(&mut folder, run, |backend| {
            Ok(Box::new(Generator::new(backend, model, network, scheme, &levels)?))
        })?;
        let mut observables = super::estimates::means(&totals.stats);
        observables.retain(|&name, _| name != "energy" || energies);
        let summary = Generated {
            format_version: FORMAT_VERSION,
            system: model.system.name().into(),
            temperature: model.system.temperature(),
            seed,
            samples,
            sampler,
            parameter,
            network,
            exact: model.is_exact(network),
            times,
            device: folder.ledger.devices(),
            seconds: totals.seconds,
            network_evaluations: totals.evaluations,
            observables,
            folder: folder.path.clone(),
        };
        conclude(self.team, &mut folder, &summary).map(|()| summary)
    }
}
