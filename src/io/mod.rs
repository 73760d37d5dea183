//! Arrays and structure files, writing that never leaves half a file or overwrites one by accident, and the
//! records from which a job resumes.

mod energies;
mod files;
mod folder;
mod journal;
mod npy;
pub mod sealed;
mod text;
pub mod units;
mod xyz;

pub use energies::{Entry, read_energies};
pub use files::{check_free, create_new, remove, replace, sync_folder};
pub use folder::{Folder, Ledger, Plan, Worker, check_empty};
pub use journal::{Journal, Parts};
pub use npy::{NpyWriter, read_numbers, read_space};
pub use xyz::XyzFrame;

use crate::{Error, Result, Space};
use std::path::Path;

/// A short name for some contents.
pub fn fingerprint(bytes: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(bytes))
}

/// What a file of frames holds.
pub struct Stored {
    pub frames: Vec<f64>,
    /// If all frames have some. Those of XYZ are in eV/Å, converted to kJ/(mol·nm).
    pub forces: Option<Vec<f64>>,
    /// Whether they are known to be a model's samples.
    pub is_drawn: bool,
}

/// Reads one or more frames of `space`, as frames × coordinates. They are finite, and not centred.
///
/// - `.npy`: f32 or f64 in the system's unit, shaped frames × atoms × dim or frames × coordinates, or a
///   single frame in either form.
/// - `.xyz`, `.extxyz`: plain or extended XYZ in ångström, converted to nm. The atoms must match `elements`
///   in order, unless that is empty. Cells are ignored.
pub fn read_trajectory(path: &Path, space: Space, elements: &[String]) -> Result<Stored> {
    let (mut frames, mut forces) = (Vec::new(), Vec::new());
    let mut is_drawn = path.ends_with("positions.npy") && path.with_file_name("run.json").exists();
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("npy") => frames = npy::read(path, space)?,
        Some("xyz" | "extxyz") => xyz::read_each(path, space, elements, |frame| {
            is_drawn |= frame.value(xyz::MARK).is_some();
            frames.extend(frame.positions);
            forces.extend(frame.forces);
            Ok(())
        })?,
        _ => return Err(Error::file(path, "expected frames in a file named *.npy, *.xyz or *.extxyz")),
    }
    if frames.is_empty() {
        return Err(Error::file(path, "expected one or more frames, found none"));
    }
    let forces = (forces.len() == frames.len()).then_some(forces);
    Ok(Stored { frames, forces, is_drawn })
}

/// The frames of [`read_trajectory`].
pub fn read_frames(path: &Path, space: Space, elements: &[String]) -> Result<Vec<f64>> {
    read_trajectory(path, space, elements).map(|stored| stored.frames)
}
