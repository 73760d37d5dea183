//! Whole jobs, from settings to files: what the commands do.

mod distance;
mod evaluate;
mod fit;
mod frames;
mod generate;
mod jump;
mod loss;
mod monitor;
mod recipe;
mod run;
mod sample;
mod setting;
mod shipped;
mod train;
mod tune;
mod weigh;

pub use distance::{Distances, wasserstein};
pub use evaluate::{Evaluating, Evaluation};
pub use fit::Fitting;
pub use frames::{Frames, MIN_FRAMES, draw_frames, mcmc, read_frames, require_array};
pub use generate::{Generated, Generating, Generation};
pub use jump::Jumping;
pub use loss::LossSettings;
pub use recipe::{NetworkSettings, Recipe};
pub use run::Estimates;
pub use sample::{Sampling, Summary};
pub use shipped::{open_model, open_system};
pub use train::Sources;
pub use tune::Tuning;
pub use weigh::{Reweighting, weigh};

use crate::backend::check::{self, Case};
use crate::backend::{Backend, Mode, cpu::Cpu};
use crate::model::{Model, Role, Stage};
use crate::nets::Design;
use crate::target::System;
use crate::{Error, Progress, Result, io};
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
    fn check_device(&self, design: &Design) -> Result<()> {
        let space = design.work(Mode::Forward).space;
        let case = Case::small(space, design.architecture.width, design.architecture.attention);
        if B::SINGLE_CORE { Ok(()) } else { check::verify(&Cpu::default(), self.backend, case) }
    }

    fn check_device_for(&self, model: &Model) -> Result<()> {
        let mut designs =
            model.networks.keys().map(|&role| model.design(role)).collect::<Result<Vec<_>>>()?;
        designs.dedup_by_key(|design| design.architecture);
        designs.iter().try_for_each(|design| self.check_device(design))
    }

    fn stage(&self, network: Option<Role>, settings: serde_json::Value, started: Instant) -> Stage {
        Stage {
            network,
            settings,
            device: self.backend.description(),
            threads: rayon::current_num_threads(),
            seconds: started.elapsed().as_secs_f64(),
        }
    }
}

/// A built-in system, at its own temperature unless one is given.
pub fn system(name: &str, temperature: Option<f64>) -> Result<System> {
    System::builtin(name)?.at(temperature)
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
