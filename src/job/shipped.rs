//! The models that come with the program, and what the names of models and systems stand for.

use crate::error::require;
use crate::import::{self, Overrides};
use crate::model::Model;
use crate::target::System;
use crate::{Error, Result};
use std::path::Path;

const SHIPPED: [(&str, &[u8]); 6] = [
    ("water-1", include_bytes!("../../models/water-1/model.safetensors")),
    ("water-2", include_bytes!("../../models/water-2/model.safetensors")),
    ("water-3", include_bytes!("../../models/water-3/model.safetensors")),
    ("water-6", include_bytes!("../../models/water-6/model.safetensors")),
    ("dw-4", include_bytes!("../../models/dw-4/model.safetensors")),
    ("lj-13", include_bytes!("../../models/lj-13/model.safetensors")),
];

/// A shipped model, a mixture's exact score, or else a model file. `./NAME` is a file with a built-in name.
pub fn open_model(name: &Path) -> Result<Model> {
    match name.to_str().filter(|name| name.starts_with("gmm-")).map(System::builtin) {
        Some(Ok(System::Mixture(mixture))) => return Ok(Model::exact(mixture)),
        Some(Err(error)) if !name.exists() && name.extension().is_none() => return Err(error),
        _ => {}
    }
    match SHIPPED.iter().find(|(shipped, _)| name.as_os_str() == *shipped) {
        Some((_, bytes)) => Model::from_bytes(bytes),
        None if name.try_exists().map_err(Error::io(name))? => Model::load(name),
        None => {
            let names = SHIPPED.map(|(name, _)| name).join(", ");
            Err(Error::file(
                name,
                format!(
                    "no such file, and no shipped model ({names}) or mixture has this name; `boltzjump fit` or `train` makes a model"
                ),
            ))
        }
    }
}

/// A built-in system, one of a user's files, or else that of a model file.
pub fn open_system(name: &Path, overrides: Overrides) -> Result<System> {
    let system = match System::builtin(&name.to_string_lossy()) {
        Err(_) if import::is_system_file(name) => {
            return import::read(name, overrides).map(System::Molecules);
        }
        Err(_) if name.is_file() => Model::load(name)?.system,
        builtin => builtin?,
    };
    let Overrides { structure, temperature, wall, free_bonds } = overrides;
    require!(
        structure.is_none() && wall.is_none() && !free_bonds,
        "--structure, --wall and --free-bonds are for a system in a file, and not for {system}"
    );
    system.at(temperature)
}
