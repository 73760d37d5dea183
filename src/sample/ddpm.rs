//! The `ddpm` sampler: up by adding noise, and down by the posterior given the denoised frame.

use super::markov::{Kernel, Link, Markov, Mean, variance_between};
use crate::Result;
use crate::backend::{Backend, Precision};
use crate::error::require;
use crate::model::{MAX_NOISE, Model, Role};

const MAX_STEPS: usize = 10_000;

/// The times are even in `log t`.
pub fn ddpm<'a, B: Backend>(
    backend: &'a B,
    model: &Model,
    steps: usize,
    precision: Precision,
) -> Result<Markov<'a, B>> {
    require!((1..=MAX_STEPS).contains(&steps), "ddpm takes 1 to {MAX_STEPS} steps, not {steps}");
    let least = model.scaling.min_noise();
    let time = |n: usize| least * (MAX_NOISE / least).powf(n as f64 / steps as f64);
    let link = |n: usize| {
        let (low, high) = (time(n - 1), time(n));
        let (angle, added, kept) = (high.atan(), variance_between(high, low), (low / high).powi(2));
        // kept·x + (1 − kept)·D, where the denoised frame is D = cos²φ·x + sin φ·F.
        let mean = Mean {
            times: model.scaling.conditioning(backend, &[(angle, angle)]),
            to_network: angle.cos(),
            on_input: kept + (1.0 - kept) * angle.cos().powi(2),
            on_field: (1.0 - kept) * angle.sin(),
        };
        Link {
            down: Kernel { mean: Some(mean), variance: kept * added },
            up: Kernel { mean: None, variance: added },
        }
    };
    let network = model.network(backend, Role::Denoiser, precision)?.into();
    Ok(Markov { backend, network, links: (1..=steps).map(link).collect() })
}
