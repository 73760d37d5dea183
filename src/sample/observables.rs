//! The functions of a frame whose means every run estimates.

use crate::target::{System, energies};

/// The energy, `|x|²`, `log Σ|x_i|` and `cos(k·|x|)`, where `k` is 100/nm for molecules and otherwise 1.
pub const OBSERVABLES: [&str; 4] = ["energy", "squared_norm", "log_l1_norm", "cos_norm"];

pub type Observed = [f64; OBSERVABLES.len()];

/// Of centred frames. A system without an energy has NaN in its place.
pub fn observe(system: &System, frames: &[f64]) -> Vec<Observed> {
    let frequency = if matches!(system, System::Molecules(_)) { 100.0 } else { 1.0 };
    let energies = system.target().map(|target| energies(target, frames)).unwrap_or_default();
    let observe = |(frame, energy): (&[f64], f64)| {
        let squared: f64 = frame.iter().map(|x| x * x).sum();
        [energy, squared, frame.iter().map(|x| x.abs()).sum::<f64>().ln(), (frequency * squared.sqrt()).cos()]
    };
    let energies = energies.into_iter().chain(std::iter::repeat(f64::NAN));
    frames.chunks_exact(system.space().coordinates()).zip(energies).map(observe).collect()
}
