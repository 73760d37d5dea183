//! The densities to be sampled, and Hamiltonian Monte Carlo on them.

mod classes;
mod force_field;
pub mod hmc;
mod lanes;
mod system;
mod wall;
mod water;

pub use classes::Classes;
pub use force_field::{Angle, Bond, ForceField, Particle, Terms};
pub use lanes::{LANES, Lanes};
pub use system::{BOLTZMANN, System};
pub use wall::Wall;

use crate::Space;

/// The density `exp(−energy/kT)`, which does not change when a frame is translated.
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

/// Passes if `holds`, and otherwise fails with the message.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {{
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    }};
}
use require;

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
