//! A run of weighted samples, and its summary.

use super::frames::Purpose;
use super::run::{FORMAT_VERSION, Run, check_count, conclude};
use super::setting::Times;
use super::{Estimates, Frames, Job, Out, Tuning, draw_frames};
use crate::backend::{Backend, Precision};
use crate::error::require;
use crate::io::{Folder, Ledger, Plan};
use crate::model::{BIAS_LIMIT, Certificate, Model, Role, Signature};
use crate::outside::Cell;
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
    /// The frames that still lack an outside energy.
    pub pending: u64,
    pub bias_bound: f64,
    pub certified: bool,
    /// Why not.
    pub uncertified: Option<String>,
    #[serde(flatten)]
    pub estimates: Estimates,
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Summary {
    /// The first reason stays.
    pub(super) fn deny(&mut self, reason: String) {
        self.certified = false;
        self.uncertified.get_or_insert(reason);
    }
}

/// What a run with an outside energy has besides.
pub(super) struct Outside {
    pub cell: Cell,
    pub held_out: Option<Frames>,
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
    cell: Option<Cell>,
    held_out_checksum: Option<String>,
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
        Layout {
            space,
            samples,
            shard,
            positions,
            log_weights: true,
            energies: !self.chosen.system.is_outside(),
        }
    }

    pub fn cell(&self) -> Cell {
        self.settings.cell.unwrap_or_default()
    }

    /// Whether a sample's factor is the inverse of its density.
    pub fn has_densities(&self) -> bool {
        self.settings.method == Method::Jacobian
    }

    pub fn signature(&self) -> Option<Signature> {
        if let Times::Jacobian(certificate) = &self.chosen.times { certificate.signature } else { None }
    }

    pub fn summary(&self, folder: &Folder, Totals { stats, evaluations, seconds }: Totals) -> Summary {
        let (Settings { seed, method, shard, .. }, Chosen { system, sampler, times }) =
            (&self.settings, &self.chosen);
        let is_rounded = folder.ledger.workers.iter().any(|worker| worker.precision == Some(Precision::Fast));
        let uncertified = (times.bias_bound() > BIAS_LIMIT).then(|| match times {
            Times::Jacobian(Certificate { frames: 0, .. }) => {
                "no frames of this energy have measured the bias; `fit --energy` or --held-out does".into()
            }
            _ => format!("the bound is above {BIAS_LIMIT:e}"),
        });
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
            pending: 0,
            certified: uncertified.is_none(),
            uncertified,
            estimates: Estimates::of(system, &stats),
            folder: folder.path.clone(),
        }
    }
}

impl<B: Backend> Job<'_, B> {
    /// Writes a run into `out`, or goes on with the one there. Steps that were never tuned are tuned first.
    pub fn sample<'o>(&self, model: &Model, sampling: Sampling, out: impl Into<Out<'o>>) -> Result<Summary> {
        model.system.target()?;
        let (mut folder, record, totals) = self.draw_run(model, (sampling, None), out.into())?;
        let summary = record.summary(&folder, totals);
        conclude(self.team, &mut folder, &summary).map(|()| summary)
    }

    /// Makes the arrays of a run whole.
    pub(super) fn draw_run(
        &self,
        model: &Model,
        (sampling, outside): (Sampling, Option<Outside>),
        out: Out,
    ) -> Result<(Folder, Record, Totals)> {
        let Sampling { method, steps, network, precision, temperature, samples, seed, positions, shard } =
            sampling;
        let system = model.system.clone().at(temperature)?;
        let system = if outside.is_some() { system.with_outside_energy()? } else { system };
        let held_out = outside.as_ref().and_then(|outside| outside.held_out.as_ref());
        let (is_reweighted, model) = (system != model.system, &Model { system, ..model.clone() });
        let stored = Times::stored(model, sampling)?;
        require!(
            stored.is_some() || outside.is_none(),
            "the model was not tuned for these steps of {method}, and tuning takes no outside energy; leave out --steps and --network, or take --method ddpm"
        );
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
            cell: outside.as_ref().map(|outside| outside.cell),
            held_out_checksum: held_out.map(Frames::fingerprint),
        };
        let mut folder = self.claim(out, (&model.system, shard), settings.plan(), samples)?;
        if folder.ledger.chosen.is_null() {
            let journal = || folder.journal(JOURNAL, self.progress);
            let times = self.team.lead(|| match stored {
                None => self.tuned_times(model, sampling, &journal()?),
                Some(Times::Jacobian(Certificate { route, .. })) if let Some(frames) = held_out => {
                    self.reach(model, &route, frames, &journal()?).map(Times::Jacobian)
                }
                // A certificate holds for the energy and the temperature of its frames.
                Some(Times::Jacobian(Certificate { route, .. })) if is_reweighted && outside.is_some() => {
                    Ok(Times::Jacobian(Certificate::unmeasured(route)))
                }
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
        Ok((folder, record, totals))
    }
}
