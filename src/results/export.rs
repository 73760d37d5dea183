//! A run's frames for other programs.

use super::Finished;
use super::finished::Row;
use crate::error::require;
use crate::io::frames::{DcdWriter, Format, PdbWriter, write_xtc};
use crate::io::{self, Label, XyzFrame};
use crate::target::Molecules;
use crate::{Error, Result};
use std::io::Write;
use std::path::{Path, PathBuf};

/// The most that DCD counts.
const MAX_FRAMES: u64 = i32::MAX as u64;

pub struct Exported {
    pub frames: u64,
    /// If they were resampled to equal weights: how many different ones there are.
    pub distinct: Option<u64>,
    pub topology: Option<PathBuf>,
}

/// The structure file's, or else a residue for each molecule with its atoms numbered by element.
fn labels(system: &Molecules) -> Vec<Label> {
    let (molecules, elements) = (system.bonding().molecules(), &system.elements);
    // Readers drop an atom whose name its residue has already, as happens where chains had numbers of their own.
    let names = std::collections::BTreeSet::from_iter(
        system.labels.iter().map(|own| (own.residue_number, &own.name)),
    );
    let is_usable = |own: &Label| !own.residue.is_empty() && own.residue.is_ascii() && own.name.is_ascii();
    if names.len() == elements.len()
        && system.labels.iter().all(is_usable)
        && system.labels.is_sorted_by_key(|own| own.residue_number)
    {
        return system.labels.clone();
    }
    let label = |atom: usize| {
        let element = elements[atom].clone();
        let (residue_number, atoms) =
            (1..).zip(&molecules).find(|(_, atoms)| atoms.contains(&atom)).expect("each has one");
        let like = |wanted: &str| Vec::from_iter(atoms.iter().filter(|&&other| elements[other] == wanted));
        let place = like(&element).iter().filter(|&&&other| other <= atom).count();
        let name = element.to_uppercase()
            + &if like(&element).len() > 1 { place.to_string() } else { String::new() };
        let residue = match atoms.len() {
            1 => name.clone(),
            3 if like("O").len() == 1 && like("H").len() == 2 => "HOH".into(),
            _ => "MOL".into(),
        };
        Label { name, element, residue, residue_number }
    };
    (0..elements.len()).map(label).collect()
}

impl Finished {
    /// Systematic resampling: passes on `count` of the first `most` samples, each as often as its weight calls for. It
    /// returns how many are different.
    pub(super) fn resample(
        &self,
        most: u64,
        count: u64,
        mut take: impl FnMut(u64, &Row) -> std::io::Result<()>,
    ) -> Result<u64> {
        let sums = self.weights(most)?;
        let (log_sum, mut due, mut taken, mut distinct) =
            (sums.log_z().value + (sums.count() as f64).ln(), 0.5, 0, 0);
        self.each(most, true, |row| {
            due += count as f64 * (row.log_weight - log_sum).exp();
            let copies = taken..count.min(due as u64);
            (taken, distinct) = (copies.end.max(taken), distinct + u64::from(!copies.is_empty()));
            copies.into_iter().try_for_each(|number| take(number, &row))
        })?;
        Ok(distinct)
    }
}

/// Extended XYZ takes all samples with their weights, unless a `count` is given. Other formats take `count` samples of
/// equal weight, or else the effective number.
pub fn export(run: &Finished, out: &Path, count: Option<u64>) -> Result<Exported> {
    let (system, format, sums) = (run.system.molecules()?, Format::of(out), run.weights(u64::MAX)?);
    let format = format.ok().filter(|format| ![Format::Npy, Format::Gro].contains(format));
    let format = format
        .ok_or_else(|| Error::file(out, "expected a name that ends in .xyz, .extxyz, .pdb, .dcd or .xtc"))?;
    run.require_positions()?;
    let effective = (sums.ess_fraction() * sums.count() as f64).round() as u64;
    require!(effective > 0, "{}: no sample of this run has any weight", run.folder.display());
    let is_resampled = format != Format::Xyz || count.is_some();
    let frames = if is_resampled {
        count.unwrap_or(effective.min(MAX_FRAMES))
    } else {
        sums.count() - sums.zero_weights()
    };
    require!(!is_resampled || (1..=MAX_FRAMES).contains(&frames), "--samples must be from 1 to {MAX_FRAMES}");
    let topology = [Format::Dcd, Format::Xtc].contains(&format).then(|| out.with_added_extension("pdb"));
    topology.as_deref().map(io::check_free).transpose()?;

    let (labels, bonding, mut distinct) = (labels(system), system.bonding(), None);
    let pdb = PdbWriter { labels: &labels, neighbours: &bonding.neighbours };
    let write_xyz = |file: &mut dyn Write, row: &Row, weight| {
        let energy = Some(row.energy).filter(|energy| energy.is_finite());
        XyzFrame { number: row.number, positions: row.frame.into(), energy, weight, ..XyzFrame::default() }
            .write(file, &system.elements)
    };
    let mut resample = |take: &mut dyn FnMut(u64, &Row) -> std::io::Result<()>| {
        run.resample(u64::MAX, frames, take)
            .map(|count| distinct = Some(count))
            .map_err(std::io::Error::other)
    };
    io::create_new(out, |file| match format {
        Format::Pdb => {
            resample(&mut |number, row| pdb.write(file, number, row.frame)).and_then(|()| pdb.finish(file))
        }
        Format::Xtc => resample(&mut |number, row| write_xtc(file, number as u32, row.frame)),
        Format::Dcd => {
            let mut dcd = DcdWriter::new(file, frames as u32, labels.len() as u32)?;
            resample(&mut |_, row| dcd.write(row.frame))
        }
        _ if is_resampled => resample(&mut |_, row| write_xyz(file, row, None)),
        _ => {
            let log_sum = sums.log_z().value + (sums.count() as f64).ln();
            let write = |row: Row| match row.log_weight.is_finite() {
                true => write_xyz(
                    file,
                    &row,
                    run.is_weighted().then(|| [row.log_weight, (row.log_weight - log_sum).exp()]),
                ),
                false => Ok(()),
            };
            run.each(u64::MAX, true, write).map_err(std::io::Error::other)
        }
    })?;
    if let Some(path) = &topology {
        io::create_new(path, |file| pdb.write(file, 0, &system.start()).and_then(|()| pdb.finish(file)))?;
    }
    Ok(Exported { frames, distinct, topology })
}
