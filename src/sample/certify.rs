//! Measures the `jacobian` sampler's bias: the probability that it cannot reach, and that which it
//! may count twice.

use super::{Jacobian, Test, log_likelihoods, log_weights, out_of_reach, profile};
use crate::Result;
use crate::backend::Backend;
use crate::io::Journal;
use crate::model::{Certificate, Model, Route};
use crate::stats::{WeightedStats, clopper_pearson_upper};

/// Inverts the frames `held_out`, which are worth so many independent ones and which neither training nor the
/// choice of `route` may have seen. This is all the bias of a sampler that takes no shortcut.
pub fn certify_reach<B: Backend>(
    backend: &B,
    model: &Model,
    route: &Route,
    (held_out, effective): (&[f64], f64),
    journal: &Journal,
) -> Result<Certificate> {
    let count = (held_out.len() / model.space().coordinates()) as u64;
    let failures = out_of_reach(&log_likelihoods(backend, model, route, held_out, u64::MAX, journal)?);
    let frames = count.min(effective as u64).max(failures).max(1);
    let bias_bound = clopper_pearson_upper(failures, frames);
    Ok(Certificate {
        frames,
        failures,
        bias_bound,
        reference: profile(&model.system, held_out),
        ..Certificate::unmeasured(route.clone())
    })
}

/// The same, and an audit of the shortcut on as many samples drawn with `seed`. Progress comes in three units a frame.
pub fn certify<B: Backend>(
    backend: &B,
    model: &Model,
    route: &Route,
    held_out: (&[f64], f64),
    seed: u64,
    journal: &Journal,
) -> Result<Certificate> {
    let count = (held_out.0.len() / model.space().coordinates()) as u64;
    let reach = certify_reach(backend, model, route, held_out, journal)?;
    let weigh =
        |test| log_weights(&Jacobian::new(backend, model, route, test)?, model, (seed, 0..count), journal);
    let mut stats = WeightedStats::new(1, count);
    for (quick, strict) in weigh(Test::Shortcut)?.0.into_iter().zip(weigh(Test::Full)?.0) {
        stats.push(quick, &[f64::from(!strict.is_finite())]);
    }
    // Without any weight, the mean is NaN and nothing leaks.
    let leak = stats.mean(0).value.max(0.0);
    let bias_bound = (reach.bias_bound + leak).min(1.0);
    Ok(Certificate { leak, bias_bound, ess_fraction: stats.ess_fraction(), ..reach })
}
