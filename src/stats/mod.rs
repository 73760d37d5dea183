//! Estimates with errors, from weighted samples and from Markov chains.

mod binomial;
mod forest;
mod mixing;
mod moments;
mod tail;
mod wasserstein;
mod weighted;

pub use binomial::clopper_pearson_upper;
pub use forest::{Forest, Node, Overlap, Summand};
pub use mixing::Mixing;
pub use moments::Moments;
pub use tail::Tail;
pub use wasserstein::{MAX_MATCHED, squared_wasserstein};
pub use weighted::WeightedStats;

use serde::{Deserialize, Serialize};

/// A value and its standard error.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// The estimate.
    pub value: f64,
    /// NaN where the samples cannot show it.
    pub stderr: f64,
}

impl Estimate {
    pub(crate) fn times(self, factor: f64) -> Self {
        Self { value: factor * self.value, stderr: factor.abs() * self.stderr }
    }
}
