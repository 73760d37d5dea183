//! A model's density at frames of the target.

use super::data::read_centred;
use super::run::{FORMAT_VERSION, save};
use super::{Job, MIN_FRAMES};
use crate::Result;
use crate::backend::Backend;
use crate::error::require;
use crate::io::{Journal, check_empty};
use crate::model::{Ability, BIAS_LIMIT, MAX_STEPS, Model, Role, Route};
use crate::sample::{Jacobian, Samples, Test, log_densities, log_likelihoods, log_mean_exp, out_of_reach};
use crate::stats::{Estimate, WeightedStats};
use crate::target::System;
use serde::Serialize;
use std::path::Path;

/// Of a model that was never tuned.
const UNTUNED_STEPS: usize = 16;
const UNTUNED_KNEE: f64 = 4.0;
/// The model's own samples, from which an unknown Z is estimated: as many as the frames, up to this.
const OWN_SAMPLES: usize = 10_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Evaluating {
    /// The model's default if absent.
    pub steps: Option<usize>,
    pub network: Option<Role>,
    pub seed: u64,
}

/// The contents of `summary.json`. The likelihood and the ESS are over the frames within reach.
#[derive(Clone, Debug, Serialize)]
pub struct Evaluation {
    pub format_version: u32,
    pub system: String,
    /// The steps, in words.
    pub sampler: String,
    pub frames: u64,
    pub out_of_reach: u64,
    /// Whether their share is within the limit on the bias.
    pub covered: bool,
    /// The mean of `log q`.
    pub log_likelihood: Estimate,
    /// `Z/E[π̄/q]`, if there is an energy and there are enough frames.
    pub ess_target_fraction: Option<f64>,
}

/// The tuned route that fits, or else the finished one, or else an even one.
fn route(model: &Model, Evaluating { steps, network, .. }: Evaluating) -> Result<Route> {
    require!(
        steps.is_none_or(|steps| (1..=MAX_STEPS).contains(&steps)),
        "evaluate takes 1 to {MAX_STEPS} steps"
    );
    let usual = model.choose("a likelihood", Ability::Invertible, network)?;
    let finished = model.networks.values().filter_map(|trained| trained.route.as_ref());
    let mut known = model.jacobian.iter().map(|certificate| &certificate.route).chain(finished);
    let fits = |route: &&Route| {
        network.is_none_or(|only| only == route.network) && steps.is_none_or(|only| only == route.steps())
    };
    if let Some(route) = known.find(fits) {
        return Ok(route.clone());
    }
    require!(usual != Role::Finished, "the finished network takes only the steps that it was trained on");
    Ok(Route {
        network: usual,
        angles: model.scaling.clock(UNTUNED_KNEE).grid(steps.unwrap_or(UNTUNED_STEPS)),
    })
}

impl<B: Backend> Job<'_, B> {
    /// Inverts the frames of `path`. The new or empty folder `out` gets `log_q.npy` and the summary.
    pub fn evaluate(
        &self,
        model: &Model,
        path: &Path,
        evaluating: Evaluating,
        out: Option<&Path>,
    ) -> Result<Evaluation> {
        let (route, frames) = (route(model, evaluating)?, read_centred(&model.system, path)?);
        out.map(check_empty).transpose()?;
        self.check_device(&model.design(route.network)?)?;
        let count = frames.len() / model.space().coordinates();
        self.progress.begin("inverting the frames", count as u64);
        let log_q =
            log_likelihoods(self.backend, model, &route, &frames, u64::MAX, &Journal::unkept(self.progress))?;
        let mut stats = WeightedStats::new(1, count as u64);
        log_q.iter().filter(|x| x.is_finite()).for_each(|&log_q| stats.push(0.0, &[log_q]));

        let mut ess_target_fraction = None;
        if let (Ok(log_densities), true) = (log_densities(model, &frames), stats.count() >= MIN_FRAMES as u64)
        {
            let reached = log_densities.iter().zip(&log_q).filter(|(_, log_q)| log_q.is_finite());
            let log_weights: Vec<f64> = reached.map(|(log_density, log_q)| log_density - log_q).collect();
            let log_z = if let System::Mixture(_) = model.system {
                0.0
            } else {
                let sampler = Jacobian::new(self.backend, model, &route, Test::Shortcut)?;
                let indices = 0..count.min(OWN_SAMPLES) as u64;
                self.progress.begin("estimating log Z", 1);
                log_mean_exp(&Samples::draw(&sampler, model, evaluating.seed, indices)?.log_weights)
            };
            ess_target_fraction = Some((log_z - log_mean_exp(&log_weights)).exp());
        }
        let evaluation = Evaluation {
            format_version: FORMAT_VERSION,
            system: model.system.name().into(),
            sampler: model.describe(route.network, &route),
            frames: count as u64,
            out_of_reach: out_of_reach(&log_q),
            covered: out_of_reach(&log_q) as f64 <= BIAS_LIMIT * count as f64,
            log_likelihood: stats.mean(0),
            ess_target_fraction,
        };
        out.map(|out| save(out, &[("log_q.npy", &log_q)], &evaluation)).transpose()?;
        Ok(evaluation)
    }
}
