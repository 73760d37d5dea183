//! Importance-weighted Boltzmann samples of molecules from consistency models.
//!
//! The commands of `boltzjump` are the methods of [`job::Job`]:
//!
//! ```
//! use boltzjump::backend::cpu::Cpu;
//! use boltzjump::job::{Job, Sampling, open_model};
//!
//! let model = open_model("water-1".as_ref())?;
//! let cpu = Cpu::default();
//! let job = Job::alone(&cpu, &());
//! let sampling = Sampling { samples: 1000, ..Sampling::default() };
//! let folder = tempfile::tempdir()?;
//! let summary = job.sample(&model, sampling, folder.path())?;
//! assert!((summary.estimates.log_z.value + 19.587).abs() < 0.02);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(unsafe_code)]

pub mod autograd;
pub mod backend;
mod error;
pub mod io;
pub mod job;
pub mod model;
pub mod nets;
mod progress;
pub mod run;
pub mod sample;
mod space;
pub mod stats;
pub mod target;
pub mod team;
pub mod train;

pub use error::{Error, Result};
pub use progress::{Cadence, Progress};
pub use space::Space;
