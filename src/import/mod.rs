//! Molecular systems from users' files.

mod description;
mod openmm;
mod structure;
mod whole;

pub use whole::Mender;

use crate::error::require;
use crate::io::frames::Format;
use crate::target::{Bonding, Isomer, Molecules, Terms, Wall};
use crate::{Error, Result};
use std::path::{Path, PathBuf};
use structure::{Known, Structure};

/// In kelvin, where nothing gives one.
const TEMPERATURE: f64 = 300.0;
/// A cluster starts at most so many nm beyond its wall.
const MOST_OVERHANG: f64 = 0.2;

/// What takes the place of a file's own settings.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub structure: Option<PathBuf>,
    pub temperature: Option<f64>,
    /// Its radius, in nm.
    pub wall: Option<f64>,
    /// Whether stiff bonds may be cis or trans.
    pub free_bonds: bool,
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// Whether a name is that of a file which [`read`] takes.
pub fn is_system_file(path: &Path) -> bool {
    has_extension(path, "xml") || has_extension(path, "toml") || Format::of(path).is_ok()
}

/// From OpenMM's XML, from TOML, or from a trajectory, whose energy is an outside one.
pub fn read(path: &Path, mut overrides: Overrides) -> Result<Molecules> {
    let (terms, structure, outside) = if has_extension(path, "toml") {
        let (terms, structure) = description::read(path, &mut overrides)?;
        (terms, structure, false)
    } else if has_extension(path, "xml") {
        let (terms, structure) = read_openmm(path, overrides.structure.as_deref())?;
        (terms, structure, false)
    } else {
        let (terms, structure) = Structure::alone(overrides.structure.as_deref().unwrap_or(path), path)?;
        (terms, structure, true)
    };
    let name = path.file_stem().unwrap_or_default().to_string_lossy().replace(char::is_control, "");
    assemble(name, (terms, outside), structure, overrides).map_err(|problem| Error::file(path, problem))
}

/// Without a structure, that of the same name is taken.
fn read_openmm(path: &Path, structure: Option<&Path>) -> Result<(Terms, Structure)> {
    let (terms, masses) = openmm::read(path)?;
    let beside = || {
        ["pdb", "gro", "xyz"].map(|kind| path.with_extension(kind)).into_iter().find(|path| path.is_file())
    };
    let missing =
        || Error::file(path, "OpenMM's XML holds no positions; name a PDB, GRO or XYZ file with --structure");
    let structure = Structure::read(
        &structure.map(PathBuf::from).or_else(beside).ok_or_else(missing)?,
        &terms,
        Known::Masses(masses),
    )?;
    Ok((terms, structure))
}

/// It acts on the most central atom of each molecule, which is the heaviest of several.
fn wall(bonding: &Bonding, elements: &[String], radius: Option<f64>) -> Option<Wall> {
    let (molecules, separations) = (bonding.molecules(), bonding.separations());
    let weight = |atom: usize| crate::io::elements::atomic_number(&elements[atom]);
    let rank = |&&atom: &&usize| (separations[atom].iter().max(), std::cmp::Reverse(weight(atom)));
    let centres = molecules.iter().filter_map(|atoms| atoms.iter().min_by_key(rank)).copied().collect();
    let usual =
        Wall::usual(centres, elements.iter().filter(|element| *element != "H").count().max(molecules.len()));
    (molecules.len() > 1).then(|| Wall { radius: radius.unwrap_or(usual.radius), ..usual })
}

fn assemble(
    name: String,
    (terms, outside): (Terms, bool),
    structure: Structure,
    overrides: Overrides,
) -> Result<Molecules> {
    let (Structure { labels, positions, .. }, bonding) = (structure, Bonding::of(&terms));
    let elements: Vec<String> = labels.iter().map(|label| label.element.clone()).collect();
    let wall = wall(&bonding, &elements, overrides.wall);
    require!(wall.is_some() || overrides.wall.is_none(), "a single molecule has no wall");
    let mut system = Molecules {
        name,
        temperature: overrides.temperature.unwrap_or(TEMPERATURE),
        elements,
        force_field: terms.try_into()?,
        outside,
        wall,
        positions: positions.as_chunks().0.into(),
        labels,
        isomer: Isomer::default(),
    };
    system.validate()?;
    if let Some(wall) = &system.wall {
        require!(
            !Wall { radius: wall.radius + MOST_OVERHANG, ..wall.clone() }.is_touched_by(&system.start()),
            "its molecules lie far beyond the wall, at {:.3} nm from their centre, so they are no cluster; give a compact \
             structure, or a wider --wall",
            wall.radius
        );
    }
    system.isomer = Isomer::of(&system, overrides.free_bonds)?;
    Ok(system)
}
