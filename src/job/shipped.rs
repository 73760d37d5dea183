//! The models that come with the program.

use crate::model::Model;
use crate::{Error, Result};
use std::path::Path;

const SHIPPED: [(&str, &[u8]); 2] = [
    ("water-1", include_bytes!("../../models/water-1/model.safetensors")),
    ("water-3", include_bytes!("../../models/water-3/model.safetensors")),
];

/// A shipped model by its name, or else a model file. `./NAME` is a file with a shipped name.
pub fn open_model(name: &Path) -> Result<Model> {
    match SHIPPED.iter().find(|(shipped, _)| name.as_os_str() == *shipped) {
        Some((_, bytes)) => Model::from_bytes(bytes),
        None if name.try_exists().map_err(Error::io(name))? => Model::load(name),
        None => {
            let names = SHIPPED.map(|(name, _)| name).join(", ");
            Err(Error::file(
                name,
                format!(
                    "no such file, and no shipped model ({names}) has this name; `boltzjump fit SYSTEM` makes a model"
                ),
            ))
        }
    }
}
