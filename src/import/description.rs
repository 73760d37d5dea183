//! A system in TOML: a force field of its own, or settings for one of OpenMM's.

use super::structure::{Known, Structure};
use super::{Overrides, read_openmm};
use crate::error::require;
use crate::io::{Label, elements, text};
use crate::target::{Angle, Bond, Bonding, COULOMB_FLOOR, Exception, Particle, Terms, Torsion};
use crate::{Error, Result};
use serde::Deserialize;
use std::path::{Path, PathBuf};

/// In nm. A longer bond is in another unit.
const LONGEST_BOND: f64 = 0.7;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Atom {
    element: String,
    position: Option<[f64; 3]>,
    #[serde(default)]
    charge: f64,
    #[serde(default)]
    sigma: f64,
    #[serde(default)]
    epsilon: f64,
}

/// Of the terms between atoms that are three bonds apart.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct Scales {
    coulomb: f64,
    lennard_jones: f64,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Description {
    openmm: Option<PathBuf>,
    structure: Option<PathBuf>,
    temperature: Option<f64>,
    wall: Option<f64>,
    free_bonds: bool,
    atoms: Vec<Atom>,
    bonds: Vec<Bond>,
    angles: Vec<Angle>,
    torsions: Vec<Torsion>,
    exceptions: Vec<Exception>,
    scale_14: Option<Scales>,
}

impl Description {
    fn terms(&self) -> Result<Terms> {
        let mut terms = Terms {
            particles: self
                .atoms
                .iter()
                .map(|&Atom { charge, sigma, epsilon, .. }| Particle { charge, sigma, epsilon })
                .collect(),
            bonds: self.bonds.clone(),
            angles: self.angles.clone(),
            torsions: self.torsions.clone(),
            exceptions: Some(self.exceptions.clone()),
            coulomb_floor: COULOMB_FLOOR,
        };
        terms.validate()?;
        let long = self.bonds.iter().position(|bond| bond.length > LONGEST_BOND);
        require!(
            long.is_none(),
            "bond {} is longer than {LONGEST_BOND} nm; lengths are in nm",
            long.unwrap_or(0)
        );
        let mut exceptions = Vec::new();
        for (i, row) in Bonding::of(&terms).separations().into_iter().enumerate() {
            for (j, bonds) in
                row.into_iter().enumerate().take(i).filter(|(_, bonds)| matches!(bonds, Some(..=3)))
            {
                let mixed = terms.mixed([i, j]);
                let is_given = self.exceptions.iter().any(|given| [[i, j], [j, i]].contains(&given.atoms));
                let is_scaled =
                    bonds == Some(3) && !is_given && (mixed.charge_product != 0.0 || mixed.epsilon != 0.0);
                require!(
                    !is_scaled || self.scale_14.is_some(),
                    "atoms {j} and {i} are three bonds apart; give `scale_14 = {{ coulomb = …, lennard_jones = … }}`"
                );
                let [coulomb, well] = self
                    .scale_14
                    .filter(|_| is_scaled)
                    .map_or([0.0; 2], |scales| [scales.coulomb, scales.lennard_jones]);
                exceptions.push(Exception {
                    charge_product: coulomb * mixed.charge_product,
                    epsilon: well * mixed.epsilon,
                    ..mixed
                });
            }
        }
        terms.exceptions = Some([exceptions, self.exceptions.clone()].concat());
        Ok(terms)
    }

    fn elements(&self) -> Result<Vec<String>> {
        let symbol = |atom: &Atom| {
            elements::symbol(atom.element.trim())
                .map(String::from)
                .ok_or_else(|| Error::Invalid(format!("there is no element {}", text::quote(&atom.element))))
        };
        self.atoms.iter().map(symbol).collect()
    }
}

/// `overrides` get the file's settings where they have none.
pub(super) fn read(path: &Path, overrides: &mut Overrides) -> Result<(Terms, Structure)> {
    let description: Description = text::read_toml(path)?;
    let beside = |name: &PathBuf| path.parent().unwrap_or(path).join(name);
    let structure = overrides.structure.take().or(description.structure.as_ref().map(beside));
    (overrides.temperature, overrides.wall) =
        (overrides.temperature.or(description.temperature), overrides.wall.or(description.wall));
    overrides.free_bonds |= description.free_bonds;
    if let Some(xml) = &description.openmm {
        let Description { atoms, bonds, angles, torsions, exceptions, scale_14, .. } = &description;
        return match atoms.len()
            + bonds.len()
            + angles.len()
            + torsions.len()
            + exceptions.len()
            + scale_14.iter().len()
        {
            0 => read_openmm(&beside(xml), structure.as_deref()),
            _ => Err(Error::file(path, "expected either `openmm` or terms of its own, found both")),
        };
    }
    let (terms, elements) = description
        .terms()
        .and_then(|terms| Ok((terms, description.elements()?)))
        .map_err(|problem| Error::file(path, problem))?;
    let Some(file) = structure else {
        let positions = description.atoms.iter().map(|atom| atom.position).collect::<Option<Vec<_>>>();
        let positions = positions
            .ok_or_else(|| Error::file(path, "expected a `position` for each atom, or a `structure` file"))?;
        let labels = elements.into_iter().map(|element| Label { element, ..Label::default() }).collect();
        let mut structure = Structure { labels, positions: positions.concat(), cell: None };
        return structure
            .fit_to(&terms)
            .map(|()| (terms, structure))
            .map_err(|problem| Error::file(path, problem));
    };
    Structure::read(&file, &terms, Known::Elements(elements)).map(|structure| (terms, structure))
}
