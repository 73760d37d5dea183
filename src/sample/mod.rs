//! The three ways to draw weighted samples, the tuning of their times, and samplers without weights.

mod bridge;
mod bridge_tuning;
mod certify;
mod chain;
mod ddpm;
mod ddpm_tuning;
mod generate;
mod inverse;
mod jacobian;
mod likelihood;
mod markov;
mod observables;
mod profile;
mod rounding;
mod route_search;

pub use bridge::bridge;
pub use bridge_tuning::{BridgeSettings, BridgeTuning, Criterion, Search};
pub use certify::{certify, certify_reach};
pub use ddpm::ddpm;
pub use ddpm_tuning::tune_ddpm;
pub use generate::{Generator, Scheme};
pub use jacobian::{Jacobian, Test};
pub use likelihood::{log_likelihoods, out_of_reach};
pub use markov::Markov;
pub use observables::{OBSERVABLES, OBSERVED, Observed, WALL, energy_variance, observe, observe_frame};
pub use profile::{Quantity, profile};
pub use rounding::Rounding;
pub use route_search::RouteSearch;

use crate::backend::{Backend, spread, tiles, workers};
use crate::io::{Journal, Parts};
use crate::model::{Ability, Model};
use crate::stats::WeightedStats;
use crate::target::{Isomer, System, energies};
use crate::{Progress, Result};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// How samples are drawn and weighted. Its name in lower case parses into it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Deterministic steps, weighted by their Jacobians
    #[default]
    Jacobian,
    /// Jumps with noise between them
    Bridge,
    /// Many noisy denoiser steps
    Ddpm,
}

impl Method {
    pub(crate) fn ability(self) -> Ability {
        match self {
            Self::Jacobian => Ability::Invertible,
            Self::Bridge => Ability::Bridging,
            Self::Ddpm => Ability::Velocity,
        }
    }
}

impl std::str::FromStr for Method {
    type Err = crate::Error;

    fn from_str(name: &str) -> Result<Self> {
        crate::error::by_name("method", name)
    }
}

impl std::fmt::Display for Method {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Samples before the target has seen them.
#[derive(Default)]
pub struct Proposed {
    /// In scaled units.
    pub frames: Vec<f32>,
    /// What each log-weight holds besides `log π̄(x)`.
    pub log_factors: Vec<f64>,
    /// Network evaluations, over all samples. One that carries tangents counts once.
    pub evaluations: u64,
}

impl Proposed {
    /// A network draws a molecule and its mirror image alike. This turns the one into the other, which so counts half,
    /// and gives other isomers no weight.
    pub fn folded(mut self, system: &System) -> Self {
        let Some(isomer) = system.isomer() else { return self };
        for (frame, log_factor) in
            self.frames.chunks_exact_mut(system.space().coordinates()).zip(&mut self.log_factors)
        {
            isomer.fold(frame);
            *log_factor -= if isomer.holds(frame) { log_images(system) } else { f64::INFINITY };
        }
        self
    }
}

/// Of the frames that are folded into one.
fn log_images(system: &System) -> f64 {
    if system.isomer().is_some_and(Isomer::is_handed) { std::f64::consts::LN_2 } else { 0.0 }
}

pub trait Sampler<B: Backend>: Send + Sync {
    /// How many samples one call of [`Self::propose`] should draw.
    fn tile(&self) -> usize;

    /// A sample depends on the seed and its index alone.
    fn propose(&self, seed: u64, indices: Range<u64>) -> Result<Proposed>;
}

/// What turns a proposal and its energy into a weight.
#[derive(Clone, Copy)]
pub struct Scales {
    thermal_energy: f64,
    log_volume: f64,
}

impl Scales {
    pub fn of(model: &Model) -> Self {
        Self { thermal_energy: model.system.thermal_energy(), log_volume: model.log_volume() }
    }

    pub fn log_weight(self, log_factor: f64, energy: f64) -> f64 {
        // A frame that is not finite lies outside the target, and `max` drops its NaN.
        (log_factor + (self.log_volume - energy / self.thermal_energy)).max(f64::NEG_INFINITY)
    }
}

/// Samples in the system's units.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    pub positions: Vec<f32>,
    /// Raw: their mean weight estimates Z. −∞ stands for weight zero.
    pub log_weights: Vec<f64>,
    /// Of the positions as they are stored.
    pub observed: Vec<Observed>,
    pub evaluations: u64,
}

impl Samples {
    /// Draws and weighs the samples with these indices, on all threads or on the GPU.
    pub fn draw<B: Backend>(
        sampler: &dyn Sampler<B>,
        model: &Model,
        seed: u64,
        indices: Range<u64>,
    ) -> Result<Self> {
        Self::draw_unweighted(sampler, model, seed, indices)?.weighed(model)
    }

    /// The same, with the target left out of the log-weights.
    pub fn draw_unweighted<B: Backend>(
        sampler: &dyn Sampler<B>,
        model: &Model,
        seed: u64,
        indices: Range<u64>,
    ) -> Result<Self> {
        let draw = |tile| Self::draw_tile(sampler, model, seed, tile);
        spread::<B, _, _>(tiles::<B>(indices, sampler.tile()), draw).into_iter().collect()
    }

    /// The same, for at most one tile and on this thread.
    pub fn draw_tile<B: Backend>(
        sampler: &dyn Sampler<B>,
        model: &Model,
        seed: u64,
        indices: Range<u64>,
    ) -> Result<Self> {
        let Proposed { frames, log_factors, evaluations } =
            sampler.propose(seed, indices)?.folded(&model.system);
        let positions = model.unscaled(&frames);
        let observed = observe(&model.system, &positions.iter().map(|&x| x.into()).collect::<Vec<_>>());
        Ok(Self { positions, log_weights: log_factors, observed, evaluations })
    }

    /// Puts the target into the log-weights.
    pub fn weighed(mut self, model: &Model) -> Result<Self> {
        let scales = model.system.target().map(|_| Scales::of(model))?;
        for (log_weight, &[energy, ..]) in self.log_weights.iter_mut().zip(&self.observed) {
            *log_weight = scales.log_weight(*log_weight, energy);
        }
        Ok(self)
    }

    /// Leaves the log-weights as they would be at an energy of zero.
    pub fn weighed_at_zero(mut self, model: &Model) -> Self {
        let scales = Scales::of(model);
        self.log_weights.iter_mut().for_each(|log_weight| *log_weight = scales.log_weight(*log_weight, 0.0));
        self
    }

    pub fn energies(&self) -> Vec<f64> {
        self.observed.iter().map(|[energy, ..]| *energy).collect()
    }

    pub fn stats(&self) -> WeightedStats {
        let mut stats = WeightedStats::new(OBSERVED, self.log_weights.len() as u64);
        self.log_weights
            .iter()
            .zip(&self.observed)
            .for_each(|(&log_weight, observed)| stats.push(log_weight, observed));
        stats
    }
}

impl FromIterator<Self> for Samples {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let append = |mut all: Self, part: Self| {
            all.positions.extend(part.positions);
            all.log_weights.extend(part.log_weights);
            all.observed.extend(part.observed);
            all.evaluations += part.evaluations;
            all
        };
        parts.into_iter().reduce(append).unwrap_or_default()
    }
}

/// Work on `samples`, in parts that give every thread a tile or more.
fn parts<B: Backend>(samples: Range<u64>, tile: usize) -> Parts {
    Parts::new(samples, tile * workers::<B>())
}

/// The log-weights of the samples with these indices, in which progress comes, and their network evaluations.
fn log_weights<B: Backend>(
    sampler: &dyn Sampler<B>,
    model: &Model,
    (seed, indices): (u64, Range<u64>),
    journal: &Journal,
) -> Result<(Vec<f64>, u64)> {
    let (mut parts, mut all) = (parts::<B>(indices, sampler.tile()), (Vec::new(), 0));
    let draw =
        |part| Samples::draw(sampler, model, seed, part).map(|drawn| (drawn.log_weights, drawn.evaluations));
    while let Some((log_weights, evaluations)) = journal.part("weights", &mut parts, draw)? {
        journal.advance(log_weights.len() as u64);
        all.0.extend(log_weights);
        all.1 += evaluations;
    }
    Ok(all)
}

/// `log π̄` at centred frames.
pub fn log_densities(model: &Model, frames: &[f64]) -> Result<Vec<f64>> {
    let target = model.system.target()?;
    Ok(energies(target, frames).into_iter().map(|energy| -energy / target.thermal_energy()).collect())
}

pub fn log_mean_exp(values: &[f64]) -> f64 {
    let largest = values.iter().copied().fold(f64::MIN, f64::max);
    largest + (values.iter().map(|x| (x - largest).exp()).sum::<f64>() / values.len() as f64).ln()
}
