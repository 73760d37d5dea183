//! A run whose samples are drawn and whose energies come from outside, in any order.

use super::sample::Record;
use crate::error::require;
use crate::io::{self, Entry, Folder, XyzFrame};
use crate::outside::{Cell, Receipt, Receipts, Server, checksum};
use crate::run::{Proposal, Proposals};
use crate::target::{Molecules, Target, thermal_reach};
use crate::{Error, Progress, Result};
use std::path::Path;

/// Of a run with outside energies, which takes 24 bytes of memory for each.
pub(super) const MAX_SAMPLES: u64 = 100_000_000;
const FRAMES: &str = "frames.xyz";
const RETRY: [&str; 2] = ["retry.txt", "retry.xyz"];
/// Two energies of a frame count as the same within this many kT.
const SAME_ENERGY: f64 = 0.01;
/// And two frames if their atoms' distances do within this many nm.
const SAME_DISTANCE: f64 = 5e-4;
/// Energies that fit the samples spread about as far as their log-densities. So many show that within this factor.
const UNIT_CHECK: (usize, f64) = (100, 3.3);
const SCALE_ADVICE: &str = "Check --unit and the method; --force takes them as they are";

pub(super) struct Awaiting {
    pub folder: Folder,
    pub record: Record,
    pub system: Molecules,
    pub proposals: Proposals,
    /// Each sample's, without the wall. NaN where there is none.
    pub energies: Vec<f64>,
    receipts: Receipts,
}

/// +∞ if there is none.
pub(super) fn lowest(energies: impl Iterator<Item = f64>) -> f64 {
    energies.fold(f64::INFINITY, f64::min)
}

/// The distance between the quartiles.
fn spread(mut values: Vec<f64>) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    values[3 * values.len() / 4] - values[values.len() / 4]
}

/// Whether two frames have one shape, wherever they are and however they are turned.
fn is_congruent(ours: &[f32], theirs: &[f64]) -> bool {
    let distance = |at: &dyn Fn(usize) -> f64, atom: usize| {
        (3 * atom..3 * atom + 3).map(|index| (at(index) - at(index - 3)).powi(2)).sum::<f64>().sqrt()
    };
    (1..ours.len() / 3).all(|atom| {
        (distance(&|index| ours[index].into(), atom) - distance(&|index| theirs[index], atom)).abs()
            < SAME_DISTANCE
    })
}

impl Awaiting {
    /// The folder's arrays must be whole.
    pub fn open(folder: Folder, record: Record) -> Result<Self> {
        let (samples, system) = (folder.ledger.goal, record.chosen.system.molecules()?.clone());
        let proposals = Proposals::open(&folder.path, record.layout(samples))?;
        let (mut energies, mut checksums) = (vec![f64::NAN; samples as usize], vec![0; samples as usize]);
        let receipts = Receipts::open(&folder.path, 0, |receipt| {
            if receipt.number < samples {
                let row = receipt.number as usize;
                (energies[row], checksums[row]) = (receipt.energy, receipt.checksum);
            }
        })?;
        for proposal in proposals.all() {
            let Proposal { number, frame, .. } = proposal?;
            if checksum(&frame) != checksums[number as usize] {
                energies[number as usize] = f64::NAN;
            }
        }
        Ok(Self { folder, record, system, proposals, energies, receipts })
    }

    /// The samples that have weight and lack an energy, in order.
    fn pending(&self) -> impl Iterator<Item = Result<Proposal>> {
        let lacks = |found: &Proposal| found.has_weight() && self.energies[found.number as usize].is_nan();
        self.proposals.all().filter(move |found| found.as_ref().map_or(true, lacks))
    }

    pub fn pending_numbers(&self) -> Result<Vec<u64>> {
        self.pending().map(|found| Ok(found?.number)).collect()
    }

    pub fn serve(&mut self, server: &mut Server, progress: &dyn Progress) -> Result<()> {
        let (pending, known) =
            (self.pending_numbers()?, self.energies.iter().filter(|energy| !energy.is_nan()));
        known.clone().for_each(|&energy| server.expect(energy));
        progress.begin("getting the energies", (pending.len() + known.clone().count()) as u64);
        progress.skip(known.count() as u64);
        let frames = pending.into_iter().map(|number| Ok((number, self.proposals.get(number)?.frame)));
        let outcome = server.evaluate(frames, |number, frame, answer| {
            self.energies[number as usize] = answer.energy;
            let receipt =
                Receipt { number, checksum: checksum(frame), energy: answer.energy, details: Vec::new() };
            self.receipts.add(&[receipt])
        });
        self.receipts.sync().and(outcome.map(drop))
    }

    /// Stores all the energies of some files, or none. With `force`, they need not agree with what is known.
    pub fn take(&mut self, files: &[(&Path, Vec<Entry>)], force: bool) -> Result<()> {
        let (thermal_energy, reach) = (self.system.thermal_energy(), thermal_reach(&self.system));
        let (mut receipts, mut earlier) = (Vec::new(), lowest(self.energies.iter().copied()));
        let mut energies = if force { vec![f64::NAN; self.energies.len()] } else { self.energies.clone() };
        for (path, entries) in files {
            let own = lowest(entries.iter().map(|entry| entry.energy));
            for &Entry { line, number, energy, ref positions } in entries {
                let refuse = |problem: String| Err(Error::file(path, format!("line {line}: {problem}")));
                let Some(known) = energies.get_mut(number as usize) else {
                    let last = self.energies.len() - 1;
                    return refuse(format!(
                        "there is no frame {number}; this run's are numbered from 0 to {last}"
                    ));
                };
                let proposal = self.proposals.get(number)?;
                if energy.is_nan() || !proposal.has_weight() {
                    continue;
                }
                if !positions.is_empty() && !is_congruent(&proposal.frame, positions) {
                    return refuse(format!(
                        "these positions are not those of frame {number}; is it of another run?"
                    ));
                }
                if energy == 0.0 && !force {
                    return refuse(
                        "this energy is exactly 0; write nan for a failure, or give --force".into(),
                    );
                }
                if known.is_nan() {
                    *known = energy;
                    receipts.push(Receipt {
                        number,
                        checksum: checksum(&proposal.frame),
                        energy,
                        details: Vec::new(),
                    });
                } else if (*known - energy).abs() > SAME_ENERGY * thermal_energy {
                    return refuse(format!(
                        "frame {number} has {energy} kJ/mol here, and {known} before. Give each frame one energy; with \
                         --force, a file replaces those that are stored"
                    ));
                }
            }
            if !force && (own - earlier).is_finite() && (own - earlier).abs() > reach {
                let problem =
                    format!("these energies are near {own:.0} kJ/mol, and the others near {earlier:.0}");
                return Err(Error::file(path, format!("{problem}. {SCALE_ADVICE}")));
            }
            earlier = earlier.min(own);
        }
        if !force {
            self.check_spread(&energies)?;
        }
        self.receipts.add(&receipts)?;
        receipts.iter().for_each(|receipt| self.energies[receipt.number as usize] = receipt.energy);
        self.receipts.sync()
    }

    /// Refuses energies that spread as no thermal ones do.
    fn check_spread(&self, energies: &[f64]) -> Result<()> {
        let known = (0..).zip(energies).filter(|(_, energy)| energy.is_finite()).take(100 * UNIT_CHECK.0);
        let pair = |(number, energy): (u64, &f64)| {
            Ok((self.system.beta() * energy, self.proposals.get(number)?.log_factor))
        };
        let (energies, log_factors): (Vec<_>, Vec<_>) = known.map(pair).collect::<Result<_>>()?;
        // The factors of a noisy sampler are no densities.
        if energies.len() < UNIT_CHECK.0 || !self.record.has_densities() {
            return Ok(());
        }
        let ratio = spread(energies) / spread(log_factors);
        require!(
            (UNIT_CHECK.1.recip()..UNIT_CHECK.1).contains(&ratio),
            "the energies spread {ratio:.1e} times as far as their frames call for. {SCALE_ADVICE}"
        );
        Ok(())
    }

    fn write_frames(
        &self,
        name: &str,
        cell: Cell,
        frames: impl Iterator<Item = Result<Proposal>>,
    ) -> Result<()> {
        io::replace(&self.folder.path.join(name), |file| {
            for found in frames {
                let Proposal { number, frame, .. } = found.map_err(std::io::Error::other)?;
                XyzFrame {
                    number,
                    positions: cell.place(&frame).collect(),
                    cell: Some(cell.0),
                    ..XyzFrame::default()
                }
                .write(file, &self.system.elements)?;
            }
            Ok(())
        })
    }

    /// Writes every frame that has weight.
    pub fn hand_out(&self, cell: Cell) -> Result<()> {
        let frames = self.proposals.all().filter(|found| found.as_ref().map_or(true, Proposal::has_weight));
        self.write_frames(FRAMES, cell, frames)
    }

    /// Lists these `pending` frames, or removes the lists if there are none.
    pub fn list(&self, pending: &[u64], cell: Cell) -> Result<()> {
        let [numbers, frames] = RETRY.map(|name| self.folder.path.join(name));
        if pending.is_empty() {
            return io::remove(&numbers).and_then(|()| io::remove(&frames));
        }
        io::replace(&numbers, |file| pending.iter().try_for_each(|number| writeln!(file, "{number}")))?;
        self.write_frames(RETRY[1], cell, self.pending())
    }
}
