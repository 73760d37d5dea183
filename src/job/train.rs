//! One stage of training, from a recipe to a model.

use super::frames::{Purpose, read_training_frames};
use super::monitor::Monitor;
use super::{Job, Recipe, draw_frames};
use crate::backend::Backend;
use crate::error::require;
use crate::model::{Model, Trained};
use crate::nets::{Architecture, Kind};
use crate::target::System;
use crate::train::{Data, Report, Trainer};
use crate::{Error, Result, io};
use half::f16;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Frames kept from training, to measure the samples by. Of a user's file, it is at most a twentieth.
const HELD_OUT: usize = 1000;
const HELD_OUT_SHARE: usize = 20;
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

/// The frames that a model is trained on, and some that it never sees.
pub(super) struct Material<B: Backend> {
    data: Data<B>,
    held_out: Vec<f64>,
}

impl<B: Backend> Job<'_, B> {
    /// Trains one network into the new folder `out`, which gets `model.safetensors` and `loss.csv`.
    pub fn train(&self, recipe: &Recipe, sources: Sources, out: &Path) -> Result<Model> {
        recipe.validate()?;
        recipe.loss.check_start(sources.from.as_ref())?;
        let system = match (recipe.system()?, &sources.data) {
            (Some(system), _) => system,
            (None, Some(path)) => super::frames::system_of(path)?,
            (None, None) => {
                return Err(Error::Invalid(
                    "the recipe names no `system`, so it needs frames from --data".into(),
                ));
            }
        };
        super::check_folder(out)?;
        let (mut model, data) = self.prepare(system, sources, recipe)?;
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
        recipe: &Recipe,
    ) -> Result<(Model, Material<B>)> {
        if let Some(other) = sources.from.as_ref().map(|model| &model.system) {
            require!(*other == system, "the model to start from is of {other}, but this run is of {system}");
        }
        let n = system.space().coordinates();
        let (frames, held_out) = match &sources.data {
            Some(path) => hold_out(&read_training_frames(&system, path)?, n),
            None => {
                let count = recipe.frames.saturating_add(HELD_OUT);
                let mut frames =
                    draw_frames(&system, count, Purpose::Training.seed(recipe.seed), self.progress)?.frames;
                let held_out = frames.split_off(recipe.frames * n);
                (frames, held_out)
            }
        };
        let model = sources.from.map_or_else(|| Model::untrained(system, &frames), Ok)?;
        let data = Data::new(self.backend, &model, &frames, recipe.forces)?;
        Ok((model, Material { data, held_out }))
    }

    pub(super) fn train_stage(
        &self,
        model: &mut Model,
        Material { data, held_out }: &Material<B>,
        recipe: &Recipe,
        records: Records,
    ) -> Result<()> {
        let (role, started) = (recipe.loss.role(), Instant::now());
        let mut earlier =
            recipe.loss.ancestors(model).into_iter().filter_map(|role| model.networks.get(&role));
        let earlier = earlier.find(|trained| trained.architecture.kind != Kind::Exact);
        let usual = Architecture::of(if model.space().is_point() { Kind::Mlp } else { Kind::Egnn });
        let inherited = earlier.map_or(usual, |trained| trained.architecture);
        let architecture = recipe.network.map_or(inherited, |settings| settings.architecture(inherited));
        if earlier.is_some() && architecture != inherited {
            self.progress
                .note("this network has another shape than the model's, so it starts from new weights");
        }
        let design = model.design_of(architecture)?;
        self.check_device(&design)?;
        let start = match earlier.filter(|trained| trained.architecture == architecture) {
            Some(trained) => trained.widened(),
            None => design.initial_parameters(recipe.seed),
        };
        let (objective, route) =
            (recipe.loss.objective(self.backend, model)?, recipe.loss.route(model.scaling));
        let with_network = |step: u64, parameters: &[f16]| {
            let (mut model, settings) =
                (model.clone(), serde_json::json!({ "recipe": recipe, "steps_done": step }));
            model.set_network(
                role,
                Trained { architecture, route: route.clone(), parameters: parameters.to_vec() },
            );
            model.history.push(self.stage(Some(role), settings, started));
            model
        };

        self.progress.begin(&format!("training the {role} network"), recipe.steps);
        let mut log =
            String::from("step,seconds,loss,gradient_norm,learning_rate,wasserstein,energy_wasserstein\n");
        let mut monitor = records.log.map(|_| Monitor::new(held_out, recipe));
        let (mut done, mut latest, mut saved) = (0, Vec::new(), started);
        let Recipe { optimiser, steps, batch, seed, .. } = *recipe;
        let trainer =
            Trainer { backend: self.backend, data, objective: &*objective, optimiser, steps, batch, seed };
        let outcome = trainer.run(design, &start, |report| {
            let Report { step, loss, gradient_norm, learning_rate, parameters } = report;
            self.progress.advance(step - done);
            (done, latest) = (step, parameters);
            let seconds = started.elapsed().as_secs_f64();
            log += &format!("{step},{seconds:.2},{loss:.6e},{gradient_norm:.4e},{learning_rate:.4e}");
            let distances = match monitor.as_mut().filter(|monitor| monitor.is_due(step)) {
                Some(monitor) => monitor.measure(self.backend, &with_network(done, &latest), step)?,
                None => [None; 2],
            };
            log.extend(distances.map(|distance| distance.map_or(",".into(), |x| format!(",{x:.4e}"))));
            log.push('\n');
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
}

/// Splits off evenly spaced frames of `n` coordinates, since a user's file may be in any order.
fn hold_out(frames: &[f64], n: usize) -> (Vec<f64>, Vec<f64>) {
    let spacing = (frames.len() / n).div_ceil(HELD_OUT).max(HELD_OUT_SHARE);
    let (mut kept, mut held_out) = (Vec::with_capacity(frames.len()), Vec::new());
    for (run, frames) in frames.chunks(spacing * n).enumerate() {
        // The place moves on from run to run, or interleaved chains would lose one of their number.
        let place = run % (frames.len() / n) * n;
        held_out.extend(&frames[place..place + n]);
        kept.extend(frames[..place].iter().chain(&frames[place + n..]));
    }
    (kept, held_out)
}
