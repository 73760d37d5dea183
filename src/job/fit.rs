//! From a system to a tuned model: data, denoiser, BCTM, finish and tuning.

use super::corpus::{Corpus, Division};
use super::stage::Records;
use super::train::{JOURNAL, Material, Start, is_spent};
use super::{Job, LossSettings, Recipe, Sources, Tuning};
use crate::autograd::OptimiserSettings;
use crate::backend::Backend;
use crate::error::require;
use crate::io::{Folder, Journal, Plan};
use crate::model::{Certificate, Model, Role};
use crate::nets::{Architecture, Kind};
use crate::target::{Custom, System};
use crate::train::Data;
use crate::{Error, Progress, Result, io};
use std::path::Path;
use std::time::Instant;

const MAX_MINUTES: f64 = 525_600.0;
/// Degrees of freedom in all the frames that a small system is tuned with.
const TUNING_FREEDOMS: usize = 240_000;

#[derive(Clone, Copy, Debug)]
pub struct Fitting {
    /// About how long to train. Without it, the step counts depend on the system alone.
    pub minutes: Option<f64>,
    /// Whether training uses forces besides the frames.
    pub forces: bool,
    pub seed: u64,
}

/// The three stages, at a size and length that grow with the degrees of freedom.
fn stages(system: &System, Fitting { forces, seed, .. }: Fitting) -> [Recipe; 3] {
    let freedoms = system.space().freedoms();
    let network = match (system.space().is_point(), freedoms) {
        (true, ..=24) => Architecture { layers: 3, ..Architecture::of(Kind::Mlp) },
        (true, _) => Architecture { width: 128, layers: 3, ..Architecture::of(Kind::Mlp) },
        (false, ..=6) => Architecture { width: 32, layers: 3, ..Architecture::of(Kind::Egnn) },
        (false, _) => Architecture::of(Kind::Egnn),
    };
    let stage = |loss, steps: usize, learning_rate| Recipe {
        system: Some(system.name().into()),
        temperature: system.temperature(),
        seed,
        frames: 200_000,
        forces,
        steps: (steps * freedoms.clamp(6, 24)) as u64,
        batch: 128,
        loss,
        network: Some(network.into()),
        optimiser: OptimiserSettings { learning_rate, ..Default::default() },
    };
    let jumps = (freedoms / 4 + 3).min(12);
    [
        stage(LossSettings::Denoiser {}, 3000, 3e-3),
        stage(LossSettings::bctm(), 500, 2e-3),
        stage(LossSettings::finished(jumps), 1500, 2e-3),
    ]
}

/// More frames tell a good route from a bad one more surely, and small systems can afford them.
fn tuning(system: &System, seed: u64) -> Tuning {
    Tuning {
        seed,
        frames: Tuning::default().frames.max(TUNING_FREEDOMS / system.space().freedoms()),
        ..Tuning::default()
    }
}

pub fn check_minutes(minutes: Option<f64>) -> Result<()> {
    require!(
        minutes.is_none_or(|minutes| minutes > 0.0 && minutes <= MAX_MINUTES),
        "the minutes must be above 0 and at most {MAX_MINUTES}"
    );
    Ok(())
}

/// The model at `out`, if a fit of this plan left it there. Any other file is in the way.
fn finished(out: &Path, plan: &Plan) -> Result<Option<Vec<u8>>> {
    let Some(model) = Model::load(out).ok() else { return io::check_free(out).map(|()| None) };
    let settings = model.history.last().and_then(|stage| stage.settings.get("fit"));
    match settings.map(|settings| Plan::new("fit", settings.clone()).difference(plan)) {
        Some(None) => model.to_bytes().map(Some),
        Some(Some(difference)) => Err(Error::file(
            out,
            format!("already exists, from another fit: {difference}. Choose another --out"),
        )),
        None => io::check_free(out).map(|()| None),
    }
}

/// Passes on only the request to stop.
struct Quiet<'a>(&'a dyn Progress);

impl Progress for Quiet<'_> {
    fn stopping(&self) -> bool {
        self.0.stopping()
    }
}

impl<B: Backend> Job<'_, B> {
    /// Writes the model to the new file `out`. Until then, the folder `out.checkpoint` holds the work so far.
    pub fn fit(&self, system: System, fitting: Fitting, sources: Sources, out: &Path) -> Result<Model> {
        let Fitting { minutes, forces, seed } = fitting;
        system.target()?;
        check_minutes(minutes)?;
        let settings = serde_json::json!({ "system": system.to_string(), "minutes": minutes, "forces": forces, "seed": seed });
        let (recipes, start) = (stages(&system, fitting), Start::new(system, sources)?);
        let plan = start.plan("fit", settings)?;
        let earlier = self.team.lead(|| finished(out, &plan))?;
        let mut folder = Folder::claim(self.team, &out.with_added_extension("checkpoint"), plan.clone(), 1)?;
        let model = match earlier {
            Some(bytes) => Model::from_bytes(&bytes)?,
            None => {
                let mut model = self.fit_in(&mut folder, start, recipes, fitting)?;
                model
                    .history
                    .last_mut()
                    .into_iter()
                    .for_each(|stage| stage.settings["fit"] = plan.settings.clone());
                self.team.lead(|| model.save(out))?;
                model
            }
        };
        folder.remove(is_spent)?;
        folder.discard().map(|()| model)
    }

    fn fit_in(
        &self,
        folder: &mut Folder,
        start: Start,
        recipes: [Recipe; 3],
        fitting: Fitting,
    ) -> Result<Model> {
        let journal = &folder.journal(JOURNAL, self.progress)?;
        let (mut model, data) = self.prepare((folder, journal), start, &recipes[0])?;
        let records = Some(Records { folder: &folder.path, log: false });
        self.train_stages(&mut model, &data, (recipes, fitting.minutes), (records, journal))?;
        let tuning = tuning(&model.system, fitting.seed);
        Model::from_bytes(
            &self
                .team
                .lead(|| self.tune_by(&mut model, tuning, None, journal).and_then(|()| model.to_bytes()))?,
        )
    }

    /// Fits a caller's own system, and stores nothing. The model is left without the caller's energy.
    pub fn fit_to(&self, corpus: Corpus, minutes: Option<f64>, seed: u64) -> Result<Model> {
        let (system, journal) = (System::Custom(corpus.system.clone()), &Journal::unkept(self.progress));
        let tuning = tuning(&system, seed);
        let Division { frames, forces, tuning: held_out } = corpus.divide(tuning.frames);
        let mut recipes = stages(&system, Fitting { minutes, forces: forces.is_some(), seed });
        recipes.iter_mut().for_each(|recipe| recipe.frames = frames.len() / system.space().coordinates());
        let mut model = Model::untrained(system, &frames)?;
        let data = Material {
            data: Data::with_forces(self.backend, &model, &frames, forces.as_deref())?,
            held_out: Vec::new(),
        };
        self.train_stages(&mut model, &data, (recipes, minutes), (None, journal))?;
        if model.system.target().is_ok() {
            let frames = held_out[0].frames.len() / model.space().coordinates();
            self.tune_by(&mut model, Tuning { frames, ..tuning }, Some(held_out), journal)?;
        } else {
            model.jacobian =
                Vec::from_iter(model.trained(Role::Finished)?.route.clone().map(Certificate::unmeasured));
        }
        Ok(Model { system: System::Custom(Custom { energy: Default::default(), ..corpus.system }), ..model })
    }

    fn train_stages(
        &self,
        model: &mut Model,
        data: &Material<B>,
        (mut recipes, minutes): ([Recipe; 3], Option<f64>),
        (records, journal): (Option<Records>, &Journal),
    ) -> Result<()> {
        // A model to start from keeps its denoiser's shape.
        if let Some(trained) =
            model.networks.get(&Role::Denoiser).filter(|trained| trained.architecture.kind != Kind::Exact)
        {
            recipes.iter_mut().for_each(|recipe| recipe.network = Some(trained.architecture.into()));
        }
        if let Some(minutes) = minutes {
            let seconds =
                self.shared_step(journal, "timing", || self.estimate_seconds(model, data, &recipes))?;
            let stretch = 60.0 * minutes / seconds;
            recipes
                .iter_mut()
                .for_each(|recipe| recipe.steps = (recipe.steps as f64 * stretch).ceil() as u64);
        }
        for recipe in &recipes {
            let train = || self.train_stage(model, data, recipe, records).and_then(|()| model.to_bytes());
            let trained = Model::from_bytes(&self.shared_step(journal, "model", train)?)?;
            // Bytes cannot hold a caller's energy.
            *model = Model { system: model.system.clone(), ..trained };
        }
        Ok(())
    }

    /// Times a few steps of each stage on a copy of the model.
    fn estimate_seconds(&self, model: &Model, data: &Material<B>, recipes: &[Recipe]) -> Result<f64> {
        const TRIAL_STEPS: u64 = 20;
        self.progress.begin("timing the stages", recipes.len() as u64);
        let (quiet, mut model, mut seconds) =
            (Job { progress: &Quiet(self.progress), ..*self }, model.clone(), 0.0);
        for recipe in recipes {
            // A rate this low cannot diverge, and the difference leaves out the work before the first step.
            let optimiser = OptimiserSettings { learning_rate: 1e-5, ..recipe.optimiser };
            let mut time = |steps| -> Result<f64> {
                let started = Instant::now();
                quiet.train_stage(&mut model, data, &Recipe { steps, optimiser, ..recipe.clone() }, None)?;
                Ok(started.elapsed().as_secs_f64())
            };
            let (short, long) = (time(1)?, time(1 + TRIAL_STEPS)?);
            seconds += (long - short).max(0.1 * long) * recipe.steps as f64 / TRIAL_STEPS as f64;
            self.progress.advance(1);
        }
        Ok(seconds)
    }
}
