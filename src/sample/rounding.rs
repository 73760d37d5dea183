//! What the rounding of a GPU's operands does to the `jacobian` sampler's weights.
//!
//! The other samplers are exact for any network, so also for a rounded one.

use super::{Jacobian, Sampler, Samples, Test};
use crate::Result;
use crate::backend::{Backend, Precision};
use crate::model::{Model, Route};

const LOG_WEIGHT_LIMIT: f64 = 0.01;
const LOG_Z_LIMIT: f64 = 1e-3;

/// The differences between two sets of samples from the same noise, over those that both accepted.
#[derive(Clone, Copy, Debug)]
pub struct Rounding {
    /// The root mean square.
    pub log_weight: f64,
    pub log_z: f64,
}

impl Rounding {
    /// Draws one tile in both precisions. The result depends on the model and the device alone.
    pub fn measure<B: Backend>(backend: &B, model: &Model, route: &Route) -> Result<Self> {
        let draw = |precision| {
            let sampler = Jacobian::new(backend, model, route, Test::Shortcut)?.at(precision);
            Samples::draw(&sampler, model, 0, 0..sampler.tile() as u64)
        };
        Ok(Self::between(&draw(Precision::Fast)?.log_weights, &draw(Precision::Full)?.log_weights))
    }

    pub fn between(rounded: &[f64], exact: &[f64]) -> Self {
        let pairs = || rounded.iter().zip(exact).filter(|(a, b)| a.is_finite() && b.is_finite());
        let largest = pairs().map(|(_, exact)| *exact).fold(f64::MIN, f64::max);
        let sum = |term: &dyn Fn(f64, f64) -> f64| {
            pairs().map(|(a, b)| term(a - largest, b - largest)).sum::<f64>()
        };
        Self {
            log_weight: (sum(&|a, b| (a - b).powi(2)) / pairs().count() as f64).sqrt(),
            log_z: (sum(&|a, _| a.exp()) / sum(&|_, b| b.exp())).ln(),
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
