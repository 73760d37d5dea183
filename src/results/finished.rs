//! Reading back a run that has its summary.

use crate::io::{Ledger, NpyReader};
use crate::run::SUMMARY;
use crate::stats::{Histogram, Moments, Summand};
use crate::target::System;
use crate::{Error, Result};
use serde::Deserialize;
use serde_json::Value;
use std::path::{Path, PathBuf};

pub const REPORT: &str = "report.html";

pub struct Finished {
    pub folder: PathBuf,
    pub system: System,
    pub summary: Value,
    /// Of frames of the target, if there are any.
    pub reference: Vec<Histogram>,
    pub(super) ledger: Ledger,
    /// Those that the summary is of.
    pub(super) samples: u64,
}

pub(super) struct Row<'a> {
    pub number: u64,
    /// Empty if it is not wanted or not stored.
    pub frame: &'a [f64],
    /// Zero in a run without weights.
    pub log_weight: f64,
    /// NaN if there is none.
    pub energy: f64,
}

impl Finished {
    pub fn open(folder: &Path) -> Result<Self> {
        let refuse = |problem: &str| Error::file(folder, problem);
        let ledger =
            Ledger::read(folder)?.filter(|ledger| ["sample", "generate"].contains(&&*ledger.plan.command));
        let ledger =
            ledger.ok_or_else(|| refuse("expected the folder of a run of `sample` or `generate`"))?;
        let text = std::fs::read(folder.join(SUMMARY))
            .map_err(|_| refuse("this run is not finished; repeat its command"))?;
        let read = || {
            let summary: Value = serde_json::from_slice(&text).ok()?;
            let system = System::deserialize(&ledger.chosen["system"])
                .ok()
                .filter(|system| system.validate().is_ok())?;
            Some((summary["samples"].as_u64()?, summary, system))
        };
        let (samples, summary, system) =
            read().ok_or_else(|| refuse("its run.json or its summary.json is damaged"))?;
        let reference =
            Vec::deserialize(&ledger.chosen["times"]["jacobian"]["reference"]).unwrap_or_default();
        Ok(Self { folder: folder.into(), system, summary, reference, ledger, samples })
    }

    pub(super) fn is_weighted(&self) -> bool {
        self.ledger.plan.command == "sample"
    }

    pub(super) fn has_positions(&self) -> bool {
        self.ledger.plan.settings["positions"] != false
    }

    pub(super) fn require_positions(&self) -> Result<()> {
        if self.has_positions() {
            Ok(())
        } else {
            Err(Error::file(&self.folder, "this run was made with --no-positions"))
        }
    }

    fn array(&self, name: &str, width: usize, is_there: bool) -> Result<Option<NpyReader>> {
        let path = self.folder.join(name);
        let array = is_there.then(|| NpyReader::open(&path)).transpose()?;
        let fits = |array: &NpyReader| matches!(&array.shape[..], [rows, row @ ..] if *rows >= self.samples.max(1) && row.iter().product::<u64>() == width as u64);
        if array.iter().all(fits) {
            Ok(array)
        } else {
            Err(Error::file(&path, "this array is not of this run; repeat its command"))
        }
    }

    /// Passes on the first samples, up to `most`.
    pub(super) fn each(
        &self,
        most: u64,
        wants_frames: bool,
        mut take: impl FnMut(Row) -> std::io::Result<()>,
    ) -> Result<()> {
        let mut frames = self.array(
            "positions.npy",
            self.system.space().coordinates(),
            wants_frames && self.has_positions(),
        )?;
        let mut log_weights = self.array("log_weights.npy", 1, self.is_weighted())?;
        let mut energies =
            self.array("energies.npy", 1, self.is_weighted() || self.system.target().is_ok())?;
        let mut pass = |number| {
            let single = |array: &mut Option<NpyReader>, otherwise| {
                array.as_mut().map_or(Ok(otherwise), |array| array.row(number).map(|row| row[0]))
            };
            let frame = frames.as_mut().map_or(Ok(&[][..]), |array| array.row(number))?;
            take(Row {
                number,
                frame,
                log_weight: single(&mut log_weights, 0.0)?,
                energy: single(&mut energies, f64::NAN)?,
            })
        };
        (0..most.min(self.samples)).try_for_each(&mut pass).map_err(Error::io(&self.folder))
    }

    /// The sums of the weights of the first samples, up to `most`.
    pub(super) fn weights(&self, most: u64) -> Result<Moments> {
        let mut sums = Moments::new(0);
        self.each(most, false, |row| {
            sums.add(&Moments::of(row.log_weight, &[]));
            Ok(())
        })?;
        Ok(sums)
    }
}
