//! Chooses the variances of the `ddpm` sampler's steps down, to lower the α = 2 divergence `log E[w]` on paths
//! from the target. Those paths do not depend on the variances, so the network sees them once. With `R_n` a
//! step's squared residual over its untuned variance, and `f_n` the factor on that variance,
//!
//! ```text
//! log w = log w(untuned) + ½·Σ_n [R_n·(1/f_n − 1) + d·log f_n]
//! ```

use super::{Sampler, ddpm, log_densities, log_mean_exp};
use crate::backend::{Backend, Noise, Precision, Quadratic, spread, tiles};
use crate::io::Journal;
use crate::model::{DdpmVariances, Model};
use crate::{Error, Progress, Result};
use nalgebra::{DMatrix, DVector};
use std::ops::Range;

/// Beyond this many steps, neighbours share a factor, since each factor brings its own noise.
const MOST_FACTORS: usize = 50;
const ROUNDS: usize = 200;

/// `frames` are centred frames of the target, in which progress comes.
pub fn tune_ddpm<B: Backend>(
    backend: &B,
    model: &Model,
    untuned: &DdpmVariances,
    (frames, seed): (&[f64], u64),
    journal: &Journal,
) -> Result<DdpmVariances> {
    let (sampler, steps) = (ddpm(backend, model, untuned, Precision::Full)?, untuned.factors.len());
    let (groups, n) = (steps.min(MOST_FACTORS), model.space().coordinates());
    let group = |step: usize| step * groups / steps;
    let (scaled, count) = (model.scaled(frames), frames.len() / n);
    let climb = |tile: Range<u64>| {
        let rows = (tile.end - tile.start) as usize;
        let mut residuals: Vec<_> = (0..groups).map(|_| backend.sums(rows)).collect();
        let normal = |step, _| {
            backend.normal(Noise { seed, draw: step as u64, first: tile.start }, rows, model.space())
        };
        let log_weights =
            sampler.climb(&scaled[tile.start as usize * n..][..rows * n], normal, |step, x, mean| {
                let form = Quadratic { constant: 0.0, factor: sampler.links[step].down.variance.recip() };
                backend.add_quadratic(&mut residuals[group(step)], x, Some(mean), form);
            })?;
        Ok((
            log_weights,
            residuals.iter().map(|sums| backend.download_sums(sums)).collect::<Result<Vec<_>>>()?,
        ))
    };
    let climb = |part| spread::<B, _, _>(tiles::<B>(part, sampler.tile()), climb).into_iter().collect();
    let (mut parts, mut paths) = (super::parts::<B>(0..count as u64, sampler.tile()), Vec::new());
    while let Some(part) = journal.part::<Vec<_>>("paths", &mut parts, climb)? {
        journal.advance(part.iter().map(|(log_weights, _)| log_weights.len() as u64).sum());
        paths.extend(part);
    }
    let (log_weights, residuals): (Vec<_>, Vec<_>) = paths.into_iter().unzip();
    let log_weights = DVector::from(log_weights.concat()) + DVector::from(log_densities(model, frames)?);
    let columns =
        (0..groups).flat_map(|group| residuals.iter().flat_map(move |part| part[group].iter().copied()));
    let mut freedoms = DVector::zeros(groups);
    (0..steps).for_each(|step| freedoms[group(step)] += model.space().freedoms() as f64);

    let factors = minimise(&log_weights, &DMatrix::from_iterator(count, groups, columns), &freedoms);
    let factors = (0..steps).map(|step| untuned.factors[step] * factors[group(step)]).collect();
    let tuned = DdpmVariances { network: untuned.network, factors };
    tuned
        .validate()
        .map_err(|_| Error::Diverged("tuning ddpm diverged: the network's steps are not finite".into()))?;
    Ok(tuned)
}

/// At the minimum, each factor is the mean of `R_n/d` weighted by `w`. This starts from the plain mean, and
/// moves towards the weighted one as far as that helps.
fn minimise(untuned: &DVector<f64>, residuals: &DMatrix<f64>, freedoms: &DVector<f64>) -> DVector<f64> {
    let log_weights = |factors: &DVector<f64>| {
        (untuned + residuals * factors.map(|f| 0.5 * (f.recip() - 1.0)))
            .add_scalar(0.5 * freedoms.dot(&factors.map(f64::ln)))
    };
    let weighted =
        |weights: DVector<f64>| (residuals.tr_mul(&weights) / weights.sum()).component_div(freedoms);
    let (mut factors, mut share) = (weighted(untuned.map(|_| 1.0)), 0.5);
    for _ in 0..ROUNDS {
        let now = log_weights(&factors);
        let divergence = log_mean_exp(now.as_slice());
        let trial = factors.lerp(&weighted(now.map(|x| (x - divergence).exp())), share);
        match log_mean_exp(log_weights(&trial).as_slice()) < divergence {
            true => (factors, share) = (trial, f64::min(1.5 * share, 1.0)),
            false => share *= 0.5,
        }
    }
    factors
}
