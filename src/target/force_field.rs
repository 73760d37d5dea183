//! Harmonic bonds and angles, periodic torsions, and Coulomb and Lennard-Jones terms.
//!
//! Units are nm, kJ/mol, radians and elementary charges. There is no box and no cutoff.

use super::lanes::{Point, Vector, arccosine};
use super::torsion::{Series, Torsion};
use super::{are_distinct_atoms, is_non_negative, is_positive, require};
use crate::backend::MAX_ATOMS;
use crate::{Error, Result};
use fearless_simd::{f64x8, prelude::*};
use serde::{Deserialize, Serialize};

/// `1/(4π·ε₀)` in kJ·nm/(mol·e²).
const COULOMB: f64 = 138.935_457_644_381_98;
const MAX_PERIODICITY: u32 = 12;
const MAX_TERMS: usize = 10_000;

/// An atom's non-bonded parameters. Lennard-Jones pairs take the mean of their `sigma`
/// and the geometric mean of their `epsilon`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Particle {
    pub charge: f64,
    pub sigma: f64,
    pub epsilon: f64,
}

/// `½·stiffness·(r − length)²`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bond {
    pub atoms: [usize; 2],
    pub length: f64,
    pub stiffness: f64,
}

/// `½·stiffness·(θ − angle)²`, with `θ` at the middle atom.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Angle {
    pub atoms: [usize; 3],
    pub angle: f64,
    pub stiffness: f64,
}

/// Takes the place of what two atoms' own parameters give.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exception {
    pub atoms: [usize; 2],
    pub charge_product: f64,
    pub sigma: f64,
    pub epsilon: f64,
}

/// What defines a [`ForceField`]. Atoms count from 0, and those that bonds connect form a molecule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// One for each atom.
    pub particles: Vec<Particle>,
    pub bonds: Vec<Bond>,
    pub angles: Vec<Angle>,
    #[serde(default)]
    pub torsions: Vec<Torsion>,
    /// Without a list, no atoms of one molecule have a non-bonded term. The last one of a pair counts.
    #[serde(default)]
    pub exceptions: Option<Vec<Exception>>,
    /// Shorter distances count as this one in the Coulomb term, which bounds the energy from below
    /// where a charge has no repulsive core.
    pub coulomb_floor: f64,
}

/// Checked [`Terms`], ready to evaluate. It is stored as its terms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Terms", into = "Terms")]
pub struct ForceField {
    terms: Terms,
    molecules: Vec<usize>,
    pairs: Vec<Pair>,
    series: Vec<Series>,
}

/// `coulomb/r + well·((σ/r)¹² − (σ/r)⁶)`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Pair {
    atoms: [usize; 2],
    coulomb: f64,
    sigma_squared: f64,
    well: f64,
}

/// A key that rounding seldom changes.
pub(super) fn coarse(value: f64) -> u64 {
    (value as f32 + 0.0).to_bits().into()
}

impl Terms {
    pub fn validate(&self) -> Result<()> {
        let (count, floor) = (self.particles.len(), self.coulomb_floor);
        require!((2..=MAX_ATOMS).contains(&count), "expected 2 to {MAX_ATOMS} particles, found {count}");
        let terms = self.bonds.len()
            + self.angles.len()
            + self.torsions.len()
            + self.exceptions.iter().flatten().count();
        require!(
            terms <= MAX_TERMS,
            "expected at most {MAX_TERMS} bonds, angles, torsions and exceptions, found {terms}"
        );
        require!(is_non_negative(floor), "expected a Coulomb floor of 0 nm or more, found {floor}");
        for (index, particle) in self.particles.iter().enumerate() {
            require!(
                particle.charge.is_finite()
                    && is_non_negative(particle.sigma)
                    && is_non_negative(particle.epsilon),
                "particle {index}: expected a finite charge, and sigma and epsilon of 0 or more, found {particle:?}"
            );
        }
        for (index, bond) in self.bonds.iter().enumerate() {
            require!(
                are_distinct_atoms(&bond.atoms, count)
                    && is_non_negative(bond.length)
                    && is_positive(bond.stiffness),
                "bond {index}: expected two different atoms below {count}, a length of 0 or more and a \
                 positive stiffness, found {bond:?}"
            );
        }
        for (index, angle) in self.angles.iter().enumerate() {
            require!(
                are_distinct_atoms(&angle.atoms, count)
                    && (0.0..=std::f64::consts::PI).contains(&angle.angle)
                    && is_positive(angle.stiffness),
                "angle {index}: expected three different atoms below {count}, an angle from 0 to π radians \
                 and a positive stiffness, found {angle:?}"
            );
        }
        for (index, torsion) in self.torsions.iter().enumerate() {
            require!(
                are_distinct_atoms(&torsion.atoms, count)
                    && torsion.periodicity <= MAX_PERIODICITY
                    && torsion.phase.abs() <= 7.0
                    && torsion.stiffness.is_finite(),
                "torsion {index}: expected four different atoms below {count}, a periodicity up to {MAX_PERIODICITY}, \
                 a phase within ±2π radians and a finite stiffness, found {torsion:?}"
            );
        }
        for (index, exception) in self.exceptions.iter().flatten().enumerate() {
            require!(
                are_distinct_atoms(&exception.atoms, count)
                    && exception.charge_product.is_finite()
                    && is_non_negative(exception.sigma)
                    && is_non_negative(exception.epsilon),
                "exception {index}: expected two different atoms below {count}, a finite charge product, and sigma \
                 and epsilon of 0 or more, found {exception:?}"
            );
        }
        Ok(())
    }

    /// What the mixing rules give two atoms.
    pub fn mixed(&self, atoms: [usize; 2]) -> Exception {
        let [a, b] = atoms.map(|atom| self.particles[atom]);
        let (sigma, epsilon) = (0.5 * (a.sigma + b.sigma), (a.epsilon * b.epsilon).sqrt());
        Exception { atoms, charge_product: a.charge * b.charge, sigma, epsilon }
    }

    fn molecules(&self) -> Vec<usize> {
        let mut molecules: Vec<usize> = (0..self.particles.len()).collect();
        for bond in &self.bonds {
            let [a, b] = bond.atoms.map(|atom| molecules[atom]);
            molecules.iter_mut().filter(|molecule| **molecule == a.max(b)).for_each(|m| *m = a.min(b));
        }
        molecules
    }
}

impl TryFrom<Terms> for ForceField {
    type Error = Error;

    fn try_from(terms: Terms) -> Result<Self> {
        terms.validate()?;
        let molecules = terms.molecules();
        let ordered = |[a, b]: [usize; 2]| [a.max(b), a.min(b)];
        let exceptions: std::collections::BTreeMap<_, _> = terms
            .exceptions
            .iter()
            .flatten()
            .map(|&exception| (ordered(exception.atoms), exception))
            .collect();
        let all = (0..molecules.len()).flat_map(|i| (0..i).map(move |j| [i, j]));
        let pairs =
            all.filter(|&[i, j]| terms.exceptions.is_some() || molecules[i] != molecules[j]).map(|atoms| {
                let Exception { charge_product, sigma, epsilon, .. } =
                    *exceptions.get(&atoms).unwrap_or(&terms.mixed(atoms));
                Pair {
                    atoms,
                    coulomb: COULOMB * charge_product,
                    sigma_squared: sigma * sigma,
                    well: 4.0 * epsilon,
                }
            });
        let pairs = pairs.filter(|pair| pair.coulomb != 0.0 || pair.well != 0.0).collect();
        Ok(Self { series: Series::gather(&terms.torsions), terms, molecules, pairs })
    }
}

impl From<ForceField> for Terms {
    fn from(force_field: ForceField) -> Self {
        force_field.terms
    }
}

impl ForceField {
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// The bits of the non-bonded parameters of two atoms that have such a term.
    pub(super) fn pair_keys(&self) -> impl Iterator<Item = ([usize; 2], [u64; 3])> {
        // Where there is no well, its width is arbitrary.
        let key =
            |pair: &Pair| [pair.coulomb, pair.well, if pair.well == 0.0 { 0.0 } else { pair.sigma_squared }];
        self.pairs.iter().map(move |pair| (pair.atoms, key(pair).map(coarse)))
    }

    /// For each atom, the first atom of its molecule.
    pub fn molecules(&self) -> &[usize] {
        &self.molecules
    }

    /// Returns the energy and adds to `forces`.
    #[inline(always)]
    pub(super) fn add<S: Simd>(&self, simd: S, positions: &[Point], forces: &mut [Point]) -> f64x8<S> {
        let mut energy = f64x8::splat(simd, 0.0);
        for bond in &self.terms.bonds {
            energy += bond.add(simd, positions, forces);
        }
        for angle in &self.terms.angles {
            energy += angle.add(simd, positions, forces);
        }
        for series in &self.series {
            energy += series.add(simd, positions, forces);
        }
        let inverse_floor = self.terms.coulomb_floor.recip();
        for pair in &self.pairs {
            energy += pair.add(simd, inverse_floor, positions, forces);
        }
        energy
    }
}

impl Bond {
    #[inline(always)]
    fn add<S: Simd>(&self, simd: S, positions: &[Point], forces: &mut [Point]) -> f64x8<S> {
        let [i, j] = self.atoms;
        let offset = Vector::between(simd, &positions[i], &positions[j]);
        let distance = offset.square().sqrt();
        let stretch = distance - self.length;
        let pull = stretch * self.stiffness / distance;
        offset.add_to(&mut forces[i], pull);
        offset.add_to(&mut forces[j], -pull);
        stretch * stretch * (0.5 * self.stiffness)
    }
}

impl Angle {
    #[inline(always)]
    fn add<S: Simd>(&self, simd: S, positions: &[Point], forces: &mut [Point]) -> f64x8<S> {
        let [i, middle, j] = self.atoms;
        let u = Vector::between(simd, &positions[middle], &positions[i]);
        let v = Vector::between(simd, &positions[middle], &positions[j]);
        let (u_square, v_square) = (u.square(), v.square());
        let inverse_lengths = (u_square * v_square).sqrt().recip();
        let cosine = (u.dot(v) * inverse_lengths).max(-1.0).min(1.0);
        let bend = arccosine(cosine) - self.angle;
        // −∂E/∂u = stiffness·bend/sin θ·(v − u·cos θ·|v|/|u|)/(|u||v|). At a straight angle the bracket
        // is rounding error, so the sine gets a floor of that size.
        let sine = (-cosine).mul_add(cosine, 1.0).max(f64::EPSILON).sqrt();
        let factor = bend * self.stiffness * inverse_lengths / sine;
        let on_i = v.minus(u.times(cosine * inverse_lengths * v_square));
        let on_j = u.minus(v.times(cosine * inverse_lengths * u_square));
        on_i.add_to(&mut forces[i], factor);
        on_j.add_to(&mut forces[j], factor);
        on_i.plus(on_j).add_to(&mut forces[middle], -factor);
        bend * bend * (0.5 * self.stiffness)
    }
}

impl Pair {
    #[inline(always)]
    fn add<S: Simd>(
        &self,
        simd: S,
        inverse_floor: f64,
        positions: &[Point],
        forces: &mut [Point],
    ) -> f64x8<S> {
        let [i, j] = self.atoms;
        let offset = Vector::between(simd, &positions[i], &positions[j]);
        let inverse = offset.square().sqrt().recip();
        let inverse_square = inverse * inverse;
        let mut energy = inverse.min(inverse_floor) * self.coulomb;
        // −r·dE/dr
        let mut virial = inverse.simd_lt(inverse_floor).select(energy, f64x8::splat(simd, 0.0));
        if self.well != 0.0 {
            let second = inverse_square * self.sigma_squared;
            let sixth = second * second * second;
            let attraction = sixth * self.well;
            energy = attraction.mul_add(sixth - 1.0, energy);
            virial = attraction.mul_add(sixth.mul_add(12.0, -6.0), virial);
        }
        let push = virial * inverse_square;
        offset.add_to(&mut forces[i], -push);
        offset.add_to(&mut forces[j], push);
        energy
    }
}
