//! Models, and the systems that they are of.

use super::guest::Guest;
use crate::error::require;
use crate::target::{self, Custom};
use crate::{Result, Space, job, model};
use std::path::Path;
use std::sync::Arc;

/// Keeps a cluster from evaporating: `½·stiffness·max(0, d − radius)²` for the first atom of each molecule, with `d` its
/// distance from the mean position of those atoms. It is part of the energy that samples follow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wall {
    /// In the unit of length.
    pub radius: f64,
    /// In the unit of energy over that of length squared.
    pub stiffness: f64,
}

/// All of a system but its energy.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct System {
    /// 2 to 64, or 1 for a free point.
    pub atoms: usize,
    /// 2 or 3, or up to 256 for a point.
    pub dimensions: usize,
    /// kT, in the unit of the energies.
    pub thermal_energy: f64,
    /// A label for each atom. The networks treat atoms of one kind alike, so the energy should too.
    pub kinds: Vec<u32>,
    /// A label for each atom, which those of one molecule share.
    pub molecules: Vec<u32>,
    /// In three dimensions only.
    pub wall: Option<Wall>,
}

impl System {
    /// Atoms of one kind, each a molecule of its own, without a wall.
    pub fn new(atoms: usize, dimensions: usize, thermal_energy: f64) -> Self {
        // A count past the limit is refused where the system is used.
        let labels = 0..atoms.min(crate::backend::MAX_ATOMS) as u32;
        Self {
            atoms,
            dimensions,
            thermal_energy,
            kinds: vec![0; labels.len()],
            molecules: labels.collect(),
            wall: None,
        }
    }

    /// The numbers in a frame.
    pub fn coordinates(&self) -> usize {
        self.atoms * self.dimensions
    }

    pub(super) fn custom(&self) -> Result<Custom> {
        let Self { atoms, dimensions: dim, thermal_energy, kinds, molecules, wall } = self.clone();
        require!(
            molecules.len() <= crate::backend::MAX_ATOMS,
            "expected at most {} atoms",
            crate::backend::MAX_ATOMS
        );
        let firsts =
            || (0..molecules.len()).filter(|&atom| !molecules[..atom].contains(&molecules[atom])).collect();
        let wall = wall.map(|Wall { radius, stiffness }| target::Wall { atoms: firsts(), radius, stiffness });
        let custom = Custom {
            space: Space { atoms, dim },
            thermal_energy,
            kinds,
            molecules,
            wall,
            energy: Default::default(),
        };
        target::System::Custom(custom.clone()).validate().map(|()| custom)
    }
}

/// Trained networks with their tuned steps. A clone shares them.
#[derive(Clone, Debug)]
pub struct Model(pub(super) Arc<model::Model>);

impl Model {
    /// `water-1`, `water-3`, a mixture such as `gmm-2`, or a model file.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        Guest::visit(|_| job::open_model(name.as_ref()).map(|model| Self(model.into())))
    }

    /// Writes a new file. It never overwrites one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Guest::visit(|_| self.0.save(path.as_ref()))
    }

    /// The contents of its file, to send to other ranks.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Guest::visit(|_| self.0.to_bytes())
    }

    /// Refuses bytes that are not a whole model file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Guest::visit(|_| model::Model::from_bytes(bytes).map(|model| Self(model.into())))
    }

    /// What the model is of. Pass it to [`fit`](super::fit()) for the same atoms with another energy.
    pub fn system(&self) -> System {
        let system = &self.0.system;
        let Space { atoms, dim } = system.space();
        let molecules = match system {
            target::System::Molecules(molecules) => {
                molecules.force_field.molecules().iter().map(|&first| first as u32).collect()
            }
            target::System::Custom(custom) => custom.molecules.clone(),
            _ => (0..atoms as u32).collect(),
        };
        let wall = system.wall().map(|&target::Wall { radius, stiffness, .. }| Wall { radius, stiffness });
        let (thermal_energy, kinds) = Guest::visit(|_| (system.thermal_energy(), system.classes().atoms));
        System { atoms, dimensions: dim, thermal_energy, kinds, molecules, wall }
    }

    /// Each atom's symbol, or nothing if the system has no elements.
    pub fn elements(&self) -> &[String] {
        if let target::System::Molecules(molecules) = &self.0.system { &molecules.elements } else { &[] }
    }
}
