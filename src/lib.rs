//! Importance-weighted Boltzmann samples of molecules from consistency models.

#![deny(unsafe_code)]

pub mod backend;
mod error;
pub mod io;
mod space;
pub mod stats;
pub mod target;

pub use error::{Error, Result};
pub use space::Space;
