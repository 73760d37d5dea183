//! A fit's energies and forces. It numbers its calls, so that a later start which asks for the same frames in the same
//! order pays for none again.

use super::{Receipt, Receipts, Server, checksum};
use crate::io::{self, XyzFrame};
use crate::target::Molecules;
use crate::{Progress, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

/// Centred frames, with their energies and forces, the wall's included.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Evaluated {
    pub frames: Vec<f32>,
    /// +∞ where there is none.
    pub energies: Vec<f64>,
    pub forces: Vec<f32>,
    /// Whether the client gave any but zeros.
    pub has_forces: bool,
}

impl Evaluated {
    /// From the physical energies and forces.
    pub fn walled(system: &Molecules, frames: Vec<f32>, mut energies: Vec<f64>, forces: &[f32]) -> Self {
        let (walls, mut pushes) = system.wall_terms(&frames);
        // A frame that is not finite has NaN, which `min` drops.
        energies
            .iter_mut()
            .zip(walls)
            .for_each(|(energy, wall)| *energy = (*energy + wall).min(f64::INFINITY));
        pushes.iter_mut().zip(forces).for_each(|(push, &force)| *push += f64::from(force));
        // A net force, as from an energy on a grid, is outside the space of centred frames.
        crate::target::Target::space(system).centre(&mut pushes);
        let has_forces = forces.iter().any(|&force| force != 0.0);
        Self { frames, energies, forces: pushes.into_iter().map(|force| force as f32).collect(), has_forces }
    }
}

pub struct Oracle<'a> {
    server: Server<'a>,
    system: &'a Molecules,
    progress: &'a dyn Progress,
    receipts: Receipts,
    /// By number and checksum. Their details are the frame and its forces.
    paid: BTreeMap<(u64, u32), Receipt>,
    asked: u64,
}

impl<'a> Oracle<'a> {
    pub fn open(
        mut server: Server<'a>,
        system: &'a Molecules,
        folder: &Path,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        let mut paid = BTreeMap::new();
        let receipts = Receipts::open(folder, 6 * system.elements.len(), |receipt| {
            server.expect(receipt.energy);
            paid.insert((receipt.number, receipt.checksum), receipt);
        })?;
        Ok(Self { server, system, progress, receipts, paid, asked: 0 })
    }

    /// Over all starts.
    pub fn calls(&self) -> u64 {
        self.paid.len() as u64
    }

    /// Progress comes in one unit a frame.
    pub fn evaluate(&mut self, frames: Vec<f32>) -> Result<Evaluated> {
        let (n, first) = (3 * self.system.elements.len(), self.asked);
        let numbered = || (first..).zip(frames.chunks_exact(n));
        let is_due = |&(number, frame): &(u64, &[f32])| {
            frame.iter().all(|x| x.is_finite()) && !self.paid.contains_key(&(number, checksum(frame)))
        };
        let due: Vec<_> = numbered().filter(is_due).collect();
        self.asked += (frames.len() / n) as u64;
        self.progress.skip(self.asked - first - due.len() as u64);

        let mut keep = |number, frame: &[f32], energy, forces: &[f32]| {
            let receipt =
                Receipt { number, checksum: checksum(frame), energy, details: [frame, forces].concat() };
            self.receipts.add(std::slice::from_ref(&receipt))?;
            self.paid.insert((number, receipt.checksum), receipt);
            Ok(())
        };
        let outcome = self
            .server
            .evaluate(
                due.into_iter().map(|(number, frame)| Ok((number, frame.into()))),
                |number, frame, answer| keep(number, frame, answer.energy, &answer.forces),
            )
            // No estimate rests on a fit's frames, so one that fails can count as forbidden.
            .and_then(|given_up| {
                let frame = |number: u64| &frames[(number - first) as usize * n..][..n];
                given_up
                    .into_iter()
                    .try_for_each(|number| keep(number, frame(number), f64::INFINITY, &vec![0.0; n]))
            });
        self.receipts.sync().and(outcome)?;

        let (mut energies, mut forces) = (vec![f64::INFINITY; frames.len() / n], vec![0.0; frames.len()]);
        for (row, (number, frame)) in numbered().enumerate() {
            if let Some(receipt) = self.paid.get(&(number, checksum(frame))) {
                energies[row] = receipt.energy;
                forces[row * n..][..n].copy_from_slice(&receipt.details[n..]);
            }
        }
        Ok(Evaluated::walled(self.system, frames, energies, &forces))
    }

    /// Writes all that was paid for, as extended XYZ.
    pub fn export(&self, path: &Path) -> Result<()> {
        io::replace(path, |file| {
            self.paid.values().filter(|receipt| receipt.energy.is_finite()).try_for_each(|receipt| {
                let (frame, forces) = receipt.details.split_at(receipt.details.len() / 2);
                let (positions, energy) = (frame.iter().map(|&x| x.into()).collect(), Some(receipt.energy));
                XyzFrame { number: receipt.number, positions, energy, forces, ..XyzFrame::default() }
                    .write(file, &self.system.elements)
            })
        })
    }
}
