//! One stage of training, which stores its state at intervals and goes on from it.

use super::monitor::Monitor;
use super::train::Material;
use super::{Job, Recipe};
use crate::backend::{Backend, workers};
use crate::io::{self, sealed};
use crate::model::{Model, Stage, Trained};
use crate::nets::{Architecture, Design, Kind};
use crate::train::{Report, Snapshot, Trainer};
use crate::{Cadence, Error, Result};
use half::f16;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

pub(super) const STATE: &str = "state.bin";
pub(super) const CHECKPOINT: &str = "checkpoint.safetensors";
const LOG: &str = "loss.csv";
/// Of each curve in a model's history.
const CURVE_POINTS: usize = 100;

/// Where a stage keeps what it has reached so far.
#[derive(Clone, Copy)]
pub(super) struct Records<'a> {
    pub folder: &'a Path,
    /// Whether it also measures its samples, and keeps a log.
    pub log: bool,
}

#[derive(Serialize, Deserialize)]
struct State {
    /// As JSON. A fit's folder may hold the state of its stage before.
    recipe: String,
    snapshot: Snapshot,
    log: String,
    /// The step of the last report.
    reported: u64,
    seconds: f64,
    hardware: BTreeSet<String>,
}

/// Some columns of a log, each as pairs of a step and a value. Those of many lines are averaged.
fn curves(log: &str) -> serde_json::Value {
    let lines = Vec::from_iter(log.lines().map(|line| Vec::from_iter(line.split(','))));
    let curve = |column: usize| {
        let point = |line: &Vec<&str>| {
            Some([line[0].parse::<f64>().ok()?, line[column].parse().ok().filter(|x: &f64| x.is_finite())?])
        };
        let points = Vec::from_iter(lines.iter().filter_map(point));
        let mean = |some: &[[f64; 2]]| {
            [0, 1].map(|axis| some.iter().map(|point| point[axis]).sum::<f64>() / some.len() as f64)
        };
        let rounded = |[step, value]: [f64; 2]| (step as u64, format!("{value:.3e}").parse::<f64>().ok());
        Vec::from_iter(points.chunks(points.len().div_ceil(CURVE_POINTS).max(1)).map(mean).map(rounded))
    };
    [2, 3, 5, 6].into_iter().map(|column| (lines[0][column], serde_json::json!(curve(column)))).collect()
}

impl Records<'_> {
    fn load(self, recipe: &str) -> Result<Option<State>> {
        let state = sealed::load::<State>(
            &self.folder.join(STATE),
            "remove it to train this network from its start",
        )?;
        Ok(state.filter(|state| state.recipe == recipe))
    }

    /// The files for the user.
    fn show(self, model: &Model, log: &str) -> Result<()> {
        io::replace(&self.folder.join(CHECKPOINT), |file| model.write(file))?;
        if self.log {
            io::replace(&self.folder.join(LOG), |file| file.write_all(log.as_bytes()))
        } else {
            Ok(())
        }
    }

    /// Tells of the last good model, if training diverged and there is one.
    fn advise(self, error: Error) -> Error {
        match (error, self.folder.join(CHECKPOINT)) {
            (Error::Diverged(cause), path) if path.exists() => Error::Diverged(format!(
                "{cause}. The last good model is {}, which --from takes",
                path.display()
            )),
            (error, _) => error,
        }
    }
}

impl<B: Backend> Job<'_, B> {
    /// The network that a recipe asks for, and the weights that it starts with.
    fn first_network(&self, model: &Model, recipe: &Recipe) -> Result<(Design, Vec<f32>)> {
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
        Ok((design, start))
    }

    pub(super) fn train_stage(
        &self,
        model: &mut Model,
        Material { data, held_out }: &Material<B>,
        recipe: &Recipe,
        records: Option<Records>,
    ) -> Result<()> {
        let (&Self { backend, progress, team }, role, started) = (self, recipe.loss.role(), Instant::now());
        let ((design, start), text) =
            (self.first_network(model, recipe)?, serde_json::json!(recipe).to_string());
        let stored = team.lead(|| records.map_or(Ok(None), |records| records.load(&text)))?;
        let mut state = stored.unwrap_or_else(|| State {
            recipe: text,
            snapshot: Snapshot::new(&start),
            log: "step,seconds,loss,gradient_norm,learning_rate,wasserstein,energy_wasserstein\n".into(),
            reported: 0,
            seconds: 0.0,
            hardware: BTreeSet::new(),
        });
        state.hardware.insert(backend.description());
        let (earlier, device) = (state.seconds, Vec::from_iter(state.hardware.clone()).join("; "));
        let (architecture, seconds) = (design.architecture, || earlier + started.elapsed().as_secs_f64());
        let with_network = |step: u64, parameters: Vec<f16>| {
            let (mut model, route) = (model.clone(), recipe.loss.route(model.scaling));
            model.set_network(role, Trained { architecture, route, parameters });
            model.history.push(Stage {
                network: Some(role),
                settings: serde_json::json!({ "recipe": recipe, "steps_done": step }),
                device: device.clone(),
                threads: rayon::current_num_threads() * team.size(),
                seconds: seconds(),
            });
            model
        };

        let (&Recipe { optimiser, steps, batch, seed, .. }, objective) =
            (recipe, recipe.loss.objective(backend, model)?);
        let trainer = Trainer { backend, team, data, objective: &*objective, optimiser, steps, batch, seed };
        let mut training = trainer.start(design, &state.snapshot);
        let (shards, workers) = (training.shards(), team.size() * workers::<B>());
        if team.size() > 1 && shards < workers {
            progress.note(&format!(
                "a step has {shards} parts for {workers} workers, so some are idle; a larger `batch` has more"
            ));
        }
        progress.begin(&format!("training the {role} network"), steps);
        progress.skip(training.done());
        let records = records.filter(|_| team.leads());
        let monitor = records.filter(|records| records.log).map(|_| Monitor::new(held_out, recipe));
        let show = |latest: &Option<Model>, log: &str| {
            records.zip(latest.as_ref()).map_or(Ok(()), |(records, model)| records.show(model, log))
        };
        let (mut saves, mut latest) = (Cadence::of_saving(1.0), None);
        let trained = loop {
            training.stopping = progress.stopping();
            let report = training.step().or_else(|error| {
                show(&latest, &state.log)?;
                Err(records.into_iter().fold(error, |error, records| records.advise(error)))
            })?;
            progress.advance(1);
            if let Some(Report { step, loss, gradient_norm, learning_rate, parameters }) = report {
                let (model, reported) =
                    (with_network(step, parameters), std::mem::replace(&mut state.reported, step));
                state.log +=
                    &format!("{step},{:.2},{loss:.6e},{gradient_norm:.4e},{learning_rate:.4e}", seconds());
                let monitor = monitor.as_ref().filter(|monitor| monitor.is_due(reported, step));
                let distances = monitor.map_or(Ok([None; 2]), |monitor| monitor.measure(backend, &model))?;
                state
                    .log
                    .extend(distances.map(|distance| distance.map_or(",".into(), |x| format!(",{x:.4e}"))));
                state.log.push('\n');
                if step == steps {
                    let mut model = model;
                    model
                        .history
                        .last_mut()
                        .into_iter()
                        .for_each(|stage| stage.settings["curves"] = curves(&state.log));
                    records.map_or(Ok(()), |records| records.show(&model, &state.log))?;
                    break model;
                }
                latest = Some(model);
            }
            if let Some(records) = records.filter(|_| training.stopping || saves.is_due()) {
                (state.snapshot, state.seconds) = (training.snapshot()?, seconds());
                sealed::save(&records.folder.join(STATE), &state)?;
                show(&latest.take(), &state.log)?;
            }
            if training.stopping {
                return Err(Error::Stopped);
            }
        };
        drop(training);
        drop(objective);
        *model = trained;
        Ok(())
    }
}
