//! The density `q` of the `jacobian` sampler's accepted samples at given frames, by inverting its steps:
//!
//! ```text
//! log q(x) = log N(z; 0, I) − Σ log det J
//! ```

use super::chain::{Chain, Point};
use super::inverse::{Inverse, Search};
use crate::backend::{Backend, Quadratic, spread};
use crate::io::Journal;
use crate::model::{Model, Route};
use crate::{Progress, Result};
use std::ops::Range;

/// `log q` at centred `frames`, in the system's unit. It is −∞ where no accepted sample lands. The result ends
/// early once there are more than `enough` of those.
pub fn log_likelihoods<B: Backend>(
    backend: &B,
    model: &Model,
    route: &Route,
    frames: &[f64],
    enough: u64,
    journal: &Journal,
) -> Result<Vec<f64>> {
    let chain = Chain::new(backend, model, route)?;
    let (n, mut found, mut failures) = (chain.space.coordinates(), Vec::new(), 0);
    let mut parts = super::parts::<B>(0..(frames.len() / n) as u64, chain.tile());
    let invert = |rows: Range<u64>| {
        let tiles = frames[rows.start as usize * n..rows.end as usize * n].chunks(n * chain.tile()).collect();
        let inverted = spread::<B, _, _>(tiles, |tile| invert(&chain, &model.scaled(tile)));
        Ok(inverted.into_iter().collect::<Result<Vec<_>>>()?.concat())
    };
    while failures <= enough
        && let Some(part) = journal.part("likelihoods", &mut parts, invert)?
    {
        failures += out_of_reach(&part);
        journal.advance(part.len() as u64);
        found.extend(
            part.into_iter().map(|log_q| log_q + super::log_images(&model.system) - model.log_volume()),
        );
    }
    Ok(found)
}

pub fn out_of_reach(log_likelihoods: &[f64]) -> u64 {
    log_likelihoods.iter().filter(|x| !x.is_finite()).count() as u64
}

fn invert<B: Backend>(chain: &Chain<B>, frames: &[f32]) -> Result<Vec<f64>> {
    let mut points: Vec<Point> =
        frames.chunks_exact(chain.space.coordinates()).map(Point::from_column_slice).collect();
    let mut log_likelihoods = vec![f64::NEG_INFINITY; points.len()];
    // The frames still within reach, and their sums of log-determinants.
    let mut rows: Vec<(usize, f64)> = (0..points.len()).map(|row| (row, 0.0)).collect();
    for (number, step) in chain.steps.iter().enumerate().rev() {
        let anchors =
            chain.download(&chain.apply(&step.backward, &chain.upload(points.iter())), points.len())?;
        let search = |(target, anchor)| Search::new(chain, number, [target, anchor], None);
        let mut searches: Vec<_> = points.into_iter().zip(anchors).map(search).collect();
        Inverse::run(chain, &mut searches)?;
        let guesses: Vec<_> = searches.iter().map(|search| &search.guess).collect();
        let log_dets = chain.log_dets(step, &guesses, chain.basis)?;
        let outcomes = searches.into_iter().zip(log_dets).zip(rows);
        let kept = outcomes.filter(|((search, log_det), _)| search.found && log_det.is_finite());
        (points, rows) =
            kept.map(|((search, log_det), (row, sum))| (search.guess, (row, sum + log_det))).unzip();
        if points.is_empty() {
            break;
        }
    }
    let Quadratic { constant, factor } = Quadratic::log_gaussian(chain.space, 1.0);
    for (z, (row, log_det)) in points.into_iter().zip(rows) {
        log_likelihoods[row] = constant + factor * z.cast::<f64>().norm_squared() - log_det;
    }
    Ok(log_likelihoods)
}
