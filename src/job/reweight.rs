//! From the outside energies that a run has to its estimates.

use super::awaiting::{Awaiting, lowest};
use super::run::write_summary;
use super::sample::Record;
use super::{Estimates, Summary};
use crate::error::require;
use crate::io::units::EnergyUnit;
use crate::io::{self, Folder, Ledger, NpyWriter};
use crate::run::{Proposal, SUMMARY, Store, Totals};
use crate::sample::{OBSERVED, observe_frame};
use crate::stats::{Estimate, WeightedStats};
use crate::target::{System, thermal_reach};
use crate::team::ALONE;
use crate::{Error, Progress, Result};
use serde::Deserialize;
use std::path::{Path, PathBuf};

/// A model's samples seldom lie beyond thermal reach. A larger share are failures in disguise, or of another method.
const MOST_STRAYS: f64 = 0.01;

/// Where a run with outside energies stands.
pub struct Standing {
    pub system: System,
    pub folder: PathBuf,
    pub drawn: u64,
    /// The frames that have weight and lack an energy.
    pub pending: Vec<u64>,
    /// Of the samples before the first of those. There is none without any energy.
    pub summary: Option<Summary>,
}

/// A finished run of one molecule on the same outside energy.
#[derive(Deserialize)]
pub(super) struct Monomer {
    log_z: Estimate,
    certified: bool,
}

impl Monomer {
    pub fn read(folder: &Path, cluster: &System) -> Result<Self> {
        let expected = System::builtin("water-1")?.at(cluster.temperature())?.with_outside_energy()?;
        let refuse = |problem: String| Error::file(folder, format!("for --monomer, {problem}"));
        let ledger = Ledger::read(folder)?.ok_or_else(|| refuse("expected the folder of a run".into()))?;
        let found = Record::of(&ledger, folder)?.chosen.system;
        if found != expected {
            return Err(refuse(format!("expected a run of {expected}, found one of {found}")));
        }
        let summary = std::fs::read(folder.join(SUMMARY)).unwrap_or_default();
        serde_json::from_slice(&summary).map_err(|_| refuse("this run has no estimate of log Z yet".into()))
    }
}

impl Awaiting {
    /// Writes the weights and the energies of the first `count` samples, and NaN for the others. Their sums count
    /// energies from `zero`, since the squares of a quantum code's would lose the heat capacity to rounding.
    fn weigh(&self, count: u64, zero: f64) -> Result<WeightedStats> {
        let (system, shape) = (&self.record.chosen.system, [self.energies.len()]);
        let open = |name| NpyWriter::replace(&self.folder.path.join(name), &shape);
        let (mut log_weights, mut energies) = (open("log_weights.npy")?, open("energies.npy")?);
        let (mut stats, thermal_energy) = (WeightedStats::new(OBSERVED, count), system.thermal_energy());
        for found in self.proposals.all() {
            let Proposal { number, frame, log_factor } = found?;
            let energy = self.energies[number as usize] + self.system.wall_terms(&frame).0[0];
            let log_weight = (log_factor - energy / thermal_energy).max(f64::NEG_INFINITY);
            if number < count {
                let frame: Vec<f64> = frame.into_iter().map(f64::from).collect();
                // A rejected frame was never given an energy.
                let relative = if energy.is_nan() { 0.0 } else { energy - zero };
                stats.push(log_weight, &observe_frame(system, &frame, relative));
            }
            log_weights.write(&[if number < count { log_weight } else { f64::NAN }])?;
            energies.write(&[energy])?;
        }
        log_weights.finish().and_then(|()| energies.finish()).map(|()| stats)
    }

    /// `drawing` are the totals of the samples before any energy.
    pub(super) fn settle(mut self, drawing: Totals, monomer: Option<Monomer>) -> Result<Standing> {
        let (pending, drawn) = (self.pending_numbers()?, self.folder.ledger.goal);
        let calls = self.energies.iter().filter(|energy| !energy.is_nan()).count() as u64;
        let (system, folder) = (self.record.chosen.system.clone(), self.folder.path.clone());
        if calls == 0 && !pending.is_empty() {
            return Ok(Standing { system, folder, drawn, pending, summary: None });
        }
        io::remove(&folder.join(SUMMARY))?;
        self.list(&pending, self.record.cell())?;
        let count = pending.first().copied().unwrap_or(drawn);
        let (prefix, reach) = (&self.energies[..count as usize], thermal_reach(&self.system));
        let zero = Some(lowest(prefix.iter().copied())).filter(|zero| zero.is_finite()).unwrap_or(0.0);
        let strays = prefix.iter().filter(|&&energy| energy.is_finite() && energy > zero + reach).count();
        let stats = self.weigh(count, zero)?;
        let mut summary = self.record.summary(&self.folder, Totals { stats, ..drawing });
        let Estimates { log_z, observables, formation_free_energy, .. } = &mut summary.estimates;
        observables.entry("energy").and_modify(|energy| energy.value += zero);
        *formation_free_energy =
            monomer.as_ref().and_then(|monomer| self.system.formation_from(*log_z, monomer.log_z));
        let is_other_method = formation_free_energy.take_if(|found| found.value.abs() > reach).is_some();
        if let Some(doubt) =
            self.record.signature().and_then(|own| own.mismatch(*log_z, observables["squared_norm"]))
        {
            summary.bias_bound = 1.0;
            summary.deny(doubt);
        }
        if strays as f64 > (MOST_STRAYS * count as f64).max(1.0) {
            summary
                .deny(format!("{strays} energies lie far above the others; give nan for those that failed"));
        }
        if is_other_method {
            summary.deny("the monomer's run has another energy".into());
        }
        if monomer.is_some_and(|monomer| !monomer.certified) {
            summary.deny("the monomer's run is not certified".into());
        }
        (summary.energy_calls, summary.pending) = (calls, pending.len() as u64);
        write_summary(&folder, &summary)?;
        if pending.is_empty() {
            self.folder.finish()?;
        }
        Ok(Standing { system, folder, drawn, pending, summary: Some(summary) })
    }
}

pub struct Instalment<'a> {
    pub files: &'a [PathBuf],
    pub unit: EnergyUnit,
    /// Takes them in spite of the checks, and in place of stored ones.
    pub force: bool,
    pub monomer: Option<&'a Path>,
}

/// Adds energies to the run in `path`.
pub fn reweight<'a>(path: &Path, instalment: Instalment<'a>, progress: &dyn Progress) -> Result<Standing> {
    let refuse = |problem| Error::file(path, problem);
    let expected = "expected the folder of `boltzjump sample MODEL --energy none`";
    let ledger = Ledger::read(path)?
        .filter(|ledger| ledger.plan.command == "sample")
        .ok_or_else(|| refuse(expected))?;
    let unfinished = "some of its samples are missing or damaged; repeat its `sample` command";
    let record = if ledger.chosen.is_null() { Err(refuse(unfinished)) } else { Record::of(&ledger, path) }?;
    let system = &record.chosen.system;
    require!(system.is_outside(), "{}: {expected}, and this run has the built-in energy", path.display());
    let monomer = instalment.monomer.map(|folder| Monomer::read(folder, system)).transpose()?;
    let folder = Folder::claim(&ALONE, path, ledger.plan, ledger.goal)?;
    let store = Store::open(&ALONE, progress, path, record.layout(ledger.goal))?;
    let drawing = if store.missing() > 0 { Err(refuse(unfinished)) } else { store.finish() }?;

    let (space, mut run) = (system.space(), Awaiting::open(folder, record)?);
    let read = |file: &'a PathBuf| {
        Ok((&**file, io::read_energies(file, instalment.unit, space, &run.system.elements)?))
    };
    let files: Vec<_> = instalment.files.iter().map(read).collect::<Result<_>>()?;
    run.take(&files, instalment.force)?;
    run.settle(drawing, monomer)
}
