//! The three ways to draw weighted samples, and the tuning of their times.

mod bridge;
mod certify;
mod chain;
mod ddpm;
mod inverse;
mod jacobian;
mod markov;
mod route_search;

pub use bridge::{BridgeTuning, bridge};
pub use certify::{certify, unreachable};
pub use ddpm::ddpm;
pub use jacobian::{Jacobian, Test};
pub use markov::Markov;
pub use route_search::RouteSearch;

use crate::Result;
use crate::backend::{Backend, spread};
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
        let tile = sampler.tile() as u64;
        let tiles = indices.clone().step_by(tile as usize).map(|first| first..indices.end.min(first + tile));
        let (mut samples, length) = (Self::default(), model.scaling.length);
        for proposed in spread::<B, _, _>(tiles.collect(), |tile| sampler.propose(seed, tile)) {
            let proposed = proposed?;
            samples.positions.extend(proposed.frames.iter().map(|&x| (f64::from(x) * length) as f32));
            samples.log_weights.extend(proposed.log_factors);
            samples.evaluations += proposed.evaluations;
        }

        const BLOCK: usize = 256;
        let (system, space) = (&model.system, model.system.space());
        samples.energies = vec![0.0; samples.log_weights.len()];
        samples.squared_norms = samples.energies.clone();
        let outputs = samples.energies.par_chunks_mut(BLOCK).zip(samples.squared_norms.par_chunks_mut(BLOCK));
        outputs.zip(samples.positions.par_chunks(BLOCK * space.coordinates())).for_each(
            |((energies, norms), positions)| {
                let frames: Vec<f64> = positions.iter().map(|&x| x.into()).collect();
                system.evaluate(&frames, energies, None);
                for (norm, frame) in norms.iter_mut().zip(frames.chunks_exact(space.coordinates())) {
                    *norm = frame.iter().map(|x| x * x).sum();
                }
            },
        );
        let (log_volume, thermal_energy) = (space.freedoms() as f64 * length.ln(), system.thermal_energy());
        for (log_weight, energy) in samples.log_weights.iter_mut().zip(&samples.energies) {
            *log_weight += log_volume - energy / thermal_energy;
            // A frame that is not finite lies outside the target.
            if log_weight.is_nan() {
                *log_weight = f64::NEG_INFINITY;
            }
        }
        Ok(samples)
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
