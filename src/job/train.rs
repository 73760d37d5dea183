//! One stage of training, from a recipe to a model.

use super::{Job, LossSettings, Recipe};
use crate::backend::{Backend, Precision};
use crate::error::require;
use crate::model::{Model, Role, Route, Trained};
use crate::nets::Egnn;
use crate::target::System;
use crate::train::{Bctm, Data, Denoising, Finish, Objective, Report, Trainer};
use crate::{Error, Result, io};
use half::f16;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Fourth-order steps in which the teacher crosses all times while a network is finished.
const TEACHER_STEPS: usize = 8;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);

/// Where training starts, besides its recipe.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A model to add to.
    pub from: Option<Model>,
    /// A file of training frames, in place of HMC.
    pub data: Option<PathBuf>,
}

/// Where a stage keeps what it has reached so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Records<'a> {
    pub checkpoint: Option<&'a Path>,
    pub log: Option<&'a Path>,
}

impl Records<'_> {
    fn write(self, model: &Model, log: &str) -> Result<()> {
        self.checkpoint.map_or(Ok(()), |path| io::replace(path, |file| model.write(file)))?;
        self.log.map_or(Ok(()), |path| io::replace(path, |file| file.write_all(log.as_bytes())))
    }
}

impl<B: Backend> Job<'_, B> {
    /// Trains one network into the new folder `out`, which gets `model.safetensors` and `loss.csv`.
    pub fn train(&self, recipe: &Recipe, sources: Sources, out: &Path) -> Result<Model> {
        recipe.validate()?;
        let role = recipe.loss.role();
        match &sources.from {
            Some(model) if role != Role::Denoiser => drop(model.trained(Role::Denoiser)?),
            from => require!(
                from.is_some() || role == Role::Denoiser,
                "a {role} network is distilled from a denoiser: name a model that has one with --from"
            ),
        }
        super::check_folder(out)?;
        let (mut model, data) = self.prepare(recipe.system()?, sources, recipe.frames, recipe.seed)?;
        let (checkpoint, log) = (out.join("checkpoint.safetensors"), out.join("loss.csv"));
        self.train_stage(
            &mut model,
            &data,
            recipe,
            Records { checkpoint: Some(&checkpoint), log: Some(&log) },
        )?;
        super::save_in_place_of(&model, &out.join("model.safetensors"), &checkpoint)?;
        Ok(model)
    }

    /// The model to add networks to, and the training frames.
    pub(super) fn prepare(
        &self,
        system: System,
        sources: Sources,
        frames: usize,
        seed: u64,
    ) -> Result<(Model, Data<B>)> {
        if let Some(System { name, temperature, .. }) =
            sources.from.as_ref().map(|model| &model.system).filter(|other| **other != system)
        {
            return Err(Error::Invalid(format!(
                "the model to start from is of {name} at {temperature} K, but this run is of {} at {} K",
                system.name, system.temperature
            )));
        }
        let frames = match &sources.data {
            Some(path) => super::read_training_frames(&system, path)?,
            None => super::mcmc(&system, frames, seed, self.progress)?.frames,
        };
        let model = sources.from.map_or_else(|| Model::untrained(system, &frames), Ok)?;
        let data = Data::new(self.backend, &model, &frames)?;
        Ok((model, data))
    }

    pub(super) fn train_stage(
        &self,
        model: &mut Model,
        data: &Data<B>,
        recipe: &Recipe,
        records: Records,
    ) -> Result<()> {
        let (role, started) = (recipe.loss.role(), Instant::now());
        // The latest network up to this role, if it has the shape asked for.
        let earlier = model.networks.range(..=role).next_back().map(|(_, trained)| trained);
        let architecture = recipe.network.or(earlier.map(|trained| trained.architecture)).unwrap_or_default();
        let egnn = Egnn::new(architecture, &model.topology)?;
        self.check_device(&egnn)?;
        let start = match earlier.filter(|trained| trained.architecture == architecture) {
            Some(trained) => trained.widened(),
            None => egnn.initial_parameters(recipe.seed),
        };
        let (objective, route) = self.objective(model, recipe.loss)?;
        let with_network = |step: u64, parameters: &[f16]| {
            let (mut model, settings) =
                (model.clone(), serde_json::json!({ "recipe": recipe, "steps_done": step }));
            model.set_network(
                role,
                Trained { architecture, route: route.clone(), parameters: parameters.to_vec() },
            );
            model.history.push(self.stage(settings, started));
            model
        };

        self.progress.begin(&format!("training the {role} network"), recipe.steps);
        let mut log = String::from("step,seconds,loss,gradient_norm,learning_rate\n");
        let (mut done, mut latest, mut saved) = (0, Vec::new(), started);
        let Recipe { optimiser, steps, batch, seed, .. } = *recipe;
        let trainer =
            Trainer { backend: self.backend, data, objective: &*objective, optimiser, steps, batch, seed };
        let outcome = trainer.run(egnn, &start, |report| {
            let Report { step, loss, gradient_norm, learning_rate, parameters } = report;
            self.progress.advance(step - done);
            (done, latest) = (step, parameters);
            let seconds = started.elapsed().as_secs_f64();
            log += &format!("{step},{seconds:.2},{loss:.6e},{gradient_norm:.4e},{learning_rate:.4e}\n");
            if saved.elapsed() > CHECKPOINT_INTERVAL {
                records.write(&with_network(done, &latest), &log)?;
                saved = Instant::now();
            }
            Ok(())
        });
        if done > 0 {
            *model = with_network(done, &latest);
            records.write(model, &log)?;
        }
        match (outcome, records.checkpoint) {
            (Err(Error::Diverged(cause)), Some(path)) if path.exists() => Err(Error::Diverged(format!(
                "{cause}. The last good model is {}, which --from takes",
                path.display()
            ))),
            (outcome, _) => outcome,
        }
    }

    /// The loss, and the route that it finishes, if any.
    fn objective(
        &self,
        model: &Model,
        loss: LossSettings,
    ) -> Result<(Box<dyn Objective<B> + '_>, Option<Route>)> {
        let teacher = || model.network(self.backend, Role::Denoiser, Precision::Fast);
        Ok(match loss {
            LossSettings::Denoiser {} => (Box::new(Denoising { weight: 1.0 }), None),
            LossSettings::Bctm { denoising_weight: weight } => {
                (Box::new(Bctm { teacher: teacher()?, denoising: Denoising { weight } }), None)
            }
            LossSettings::Finished { jumps, knee, backward_weight } => {
                let route = Route { network: Role::Finished, angles: model.scaling.clock(knee).grid(jumps) };
                let teacher_steps = TEACHER_STEPS.div_ceil(jumps);
                (
                    Box::new(Finish {
                        teacher: teacher()?,
                        route: route.clone(),
                        teacher_steps,
                        backward_weight,
                    }),
                    Some(route),
                )
            }
        })
    }
}
