//! Training one network from a recipe, and the frames that it is trained on.

use super::data::read_checked;
use super::frames::{Purpose, draw_dense_frames};
use super::stage::{CHECKPOINT, Records, STATE};
use super::{Job, Recipe};
use crate::backend::Backend;
use crate::error::require;
use crate::io::{Folder, Journal, Plan};
use crate::model::Model;
use crate::outside::Receipts;
use crate::results::{REPORT, write_training};
use crate::target::System;
use crate::train::Data;
use crate::{Error, Result, io};
use std::path::{Path, PathBuf};

pub(super) const JOURNAL: &str = "journal.bin";
/// Frames kept from training, to measure the samples by. Of a user's file, it is at most a twentieth.
const HELD_OUT: usize = 1000;
const HELD_OUT_SHARE: usize = 20;
/// The most frames that are kept of a file, unless the user says.
pub(super) const KEPT: usize = 1_000_000;

/// Where training starts, besides its recipe.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A model to add to.
    pub from: Option<Model>,
    /// A file of training frames, in place of HMC.
    pub data: Option<PathBuf>,
    /// The most frames to keep of it.
    pub keep: Option<usize>,
}

/// The sources, read and checked.
pub(super) struct Start {
    pub system: System,
    pub from: Option<Model>,
    frames: Option<Vec<f64>>,
}

impl Start {
    pub fn new(system: System, Sources { from, data, keep }: Sources) -> Result<Self> {
        if let Some(other) = from.as_ref().map(|model| &model.system) {
            require!(
                *other == system,
                "the model to start from is of {other}, but this run is of {}{system}",
                if other.to_string() == system.to_string() { "another " } else { "" }
            );
        }
        let frames = data
            .map(|path| read_checked(&system, &path, keep.unwrap_or(KEPT)).map(|kept| kept.frames))
            .transpose()?;
        Ok(Self { system, from, frames })
    }

    /// That of a command with these `settings` besides.
    pub fn plan(&self, command: &str, mut settings: serde_json::Value) -> Result<Plan> {
        settings["system_checksum"] = self.system.fingerprint().into();
        settings["from_checksum"] = self.from.as_ref().map(Model::fingerprint).transpose()?.into();
        settings["data_checksum"] =
            self.frames.as_ref().map(|frames| io::fingerprint(bytemuck::cast_slice(frames))).into();
        Ok(Plan::new(command, settings))
    }
}

/// The frames that a model is trained on, and some that it never sees.
pub(super) struct Material<B: Backend> {
    pub data: Data<B>,
    pub held_out: Vec<f64>,
}

/// Whether a file is of no use once the model is saved.
pub(super) fn is_spent(name: &str) -> bool {
    [JOURNAL, STATE, CHECKPOINT].contains(&name) || Receipts::is_named(name)
}

impl<B: Backend> Job<'_, B> {
    /// Trains one network into the folder `out`, or goes on there. It gets `model.safetensors` and `loss.csv`.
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
        let (start, path) = (Start::new(system, sources)?, out.join("model.safetensors"));
        let mut folder =
            Folder::claim(self.team, out, start.plan("train", serde_json::json!(recipe))?, recipe.steps)?;
        let model =
            match self.team.lead(|| path.exists().then(|| Model::load(&path)?.to_bytes()).transpose())? {
                Some(bytes) => Model::from_bytes(&bytes)?,
                None => {
                    let journal = folder.journal(JOURNAL, self.progress)?;
                    let (mut model, data) = self.prepare((&mut folder, &journal), start, recipe)?;
                    self.train_stage(&mut model, &data, recipe, Some(Records { folder: out, log: true }))?;
                    self.team.lead(|| model.save(&path))?;
                    model
                }
            };
        self.team.lead(|| write_training(&model, &out.join(REPORT)))?;
        folder.finish()?;
        folder.remove(is_spent).map(|()| model)
    }

    /// The model to add networks to, and the training frames.
    pub(super) fn prepare(
        &self,
        (folder, journal): (&mut Folder, &Journal),
        Start { system, from, frames }: Start,
        recipe: &Recipe,
    ) -> Result<(Model, Material<B>)> {
        let (n, worker) = (system.space().coordinates(), self.worker(None)?);
        folder.update(|ledger| ledger.add_worker(worker))?;
        let (frames, held_out) = match frames {
            Some(frames) => hold_out(&frames, n),
            None => {
                let (count, seed) =
                    (recipe.frames.saturating_add(HELD_OUT), Purpose::Training.seed(recipe.seed));
                let mut frames = self.team.lead(|| {
                    Ok(draw_dense_frames(&system, (count, recipe.density), seed, journal)?.frames)
                })?;
                // Other hardware would draw other frames than those that training has seen.
                journal.sync()?;
                let held_out = frames.split_off(recipe.frames * n);
                (frames, held_out)
            }
        };
        let model = from.map_or_else(|| Model::untrained(system, &frames), Ok)?;
        let data = Data::new(self.backend, &model, &frames, recipe.forces)?;
        Ok((model, Material { data, held_out }))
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
