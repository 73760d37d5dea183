//! The atoms and the starting frame of a system.

use super::whole::{Lattice, Mender, position};
use crate::backend::MAX_ATOMS;
use crate::io::Label;
use crate::io::elements::{atomic_number, covalent_radius};
use crate::io::frames::{self, Expected, Parsed};
use crate::io::text::quote;
use crate::target::{Bond, Bonding, COULOMB_FLOOR, Particle, Terms};
use crate::{Error, Result, Space};
use nalgebra::Matrix3;
use std::path::Path;

/// Atoms are bonded up to so many nm beyond their covalent radii.
const BOND_SLACK: f64 = 0.04;
/// Of such a bond, in kJ/(mol·nm²). It only tells how far bonds vibrate at the least.
const BOND_STIFFNESS: f64 = 5e5;
/// A structure's bonds are within this factor of the force field's.
const MOST_STRAIN: f64 = 1.35;

/// What a force field says of its atoms.
pub(super) enum Known {
    Masses(Vec<f64>),
    Elements(Vec<String>),
}

pub(super) struct Structure {
    /// Each with its element, once they are settled.
    pub labels: Vec<Label>,
    pub positions: Vec<f64>,
    pub cell: Option<Matrix3<f64>>,
}

/// Gives each atom back the mass that its hydrogens have taken.
fn natural_masses(masses: &[f64], bonding: &Bonding) -> Vec<f64> {
    let is_hydrogen = |atom: usize| bonding.neighbours[atom].len() == 1 && masses[atom] < 6.5;
    let taken = |atom: usize| {
        bonding.neighbours[atom]
            .iter()
            .filter(|&&other| is_hydrogen(other))
            .map(|&other| masses[other] - 1.0)
            .sum::<f64>()
    };
    (0..masses.len()).map(|atom| if is_hydrogen(atom) { 1.0 } else { masses[atom] + taken(atom) }).collect()
}

impl Structure {
    fn first_frame(path: &Path, expected: Expected) -> Result<Self> {
        let mut first = None;
        let outcome = frames::read_each(path, expected, |frame| {
            first = Some(Self {
                labels: frame.labels.clone(),
                positions: frame.positions.clone(),
                cell: frame.cell,
            });
            Err("only the first frame is wanted".into())
        });
        first.ok_or_else(|| outcome.expect_err("a file has a frame or an error"))
    }

    /// The first frame of a file, for a force field.
    pub fn read(path: &Path, terms: &Terms, known: Known) -> Result<Self> {
        let (masses, elements) = match known {
            Known::Masses(masses) => (natural_masses(&masses, &Bonding::of(terms)), Vec::new()),
            Known::Elements(elements) => (Vec::new(), elements),
        };
        let space = Some(Space { atoms: terms.particles.len(), dim: 3 });
        let mut structure = Self::first_frame(path, Expected { space, elements: elements.clone() })?;
        structure.labels.resize(structure.labels.len().max(elements.len()), Label::default());
        structure.labels.iter_mut().zip(elements).for_each(|(label, element)| label.element = element);
        structure
            .settle_elements(&masses)
            .and_then(|()| structure.fit_to(terms))
            .map_err(|problem| Error::file(path, problem))?;
        Ok(structure)
    }

    /// Of a `trajectory` without a force field, with terms that only say which atoms are bonded.
    pub fn alone(path: &Path, trajectory: &Path) -> Result<(Terms, Self)> {
        let frames = Self::first_frame(trajectory, Expected::default())?;
        let mut structure = if path == trajectory {
            frames
        } else {
            Self { cell: frames.cell, ..Self::first_frame(path, Expected::default())? }
        };
        structure.guess_bonds().map(|terms| (terms, structure)).map_err(|problem| Error::file(path, problem))
    }

    fn guess_bonds(&mut self) -> Parsed<Terms> {
        let (atoms, lattice) = (self.positions.len() / 3, self.cell.and_then(Lattice::of));
        if !(2..=MAX_ATOMS).contains(&atoms) {
            return Err(format!(
                "expected a molecule or a cluster of 2 to {MAX_ATOMS} atoms, found {atoms}; bulk systems are out of scope"
            ));
        }
        let fills = |frame: &[f64]| lattice.is_some_and(|lattice| lattice.is_filled_by(frame));
        let periodic = || {
            "expected a molecule or a cluster in vacuum, found a periodic system that fills its box"
                .to_owned()
        };
        self.settle_elements(&[])
            .map_err(|problem| if fills(&self.positions) { periodic() } else { problem })?;
        let bond = |atoms: [usize; 2]| {
            let [a, b] = atoms.map(|atom| covalent_radius(&self.labels[atom].element));
            let (offset, length) =
                (position(&self.positions, atoms[0]) - position(&self.positions, atoms[1]), a? + b?);
            let offset = lattice.map_or(offset, |lattice| offset - lattice.nearest(offset));
            (offset.norm() < length + BOND_SLACK).then_some(Bond { atoms, length, stiffness: BOND_STIFFNESS })
        };
        let terms = Terms {
            particles: vec![Particle { charge: 0.0, sigma: 0.0, epsilon: 0.0 }; atoms],
            bonds: (0..atoms).flat_map(|i| (0..i).map(move |j| [j, i])).filter_map(bond).collect(),
            angles: Vec::new(),
            torsions: Vec::new(),
            exceptions: None,
            coulomb_floor: COULOMB_FLOOR,
        };
        self.fit_to(&terms)?;
        if fills(&self.positions) { Err(periodic()) } else { Ok(terms) }
    }

    /// Chooses among the elements that each name may stand for.
    fn settle_elements(&mut self, masses: &[f64]) -> Parsed<()> {
        if self.labels.is_empty() {
            return Err("this format names no atoms; name a PDB, GRO or XYZ file with --structure".into());
        }
        for (atom, label) in self.labels.iter_mut().enumerate() {
            let (elements, name) = (label.elements(), quote(&label.name));
            // Hydrogens may be part of an atom.
            let fits = |mass: f64, element: &str| {
                let protons = atomic_number(element) as f64;
                (0.9 * protons..=2.65 * protons + 2.0).contains(&mass)
            };
            let element = match masses.get(atom) {
                Some(&mass) => elements.iter().find(|element| fits(mass, element)).ok_or_else(|| {
                    format!("atom {atom} (from 0) is {name}, and has a mass of {mass} in the system; list the atoms in the system's order")
                })?,
                // An ion is a residue of its own name.
                None => if label.residue.eq_ignore_ascii_case(&label.name) { elements.last() } else { elements.first() }
                    .ok_or_else(|| format!("atom {atom} (from 0) is {name}, which names no element"))?,
            };
            label.element = (*element).into();
        }
        Ok(())
    }

    /// Makes it whole, and refuses bonds that are far from the force field's.
    pub fn fit_to(&mut self, terms: &Terms) -> Parsed<()> {
        Mender::new(&Bonding::of(terms)).mend(&mut self.positions, self.cell);
        for &Bond { atoms: [a, b], length, .. } in &terms.bonds {
            let found = (position(&self.positions, a) - position(&self.positions, b)).norm();
            if !(length / MOST_STRAIN..=length * MOST_STRAIN).contains(&found) {
                return Err(format!(
                    "atoms {a} and {b} (from 0) are {found:.3} nm apart, and their bond has {length:.3} nm; check the units, and the order of the atoms"
                ));
            }
        }
        Ok(())
    }
}
