//! Measures the `jacobian` sampler's bias: the probability that it cannot reach, and that which it
//! may count twice.

use super::{Jacobian, Sampler, Samples, Test, log_likelihoods, out_of_reach};
use crate::backend::Backend;
use crate::model::{Certificate, Model, Route};
use crate::stats::{WeightedStats, clopper_pearson_upper};
use crate::{Progress, Result};

/// Samples between two reports of progress, unless a tile is larger.
const CHUNK: usize = 512;

/// Inverts the frames `held_out`, which are worth so many independent ones and which neither training nor the
/// choice of `route` may have seen. Audits the shortcut on as many samples drawn with `seed`. Progress comes in
/// two units a frame.
pub fn certify<B: Backend>(
    backend: &B,
    model: &Model,
    route: &Route,
    (held_out, effective): (&[f64], f64),
    seed: u64,
    progress: &dyn Progress,
) -> Result<Certificate> {
    let count = (held_out.len() / model.space().coordinates()) as u64;
    let failures = out_of_reach(&log_likelihoods(backend, model, route, held_out, u64::MAX, progress)?);
    let frames = count.min(effective as u64).max(failures).max(1);

    let (quick, strict) = (
        Jacobian::new(backend, model, route, Test::Shortcut)?,
        Jacobian::new(backend, model, route, Test::Full)?,
    );
    let (mut stats, chunk) = (WeightedStats::new(1, count), CHUNK.max(quick.tile()));
    for indices in (0..count).step_by(chunk).map(|first| first..count.min(first + chunk as u64)) {
        let [quick, strict] =
            [&quick, &strict].map(|sampler| Samples::draw(sampler, model, seed, indices.clone()));
        for (log_weight, strict) in quick?.log_weights.into_iter().zip(strict?.log_weights) {
            stats.push(log_weight, &[f64::from(!strict.is_finite())]);
        }
        progress.advance(indices.end - indices.start);
    }
    // Without any weight, the mean is NaN and nothing leaks.
    let leak = stats.mean(0).value.max(0.0);
    let bias_bound = (clopper_pearson_upper(failures, frames) + leak).min(1.0);
    Ok(Certificate {
        route: route.clone(),
        frames,
        failures,
        leak,
        bias_bound,
        ess_fraction: stats.ess_fraction(),
    })
}
