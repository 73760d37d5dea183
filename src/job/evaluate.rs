//! A model's density at frames of the target, and estimates from another generator's samples.

use super::frames::read_centred;
use super::run::{FORMAT_VERSION, write_summary};
use super::{Estimates, Job};
use crate::backend::Backend;
use crate::error::require;
use crate::io::{self, NpyWriter};
use crate::model::{Ability, BIAS_LIMIT, MAX_STEPS, Model, Role, Route};
use crate::sample::{
    Jacobian, Samples, Test, log_densities, log_likelihoods, log_mean_exp, observe, out_of_reach,
};
use crate::stats::{Estimate, WeightedStats};
use crate::target::System;
use crate::{Error, Result};
use serde::Serialize;
use std::path::Path;

/// Of a model that was never tuned.
const UNTUNED_STEPS: usize = 16;
const UNTUNED_KNEE: f64 = 4.0;
/// The model's own samples, from which an unknown Z is estimated: as many as the frames, within these limits.
const OWN_SAMPLES: [usize; 2] = [100, 10_000];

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
    /// `Z/E[π̄/q]`, if there is an energy.
    pub ess_target_fraction: Option<f64>,
}

/// The contents of `summary.json` for another generator's samples.
#[derive(Clone, Debug, Serialize)]
pub struct Reweighting {
    pub format_version: u32,
    pub system: String,
    pub temperature: Option<f64>,
    pub samples: u64,
    #[serde(flatten)]
    pub estimates: Estimates,
}

fn save(folder: &Path, arrays: &[(&str, &[f64])], summary: &impl Serialize) -> Result<()> {
    for (name, values) in arrays {
        let mut file = NpyWriter::create(&folder.join(name), &[values.len()])?;
        file.write(values)?;
        file.finish()?;
    }
    write_summary(folder, summary)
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
        out.map(super::check_folder).transpose()?;
        self.check_device(&model.design(route.network)?)?;
        let count = frames.len() / model.space().coordinates();
        self.progress.begin("inverting the frames", count as u64);
        let log_q = log_likelihoods(self.backend, model, &route, &frames, u64::MAX, self.progress)?;
        let mut stats = WeightedStats::new(1, count as u64);
        log_q.iter().filter(|x| x.is_finite()).for_each(|&log_q| stats.push(0.0, &[log_q]));

        let mut ess_target_fraction = None;
        if let (Ok(log_densities), true) = (log_densities(model, &frames), stats.count() > 0) {
            let reached = log_densities.iter().zip(&log_q).filter(|(_, log_q)| log_q.is_finite());
            let log_weights: Vec<f64> = reached.map(|(log_density, log_q)| log_density - log_q).collect();
            let log_z = if let System::Mixture(_) = model.system {
                0.0
            } else {
                let sampler = Jacobian::new(self.backend, model, &route, Test::Shortcut)?;
                let indices = 0..count.clamp(OWN_SAMPLES[0], OWN_SAMPLES[1]) as u64;
                self.progress.begin("estimating log Z", 1);
                log_mean_exp(&Samples::draw(&sampler, model, evaluating.seed, indices)?.log_weights)
            };
            ess_target_fraction = Some((log_z - log_mean_exp(&log_weights)).exp());
        }
        let evaluation = Evaluation {
            format_version: FORMAT_VERSION,
            system: model.system.name().into(),
            sampler: route.to_string(),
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

/// Weighs the samples of `path` by the densities of `log_q_path`. The new or empty folder `out` gets their
/// log-weights, their energies and the summary.
pub fn weigh(system: &System, path: &Path, log_q_path: &Path, out: Option<&Path>) -> Result<Reweighting> {
    let thermal_energy = system.target()?.thermal_energy();
    let (observed, log_q) = (observe(system, &read_centred(system, path)?), io::read_numbers(log_q_path)?);
    if log_q.len() != observed.len() {
        let (expected, found) = (observed.len(), log_q.len());
        return Err(Error::file(
            log_q_path,
            format!("expected {expected} numbers, one for each frame, found {found}"),
        ));
    }
    if let Some(index) = log_q.iter().position(|&x| x.is_nan() || x == f64::NEG_INFINITY) {
        let problem = format!(
            "log q of frame {index} (from 0) is {}, which no sample has; +inf gives weight zero",
            log_q[index]
        );
        return Err(Error::file(log_q_path, problem));
    }
    out.map(super::check_folder).transpose()?;
    // An energy is NaN only where particles coincide.
    let log_weights = observed
        .iter()
        .zip(log_q)
        .map(|([energy, ..], log_q)| (-energy / thermal_energy - log_q).max(f64::NEG_INFINITY));
    let samples = Samples { log_weights: log_weights.collect(), observed, ..Samples::default() };
    let summary = Reweighting {
        format_version: FORMAT_VERSION,
        system: system.name().into(),
        temperature: system.temperature(),
        samples: samples.observed.len() as u64,
        estimates: Estimates::of(&samples.stats()),
    };
    let arrays = [("log_weights.npy", &samples.log_weights[..]), ("energies.npy", &samples.energies())];
    out.map(|out| save(out, &arrays, &summary)).transpose()?;
    Ok(summary)
}
