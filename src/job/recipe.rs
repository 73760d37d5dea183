//! The settings of one stage of training, as a TOML file gives them.

use super::LossSettings;
use crate::autograd::OptimiserSettings;
use crate::error::require;
use crate::import::{self, Overrides};
use crate::io::text::read_toml;
use crate::nets::{Architecture, Kind};
use crate::target::System;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::path::Path;

const MAX_BATCH: usize = 1 << 20;
const MAX_TRAINING_STEPS: u64 = 1 << 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// If absent, the frames of a file are all that is known.
    pub system: Option<String>,
    /// The system's own if absent.
    pub temperature: Option<f64>,
    #[serde(default)]
    pub seed: u64,
    /// How many frames are drawn to train on, unless a file gives them.
    #[serde(default = "default_frames")]
    pub frames: usize,
    /// The most of those that HMC keeps for each independent one.
    #[serde(default = "default_density")]
    pub density: usize,
    /// Whether training uses the system's forces besides the frames.
    #[serde(default = "default_forces")]
    pub forces: bool,
    pub steps: u64,
    #[serde(default = "default_batch")]
    pub batch: usize,
    pub loss: LossSettings,
    /// If absent, that of the network that training starts from.
    pub network: Option<NetworkSettings>,
    #[serde(default)]
    pub optimiser: OptimiserSettings,
}

/// What is absent is as in the network that training starts from, or else the default of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkSettings {
    pub kind: Option<Kind>,
    pub width: Option<usize>,
    pub layers: Option<usize>,
    pub attention: Option<bool>,
}

impl NetworkSettings {
    pub fn architecture(self, inherited: Architecture) -> Architecture {
        let Architecture { kind, width, layers, attention } =
            self.kind.filter(|&kind| kind != inherited.kind).map_or(inherited, Architecture::of);
        Architecture {
            kind,
            width: self.width.unwrap_or(width),
            layers: self.layers.unwrap_or(layers),
            attention: self.attention.unwrap_or(attention),
        }
    }
}

impl From<Architecture> for NetworkSettings {
    fn from(Architecture { kind, width, layers, attention }: Architecture) -> Self {
        Self { kind: Some(kind), width: Some(width), layers: Some(layers), attention: Some(attention) }
    }
}

fn default_frames() -> usize {
    200_000
}

fn default_density() -> usize {
    1
}

fn default_batch() -> usize {
    128
}

fn default_forces() -> bool {
    true
}

impl Recipe {
    pub fn load(path: &Path) -> Result<Self> {
        let mut recipe: Self = read_toml(path)?;
        // A system's file lies beside the recipe.
        if let Some(name) = recipe.system.as_mut().filter(|name| import::is_system_file(name.as_ref())) {
            *name = path.parent().unwrap_or(path).join(&name).to_string_lossy().into();
        }
        recipe.validate().map_err(|problem| Error::file(path, problem))?;
        Ok(recipe)
    }

    pub fn system(&self) -> Result<Option<System>> {
        require!(self.system.is_some() || self.temperature.is_none(), "a `temperature` needs a `system`");
        self.system
            .as_ref()
            .map(|name| {
                super::open_system(
                    name.as_ref(),
                    Overrides { temperature: self.temperature, ..Overrides::default() },
                )
            })
            .transpose()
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
        require!(self.density >= 1, "`density` must be at least 1");
        self.loss.validate()?;
        if let Some(architecture) =
            self.network.map(|settings| settings.architecture(Architecture::of(Kind::Egnn)))
        {
            require!(
                architecture.kind != Kind::Exact,
                "`kind` is exact, which cannot be trained; use egnn or mlp"
            );
            architecture.validate()?;
        }
        self.optimiser.validate()
    }
}
