//! Estimates with errors, from weighted samples and from Markov chains.

mod binomial;
mod forest;
mod histogram;
mod mixing;
mod moments;
mod tail;
mod wasserstein;
mod weighted;

pub use binomial::clopper_pearson_upper;
pub use forest::{Forest, Node, Overlap, Summand};
pub use histogram::Histogram;
pub use mixing::Mixing;
pub use moments::Moments;
pub use tail::Tail;
pub use wasserstein::{MAX_MATCHED, squared_wasserstein};
pub use weighted::{HEAVY_TAIL, WeightedStats, doubt};

use serde::{Deserialize, Serialize};

/// A value and its standard error.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// The estimate.
    pub value: f64,
    /// NaN where the samples cannot show it.
    pub stderr: f64,
}

/// With two significant digits of the error.
impl std::fmt::Display for Estimate {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { value, stderr } = self;
        let decimals =
            if stderr.is_normal() { (1.0 - stderr.log10().floor()).clamp(0.0, 12.0) as usize } else { 3 };
        write!(f, "{value:.decimals$} ± {stderr:.decimals$}")
    }
}

impl Estimate {
    pub(crate) fn times(self, factor: f64) -> Self {
        Self { value: factor * self.value, stderr: factor.abs() * self.stderr }
    }
}
