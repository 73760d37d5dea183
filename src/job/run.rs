//! Chunks of samples streamed into a run folder, and the estimates from them.

use super::Job;
use crate::Result;
use crate::backend::Backend;
use crate::error::require;
use crate::io::{self, NpyWriter};
use crate::model::Model;
use crate::sample::{OBSERVABLES, Sampler, Samples};
use crate::stats::{Estimate, WeightedStats};
use rayon::prelude::*;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::Path;

/// Of every `summary.json`.
pub(super) const FORMAT_VERSION: u32 = 1;
const MAX_SAMPLES: u64 = 1_000_000_000_000;
/// Tiles that each CPU thread, or each of a GPU's streams, draws between two writes.
const CPU_TILES: usize = 64;
const GPU_TILES: usize = 2;

/// A figure that the weights cannot give is NaN, and null in a file.
#[derive(Clone, Debug, Serialize)]
pub struct Estimates {
    pub zero_weights: u64,
    pub ess_fraction: f64,
    pub pareto_k: Option<f64>,
    pub log_z: Estimate,
    pub observables: BTreeMap<&'static str, Estimate>,
}

impl Estimates {
    pub(super) fn of(stats: &WeightedStats) -> Self {
        Self {
            zero_weights: stats.zero_weights(),
            ess_fraction: stats.ess_fraction(),
            pareto_k: stats.pareto_k(),
            log_z: stats.log_z(),
            observables: OBSERVABLES
                .into_iter()
                .enumerate()
                .map(|(index, name)| (name, stats.mean(index)))
                .collect(),
        }
    }
}

pub(super) fn write_summary(folder: &Path, summary: &impl Serialize) -> Result<()> {
    io::create_new(&folder.join("summary.json"), |file| {
        writeln!(file, "{}", serde_json::to_string_pretty(summary)?)
    })
}

/// Writes arrays of one number for each frame, and then their summary.
pub(super) fn save(folder: &Path, arrays: &[(&str, &[f64])], summary: &impl Serialize) -> Result<()> {
    for (name, values) in arrays {
        let mut file = NpyWriter::create(&folder.join(name), &[values.len()])?;
        file.write(values)?;
        file.finish()?;
    }
    write_summary(folder, summary)
}

/// What a run draws, and where it goes.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub model: &'a Model,
    pub samples: u64,
    pub seed: u64,
    pub weighted: bool,
    pub folder: &'a Path,
}

impl Run<'_> {
    pub fn check(self) -> Result<()> {
        let samples = self.samples;
        require!(
            (2..=MAX_SAMPLES).contains(&samples),
            "a run takes 2 to {MAX_SAMPLES} samples, not {samples}"
        );
        super::check_folder(self.folder)
    }
}

/// A run's arrays on their way to their files, and its sums.
struct Output {
    positions: NpyWriter<f32>,
    log_weights: Option<NpyWriter<f64>>,
    energies: Option<NpyWriter<f64>>,
    stats: WeightedStats,
    evaluations: u64,
}

impl Output {
    fn create(Run { model, samples, weighted, folder, .. }: Run) -> Result<Self> {
        let column = |name, wanted: bool| {
            wanted.then(|| NpyWriter::create(&folder.join(name), &[samples as usize])).transpose()
        };
        Ok(Self {
            positions: NpyWriter::create(
                &folder.join("positions.npy"),
                &model.space().shape(samples as usize),
            )?,
            log_weights: column("log_weights.npy", weighted)?,
            energies: column("energies.npy", model.system.target().is_ok())?,
            stats: WeightedStats::new(OBSERVABLES.len(), samples),
            evaluations: 0,
        })
    }

    fn add(&mut self, drawn: &Samples) -> Result<()> {
        drawn.add_to(&mut self.stats);
        self.evaluations += drawn.evaluations;
        self.positions.write(&drawn.positions)?;
        self.log_weights.iter_mut().try_for_each(|file| file.write(&drawn.log_weights))?;
        self.energies.iter_mut().try_for_each(|file| file.write(&drawn.energies()))
    }

    fn finish(self) -> Result<(Estimates, u64)> {
        self.positions.finish()?;
        self.log_weights.into_iter().chain(self.energies).try_for_each(NpyWriter::finish)?;
        Ok((Estimates::of(&self.stats), self.evaluations))
    }
}

impl<B: Backend> Job<'_, B> {
    /// Writes a run's arrays, and returns its estimates and its network evaluations. `sampler` makes one for a
    /// handle on the device.
    pub(super) fn stream(
        &self,
        run: Run,
        sampler: impl for<'b> Fn(&'b B) -> Result<Box<dyn Sampler<B> + 'b>>,
    ) -> Result<(Estimates, u64)> {
        let Run { model, samples, seed, weighted, .. } = run;
        // While one stream's copies and energies keep the host busy, the other's kernels run.
        let sibling = self.backend.sibling()?;
        let samplers =
            std::iter::once(self.backend).chain(&sibling).map(sampler).collect::<Result<Vec<_>>>()?;
        let tiles = if B::SINGLE_CORE { CPU_TILES * rayon::current_num_threads() } else { GPU_TILES };
        let chunk = (samplers[0].tile() * tiles) as u64;
        let draw = |first: u64| -> Result<Vec<Samples>> {
            let chunks = samplers.par_iter().enumerate().map(|(index, sampler)| {
                let [start, end] = [index, index + 1].map(|at| samples.min(first + at as u64 * chunk));
                let draw = if weighted { Samples::draw } else { Samples::draw_unweighted };
                let drawn = draw(&**sampler, model, seed, start..end)?;
                self.progress.advance(end - start);
                Ok(drawn)
            });
            chunks.collect()
        };
        let mut output = Output::create(run)?;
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
        output.finish()
    }
}
