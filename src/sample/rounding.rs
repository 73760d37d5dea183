//! What the rounding of a GPU's tangents does to the `jacobian` sampler's weights.
//!
//! The other samplers are exact for any network, so also for a rounded one.

use super::{Jacobian, Sampler, Samples, Test};
use crate::Result;
use crate::backend::{Backend, Precision};
use crate::model::{Model, Route};

const LOG_WEIGHT_LIMIT: f64 = 0.01;
const LOG_Z_LIMIT: f64 = 1e-3;
const TILE_SHARE: usize = 32;
const FEWEST_SAMPLES: usize = 256;

/// The differences between two sets of samples from the same noise.
#[derive(Clone, Copy, Debug)]
pub struct Rounding {
    /// The root mean square, over the samples that both accepted.
    pub log_weight: f64,
    pub log_z: f64,
}

impl Rounding {
    /// Draws a small batch in both precisions. The result depends on the model and the device alone.
    pub fn measure<B: Backend>(backend: &B, model: &Model, route: &Route) -> Result<Self> {
        let draw = |precision| {
            let sampler = Jacobian::new(backend, model, route, Test::Shortcut)?.at(precision);
            Samples::draw(&sampler, model, 0, 0..(sampler.tile() / TILE_SHARE).max(FEWEST_SAMPLES) as u64)
        };
        Ok(Self::between(&draw(Precision::Fast)?.log_weights, &draw(Precision::Full)?.log_weights))
    }

    pub fn between(rounded: &[f64], exact: &[f64]) -> Self {
        let pairs = || rounded.iter().zip(exact).filter(|(a, b)| a.is_finite() && b.is_finite());
        let largest = pairs().map(|(_, exact)| *exact).fold(f64::MIN, f64::max);
        let total = |log_weights: &[f64]| log_weights.iter().map(|x| (x - largest).exp()).sum::<f64>();
        Self {
            log_weight: (pairs().map(|(a, b)| (a - b).powi(2)).sum::<f64>() / pairs().count() as f64).sqrt(),
            log_z: (total(rounded) / total(exact)).ln(),
        }
    }

    pub fn is_harmless(self) -> bool {
        self.log_weight <= LOG_WEIGHT_LIMIT && self.log_z.abs() <= LOG_Z_LIMIT
    }
}

impl std::fmt::Display for Rounding {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "rounding moves log-weights by {:.1e} RMS and log Z by {:.1e}", self.log_weight, self.log_z)
    }
}
