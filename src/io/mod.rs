//! Arrays and structure files, writing that never leaves half a file or overwrites one by accident, and the
//! records from which a job resumes.

mod files;
mod folder;
mod journal;
mod npy;
pub mod sealed;
mod xyz;

pub use files::{check_free, create_new, remove, replace, sync_folder};
pub use folder::{Folder, Ledger, Plan, Worker, check_empty};
pub use journal::{Journal, Parts};
pub use npy::{NpyWriter, read_numbers, read_space};

use crate::{Error, Result, Space};
use std::path::Path;

/// A short name for some contents.
pub fn fingerprint(bytes: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(bytes))
}

/// Reads one or more frames of `space`, as frames × coordinates. They are finite, and not centred.
///
/// - `.npy`: f32 or f64 in the system's unit, shaped frames × atoms × dim or frames × coordinates, or a
///   single frame in either form.
/// - `.xyz`, `.extxyz`: plain or extended XYZ in ångström, converted to nm. The atoms must match `elements`
///   in order, unless that is empty. Cells and further columns are ignored.
pub fn read_frames(path: &Path, space: Space, elements: &[String]) -> Result<Vec<f64>> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let frames = match extension.to_str() {
        Some("npy") => npy::read(path, space)?,
        Some("xyz" | "extxyz") => xyz::read(path, space, elements)?,
        _ => return Err(Error::file(path, "expected frames in a file named *.npy, *.xyz or *.extxyz")),
    };
    if frames.is_empty() {
        return Err(Error::file(path, "expected one or more frames, found none"));
    }
    Ok(frames)
}
