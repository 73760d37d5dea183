//! A run of weighted samples, and its summary.

use super::frames::Purpose;
use super::run::{FORMAT_VERSION, Run, check_count, conclude};
use super::setting::Times;
use super::{Estimates, Job, Out, Tuning, draw_frames};
use crate::backend::{Backend, Precision};
use crate::error::require;
use crate::io::{Folder, Ledger, Plan};
use crate::model::{BIAS_LIMIT, Model, Role};
use crate::run::{Layout, Shard, Totals};
use crate::sample::Method;
use crate::target::System;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const JOURNAL: &str = "journal.bin";

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub method: Method,
    /// The model's default if absent.
    pub steps: Option<usize>,
    /// Likewise.
    pub network: Option<Role>,
    /// If absent, fast unless its rounding would harm this model's weights.
    pub precision: Option<Precision>,
    /// That of the weights, if not the model's own.
    pub temperature: Option<f64>,
    pub samples: u64,
    pub seed: u64,
    /// Whether the positions are stored, besides the weights and the energies.
    pub positions: bool,
    /// The part of the samples to draw, if not all.
    pub shard: Option<Shard>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            method: Method::default(),
            steps: None,
            network: None,
            precision: None,
            temperature: None,
            samples: 10_000,
            seed: 0,
            positions: true,
            shard: None,
        }
    }
}

/// The contents of `summary.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub format_version: u32,
    pub system: String,
    pub temperature: Option<f64>,
    pub seed: u64,
    /// In this folder.
    pub samples: u64,
    pub shard: Option<Shard>,
    pub method: Method,
    pub steps: usize,
    pub network: Role,
    /// The steps, in words.
    pub sampler: String,
    pub precision: Precision,
    pub device: String,
    pub seconds: f64,
    pub network_evaluations: u64,
    pub energy_calls: u64,
    pub bias_bound: f64,
    /// Whether `bias_bound` is within its limit.
    pub certified: bool,
    #[serde(flatten)]
    pub estimates: Estimates,
    #[serde(skip)]
    pub folder: PathBuf,
}

/// What a later start must repeat.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    system: String,
    model_checksum: String,
    seed: u64,
    method: Method,
    steps: Option<usize>,
    network: Option<Role>,
    precision: Option<Precision>,
    positions: bool,
    pub shard: Option<Shard>,
}

impl Settings {
    pub fn plan(&self) -> Plan {
        Plan::new("sample", serde_json::json!(self))
    }
}

/// What the first start chose. With it, a summary needs no model.
#[derive(Serialize, Deserialize)]
pub(super) struct Chosen {
    pub system: System,
    sampler: String,
    times: Times,
}

/// A ledger of `sample`, read.
pub(super) struct Record {
    pub settings: Settings,
    pub chosen: Chosen,
}

impl Record {
    pub fn of(ledger: &Ledger, folder: &Path) -> Result<Self> {
        let read = || {
            Ok(Self {
                settings: Settings::deserialize(&ledger.plan.settings)?,
                chosen: Chosen::deserialize(&ledger.chosen)?,
            })
        };
        read().map_err(|problem: serde_json::Error| {
            Error::file(folder, format!("its run.json is damaged ({problem})"))
        })
    }

    pub fn layout(&self, samples: u64) -> Layout {
        let Settings { positions, shard, .. } = self.settings;
        let (space, shard) = (self.chosen.system.space(), shard.unwrap_or(Shard::WHOLE));
        Layout { space, samples, shard, positions, log_weights: true, energies: true }
    }

    pub fn summary(&self, folder: &Folder, Totals { stats, evaluations, seconds }: Totals) -> Summary {
        let (Settings { seed, method, shard, .. }, Chosen { system, sampler, times }) =
            (&self.settings, &self.chosen);
        let is_rounded = folder.ledger.workers.iter().any(|worker| worker.precision == Some(Precision::Fast));
        Summary {
            format_version: FORMAT_VERSION,
            system: system.name().into(),
            temperature: system.temperature(),
            seed: *seed,
            samples: stats.count(),
            shard: *shard,
            method: *method,
            steps: times.steps(),
            network: times.network(),
            sampler: sampler.clone(),
            precision: if is_rounded { Precision::Fast } else { Precision::Full },
            device: folder.ledger.devices(),
            seconds,
            network_evaluations: evaluations,
            energy_calls: stats.count(),
            bias_bound: times.bias_bound(),
            certified: times.bias_bound() <= BIAS_LIMIT,
            estimates: Estimates::of(system, &stats),
            folder: folder.path.clone(),
        }
    }
}

impl<B: Backend> Job<'_, B> {
    /// Writes a run into `out`, or goes on with the one there. Steps that were never tuned are tuned first.
    pub fn sample<'o>(&self, model: &Model, sampling: Sampling, out: impl Into<Out<'o>>) -> Result<Summary> {
        let Sampling { method, steps, network, precision, temperature, samples, seed, positions, shard } =
            sampling;
        model.system.target()?;
        let system = model.system.clone().at(temperature)?;
        let (is_reweighted, model) = (system != model.system, &Model { system, ..model.clone() });
        let stored = Times::stored(model, sampling)?;
        check_count(samples)?;
        let shards = shard.map_or(1, Shard::count);
        require!(shards <= samples, "{samples} samples are too few for {shards} shards");
        self.check_device_for(model)?;
        let settings = Settings {
            system: model.system.to_string(),
            model_checksum: model.fingerprint()?,
            seed,
            method,
            steps: stored.as_ref().map(Times::steps).or(steps),
            network: stored.as_ref().map(Times::network).or(network),
            precision,
            positions,
            shard,
        };
        let mut folder = self.claim(out.into(), (&model.system, shard), settings.plan(), samples)?;
        if folder.ledger.chosen.is_null() {
            let journal = || folder.journal(JOURNAL, self.progress);
            let times = self.team.lead(|| match stored {
                None => self.tuned_times(model, sampling, &journal()?),
                // A certificate holds for the temperature of its frames.
                Some(Times::Jacobian(certificate)) if is_reweighted => {
                    let (journal, Tuning { frames, seed, .. }) = (&journal()?, Tuning::default());
                    let frames = draw_frames(&model.system, frames, Purpose::Certifying.seed(seed), journal)?;
                    self.certificate(model, &certificate.route, &frames, seed, journal).map(Times::Jacobian)
                }
                Some(times) => Ok(times),
            })?;
            let chosen = Chosen {
                system: model.system.clone(),
                sampler: model.describe(times.network(), &times),
                times,
            };
            folder.update(|ledger| ledger.chosen = serde_json::json!(chosen))?;
        }
        folder.remove(|name| name == JOURNAL)?;

        let record = Record::of(&folder.ledger, &folder.path)?;
        let times = &record.chosen.times;
        let precision = self.team.lead(|| self.precision(model, times, precision))?;
        let run = Run { model, layout: record.layout(samples), seed, precision };
        let totals = self.stream(&mut folder, run, |backend| times.sampler(backend, model, precision))?;
        let summary = record.summary(&folder, totals);
        conclude(self.team, &mut folder, &summary).map(|()| summary)
    }
}
