//! The `ddpm` sampler: up by adding noise, and down by the posterior given the denoised frame.

use super::markov::{Kernel, Link, Markov, Mean, variance_between};
use crate::Result;
use crate::backend::{Backend, Precision};
use crate::model::{DdpmVariances, MAX_NOISE, Model};

/// The times are even in `log t`.
pub fn ddpm<'a, B: Backend>(
    backend: &'a B,
    model: &Model,
    variances: &DdpmVariances,
    precision: Precision,
) -> Result<Markov<'a, B>> {
    variances.validate()?;
    let (least, steps) = (model.scaling.min_noise(), variances.factors.len());
    let time = |n: usize| least * (MAX_NOISE / least).powf(n as f64 / steps as f64);
    let link = |(n, factor): (usize, &f64)| {
        let (low, high) = (time(n), time(n + 1));
        let (angle, ([on_input, on_field], variance)) = (high.atan(), ddim_step(high, low, 1.0));
        let times = model.scaling.conditioning(backend, &[(angle, angle)]);
        let mean = Mean { times, to_network: angle.cos(), on_input, on_field };
        Link {
            down: Kernel { mean: Some(mean), variance: factor * variance },
            up: Kernel { mean: None, variance: variance_between(high, low) },
        }
    };
    let network = model.network(backend, variances.network, precision)?.into();
    Ok(Markov { backend, network, links: variances.factors.iter().enumerate().map(link).collect() })
}

/// The mean's factors on `x` and on `F`, and the variance, of a DDIM step between two levels. With `eta` at 1
/// it is DDPM's step, and at 0 it is Euler's.
pub(super) fn ddim_step(high: f64, low: f64, eta: f64) -> ([f64; 2], f64) {
    let variance = (eta * low / high).powi(2) * variance_between(high, low);
    let kept = (low * low - variance).sqrt() / high;
    (towards_denoised(high, 1.0 - kept), variance)
}

/// The factors on `x` and on `F` of `x + share·(D − x)`, with the denoised frame `D = cos²φ·x + sin φ·F`.
pub(super) fn towards_denoised(level: f64, share: f64) -> [f64; 2] {
    let sin = level.atan().sin();
    [1.0 - share * sin * sin, share * sin]
}
