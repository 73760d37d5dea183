//! Arrays and structure files, writing that never leaves half a file or overwrites one by accident, and the
//! records from which a job resumes.

pub mod elements;
mod energies;
mod files;
mod folder;
pub mod frames;
mod journal;
mod npy;
pub mod sealed;
pub mod text;
pub mod units;

pub use elements::Label;
pub use energies::{Entry, read_energies};
pub use files::{check_free, create_new, remove, replace, sync_folder};
pub use folder::{Folder, Ledger, Plan, Worker, check_empty};
pub use frames::XyzFrame;
pub use journal::{Journal, Parts};
pub use npy::{NpyReader, NpyWriter, read_numbers, read_space};

/// A short name for some contents.
pub fn fingerprint(bytes: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(bytes))
}
