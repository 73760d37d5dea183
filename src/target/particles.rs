//! Like particles with a pair potential, in reduced units: `dw-4` and `lj-N`.

use super::lanes::{self, Lanes};
use super::{Target, is_positive, require};
use crate::backend::MAX_ATOMS;
use crate::{Result, Space};
use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use serde::{Deserialize, Serialize};

/// The energy of each unordered pair at the distance `d`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum PairPotential {
    /// `0.9·(d − 4)⁴ − 4·(d − 4)²`.
    DoubleWell,
    /// `factor·(d⁻¹² − 2·d⁻⁶)`. Each particle is also held by `½·|x − mean|²`.
    LennardJones { factor: f64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Particles {
    pub name: String,
    pub space: Space,
    pub potential: PairPotential,
    /// `kT`.
    pub temperature: f64,
}

impl Particles {
    pub(super) fn validate(&self) -> Result<()> {
        let Self { name, space: Space { atoms, dim }, potential, temperature } = self;
        require!(
            (2..=MAX_ATOMS).contains(atoms) && (2..=3).contains(dim),
            "{name}: expected 2 to {MAX_ATOMS} particles in 2 or 3 dimensions"
        );
        require!(is_positive(*temperature), "{name}: expected a temperature above 0, found {temperature}");
        if let PairPotential::LennardJones { factor } = potential {
            require!(is_positive(*factor), "{name}: expected a positive factor, found {factor}");
        }
        Ok(())
    }

    /// A frame of moderate energy: the sites of a cubic lattice that are nearest its middle.
    pub fn start(&self) -> Vec<f64> {
        let Space { atoms, dim } = self.space;
        let spacing = if self.potential == PairPotential::DoubleWell { 3.0 } else { 1.05 };
        let side = (1_usize..).find(|side| side.pow(dim as u32) >= atoms).unwrap_or(atoms);
        let site = |number: usize| -> Vec<f64> {
            let place = |axis| (number / side.pow(axis) % side) as f64 - 0.5 * (side - 1) as f64;
            (0..dim as u32).map(|axis| spacing * place(axis)).collect()
        };
        let mut sites: Vec<_> = (0..side.pow(dim as u32)).map(site).collect();
        let norm = |site: &[f64]| site.iter().map(|x| x * x).sum::<f64>();
        sites.sort_by(|a, b| norm(a).total_cmp(&norm(b)));
        sites[..atoms].concat()
    }

    #[inline(always)]
    fn evaluate_with<S: Simd, const DIM: usize>(
        &self,
        simd: S,
        positions: &[Lanes],
        forces: &mut [Lanes],
    ) -> Lanes {
        forces.fill(Lanes::ZERO);
        let (points, forces) = (positions.as_chunks::<DIM>().0, forces.as_chunks_mut::<DIM>().0);
        let (zero, one) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, 1.0));
        let trap = if self.potential == PairPotential::DoubleWell { 0.0 } else { 1.0 / points.len() as f64 };
        let mut energy = zero;
        for (i, first) in points.iter().enumerate() {
            for (j, second) in points[..i].iter().enumerate() {
                let (mut offset, mut squared) = ([zero; DIM], zero);
                for axis in 0..DIM {
                    offset[axis] = first[axis].load(simd) - second[axis].load(simd);
                    squared = offset[axis].mul_add(offset[axis], squared);
                }
                // The pair's energy, and minus its derivative by the distance over that distance.
                let (pair, push) = match self.potential {
                    PairPotential::DoubleWell => {
                        let distance = squared.sqrt();
                        let (excess, square) = (distance - 4.0, (distance - 4.0) * (distance - 4.0));
                        let push =
                            excess * square.mul_add(-3.6, 8.0) / distance.max(f64::MIN_POSITIVE.sqrt());
                        (square * square.mul_add(0.9, -4.0), push)
                    }
                    PairPotential::LennardJones { factor } => {
                        let inverse = one / squared;
                        let sixth = inverse * inverse * inverse;
                        (sixth * (sixth - 2.0) * factor, sixth * (sixth - 1.0) * inverse * (12.0 * factor))
                    }
                };
                // Σ|x − mean|² is the sum over pairs of d², divided by the number of particles.
                energy += squared.mul_add(0.5 * trap, pair);
                for axis in 0..DIM {
                    let force = offset[axis] * (push - trap);
                    forces[i][axis] = Lanes::from_simd(forces[i][axis].load(simd) + force);
                    forces[j][axis] = Lanes::from_simd(forces[j][axis].load(simd) - force);
                }
            }
        }
        Lanes::from_simd(energy)
    }
}

impl Target for Particles {
    fn space(&self) -> Space {
        self.space
    }

    fn thermal_energy(&self) -> f64 {
        self.temperature
    }

    fn evaluate(&self, frames: &[f64], energies: &mut [f64], forces: Option<&mut [f64]>) {
        lanes::evaluate_frames(self, frames, energies, forces);
    }

    fn evaluate_lanes(&self, positions: &[Lanes], forces: &mut [Lanes]) -> Lanes {
        match self.space.dim {
            2 => dispatch!(Level::new(), simd => self.evaluate_with::<_, 2>(simd, positions, forces)),
            _ => dispatch!(Level::new(), simd => self.evaluate_with::<_, 3>(simd, positions, forces)),
        }
    }
}
