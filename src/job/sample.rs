//! A sampling run: chunks of weighted samples streamed into a run folder, and their summary.

use super::{Job, Tuning};
use crate::Result;
use crate::backend::Backend;
use crate::error::require;
use crate::io::{self, NpyWriter};
use crate::model::{BIAS_LIMIT, Model};
use crate::sample::{Jacobian, Method, Sampler, Samples, Test, bridge, ddpm};
use crate::stats::{Estimate, WeightedStats};
use crate::target::Target;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

const FORMAT_VERSION: u32 = 1;
const MAX_SAMPLES: u64 = 1_000_000_000_000;
const DDPM_STEPS: usize = 400;
/// Tiles that each CPU thread draws between two writes.
const TILES_PER_CHUNK: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub method: Method,
    /// The model's default if absent.
    pub steps: Option<usize>,
    pub samples: u64,
    pub seed: u64,
}

/// The contents of `summary.json`. A figure that the weights cannot give is NaN, and null there.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub format_version: u32,
    pub system: String,
    pub temperature: f64,
    pub seed: u64,
    pub samples: u64,
    pub method: Method,
    pub steps: usize,
    /// The steps, in words.
    pub sampler: String,
    pub device: String,
    pub seconds: f64,
    pub network_evaluations: u64,
    pub energy_calls: u64,
    pub zero_weights: u64,
    pub ess_fraction: f64,
    pub pareto_k: Option<f64>,
    pub bias_bound: f64,
    /// Whether `bias_bound` is within its limit.
    pub certified: bool,
    pub log_z: Estimate,
    pub observables: BTreeMap<&'static str, Estimate>,
}

struct Chosen<'a, B: Backend> {
    sampler: Box<dyn Sampler<B> + 'a>,
    steps: usize,
    description: String,
    bias_bound: f64,
}

impl<'a, B: Backend> Job<'a, B> {
    /// Writes a run into `out`, which must be new or empty. Steps that were never tuned are tuned first.
    pub fn sample(&self, model: &Model, sampling: Sampling, out: &Path) -> Result<Summary> {
        let Sampling { method, steps, samples, seed } = sampling;
        require!(
            (2..=MAX_SAMPLES).contains(&samples),
            "a run takes 2 to {MAX_SAMPLES} samples, not {samples}"
        );
        super::check_folder(out)?;
        self.check_device_for(model)?;
        let Chosen { sampler, steps, description, bias_bound } = self.choose(model, method, steps)?;

        let (space, rows, started) = (model.system.space(), samples as usize, Instant::now());
        let mut positions = NpyWriter::create(&out.join("positions.npy"), &[rows, space.atoms, space.dim])?;
        let mut log_weights = NpyWriter::create(&out.join("log_weights.npy"), &[rows])?;
        let mut energies = NpyWriter::create(&out.join("energies.npy"), &[rows])?;
        let (mut stats, mut network_evaluations) =
            (WeightedStats::new(Samples::OBSERVABLES.len(), samples), 0);
        let chunk =
            sampler.tile() * if B::SINGLE_CORE { TILES_PER_CHUNK * rayon::current_num_threads() } else { 1 };
        self.progress.begin("sampling", samples);
        for first in (0..samples).step_by(chunk) {
            let drawn = Samples::draw(&*sampler, model, seed, first..samples.min(first + chunk as u64))?;
            positions.write(&drawn.positions)?;
            log_weights.write(&drawn.log_weights)?;
            energies.write(&drawn.energies)?;
            drawn.add_to(&mut stats);
            network_evaluations += drawn.evaluations;
            self.progress.advance(drawn.energies.len() as u64);
        }
        positions.finish()?;
        log_weights.finish()?;
        energies.finish()?;

        let summary = Summary {
            format_version: FORMAT_VERSION,
            system: model.system.name.clone(),
            temperature: model.system.temperature,
            seed,
            samples,
            method,
            steps,
            sampler: description,
            device: self.backend.name(),
            seconds: started.elapsed().as_secs_f64(),
            network_evaluations,
            energy_calls: samples,
            zero_weights: stats.zero_weights(),
            ess_fraction: stats.ess_fraction(),
            pareto_k: stats.pareto_k(),
            bias_bound,
            certified: bias_bound <= BIAS_LIMIT,
            log_z: stats.log_z(),
            observables: Samples::OBSERVABLES
                .into_iter()
                .enumerate()
                .map(|(index, name)| (name, stats.mean(index)))
                .collect(),
        };
        io::create_new(&out.join("summary.json"), |file| {
            writeln!(file, "{}", serde_json::to_string_pretty(&summary)?)
        })?;
        Ok(summary)
    }

    fn choose(&self, model: &Model, method: Method, steps: Option<usize>) -> Result<Chosen<'a, B>> {
        let unbiased = |sampler, steps: usize| Chosen {
            sampler,
            steps,
            description: format!("{steps} {method} steps"),
            bias_bound: 0.0,
        };
        let times = model.bridge.iter().find(|times| steps.is_none_or(|steps| steps == times.steps()));
        Ok(match (method, model.certificate(steps), times) {
            (Method::Ddpm, ..) => {
                let steps = steps.unwrap_or(DDPM_STEPS);
                unbiased(Box::new(ddpm(self.backend, model, steps)?), steps)
            }
            (Method::Bridge, _, Some(times)) => {
                unbiased(Box::new(bridge(self.backend, model, times)?), times.steps())
            }
            (Method::Jacobian, Some(certificate), _) => Chosen {
                sampler: Box::new(Jacobian::new(self.backend, model, &certificate.route, Test::Shortcut)?),
                steps: certificate.route.steps(),
                description: certificate.route.to_string(),
                bias_bound: certificate.bias_bound,
            },
            _ => {
                let mut tuned = model.clone();
                self.tune(&mut tuned, Tuning { method, steps, ..Tuning::default() })?;
                let option = steps.map_or(String::new(), |steps| format!(" --steps {steps}"));
                self.progress.note(&format!("tuned for this run only; `boltzjump tune MODEL --method {method}{option} --out FILE` keeps the result"));
                self.choose(&tuned, method, steps)?
            }
        })
    }
}
