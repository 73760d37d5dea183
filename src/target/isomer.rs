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
/// So is that of a carbon whose hydrogen is part of it. Its three angles sum to less than so many radians.
const FLAT: f64 = 6.0;
/// Without a force field, a bond between unsaturated carbons or nitrogens is stiff below so many nm.
const SHORT: f64 = 0.14;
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
    /// That of the starting frame. With `free_bonds`, only its centres count.
    pub fn of(system: &Molecules, free_bonds: bool) -> Result<Self> {
        let (bonding, classes, frame) = (system.bonding(), system.classes().atoms, system.start());
        let is_centre = |atom: usize| match bonding.neighbours[atom].len() {
            3 if system.elements[atom] == "C" => {
                let own = system.force_field.terms().angles.iter().filter(|term| term.atoms[1] == atom);
                own.clone().count() == 3 && own.map(|term| term.angle).sum::<f64>() < FLAT
            }
            3 => PYRAMIDAL.contains(&&*system.elements[atom]),
            count => count == 4,
        };
        // In the order of their classes, so that like centres of one hand have one sense.
        let corners = |atom: usize| {
            let mut all = bonding.neighbours[atom].clone();
            all.sort_by_key(|&other| classes[other]);
            [all[0], all[1], all[2], all.get(3).copied().unwrap_or(atom)]
        };
        let hand = |atom: usize| {
            let is_plain = is_centre(atom)
                && corners(atom).array_windows().all(|&[a, b]| b == atom || classes[a] != classes[b]);
            (classes[atom], is_plain && dihedral(&frame, corners(atom)) > 0.0)
        };
        // Exchanging two like branches of an atom only relabels the molecule.
        let has_twins = |atom: usize, others: &[usize]| {
            let branch =
                |start: usize| Vec::from_iter(bonding.walk(start, Some(atom)).into_iter().map(|step| step.0));
            let hands = |start: usize| {
                let mut all = Vec::from_iter(branch(start).into_iter().map(hand));
                all.sort_unstable();
                all
            };
            let are_twins = |a: usize, b: usize| {
                classes[a] == classes[b] && !branch(a).contains(&b) && hands(a) == hands(b)
            };
            others.iter().any(|&a| others.iter().any(|&b| a < b && are_twins(a, b)))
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
        for atom in
            (0..classes.len()).filter(|&atom| is_centre(atom) && !has_twins(atom, &bonding.neighbours[atom]))
        {
            isomer.centres.push(sense(corners(atom), f64::sin, format!("the handedness of atom {atom}"))?);
        }
        for [b, c] in bonding.bonds().filter(|&bond| !free_bonds && is_stiff(system, &bonding, bond)) {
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
    let is_unsaturated =
        |atom: usize| ["C", "N"].contains(&&*system.elements[atom]) && bonding.neighbours[atom].len() <= 3;
    let length = (Vector3::from(system.positions[b]) - Vector3::from(system.positions[c])).norm();
    // Only the bonds of a system that is known by its frames have no angles.
    let is_stiff = match system.force_field.terms().angles.is_empty() {
        true => system.outside && is_unsaturated(b) && is_unsaturated(c) && length < SHORT,
        false => twofold.map(|torsion| -2.0 * torsion.stiffness * torsion.phase.cos()).sum::<f64>() > STIFF,
    };
    is_stiff && !bonding.neighbours[b].iter().any(closes_ring)
}
