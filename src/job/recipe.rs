//! The settings of one stage of training, as a TOML file gives them.

use crate::autograd::OptimiserSettings;
use crate::error::require;
use crate::model::{MAX_STEPS, Role};
use crate::nets::Architecture;
use crate::target::System;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::path::Path;

const MAX_BATCH: usize = 1 << 20;
const MAX_TRAINING_STEPS: u64 = 1 << 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub system: String,
    /// In kelvin; the system's own if absent.
    pub temperature: Option<f64>,
    #[serde(default)]
    pub seed: u64,
    /// How many frames HMC makes to train on, unless a file gives them.
    #[serde(default = "default_frames")]
    pub frames: usize,
    pub steps: u64,
    #[serde(default = "default_batch")]
    pub batch: usize,
    pub loss: LossSettings,
    /// If absent, that of the network that training starts from.
    pub network: Option<Architecture>,
    #[serde(default)]
    pub optimiser: OptimiserSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum LossSettings {
    Denoiser {},
    Bctm {
        #[serde(default = "default_side_weight")]
        denoising_weight: f64,
    },
    Finished {
        jumps: usize,
        /// The jumps are even in `asinh(φ/(knee·σ))`.
        #[serde(default = "default_knee")]
        knee: f64,
        #[serde(default = "default_side_weight")]
        backward_weight: f64,
    },
}

fn default_frames() -> usize {
    200_000
}

fn default_batch() -> usize {
    128
}

fn default_side_weight() -> f64 {
    0.1
}

fn default_knee() -> f64 {
    2.0
}

impl LossSettings {
    pub fn bctm() -> Self {
        Self::Bctm { denoising_weight: default_side_weight() }
    }

    pub fn finished(jumps: usize) -> Self {
        Self::Finished { jumps, knee: default_knee(), backward_weight: default_side_weight() }
    }

    /// The network that this loss trains.
    pub fn role(self) -> Role {
        match self {
            Self::Denoiser {} => Role::Denoiser,
            Self::Bctm { .. } => Role::Bctm,
            Self::Finished { .. } => Role::Finished,
        }
    }
}

impl Recipe {
    pub fn load(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(Error::io(path))?;
        let recipe: Self =
            toml::from_str(&text).map_err(|problem| Error::file(path, problem.to_string().trim_end()))?;
        recipe.validate().map_err(|problem| Error::file(path, problem))?;
        Ok(recipe)
    }

    pub fn system(&self) -> Result<System> {
        super::system(&self.system, self.temperature)
    }

    pub fn validate(&self) -> Result<()> {
        let Self { steps, batch, frames, .. } = *self;
        self.system()?;
        require!(
            (1..=MAX_TRAINING_STEPS).contains(&steps),
            "`steps` is {steps}, but must be from 1 to {MAX_TRAINING_STEPS}"
        );
        require!((1..=MAX_BATCH).contains(&batch), "`batch` is {batch}, but must be from 1 to {MAX_BATCH}");
        require!(
            frames >= super::MIN_FRAMES,
            "`frames` is {frames}, but must be at least {}",
            super::MIN_FRAMES
        );
        let weight = match self.loss {
            LossSettings::Denoiser {} => None,
            LossSettings::Bctm { denoising_weight } => Some(("denoising_weight", denoising_weight)),
            LossSettings::Finished { jumps, knee, backward_weight } => {
                require!(
                    (1..=MAX_STEPS).contains(&jumps),
                    "`jumps` is {jumps}, but must be from 1 to {MAX_STEPS}"
                );
                require!((0.01..=1e6).contains(&knee), "`knee` is {knee}, but must be from 0.01 to 1e6");
                Some(("backward_weight", backward_weight))
            }
        };
        if let Some((name, weight)) = weight {
            require!(
                weight >= 0.0 && weight.is_finite(),
                "`{name}` is {weight}, but must be zero or a positive number"
            );
        }
        self.network.map_or(Ok(()), Architecture::validate)?;
        self.optimiser.validate()
    }
}
