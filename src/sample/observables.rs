//! The functions of a frame whose means every run estimates.

use crate::stats::{Estimate, Moments};
use crate::target::{System, energies};

/// The energy, `|x|²`, `log Σ|x_i|` and `cos(k·|x|)`, where `k` is 100/nm for molecules and otherwise 1.
pub const OBSERVABLES: [&str; 4] = ["energy", "squared_norm", "log_l1_norm", "cos_norm"];
/// After those come whether the wall is touched, `E²` and `E² + E`.
pub const WALL: usize = OBSERVABLES.len();
pub const OBSERVED: usize = WALL + 3;

pub type Observed = [f64; OBSERVED];

/// Of a centred frame.
pub fn observe_frame(system: &System, frame: &[f64], energy: f64) -> Observed {
    let frequency = if matches!(system, System::Molecules(_)) { 100.0 } else { 1.0 };
    let (squared, sum): (f64, f64) = (frame.iter().map(|x| x * x).sum(), frame.iter().map(|x| x.abs()).sum());
    let touches = f64::from(system.wall().is_some_and(|wall| wall.is_touched_by(frame)));
    let wave = (frequency * squared.sqrt()).cos();
    [energy, squared, sum.ln(), wave, touches, energy * energy, energy * (energy + 1.0)]
}

/// Of centred frames. A system without an energy has NaN in its place.
pub fn observe(system: &System, frames: &[f64]) -> Vec<Observed> {
    let energies = system.target().map(|target| energies(target, frames)).unwrap_or_default();
    let energies = energies.into_iter().chain(std::iter::repeat(f64::NAN));
    let frames = frames.chunks_exact(system.space().coordinates()).zip(energies);
    frames.map(|(frame, energy)| observe_frame(system, frame, energy)).collect()
}

/// Its error is that of the mean of `E² − 2·⟨E⟩·E`. The error of `E² + E` gives the covariance that this needs.
pub fn energy_variance(moments: &Moments) -> Estimate {
    let [energy, square, sum] = [0, WALL + 1, WALL + 2].map(|index| moments.mean(index));
    let [of_energy, of_square, of_sum] = [energy, square, sum].map(|mean| mean.stderr.powi(2));
    let (covariance, slope) = (0.5 * (of_sum - of_square - of_energy), -2.0 * energy.value);
    Estimate {
        value: square.value - energy.value.powi(2),
        stderr: (of_square + 2.0 * slope * covariance + slope * slope * of_energy).sqrt(),
    }
}
