//! From a system to a tuned model: data, denoiser, BCTM, finish and tuning.

use super::train::Records;
use super::{Job, LossSettings, Recipe, Sources, Tuning};
use crate::autograd::OptimiserSettings;
use crate::backend::Backend;
use crate::error::require;
use crate::model::{Model, Role};
use crate::nets::Architecture;
use crate::target::{System, Target};
use crate::train::Data;
use crate::{Error, Result, io};
use std::path::Path;
use std::time::Instant;

const MAX_MINUTES: f64 = 525_600.0;
/// Degrees of freedom in all the frames that a small system is tuned with.
const TUNING_FREEDOMS: usize = 240_000;

#[derive(Clone, Copy, Debug)]
pub struct Fitting {
    /// About how long to train. Without it, the step counts depend on the system alone.
    pub minutes: Option<f64>,
    pub seed: u64,
}

/// The three stages, at a size and length that grow with the degrees of freedom.
fn plan(system: &System, seed: u64) -> [Recipe; 3] {
    let freedoms = system.space().freedoms();
    let network = if freedoms <= 6 {
        Architecture { width: 32, layers: 3, attention: false }
    } else {
        Architecture::default()
    };
    let stage = |loss, steps: usize, learning_rate| Recipe {
        system: system.name.clone(),
        temperature: Some(system.temperature),
        seed,
        frames: 200_000,
        steps: (steps * freedoms.min(24)) as u64,
        batch: 128,
        loss,
        network: Some(network),
        optimiser: OptimiserSettings { learning_rate, ..Default::default() },
    };
    let jumps = (freedoms / 4 + 3).min(12);
    [
        stage(LossSettings::Denoiser {}, 3000, 3e-3),
        stage(LossSettings::bctm(), 500, 2e-3),
        stage(LossSettings::finished(jumps), 1500, 2e-3),
    ]
}

impl<B: Backend> Job<'_, B> {
    /// Writes the model to the new file `out`. Until then, `out.checkpoint` holds the work so far.
    pub fn fit(&self, system: System, fitting: Fitting, sources: Sources, out: &Path) -> Result<Model> {
        let Fitting { minutes, seed } = fitting;
        require!(
            minutes.is_none_or(|minutes| minutes > 0.0 && minutes <= MAX_MINUTES),
            "--minutes must be above 0 and at most {MAX_MINUTES}"
        );
        let checkpoint = out.with_added_extension("checkpoint");
        io::check_free(out)?;
        if checkpoint.exists() {
            let advice = "this is the work of an unfinished fit; give it to --from, with another --out";
            return Err(Error::file(&checkpoint, advice));
        }
        let mut recipes = plan(&system, seed);
        let (mut model, data) = self.prepare(system, sources, recipes[0].frames, seed)?;
        // A model to start from keeps its denoiser's shape.
        if let Some(trained) = model.networks.get(&Role::Denoiser) {
            recipes.iter_mut().for_each(|recipe| recipe.network = Some(trained.architecture));
        }
        if let Some(minutes) = minutes {
            let stretch = 60.0 * minutes / self.estimate_seconds(&model, &data, &recipes)?;
            recipes
                .iter_mut()
                .for_each(|recipe| recipe.steps = (recipe.steps as f64 * stretch).ceil() as u64);
        }
        for recipe in &recipes {
            self.train_stage(
                &mut model,
                &data,
                recipe,
                Records { checkpoint: Some(&checkpoint), log: None },
            )?;
        }
        // More frames tell a good route from a bad one more surely, and small systems can afford them.
        let frames = Tuning::default().frames.max(TUNING_FREEDOMS / model.system.space().freedoms());
        self.tune(&mut model, Tuning { seed, frames, ..Tuning::default() })?;
        super::save_in_place_of(&model, out, &checkpoint)?;
        Ok(model)
    }

    /// Times a few steps of each stage on a copy of the model.
    fn estimate_seconds(&self, model: &Model, data: &Data<B>, recipes: &[Recipe]) -> Result<f64> {
        const TRIAL_STEPS: u64 = 20;
        self.progress.begin("timing the stages", recipes.len() as u64);
        let (quiet, mut model, mut seconds) =
            (Job { backend: self.backend, progress: &() }, model.clone(), 0.0);
        for recipe in recipes {
            // A rate this low cannot diverge, and the difference leaves out the work before the first step.
            let optimiser = OptimiserSettings { learning_rate: 1e-5, ..recipe.optimiser };
            let mut time = |steps| -> Result<f64> {
                let started = Instant::now();
                quiet.train_stage(
                    &mut model,
                    data,
                    &Recipe { steps, optimiser, ..recipe.clone() },
                    Records::default(),
                )?;
                Ok(started.elapsed().as_secs_f64())
            };
            let (short, long) = (time(1)?, time(1 + TRIAL_STEPS)?);
            seconds += (long - short).max(0.1 * long) * recipe.steps as f64 / TRIAL_STEPS as f64;
            self.progress.advance(1);
        }
        Ok(seconds)
    }
}
