//! What the readers of text share.

use crate::{Error, Result};
use std::path::Path;

/// With plain line ends, and without a byte-order mark.
pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(Error::io(path))?;
    Ok(String::from_utf8_lossy(&bytes).replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n"))
}

/// Fortran programs write the exponent with a D.
pub fn number(field: &str) -> Option<f64> {
    field.parse().or_else(|_| field.replace(['D', 'd'], "e").replace('−', "-").parse()).ok()
}

/// The start of `text`, safe to show on a terminal.
pub fn quote(text: &str) -> String {
    format!("{:?}", text.trim().chars().take(60).collect::<String>())
}
