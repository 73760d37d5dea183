//! What `sample`, `generate` and `merge` share: filling a run folder.

use super::Job;
use crate::Result;
use crate::backend::{Backend, Precision, workers};
use crate::error::require;
use crate::io::{self, Folder, NpyWriter};
use crate::model::Model;
use crate::results::{Finished, Measures, REPORT};
use crate::run::{Drawing, Layout, SUMMARY, Store, Totals};
use crate::sample::{Sampler, Samples};
use crate::team::Team;
use serde::Serialize;
use std::ops::Range;
use std::path::Path;

/// Of every `summary.json`.
pub(super) const FORMAT_VERSION: u32 = 1;
const MAX_SAMPLES: u64 = 1_000_000_000_000;

fn text(summary: &impl Serialize) -> String {
    serde_json::to_string_pretty(summary).expect("a summary's keys are text") + "\n"
}

/// With the report, unless they are there.
pub(super) fn write_summary(folder: &Path, summary: &impl Serialize) -> Result<()> {
    let (path, text) = (folder.join(SUMMARY), text(summary));
    let is_there = std::fs::read(&path).is_ok_and(|old| old == text.as_bytes());
    if !is_there {
        io::replace(&path, |file| file.write_all(text.as_bytes()))?;
    }
    if is_there && folder.join(REPORT).exists() {
        Ok(())
    } else {
        Finished::open(folder)?.report(&Measures::default()).map(drop)
    }
}

/// Writes the summary of a folder whose arrays are whole, and marks the run as finished.
pub(super) fn conclude(team: &Team, folder: &mut Folder, summary: &impl Serialize) -> Result<()> {
    if team.leads() {
        write_summary(&folder.path, summary)?;
    }
    folder.finish()
}

/// Writes arrays of one number for each frame, and then their summary.
pub(super) fn save(folder: &Path, arrays: &[(&str, &[f64])], summary: &impl Serialize) -> Result<()> {
    for (name, values) in arrays {
        let mut file = NpyWriter::create(&folder.join(name), &[values.len()])?;
        file.write(values)?;
        file.finish()?;
    }
    io::create_new(&folder.join(SUMMARY), |file| file.write_all(text(summary).as_bytes()))
}

pub(super) fn check_count(samples: u64) -> Result<()> {
    require!((2..=MAX_SAMPLES).contains(&samples), "a run takes 2 to {MAX_SAMPLES} samples, not {samples}");
    Ok(())
}

/// What a run draws.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub model: &'a Model,
    pub layout: Layout,
    pub seed: u64,
    pub precision: Precision,
}

impl<B: Backend> Job<'_, B> {
    /// Makes a folder's arrays whole. `sampler` makes one for a handle on the device.
    pub(super) fn stream(
        &self,
        folder: &mut Folder,
        Run { model, layout, seed, precision }: Run,
        sampler: impl for<'b> Fn(&'b B) -> Result<Box<dyn Sampler<B> + 'b>>,
    ) -> Result<Totals> {
        let mut store = Store::open(self.team, self.progress, &folder.path, layout)?;
        if store.missing() > 0 {
            let worker = self.worker(Some(precision))?;
            folder.update(|ledger| ledger.add_worker(worker))?;
            let siblings = self.backend.siblings()?;
            let samplers =
                std::iter::once(self.backend).chain(&siblings).map(sampler).collect::<Result<Vec<_>>>()?;
            let tile = samplers[0].tile();
            let draw = |worker: usize, indices: Range<u64>| {
                let sampler = &*samplers[worker % samplers.len()];
                let tiles =
                    indices.clone().step_by(tile).map(|first| first..indices.end.min(first + tile as u64));
                let samples: Result<Samples> =
                    tiles.map(|tile| Samples::draw_tile(sampler, model, seed, tile)).collect();
                match layout.log_weights {
                    true if layout.awaits_energies() => Ok(samples?.weighed_at_zero(model)),
                    true => samples?.weighed(model),
                    false => samples,
                }
            };
            let workers = workers::<B>().max(samplers.len());
            store.draw(Drawing { workers, tile: tile as u64, single_core: B::SINGLE_CORE, draw: &draw })?;
        }
        store.finish()
    }
}
