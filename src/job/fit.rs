//! From a system to a tuned model: data, denoiser, BCTM, finish and tuning.

use super::budget::Costs;
use super::corpus::{Corpus, Division};
use super::frames::Purpose;
use super::stage::Records;
use super::train::{JOURNAL, Material, Start, is_spent};
use super::{Frames, Job, LossSettings, Recipe, Sources, Tuning, draw_frames};
use crate::autograd::{Algorithm, OptimiserSettings};
use crate::backend::Backend;
use crate::error::require;
use crate::io::{Folder, Journal, Plan};
use crate::model::{Certificate, Model, Role};
use crate::nets::{Architecture, Kind};
use crate::results::write_training;
use crate::target::{Custom, System};
use crate::train::Data;
use crate::{Error, Result, io};
use std::path::Path;
use std::time::Instant;

const MAX_MINUTES: f64 = 525_600.0;
/// Degrees of freedom in all the frames that a small system is tuned with.
const TUNING_FREEDOMS: usize = 240_000;
/// The fewest and the usual training frames.
const FRAMES: (usize, usize) = (20_000, 200_000);
/// Where independent frames are dear, up to so many are kept for each.
const MOST_DENSITY: usize = 10;
/// With fewer, a single frame out of reach would deny a certificate.
const FEWEST_CERTIFYING: usize = 6000;
/// The most of a budget that goes to the training frames, and to the certificate, unless their fewest need more.
const SIDE_SHARE: f64 = 0.1;

#[derive(Clone, Copy, Debug)]
pub struct Fitting {
    /// About how long it may take. Without it, the step counts depend on the system alone.
    pub minutes: Option<f64>,
    /// Whether training uses forces besides the frames.
    pub forces: bool,
    pub seed: u64,
}

/// The three stages, at a size and length that grow with the degrees of freedom.
pub(super) fn stages<B: Backend>(system: &System, Fitting { forces, seed, .. }: Fitting) -> [Recipe; 3] {
    let (freedoms, is_point) = (system.space().freedoms(), system.space().is_point());
    let network = match (is_point, freedoms) {
        (true, ..=24) => Architecture { layers: 3, ..Architecture::of(Kind::Mlp) },
        (true, _) => Architecture { width: 128, layers: 3, ..Architecture::of(Kind::Mlp) },
        // For the same work, depth gains more than width.
        (false, _) => Architecture {
            width: 32,
            layers: system.space().atoms.clamp(3, 6),
            ..Architecture::of(Kind::Egnn)
        },
    };
    // An atom's move is a sum over all others, so a large cluster diverges at a small one's rates.
    let caution = (12.0 / system.space().atoms as f64).min(1.0).powf(1.5);
    // An MLP's step is too short to pay for SOAP.
    let (algorithm, rates, length) = if is_point {
        (Algorithm::Adam, [3e-3, 2e-3, 2e-3], 3)
    } else {
        (Algorithm::Soap, [6e-3, 2e-3, 3e-3].map(|rate| caution * rate), 2)
    };
    let stage = |loss, steps: usize, learning_rate| Recipe {
        system: Some(system.name().into()),
        temperature: system.temperature(),
        seed,
        frames: FRAMES.1,
        density: 1,
        forces,
        steps: (length * steps * freedoms.clamp(6, 24)) as u64,
        // A GPU takes hardly longer for the larger batch.
        batch: if B::SINGLE_CORE { 128 } else { 1024 },
        loss,
        network: Some(network.into()),
        optimiser: OptimiserSettings { algorithm, learning_rate, warmup: 0.05, ..Default::default() },
    };
    let jumps = (freedoms / 4 + 3).min(12);
    [
        stage(LossSettings::Denoiser {}, 1000, rates[0]),
        stage(LossSettings::bctm(), 100, rates[1]),
        stage(LossSettings::finished(jumps), 400, rates[2]),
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

impl<B: Backend> Job<'_, B> {
    /// Writes the model to the new file `out`. Until then, the folder `out.checkpoint` holds the work so far.
    pub fn fit(&self, system: System, fitting: Fitting, sources: Sources, out: &Path) -> Result<Model> {
        let Fitting { minutes, forces, seed } = fitting;
        system.target()?;
        check_minutes(minutes)?;
        let settings = serde_json::json!({ "system": system.to_string(), "minutes": minutes, "forces": forces, "seed": seed });
        let (mut recipes, start) = (stages::<B>(&system, fitting), Start::new(system, sources)?);
        // A model to start from keeps its denoiser's shape.
        let denoiser = start.from.as_ref().and_then(|model| model.networks.get(&Role::Denoiser));
        if let Some(trained) = denoiser.filter(|trained| trained.architecture.kind != Kind::Exact) {
            recipes.iter_mut().for_each(|recipe| recipe.network = Some(trained.architecture.into()));
        }
        self.fit_through(start.plan("fit", settings)?, out, |folder| match minutes {
            Some(minutes) => self.fit_within(60.0 * minutes, folder, start, recipes),
            None => self.fit_in(folder, start, recipes),
        })
    }

    /// Saves the model that `work` makes in the folder `out.checkpoint`, unless an earlier start did.
    pub(super) fn fit_through(
        &self,
        plan: Plan,
        out: &Path,
        work: impl FnOnce(&mut Folder) -> Result<Model>,
    ) -> Result<Model> {
        let earlier = self.team.lead(|| finished(out, &plan))?;
        let mut folder = Folder::claim(self.team, &out.with_added_extension("checkpoint"), plan.clone(), 1)?;
        let model = match earlier {
            Some(bytes) => Model::from_bytes(&bytes)?,
            None => {
                let mut model = work(&mut folder)?;
                model
                    .history
                    .last_mut()
                    .into_iter()
                    .for_each(|stage| stage.settings["fit"] = plan.settings.clone());
                self.team.lead(|| model.save(out))?;
                model
            }
        };
        self.team.lead(|| write_training(&model, &out.with_added_extension("html")))?;
        folder.remove(is_spent)?;
        folder.discard().map(|()| model)
    }

    fn fit_in(&self, folder: &mut Folder, start: Start, recipes: [Recipe; 3]) -> Result<Model> {
        let journal = &folder.journal(JOURNAL, self.progress)?;
        let (mut model, data) = self.prepare((folder, journal), start, &recipes[0])?;
        let (records, tuning) =
            (Some(Records { folder: &folder.path, log: false }), tuning(&model.system, recipes[0].seed));
        self.train_stages(&mut model, &data, (recipes, None), (records, journal))?;
        Model::from_bytes(
            &self
                .team
                .lead(|| self.tune_by(&mut model, tuning, None, journal).and_then(|()| model.to_bytes()))?,
        )
    }

    /// A search for the best route takes no known time, so this certifies the finished jumps alone.
    fn fit_within(
        &self,
        seconds: f64,
        folder: &mut Folder,
        start: Start,
        mut recipes: [Recipe; 3],
    ) -> Result<Model> {
        let (journal, began) = (&folder.journal(JOURNAL, self.progress)?, Instant::now());
        let (usual, n) = (tuning(&start.system, recipes[0].seed), start.system.space().coordinates());
        let affordable = |each: f64| (SIDE_SHARE * seconds / each) as usize;
        let Frames { mut frames, effective } = self.team.lead(|| {
            draw_frames(&start.system, usual.frames, Purpose::Certifying.seed(usual.seed), journal)
        })?;
        let each =
            self.shared_step(journal, "frames", || Ok(began.elapsed().as_secs_f64() / usual.frames as f64))?;
        let density = (FRAMES.1 / affordable(each).max(1)).clamp(1, MOST_DENSITY);
        let count = affordable(each / density as f64).clamp(FRAMES.0, FRAMES.1);
        recipes.iter_mut().for_each(|recipe| (recipe.frames, recipe.density) = (count, density));
        let (mut model, data) = self.prepare((folder, journal), start, &recipes[0])?;

        let costs =
            self.shared_step(journal, "timing", || self.costs((&model, &data), &recipes, &frames, began))?;
        let count = affordable(costs.frame).clamp(FEWEST_CERTIFYING, usual.frames);
        frames.truncate(count * n);
        let held_out = Frames { frames, effective: effective * count as f64 / usual.frames as f64 };
        let left = seconds - costs.spent - count as f64 * costs.frame;
        if left < 0.5 * seconds {
            self.progress.note(&format!(
                "frames and the certificate take {:.0} s, which leaves little for training; give more --minutes",
                seconds - left
            ));
        }
        let records = Some(Records { folder: &folder.path, log: false });
        self.train_stages(&mut model, &data, (recipes, Some((&costs, left))), (records, journal))?;
        Model::from_bytes(&self.team.lead(|| {
            let (started, route) = (Instant::now(), model.trained(Role::Finished)?.route.clone());
            let route = route.expect("a finished network has a route");
            model.jacobian = vec![self.certificate(&model, &route, &held_out, usual.seed, journal)?];
            let (steps, network) = (Some(route.steps()), Some(Role::Finished));
            self.record_tuning(&mut model, Tuning { steps, network, frames: count, ..usual }, started);
            model.to_bytes()
        })?)
    }

    /// Fits a caller's own system, and stores nothing. The model is left without the caller's energy.
    pub fn fit_to(&self, corpus: Corpus, minutes: Option<f64>, seed: u64) -> Result<Model> {
        let (system, journal) = (System::Custom(corpus.system.clone()), &Journal::unkept(self.progress));
        let tuning = tuning(&system, seed);
        let Division { frames, forces, tuning: held_out } = corpus.divide(tuning.frames);
        let mut recipes = stages::<B>(&system, Fitting { minutes, forces: forces.is_some(), seed });
        recipes.iter_mut().for_each(|recipe| recipe.frames = frames.len() / system.space().coordinates());
        let mut model = Model::untrained(system, &frames)?;
        let data = Material {
            data: Data::with_forces(self.backend, &model, &frames, forces.as_deref())?,
            held_out: Vec::new(),
        };
        let costs =
            minutes.map(|_| self.costs((&model, &data), &recipes, &[], Instant::now())).transpose()?;
        self.train_stages(
            &mut model,
            &data,
            (recipes, costs.as_ref().zip(minutes.map(|minutes| 60.0 * minutes))),
            (None, journal),
        )?;
        if model.system.target().is_ok() {
            let frames = held_out[0].frames.len() / model.space().coordinates();
            self.tune_by(&mut model, Tuning { frames, ..tuning }, Some(held_out), journal)?;
        } else {
            model.jacobian =
                Vec::from_iter(model.trained(Role::Finished)?.route.clone().map(Certificate::unmeasured));
        }
        Ok(Model { system: System::Custom(Custom { energy: Default::default(), ..corpus.system }), ..model })
    }

    /// One stage, as a step of the journal.
    pub(super) fn train_kept(
        &self,
        model: &mut Model,
        data: &Material<B>,
        recipe: &Recipe,
        (records, journal): (Option<Records>, &Journal),
    ) -> Result<()> {
        let train = || self.train_stage(model, data, recipe, records).and_then(|()| model.to_bytes());
        let trained = Model::from_bytes(&self.shared_step(journal, "model", train)?)?;
        // Bytes cannot hold a caller's energy.
        *model = Model { system: model.system.clone(), ..trained };
        Ok(())
    }

    /// With a budget, each stage is sized to the seconds that those before it have left.
    fn train_stages(
        &self,
        model: &mut Model,
        data: &Material<B>,
        (recipes, mut budget): ([Recipe; 3], Option<(&Costs, f64)>),
        (records, journal): (Option<Records>, &Journal),
    ) -> Result<()> {
        for (stage, mut recipe) in recipes.into_iter().enumerate() {
            if let Some((costs, left)) = budget {
                recipe.steps = costs.steps(stage, recipe.steps, left);
            }
            self.train_kept(model, data, &recipe, (records, journal))?;
            let spent = model.history.last().map_or(0.0, |stage| stage.seconds);
            budget = budget.map(|(costs, left)| (costs, left - spent));
        }
        Ok(())
    }
}
