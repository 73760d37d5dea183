//! Importance-weighted Boltzmann samples of molecules from consistency models.
//!
//! Give an energy, [`fit`] a [`Model`] to it, draw weighted samples with a [`Sampler`], and turn them into estimates
//! with an [`Accumulator`]:
//!
//! ```no_run
#![doc = include_str!("../examples/own_energy.rs")]
//! ```
//!
//! [`Model::open`] gives the shipped models of water, and those that the `boltzjump` command made.
//!
//! # Conventions
//!
//! - A frame is `atoms × dimensions` numbers, atom by atom, and frames follow one another. The mean position of a
//!   frame's atoms is zero. A system of one "atom" is a free point, which is not centred.
//! - Water is in nm and kJ/mol, with its atoms in the order O H H. Your own system is in your own units.
//! - Log-weights are raw: the mean weight estimates Z, and −∞ is weight zero.
//! - A sample depends on the seed and its index alone, so threads and processes may draw any ranges.

#![deny(unsafe_code)]
#![cfg_attr(not(feature = "internals"), warn(missing_docs))]
// The commands and the tests use more of the engine than the public interface does.
#![cfg_attr(not(feature = "internals"), allow(dead_code, unused_imports))]

mod api;
mod autograd;
mod backend;
#[cfg(feature = "cli")]
mod cli;
mod error;
mod import;
mod io;
mod job;
mod launch;
mod model;
mod nets;
mod outside;
mod progress;
mod results;
mod run;
mod sample;
mod space;
mod stats;
mod target;
mod team;
mod train;

pub use api::*;
pub use backend::Precision;
#[cfg(feature = "cli")]
pub use cli::run_command;
pub use error::{Error, Result};
pub use sample::Method;
pub use stats::Estimate;

use progress::{Cadence, Progress};
use space::Space;

/// For the project's own tests and benchmarks. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    macro_rules! expose {
        ($($name:ident)*) => { $(pub mod $name { pub use crate::$name::*; })* };
    }
    expose!(autograd backend import io job model nets outside results run sample stats target team train);
    pub use crate::{progress::Progress, space::Space};
}
