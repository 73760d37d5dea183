//! Models and their systems.

use crate::pointers::{free, make, many, one, path, put};
use crate::status::{boltzjump_status, guard};
use boltzjump::{Error, Model, Result, System, Wall};
use std::ffi::c_char;

/// Trained networks with their tuned steps.
pub struct boltzjump_model {
    pub(crate) model: Model,
    system: System,
}

impl From<Model> for boltzjump_model {
    fn from(model: Model) -> Self {
        Self { system: model.system(), model }
    }
}

/// All of a system but its energy.
#[repr(C)]
pub struct boltzjump_system {
    /// 2 to 64, or 1 for a free point.
    pub atoms: usize,
    /// 2 or 3, or up to 256 for a point.
    pub dimensions: usize,
    /// kT, in the unit of the energies.
    pub thermal_energy: f64,
    /// A label for each atom, or null if all are alike. The networks treat atoms of one kind alike.
    pub kinds: *const u32,
    /// A label for each atom, which those of one molecule share, or null if each atom is a molecule.
    pub molecules: *const u32,
    /// The wall's energy is stiffness/2 * max(0, d - radius)^2 for the first atom of each molecule, with d its
    /// distance from the mean position of those atoms. Both are zero without a wall.
    pub wall_radius: f64,
    pub wall_stiffness: f64,
}

impl boltzjump_system {
    pub(crate) unsafe fn read(&self) -> Result<System> {
        let mut system = System::new(self.atoms, self.dimensions, self.thermal_energy);
        if system.kinds.len() != self.atoms {
            return Err(Error::Invalid(format!(
                "expected at most {} atoms, found {}",
                system.kinds.len(),
                self.atoms
            )));
        }
        for (name, labels, pointer) in
            [("kinds", &mut system.kinds, self.kinds), ("molecules", &mut system.molecules, self.molecules)]
        {
            if !pointer.is_null() {
                labels.copy_from_slice(unsafe { many(name, pointer, self.atoms) }?);
            }
        }
        let (radius, stiffness) = (self.wall_radius, self.wall_stiffness);
        system.wall = (radius != 0.0 || stiffness != 0.0).then_some(Wall { radius, stiffness });
        Ok(system)
    }
}

/// `name` is "water-1", "water-3", a mixture such as "gmm-2", or the path of a model file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_model_open(
    name: *const c_char,
    model: *mut *mut boltzjump_model,
) -> boltzjump_status {
    unsafe { make("model", model, || Model::open(path("name", name)?).map(Into::into)) }
}

/// Writes a new file. It never overwrites one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_model_save(
    model: *const boltzjump_model,
    file: *const c_char,
) -> boltzjump_status {
    guard(|| unsafe { one("model", model)?.model.save(path("file", file)?) })
}

/// The labels belong to the model, and last as long as it does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_model_system(
    model: *const boltzjump_model,
    system: *mut boltzjump_system,
) -> boltzjump_status {
    guard(|| unsafe {
        let System { atoms, dimensions, thermal_energy, ref kinds, ref molecules, wall, .. } =
            one("model", model)?.system;
        let (wall_radius, wall_stiffness) = wall.map_or((0.0, 0.0), |wall| (wall.radius, wall.stiffness));
        let (kinds, molecules) = (kinds.as_ptr(), molecules.as_ptr());
        put(
            "system",
            system,
            boltzjump_system {
                atoms,
                dimensions,
                thermal_energy,
                kinds,
                molecules,
                wall_radius,
                wall_stiffness,
            },
        )
    })
}

/// Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_model_free(model: *mut boltzjump_model) {
    unsafe { free(model) }
}
