//! Measures the `jacobian` sampler's bias: the probability that it cannot reach, and that which it
//! may count twice.

use super::chain::{Chain, Point, least_basis};
use super::inverse::{Inverse, Search};
use super::{Jacobian, Samples, Test};
use crate::backend::{Backend, spread};
use crate::model::{Certificate, Model, Route};
use crate::stats::clopper_pearson_upper;
use crate::target::hmc::Draws;
use crate::{Progress, Result};

/// Samples between two reports of progress, unless a tile is larger.
const CHUNK: usize = 512;

/// Counts the centred `frames` that no accepted sample lands on. It may stop early once there are
/// more than `enough`.
pub fn unreachable<B: Backend>(
    backend: &B,
    model: &Model,
    route: &Route,
    frames: &[f64],
    enough: u64,
    progress: &dyn Progress,
) -> Result<u64> {
    let chain = Chain::new(backend, model, route)?;
    let points: Vec<Point> =
        model.scaled(frames).chunks_exact(chain.space.coordinates()).map(Point::from_column_slice).collect();
    let mut failures = 0;
    for chunk in points.chunks(CHUNK.max(chain.tile())) {
        let reached = spread::<B, _, _>(chunk.chunks(chain.tile()).collect(), |tile| {
            count_reachable(&chain, tile.to_vec())
        });
        failures += (chunk.len() - reached.into_iter().sum::<Result<usize>>()?) as u64;
        progress.advance(chunk.len() as u64);
        if failures > enough {
            break;
        }
    }
    Ok(failures)
}

fn count_reachable<B: Backend>(chain: &Chain<B>, mut points: Vec<Point>) -> Result<usize> {
    for (number, step) in chain.steps.iter().enumerate().rev() {
        let anchors =
            chain.download(&chain.apply(&step.backward, &chain.upload(points.iter())), points.len())?;
        let mut searches: Vec<_> = points
            .into_iter()
            .zip(anchors)
            .map(|(target, anchor)| Search::new(chain, number, [target, anchor], None))
            .collect();
        Inverse::run(chain, &mut searches)?;
        let log_dets = chain.log_dets(
            step,
            &searches.iter().map(|search| &search.guess).collect::<Vec<_>>(),
            least_basis(chain.space),
        )?;
        let kept = searches
            .into_iter()
            .zip(log_dets)
            .filter(|(search, log_det)| search.found && log_det.is_finite());
        points = kept.map(|(search, _)| search.guess).collect();
        if points.is_empty() {
            break;
        }
    }
    Ok(points.len())
}

/// Inverts `held_out`, which neither training nor the choice of `route` may have seen, and audits
/// the shortcut on as many samples drawn with `seed`. Progress comes in two units a frame.
pub fn certify<B: Backend>(
    backend: &B,
    model: &Model,
    route: &Route,
    held_out: &Draws,
    seed: u64,
    progress: &dyn Progress,
) -> Result<Certificate> {
    let count = held_out.energies.len() as u64;
    let failures = unreachable(backend, model, route, &held_out.frames, u64::MAX, progress)?;
    let frames = count.min(held_out.ess as u64).max(failures).max(1);

    let (quick, strict) = (
        Jacobian::new(backend, model, route, Test::Shortcut)?,
        Jacobian::new(backend, model, route, Test::Full)?,
    );
    let (mut all, mut passed) = (Vec::new(), Vec::new());
    let chunk = CHUNK.max(super::Sampler::tile(&quick));
    for indices in (0..count).step_by(chunk).map(|first| first..count.min(first + chunk as u64)) {
        all.extend(Samples::draw(&quick, model, seed, indices.clone())?.log_weights);
        passed.extend(
            Samples::draw(&strict, model, seed, indices.clone())?.log_weights.iter().map(|x| x.is_finite()),
        );
        progress.advance(indices.end - indices.start);
    }
    let largest = all.iter().copied().fold(f64::MIN, f64::max);
    let weights = || all.iter().map(|log_weight| (log_weight - largest).exp());
    // The largest weight is 1 unless all are zero.
    let total = weights().sum::<f64>().max(1.0);
    let leak =
        weights().zip(passed).map(|(weight, passed)| if passed { 0.0 } else { weight }).sum::<f64>() / total;
    let ess_fraction =
        weights().sum::<f64>().powi(2) / weights().map(|w| w * w).sum::<f64>().max(1.0) / count as f64;
    let bias_bound = (clopper_pearson_upper(failures, frames) + leak).min(1.0);
    Ok(Certificate { route: route.clone(), frames, failures, leak, bias_bound, ess_fraction })
}
