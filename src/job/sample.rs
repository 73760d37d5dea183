//! A sampling run: chunks of weighted samples streamed into a run folder, and their summary.

use super::Job;
use crate::backend::{Backend, Precision};
use crate::error::require;
use crate::io::{self, NpyWriter};
use crate::model::{BIAS_LIMIT, Model};
use crate::sample::{Method, Samples};
use crate::stats::{Estimate, WeightedStats};
use crate::target::Target;
use crate::{Result, Space};
use rayon::prelude::*;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

const FORMAT_VERSION: u32 = 1;
const MAX_SAMPLES: u64 = 1_000_000_000_000;
/// Tiles that each CPU thread, or each of a GPU's streams, draws between two writes.
const CPU_TILES: usize = 64;
const GPU_TILES: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub method: Method,
    /// The model's default if absent.
    pub steps: Option<usize>,
    /// If absent, fast unless its rounding would harm this model's weights.
    pub precision: Option<Precision>,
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
    pub precision: Precision,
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

/// A run's arrays on their way to their files, and its sums.
struct Output {
    positions: NpyWriter<f32>,
    log_weights: NpyWriter<f64>,
    energies: NpyWriter<f64>,
    stats: WeightedStats,
    evaluations: u64,
}

impl Output {
    fn create(folder: &Path, space: Space, samples: u64) -> Result<Self> {
        let rows = samples as usize;
        Ok(Self {
            positions: NpyWriter::create(&folder.join("positions.npy"), &[rows, space.atoms, space.dim])?,
            log_weights: NpyWriter::create(&folder.join("log_weights.npy"), &[rows])?,
            energies: NpyWriter::create(&folder.join("energies.npy"), &[rows])?,
            stats: WeightedStats::new(Samples::OBSERVABLES.len(), samples),
            evaluations: 0,
        })
    }

    fn add(&mut self, drawn: &Samples) -> Result<()> {
        drawn.add_to(&mut self.stats);
        self.evaluations += drawn.evaluations;
        self.positions.write(&drawn.positions)?;
        self.log_weights.write(&drawn.log_weights)?;
        self.energies.write(&drawn.energies)
    }

    fn finish(self) -> Result<(WeightedStats, u64)> {
        self.positions.finish()?;
        self.log_weights.finish()?;
        self.energies.finish()?;
        Ok((self.stats, self.evaluations))
    }
}

impl<B: Backend> Job<'_, B> {
    /// Writes a run into `out`, which must be new or empty. Steps that were never tuned are tuned first.
    pub fn sample(&self, model: &Model, sampling: Sampling, out: &Path) -> Result<Summary> {
        let Sampling { method, samples, seed, .. } = sampling;
        require!(
            (2..=MAX_SAMPLES).contains(&samples),
            "a run takes 2 to {MAX_SAMPLES} samples, not {samples}"
        );
        super::check_folder(out)?;
        self.check_device_for(model)?;
        let setting = self.setting(model, sampling)?;

        let started = Instant::now();
        // While one stream's copies and energies keep the host busy, the other's kernels run.
        let sibling = self.backend.sibling()?;
        let backends = std::iter::once(self.backend).chain(&sibling);
        let samplers = backends.map(|backend| setting.sampler(backend, model)).collect::<Result<Vec<_>>>()?;
        let tiles = if B::SINGLE_CORE { CPU_TILES * rayon::current_num_threads() } else { GPU_TILES };
        let chunk = (samplers[0].tile() * tiles) as u64;
        let draw = |first: u64| -> Result<Vec<Samples>> {
            let chunks = samplers.par_iter().enumerate().map(|(index, sampler)| {
                let [start, end] = [index, index + 1].map(|at| samples.min(first + at as u64 * chunk));
                let drawn = Samples::draw(&**sampler, model, seed, start..end)?;
                self.progress.advance(end - start);
                Ok(drawn)
            });
            chunks.collect()
        };
        let mut output = Output::create(out, model.system.space(), samples)?;
        self.progress.begin("sampling", samples);
        let mut drawn = Vec::new();
        for first in (0..samples).step_by(chunk as usize * samplers.len()).chain([samples]) {
            let mut next = Ok(Vec::new());
            rayon::in_place_scope(|scope| {
                scope.spawn(|_| next = draw(first));
                drawn.iter().try_for_each(|drawn| output.add(drawn))
            })?;
            drawn = next?;
        }
        let (stats, network_evaluations) = output.finish()?;

        let bias_bound = setting.bias_bound();
        let summary = Summary {
            format_version: FORMAT_VERSION,
            system: model.system.name.clone(),
            temperature: model.system.temperature,
            seed,
            samples,
            method,
            steps: setting.steps(),
            sampler: setting.to_string(),
            precision: if B::ROUNDS { setting.precision } else { Precision::Full },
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
}
