//! Importance-weighted Boltzmann samples of molecules from consistency models.

#![deny(unsafe_code)]

pub mod autograd;
pub mod backend;
mod error;
pub mod io;
pub mod job;
pub mod model;
pub mod nets;
mod progress;
pub mod sample;
mod space;
pub mod stats;
pub mod target;
pub mod train;

pub use error::{Error, Result};
pub use progress::Progress;
pub use space::Space;
