//! The stereoisomer that a system is. A force field has the others too, but no thermal motion reaches them.

use super::lanes::Point;
use super::torsion::steps;
use super::{Bonding, Molecules, are_distinct_atoms, require};
use crate::Result;
use fearless_simd::{f64x8, prelude::*};
use nalgebra::Vector3;
use serde::{Deserialize, Serialize};

/// A bond does not turn if its twofold torsions put a barrier of so many kJ/mol in the way.
const STIFF: f64 = 50.0;
/// Their inversion is slow even with three neighbours.
const PYRAMIDAL: [&str; 3] = ["P", "S", "As"];
/// A structure shows a sense if the sine or the cosine of its dihedral is this far from zero.
const CLEAR: f64 = 0.1;

/// Four atoms, and the sign of their dihedral angle's sine or cosine.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sense {
    pub atoms: [usize; 4],
    pub is_positive: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Isomer {
    /// By the sine, which a mirror turns.
    pub centres: Vec<Sense>,
    /// By the cosine: cis or trans.
    pub stiff_bonds: Vec<Sense>,
}

/// From −π to π, and positive if the far bond is turned clockwise from the near one.
pub fn dihedral<T: Copy + Into<f64>>(frame: &[T], atoms: [usize; 4]) -> f64 {
    let [a, b, c, d] = atoms.map(|atom| Vector3::from_fn(|axis, _| frame[3 * atom + axis].into()));
    let (near, far) = ((b - a).cross(&(c - b)), (c - b).cross(&(d - c)));
    ((b - a).dot(&far) * (c - b).norm()).atan2(near.dot(&far))
}

impl Isomer {
    /// That of the starting frame.
    pub fn of(system: &Molecules) -> Result<Self> {
        let (bonding, classes, frame) = (system.bonding(), system.classes().atoms, system.start());
        // Exchanging two like branches of an atom only relabels the molecule.
        let has_twins = |atom: usize, others: &[usize]| {
            let is_apart = |a: usize, b: usize| bonding.walk(a, Some(atom)).iter().all(|step| step.0 != b);
            others
                .iter()
                .any(|&a| others.iter().any(|&b| a < b && classes[a] == classes[b] && is_apart(a, b)))
        };
        let sense = |atoms: [usize; 4], part: fn(f64) -> f64, what: String| {
            let value = part(dihedral(&frame, atoms));
            require!(
                value.abs() > CLEAR,
                "the structure does not show {what}; give one in three dimensions, near a minimum"
            );
            Ok(Sense { atoms, is_positive: value > 0.0 })
        };
        let mut isomer = Self::default();
        for (atom, around) in
            bonding.neighbours.iter().enumerate().filter(|(atom, all)| !has_twins(*atom, all))
        {
            let atoms = match around[..] {
                [a, b, c, d] => [a, b, c, d],
                [a, b, c] if PYRAMIDAL.contains(&&*system.elements[atom]) => [atom, a, b, c],
                _ => continue,
            };
            isomer.centres.push(sense(atoms, f64::sin, format!("the handedness of atom {atom}"))?);
        }
        for [b, c] in bonding.bonds().filter(|&bond| is_stiff(system, &bonding, bond)) {
            let side = |atom: usize, other: usize| {
                let rest =
                    Vec::from_iter(bonding.neighbours[atom].iter().copied().filter(|&next| next != other));
                rest.first().copied().filter(|_| rest.len() <= 2 && !has_twins(atom, &rest))
            };
            if let (Some(a), Some(d)) = (side(b, c), side(c, b)) {
                isomer.stiff_bonds.push(sense(
                    [a, b, c, d],
                    f64::cos,
                    format!("whether the bond {b}–{c} is cis or trans"),
                )?);
            }
        }
        Ok(isomer)
    }

    pub(super) fn validate(&self, atoms: usize) -> Result<()> {
        let mut all = self.centres.iter().chain(&self.stiff_bonds);
        require!(
            all.all(|sense| are_distinct_atoms(&sense.atoms, atoms)),
            "the isomer names atoms that are not there"
        );
        Ok(())
    }

    /// Whether its mirror image is another isomer.
    pub fn is_handed(&self) -> bool {
        !self.centres.is_empty()
    }

    pub fn holds<T: Copy + Into<f64>>(&self, frame: &[T]) -> bool {
        let fits = |sense: &Sense, part: fn(f64) -> f64| {
            (part(dihedral(frame, sense.atoms)) > 0.0) == sense.is_positive
        };
        self.centres.iter().all(|sense| fits(sense, f64::sin))
            && self.stiff_bonds.iter().all(|sense| fits(sense, f64::cos))
    }

    /// Inverts a centred frame of the other handedness.
    pub fn fold(&self, frame: &mut [f32]) {
        if self.centres.first().is_some_and(|first| (dihedral(frame, first.atoms) > 0.0) != first.is_positive)
        {
            frame.iter_mut().for_each(|x| *x = -*x);
        }
    }

    /// Zero for this isomer, and +∞ for the others.
    #[inline(always)]
    pub(super) fn energy<S: Simd>(&self, simd: S, positions: &[Point]) -> f64x8<S> {
        let (mut energy, barred) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, f64::INFINITY));
        for (number, sense) in self.centres.iter().chain(&self.stiff_bonds).enumerate() {
            let [first, axis, last] = steps(simd, positions, sense.atoms);
            let near = if number < self.centres.len() { first } else { first.cross(axis) };
            let value = near.dot(axis.cross(last)) * if sense.is_positive { 1.0 } else { -1.0 };
            energy = value.simd_lt(0.0).select(barred, energy);
        }
        energy
    }
}

/// Bonds in rings of up to seven have no choice, and need no watching.
fn is_stiff(system: &Molecules, bonding: &Bonding, [b, c]: [usize; 2]) -> bool {
    let is_about = |[first, second, third, last]: [usize; 4]| {
        let are_bonded = |x: usize, y: usize| bonding.neighbours[x].contains(&y);
        [[b, c], [c, b]].contains(&[second, third]) && are_bonded(first, second) && are_bonded(third, last)
    };
    let twofold = system
        .force_field
        .terms()
        .torsions
        .iter()
        .filter(|torsion| torsion.periodicity == 2 && is_about(torsion.atoms));
    let closes_ring = |&next: &usize| {
        next != c && bonding.walk(next, Some(b)).iter().any(|&(atom, _, depth)| atom == c && depth <= 5)
    };
    twofold.map(|torsion| -2.0 * torsion.stiffness * torsion.phase.cos()).sum::<f64>() > STIFF
        && !bonding.neighbours[b].iter().any(closes_ring)
}
