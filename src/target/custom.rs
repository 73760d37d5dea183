//! A system whose energy lives in the caller's code.

use super::{Target, Wall, is_positive, require};
use crate::{Result, Space};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Custom {
    pub space: Space,
    pub thermal_energy: f64,
    /// A label for each atom.
    pub kinds: Vec<u32>,
    /// Likewise.
    pub molecules: Vec<u32>,
    pub wall: Option<Wall>,
    #[serde(skip)]
    pub energy: Attached,
}

/// The energy, wall included, for as long as a fit has it. It is no part of what the system is.
#[derive(Clone, Default)]
pub struct Attached(pub Option<Arc<dyn Target + Send>>);

impl PartialEq for Attached {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl std::fmt::Debug for Attached {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl Custom {
    pub(super) fn validate(&self) -> Result<()> {
        let Self { space: Space { atoms, dim }, thermal_energy, .. } = *self;
        require!(is_positive(thermal_energy), "expected a positive kT, found {thermal_energy}");
        for (what, found) in [("kinds", self.kinds.len()), ("molecules", self.molecules.len())] {
            require!(found == atoms, "expected {what} for {atoms} atoms, found {found}");
        }
        require!(
            self.wall.is_none() || (dim == 3 && atoms > 1),
            "a wall needs two or more atoms in three dimensions"
        );
        self.wall.iter().try_for_each(|wall| wall.validate(atoms))
    }
}
