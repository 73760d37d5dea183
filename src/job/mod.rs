//! Whole jobs, from settings to files: what the commands do.

mod adapt;
mod awaiting;
mod budget;
mod corpus;
mod data;
mod distance;
mod estimates;
mod evaluate;
mod fit;
mod frames;
mod generate;
mod inspect;
mod jump;
mod loss;
mod mcmc;
mod merge;
mod monitor;
mod out;
mod outside;
mod pool;
mod recipe;
mod reweight;
mod run;
mod sample;
mod setting;
mod shipped;
mod stage;
mod train;
mod trajectory;
mod tune;
mod vouch;
mod weigh;

pub use adapt::Adapting;
pub use corpus::Corpus;
pub use data::{read_checked, read_frames, read_kept};
pub use distance::{Distances, wasserstein};
pub use estimates::{Estimates, fault};
pub use evaluate::{Evaluating, Evaluation};
pub use fit::{Fitting, check_minutes};
pub use frames::{Frames, MIN_FRAMES, draw_frames, require_array};
pub use generate::{Generated, Generating, Generation};
pub use inspect::{Contents, inspect};
pub use jump::Jumping;
pub use loss::LossSettings;
pub use mcmc::{Sampled, mcmc, save_points};
pub use merge::merge;
pub use out::Out;
pub use outside::Supply;
pub use recipe::{NetworkSettings, Recipe};
pub use reweight::{Instalment, Standing, reweight};
pub use sample::{Sampling, Summary};
pub use shipped::{open_model, open_system};
pub use train::Sources;
pub use tune::Tuning;
pub use weigh::{Reweighting, weigh};

use crate::backend::check::{self, Case};
use crate::backend::{Backend, Mode, Precision, cpu::Cpu};
use crate::error::require;
use crate::io::{Journal, Worker};
use crate::model::Model;
use crate::nets::Design;
use crate::team::{ALONE, Team};
use crate::{Progress, Result};
use serde::{Serialize, de::DeserializeOwned};

/// A device to work on and a listener. CPU work runs on the current rayon pool.
pub struct Job<'a, B: Backend> {
    pub backend: &'a B,
    pub progress: &'a dyn Progress,
    /// The ranks that share `sample`, `generate`, `train` and `fit`. The leader's result is the job's.
    pub team: &'a Team,
}

impl<'a, B: Backend> Job<'a, B> {
    pub fn alone(backend: &'a B, progress: &'a dyn Progress) -> Self {
        Self { backend, progress, team: &ALONE }
    }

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

    /// Who is at work, for a folder's ledger. It refuses a team of CPUs and GPUs, whose results differ.
    fn worker(&self, precision: Option<Precision>) -> Result<Worker> {
        require!(
            self.team.lead(|| Ok(B::SINGLE_CORE))? == B::SINGLE_CORE,
            "some ranks have a GPU and some have none; give all one kind with --device"
        );
        let (mut device, ranks) = (self.backend.name(), self.team.size());
        device.truncate(device.find(':').filter(|_| ranks > 1).unwrap_or(device.len()));
        Ok(Worker {
            version: env!("CARGO_PKG_VERSION").into(),
            device,
            hardware: self.backend.description(),
            precision,
            ranks,
            threads: rayon::current_num_threads(),
        })
    }

    /// A step of the leader's journal that all ranks compute together.
    fn shared_step<T: Serialize + DeserializeOwned>(
        &self,
        journal: &Journal,
        label: &str,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(value) = self.team.lead(|| journal.recall(label))? {
            return Ok(value);
        }
        let value = compute()?;
        self.team.lead(|| journal.keep(label, &value).and_then(|()| journal.sync()).map(|()| value))
    }
}
