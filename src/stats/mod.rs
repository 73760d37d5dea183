//! Estimates with errors, from weighted samples and from Markov chains.

mod mixing;

pub use mixing::Mixing;

use serde::{Deserialize, Serialize};

/// A value and its standard error.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub value: f64,
    pub stderr: f64,
}
