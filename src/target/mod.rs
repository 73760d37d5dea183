//! The densities to be sampled, and Hamiltonian Monte Carlo on them.

mod classes;
mod custom;
mod force_field;
mod graph;
pub mod hmc;
mod isomer;
mod lanes;
mod mixture;
mod molecules;
mod particles;
mod system;
mod torsion;
mod toy;
mod wall;
mod water;

pub use classes::Classes;
pub use custom::Custom;
pub use force_field::{Angle, Bond, Exception, ForceField, Particle, Terms};
pub use graph::Bonding;
pub use isomer::{Isomer, dihedral};
pub use lanes::{LANES, Lanes};
pub use mixture::Mixture;
pub use molecules::{BOLTZMANN, COULOMB_FLOOR, Molecules};
pub use particles::{PairPotential, Particles};
pub use system::System;
pub use torsion::Torsion;
pub use toy::Toy;
pub use wall::Wall;

use crate::Space;
use crate::error::require;
use rayon::prelude::*;

/// The density `exp(−energy/kT)`, which does not change when a frame of several atoms is translated.
pub trait Target: Sync {
    fn space(&self) -> Space;

    /// `kT`, in the unit of the energies.
    fn thermal_energy(&self) -> f64;

    /// Writes each frame's energy and, if asked, its forces (shaped as `frames`), on one thread.
    ///
    /// A frame's result does not depend on the other frames or on its place among them. A frame that
    /// is not finite has an energy that is not finite. Lengths that do not fit together may panic.
    fn evaluate(&self, frames: &[f64], energies: &mut [f64], forces: Option<&mut [f64]>);

    /// [`Self::evaluate`] on [`LANES`] frames stored coordinate by coordinate, as [`hmc`] keeps them.
    /// A vectorised target overrides this to save two transpositions a step.
    fn evaluate_lanes(&self, positions: &[Lanes], forces: &mut [Lanes]) -> Lanes {
        let mut frames = vec![0.0; LANES * positions.len()];
        let mut frame_forces = frames.clone();
        let mut energies = Lanes::ZERO;
        lanes::unpack(positions, &mut frames);
        self.evaluate(&frames, &mut energies.0, Some(&mut frame_forces));
        lanes::pack(&frame_forces, forces);
        energies
    }
}

/// An energy that no thermal motion adds, since that is about kT/2 for each degree of freedom.
pub fn thermal_reach(target: &dyn Target) -> f64 {
    (100.0 + 10.0 * target.space().freedoms() as f64) * target.thermal_energy()
}

/// The energies of `frames`, on all threads.
pub fn energies(target: &dyn Target, frames: &[f64]) -> Vec<f64> {
    const BLOCK: usize = 1024;
    let coordinates = target.space().coordinates();
    let mut energies = vec![0.0; frames.len() / coordinates];
    let blocks = energies.par_chunks_mut(BLOCK).zip(frames.par_chunks(BLOCK * coordinates));
    blocks.for_each(|(energies, frames)| target.evaluate(frames, energies, None));
    energies
}

/// The forces at `frames`, on all threads.
pub fn forces(target: &dyn Target, frames: &[f64]) -> Vec<f64> {
    let (coordinates, mut forces) = (target.space().coordinates(), vec![0.0; frames.len()]);
    let blocks = forces.par_chunks_mut(256 * coordinates).zip(frames.par_chunks(256 * coordinates));
    blocks.for_each(|(forces, frames)| {
        target.evaluate(frames, &mut vec![0.0; frames.len() / coordinates], Some(forces))
    });
    forces
}

fn is_positive(value: f64) -> bool {
    value.is_finite() && value > 0.0
}

fn is_non_negative(value: f64) -> bool {
    value.is_finite() && value >= 0.0
}

/// Whether `indices` name different atoms, all below `atoms`.
fn are_distinct_atoms(indices: &[usize], atoms: usize) -> bool {
    indices.iter().enumerate().all(|(place, index)| *index < atoms && !indices[..place].contains(index))
}
