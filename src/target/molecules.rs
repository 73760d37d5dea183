//! A molecular system at a temperature.

use super::lanes::{self, Lanes};
use super::{Bonding, Classes, ForceField, Isomer, Target, Wall, is_positive, require, water};
use crate::io::{Label, elements::formula};
use crate::{Result, Space};
use fearless_simd::{Level, dispatch, prelude::*};
use serde::{Deserialize, Serialize};

/// Boltzmann's constant in kJ/(mol·K).
pub const BOLTZMANN: f64 = 0.008_314_462_618_153_24;

/// In nm. It bounds the energy where hydrogens have no repulsive core.
pub const COULOMB_FLOOR: f64 = 0.08;

/// Atoms, their energy in kJ/mol as a function of positions in nm, and a temperature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Molecules {
    pub name: String,
    /// In kelvin.
    pub temperature: f64,
    /// Each atom's symbol.
    pub elements: Vec<String>,
    pub force_field: ForceField,
    /// Whether another program's energy takes the place of the force field, which then only describes the atoms.
    #[serde(default)]
    pub outside: bool,
    pub wall: Option<Wall>,
    /// A frame of moderate energy, for chains to start from.
    pub positions: Vec<[f64; 3]>,
    /// From a structure file, if there was one.
    #[serde(default)]
    pub labels: Vec<Label>,
    /// Frames of any other have an energy of +∞.
    #[serde(default)]
    pub isomer: Isomer,
}

impl Molecules {
    /// `water-1` to `water-21`.
    pub fn water(molecules: usize) -> Result<Self> {
        water::cluster(molecules)
    }

    /// Checks a system that was deserialised or edited. Call it before evaluating one.
    pub fn validate(&self) -> Result<()> {
        let Self { name, temperature, .. } = self;
        let atoms = self.space().atoms;
        require!(is_positive(*temperature), "{name}: expected a temperature above 0 K, found {temperature}");
        for (what, found) in [("elements", self.elements.len()), ("positions", self.positions.len())] {
            require!(found == atoms, "{name}: expected {atoms} {what}, one for each particle, found {found}");
        }
        require!([0, atoms].contains(&self.labels.len()), "{name}: expected a label for each atom");
        self.isomer.validate(atoms)?;
        if let Some(wall) = &self.wall {
            wall.validate(atoms)?;
        }
        let mut energy = [0.0];
        self.evaluate(&self.start(), &mut energy, None);
        require!(
            energy[0].is_finite(),
            "{name}: the starting positions have no finite energy; give finite positions with no overlaps"
        );
        Ok(())
    }

    /// The starting frame, centred.
    pub fn start(&self) -> Vec<f64> {
        let mut frame = self.positions.concat();
        self.space().centre(&mut frame);
        frame
    }

    /// Which atoms, and which pairs of them, the energy treats alike.
    pub fn classes(&self) -> Classes {
        Classes::of(self)
    }

    /// What users should know of it, in words.
    pub fn outline(&self) -> String {
        let molecules = self.bonding().molecules().len();
        let mut text = formula(self.elements.iter().map(String::as_str));
        if let Some(wall) = self.wall.as_ref().filter(|_| molecules > 1) {
            text +=
                &format!(" in {molecules} molecules, held by a wall {:.3} nm from their centre", wall.radius);
        }
        for (what, senses) in
            [("stereocentre", &self.isomer.centres), ("cis or trans bond", &self.isomer.stiff_bonds)]
        {
            if !senses.is_empty() {
                text += &format!(
                    "; {} {what}{} kept as in the structure",
                    senses.len(),
                    if senses.len() > 1 { "s" } else { "" }
                );
            }
        }
        text
    }

    pub fn bonding(&self) -> Bonding {
        Bonding::of(self.force_field.terms())
    }

    /// `1/kT`.
    pub fn beta(&self) -> f64 {
        self.thermal_energy().recip()
    }

    /// The wall's energies and forces alone.
    pub fn wall_terms(&self, frames: &[f32]) -> (Vec<f64>, Vec<f64>) {
        let (space, frames) = (self.space(), Vec::from_iter(frames.iter().map(|&x| f64::from(x))));
        let (mut energies, mut forces) =
            (vec![0.0; frames.len() / space.coordinates()], vec![0.0; frames.len()]);
        if let Some(wall) = &self.wall {
            wall.evaluate(space, &frames, &mut energies, Some(&mut forces));
        }
        (energies, forces)
    }

    #[inline(always)]
    fn evaluate_with<S: Simd>(&self, simd: S, positions: &[Lanes], forces: &mut [Lanes]) -> Lanes {
        forces.fill(Lanes::ZERO);
        let (points, forces) = (positions.as_chunks().0, forces.as_chunks_mut().0);
        let mut energy = self.force_field.add(simd, points, forces) + self.isomer.energy(simd, points);
        if let Some(wall) = &self.wall {
            energy += wall.add(simd, points, forces);
        }
        // Floors and walls can swallow a NaN or an infinity. Zero times either is NaN.
        let mut poison = Lanes::ZERO.load(simd);
        for [x, y, z] in points {
            poison = (x.load(simd) + y.load(simd) + z.load(simd)).mul_add(0.0, poison);
        }
        Lanes::from_simd(energy + poison)
    }
}

impl Target for Molecules {
    fn space(&self) -> Space {
        Space { atoms: self.force_field.terms().particles.len(), dim: 3 }
    }

    fn thermal_energy(&self) -> f64 {
        BOLTZMANN * self.temperature
    }

    fn evaluate(&self, frames: &[f64], energies: &mut [f64], forces: Option<&mut [f64]>) {
        lanes::evaluate_frames(self, frames, energies, forces);
    }

    fn evaluate_lanes(&self, positions: &[Lanes], forces: &mut [Lanes]) -> Lanes {
        dispatch!(Level::new(), simd => self.evaluate_with(simd, positions, forces))
    }
}
