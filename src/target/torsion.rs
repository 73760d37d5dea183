//! Periodic torsions, and the sense of four atoms in space.

use super::lanes::{Point, Vector};
use fearless_simd::{f64x8, prelude::*};
use serde::{Deserialize, Serialize};

/// `stiffness·(1 + cos(periodicity·φ − phase))`, with `φ` the dihedral angle about the middle atoms.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Torsion {
    pub atoms: [usize; 4],
    pub periodicity: u32,
    pub phase: f64,
    pub stiffness: f64,
}

/// All torsions of one dihedral: `constant + Σ_n a_n·cos nφ + b_n·sin nφ`, from n = 1.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Series {
    atoms: [usize; 4],
    constant: f64,
    waves: Vec<[f64; 2]>,
}

/// The three steps along four atoms.
#[inline(always)]
pub(super) fn steps<S: Simd>(simd: S, positions: &[Point], [a, b, c, d]: [usize; 4]) -> [Vector<S>; 3] {
    [
        Vector::between(simd, &positions[a], &positions[b]),
        Vector::between(simd, &positions[b], &positions[c]),
        Vector::between(simd, &positions[c], &positions[d]),
    ]
}

impl Series {
    pub fn gather(torsions: &[Torsion]) -> Vec<Self> {
        let mut all = std::collections::BTreeMap::new();
        for &Torsion { atoms, periodicity, phase, stiffness } in torsions {
            let series = all.entry(atoms).or_insert(Self { atoms, constant: 0.0, waves: Vec::new() });
            let (n, (sin, cos)) = (periodicity as usize, phase.sin_cos());
            series.waves.resize(series.waves.len().max(n), [0.0; 2]);
            series.constant += stiffness;
            match n.checked_sub(1).map(|at| &mut series.waves[at]) {
                Some([a, b]) => (*a, *b) = (*a + stiffness * cos, *b + stiffness * sin),
                None => series.constant += stiffness * cos,
            }
        }
        all.into_values().collect()
    }

    #[inline(always)]
    pub fn add<S: Simd>(&self, simd: S, positions: &[Point], forces: &mut [Point]) -> f64x8<S> {
        let [first, axis, last] = steps(simd, positions, self.atoms);
        let (near, far) = (first.cross(axis), axis.cross(last));
        let (near_square, far_square, axis_square) = (near.square(), far.square(), axis.square());
        let (length, inverse) = (axis_square.sqrt(), (near_square * far_square).sqrt().recip());
        let (cos, sin) = (near.dot(far) * inverse, first.dot(far) * length * inverse);

        let (mut energy, mut slope) = (f64x8::splat(simd, self.constant), f64x8::splat(simd, 0.0));
        let (mut cos_n, mut sin_n) = (cos, sin);
        for (n, &[a, b]) in (1..).zip(&self.waves) {
            energy += cos_n * a + sin_n * b;
            slope += (cos_n * b - sin_n * a) * f64::from(n);
            (cos_n, sin_n) = (cos_n * cos - sin_n * sin, sin_n * cos + cos_n * sin);
        }

        // The end atoms move along their planes' normals, and the middle ones balance force and torque.
        let scale = slope * length * inverse * inverse;
        let (on_first, on_last) = (near.times(scale * far_square), far.times(-scale * near_square));
        let shared =
            on_first.times(first.dot(axis)).minus(on_last.times(last.dot(axis))).times(axis_square.recip());
        let ([a, b, c, d], one) = (self.atoms, f64x8::splat(simd, 1.0));
        on_first.add_to(&mut forces[a], one);
        on_first.plus(shared).add_to(&mut forces[b], -one);
        shared.minus(on_last).add_to(&mut forces[c], one);
        on_last.add_to(&mut forces[d], one);
        energy
    }
}
