//! The wall that keeps a cluster from evaporating.

use super::lanes::{self, Lanes, Point, Vector};
use super::{Target, are_distinct_atoms, is_non_negative, is_positive, require};
use crate::{Result, Space};
use fearless_simd::{Level, dispatch, f64x8, prelude::*};
use serde::{Deserialize, Serialize};

/// `½·stiffness·max(0, d − radius)²` for each of `atoms`, with `d` its distance from their mean position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wall {
    pub atoms: Vec<usize>,
    pub radius: f64,
    pub stiffness: f64,
}

impl Wall {
    /// The usual one of a cluster with so many atoms besides hydrogen, in nm and kJ/mol.
    pub fn usual(atoms: Vec<usize>, heavy_atoms: usize) -> Self {
        Self { atoms, radius: 0.15 + 0.15 * (heavy_atoms as f64).cbrt(), stiffness: 1e4 }
    }

    pub(super) fn validate(&self, count: usize) -> Result<()> {
        require!(
            !self.atoms.is_empty()
                && are_distinct_atoms(&self.atoms, count)
                && is_non_negative(self.radius)
                && is_positive(self.stiffness),
            "wall: expected one or more different atoms below {count}, a radius of 0 or more and a positive \
             stiffness, found {self:?}"
        );
        Ok(())
    }

    /// As [`Target::evaluate`], for the wall alone.
    pub fn evaluate(&self, space: Space, frames: &[f64], energies: &mut [f64], forces: Option<&mut [f64]>) {
        Alone(self, space).evaluate(frames, energies, forces);
    }

    /// Whether an atom of a frame in three dimensions lies beyond the radius.
    pub fn is_touched_by(&self, frame: &[f64]) -> bool {
        let points =
            self.atoms.iter().map(|&atom| nalgebra::Vector3::from_column_slice(&frame[3 * atom..][..3]));
        let centre = points.clone().sum::<nalgebra::Vector3<f64>>() / self.atoms.len() as f64;
        points.into_iter().any(|point| (point - centre).norm_squared() > self.radius.powi(2))
    }

    /// Returns the energy and adds to `forces`.
    #[inline(always)]
    pub(super) fn add<S: Simd>(&self, simd: S, positions: &[Point], forces: &mut [Point]) -> f64x8<S> {
        let share = f64x8::splat(simd, 1.0 / self.atoms.len() as f64);
        let mut centre = Point::default();
        for &atom in &self.atoms {
            Vector::load(simd, &positions[atom]).add_to(&mut centre, share);
        }
        let mut energy = f64x8::splat(simd, 0.0);
        let mut on_centre = Point::default();
        for &atom in &self.atoms {
            let offset = Vector::between(simd, &centre, &positions[atom]);
            let distance = offset.square().sqrt();
            let excess = (distance - self.radius).max(0.0);
            let pull = excess * self.stiffness / distance;
            offset.add_to(&mut forces[atom], -pull);
            offset.add_to(&mut on_centre, pull);
            energy += excess * excess * (0.5 * self.stiffness);
        }
        for &atom in &self.atoms {
            Vector::load(simd, &on_centre).add_to(&mut forces[atom], share);
        }
        energy
    }
}

struct Alone<'a>(&'a Wall, Space);

impl Target for Alone<'_> {
    fn space(&self) -> Space {
        self.1
    }

    fn thermal_energy(&self) -> f64 {
        1.0
    }

    fn evaluate(&self, frames: &[f64], energies: &mut [f64], forces: Option<&mut [f64]>) {
        lanes::evaluate_frames(self, frames, energies, forces);
    }

    fn evaluate_lanes(&self, positions: &[Lanes], forces: &mut [Lanes]) -> Lanes {
        forces.fill(Lanes::ZERO);
        dispatch!(Level::new(), simd => Lanes::from_simd(self.0.add(simd, positions.as_chunks().0, forces.as_chunks_mut().0)))
    }
}
