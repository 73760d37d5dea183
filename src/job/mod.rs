//! Whole jobs, from settings to files: what the commands do.

mod fit;
mod frames;
mod recipe;
mod sample;
mod setting;
mod shipped;
mod train;
mod tune;

pub use fit::Fitting;
pub use frames::{MIN_FRAMES, mcmc};
pub use recipe::{LossSettings, Recipe};
pub use sample::{Sampling, Summary};
pub use shipped::open_model;
pub use train::Sources;
pub use tune::Tuning;

use crate::backend::check::{self, Case};
use crate::backend::{Backend, cpu::Cpu};
use crate::model::{Model, Stage};
use crate::nets::Egnn;
use crate::target::System;
use crate::{Error, Progress, Result, io};
use frames::read_training_frames;
use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

/// A device to work on and a listener. CPU work runs on the current rayon pool.
pub struct Job<'a, B: Backend> {
    pub backend: &'a B,
    pub progress: &'a dyn Progress,
}

impl<B: Backend> Job<'_, B> {
    /// Stops a job unless its GPU agrees with the CPU on every operation, at the network's sizes.
    fn check_device(&self, egnn: &Egnn) -> Result<()> {
        let case =
            Case::small(egnn.topology.graph.space, egnn.architecture.width, egnn.architecture.attention);
        if B::SINGLE_CORE { Ok(()) } else { check::verify(&Cpu::default(), self.backend, case) }
    }

    fn check_device_for(&self, model: &Model) -> Result<()> {
        let mut egnns = model.networks.keys().map(|&role| model.egnn(role)).collect::<Result<Vec<_>>>()?;
        egnns.dedup_by_key(|egnn| egnn.architecture);
        egnns.iter().try_for_each(|egnn| self.check_device(egnn))
    }

    fn stage(&self, settings: serde_json::Value, started: Instant) -> Stage {
        Stage {
            settings,
            device: self.backend.description(),
            threads: rayon::current_num_threads(),
            seconds: started.elapsed().as_secs_f64(),
        }
    }
}

/// A built-in system, at its own temperature unless one is given.
pub fn system(name: &str, kelvin: Option<f64>) -> Result<System> {
    kelvin.into_iter().try_fold(System::builtin(name)?, System::with_temperature)
}

/// Refuses an output folder that holds anything or cannot be written.
fn check_folder(folder: &Path) -> Result<()> {
    let names: Vec<_> = std::fs::create_dir_all(folder)
        .and_then(|()| std::fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect())
        .map_err(Error::io(folder))?;
    let is_partial = |name: &&OsString| name.as_encoded_bytes().ends_with(b".partial");
    let problem = match (names.iter().find(|name| !is_partial(name)), names.first()) {
        (_, None) => return io::check_free(&folder.join("summary.json")),
        (Some(name), _) => format!("another run or other files, such as {}", name.display()),
        (None, Some(name)) => {
            format!("hidden files of a run that is under way or was interrupted, such as {}", name.display())
        }
    };
    Err(Error::file(folder, format!("this folder holds {problem}; name a new or empty one with --out")))
}

/// Saves a finished model, and only then removes the checkpoint that it outdates.
fn save_in_place_of(model: &Model, path: &Path, checkpoint: &Path) -> Result<()> {
    model.save(path)?;
    std::fs::remove_file(checkpoint).map_err(Error::io(checkpoint))
}
