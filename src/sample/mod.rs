//! The three ways to draw weighted samples, and the tuning of their times.

mod bridge;
mod certify;
mod chain;
mod ddpm;
mod inverse;
mod jacobian;
mod markov;
mod rounding;
mod route_search;

pub use bridge::{BridgeTuning, bridge};
pub use certify::{certify, unreachable};
pub use ddpm::ddpm;
pub use jacobian::{Jacobian, Test};
pub use markov::Markov;
pub use rounding::Rounding;
pub use route_search::RouteSearch;

use crate::Result;
use crate::backend::{Backend, spread, tiles};
use crate::model::Model;
use crate::stats::WeightedStats;
use crate::target::Target;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Deterministic steps, weighted by their Jacobians
    #[default]
    Jacobian,
    /// BCTM jumps with noise between them
    Bridge,
    /// Many noisy denoiser steps
    Ddpm,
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

pub trait Sampler<B: Backend>: Sync {
    /// How many samples one call of [`Self::propose`] should draw.
    fn tile(&self) -> usize;

    /// A sample depends on the seed and its index alone.
    fn propose(&self, seed: u64, indices: Range<u64>) -> Result<Proposed>;
}

/// Weighted samples in the system's units.
#[derive(Clone, Debug, Default)]
pub struct Samples {
    pub positions: Vec<f32>,
    /// Raw: their mean weight estimates Z. −∞ stands for weight zero.
    pub log_weights: Vec<f64>,
    /// Of the positions as they are stored.
    pub energies: Vec<f64>,
    pub squared_norms: Vec<f64>,
    pub evaluations: u64,
}

impl Samples {
    /// The names of the values that [`Self::add_to`] gives.
    pub const OBSERVABLES: [&str; 2] = ["energy", "squared_norm"];

    /// Draws the samples with these indices, on all threads or on the GPU.
    pub fn draw<B: Backend>(
        sampler: &dyn Sampler<B>,
        model: &Model,
        seed: u64,
        indices: Range<u64>,
    ) -> Result<Self> {
        let mut samples = Self::default();
        for part in spread::<B, _, _>(tiles::<B>(indices, sampler.tile()), |tile| {
            sampler.propose(seed, tile).map(|tile| Self::weigh(tile, model))
        }) {
            let part = part?;
            samples.positions.extend(part.positions);
            samples.log_weights.extend(part.log_weights);
            samples.energies.extend(part.energies);
            samples.squared_norms.extend(part.squared_norms);
            samples.evaluations += part.evaluations;
        }
        Ok(samples)
    }

    fn weigh(Proposed { frames, log_factors, evaluations }: Proposed, model: &Model) -> Self {
        const BLOCK: usize = 1024;
        let (system, space, length) = (&model.system, model.system.space(), model.scaling.length);
        let positions: Vec<f32> = frames.iter().map(|&x| (f64::from(x) * length) as f32).collect();
        let frames: Vec<f64> = positions.iter().map(|&x| x.into()).collect();
        let mut energies = vec![0.0; log_factors.len()];
        let blocks = energies.par_chunks_mut(BLOCK).zip(frames.par_chunks(BLOCK * space.coordinates()));
        blocks.for_each(|(energies, frames)| system.evaluate(frames, energies, None));

        let (log_volume, thermal_energy) = (space.freedoms() as f64 * length.ln(), system.thermal_energy());
        let log_weights = log_factors.iter().zip(&energies).map(|(log_factor, energy)| {
            let log_weight = log_factor + (log_volume - energy / thermal_energy);
            // A frame that is not finite lies outside the target.
            if log_weight.is_nan() { f64::NEG_INFINITY } else { log_weight }
        });
        let squared_norms =
            frames.chunks_exact(space.coordinates()).map(|frame| frame.iter().map(|x| x * x).sum());
        Self {
            positions,
            log_weights: log_weights.collect(),
            squared_norms: squared_norms.collect(),
            energies,
            evaluations,
        }
    }

    pub fn add_to(&self, stats: &mut WeightedStats) {
        for ((&log_weight, &energy), &norm) in
            self.log_weights.iter().zip(&self.energies).zip(&self.squared_norms)
        {
            stats.push(log_weight, &[energy, norm]);
        }
    }

    pub fn stats(&self) -> WeightedStats {
        let mut stats = WeightedStats::new(Self::OBSERVABLES.len(), self.log_weights.len() as u64);
        self.add_to(&mut stats);
        stats
    }
}
