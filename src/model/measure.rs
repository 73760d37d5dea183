//! What a new model takes from its training frames before any training.

use super::Scaling;
use crate::Result;
use crate::backend::{Graph, Length};
use crate::error::require;
use crate::nets::Topology;
use crate::target::System;

/// Distances looked at in all, which is plenty for a mean and a spread.
const MAX_DISTANCES: usize = 4_000_000;
const BINS: usize = 40;
/// Of a user's points, whose own spread may be zero in some direction.
const FINEST_WIDTH: f64 = 0.02;

/// `frames` are centred or, if they are points, have had the model's origin subtracted.
pub fn measure(system: &System, frames: &[f64]) -> Result<(Scaling, Option<Topology>)> {
    let space = system.space();
    let count = frames.len() / space.coordinates();
    let length = (frames.iter().map(|x| x * x).sum::<f64>() / (count * space.freedoms()) as f64).sqrt();
    require!(
        (1e-30..=1e30).contains(&length),
        "the training frames have a spread of {length:.1e}, but it must be from 1e-30 to 1e30"
    );
    let stiffest = match system {
        System::Mixture(mixture) => mixture.variance.sqrt() / length,
        _ if space.is_point() => (neighbourhood(frames, space.dim) / length).max(FINEST_WIDTH),
        _ => return measure_particles(system, frames, length),
    };
    Ok((Scaling { length, stiffest }, None))
}

/// The median, for each coordinate, of the distance within which a point has a hundredth of the others.
fn neighbourhood(points: &[f64], dim: usize) -> f64 {
    let some = |most: usize| points.chunks_exact(dim).step_by((points.len() / dim).div_ceil(most));
    let radius = |centre: &[f64]| {
        let distance = |point: &[f64]| point.iter().zip(centre).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
        quantile(some(5000).map(distance).collect(), 0.01)
    };
    (quantile(some(200).map(radius).collect(), 0.5) / (2 * dim) as f64).sqrt()
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    let place = (share * values.len() as f64) as usize;
    *values.select_nth_unstable_by(place, f64::total_cmp).1
}

fn measure_particles(system: &System, frames: &[f64], length: f64) -> Result<(Scaling, Option<Topology>)> {
    let (space, classes) = (system.space(), system.classes());
    let count = frames.len() / space.coordinates();
    let mut distances = vec![Vec::new(); classes.edge_count];
    for frame in
        frames.chunks_exact(space.coordinates()).step_by((count * space.edges()).div_ceil(MAX_DISTANCES))
    {
        let atoms = || frame.chunks_exact(space.dim).enumerate();
        for ((i, a), (j, b)) in atoms().flat_map(|a| atoms().map(move |b| (a, b))).filter(|(a, b)| a.0 != b.0)
        {
            let squared: f64 = a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum();
            distances[classes.edges[i * space.atoms + j] as usize].push(squared.sqrt() / length);
        }
    }
    let peaks: Vec<_> = distances.into_iter().map(first_peak).collect();
    let lengths: Vec<Length> = peaks.iter().map(|peak| length_of(peak)).collect();
    require!(
        lengths.iter().all(|length| length.spread > 1e-4),
        "some distance between atoms is the same in all training frames; they must come from a flexible model, without constraints"
    );
    // Two atoms that each move by σ/√2 change their distance by √2·σ.
    let stiffest = peaks.iter().map(|peak| flank(peak)).fold(1.0, f64::min) / 2f64.sqrt();
    Ok((
        Scaling { length, stiffest },
        Some(Topology {
            atom_classes: classes.atoms,
            graph: Graph { space, edge_classes: classes.edges, lengths },
        }),
    ))
}

/// The distances below the histogram's first deep valley, or all.
fn first_peak(distances: Vec<f64>) -> Vec<f64> {
    let (low, high) =
        distances.iter().fold((f64::INFINITY, 0.0_f64), |(low, high), &r| (low.min(r), high.max(r)));
    let bin = |r: f64| (((r - low) / (high - low) * BINS as f64) as usize).min(BINS - 1);
    let mut counts = [0; BINS];
    distances.iter().for_each(|&r| counts[bin(r)] += 1);
    let highest = |counts: &[usize]| counts.iter().copied().max().unwrap_or(0);
    let is_valley = |&k: &usize| {
        let (before, after) = (highest(&counts[..k]), highest(&counts[k..]));
        // A liquid's second shell rises little above the valley.
        let (is_deep, rim) = (2 * counts[k] < before && 5 * counts[k] < 4 * after, before.min(after));
        counts[k] <= counts[k + 1] && is_deep && 10 * rim > highest(&counts) && rim >= 100
    };
    let valley = (1..BINS - 1).find(is_valley).unwrap_or(BINS);
    distances.into_iter().filter(|&r| bin(r) < valley).collect()
}

fn length_of(peak: &[f64]) -> Length {
    let mean = peak.iter().sum::<f64>() / peak.len() as f64;
    let variance = peak.iter().map(|r| (r - mean).powi(2)).sum::<f64>() / peak.len() as f64;
    Length { mean: mean as f32, spread: variance.sqrt() as f32 }
}

/// The width of a peak's short side, which a repulsive wall makes the steeper. For a Gaussian it is the spread.
fn flank(peak: &[f64]) -> f64 {
    let ([two_below, one_below], spread) =
        ([0.0228, 0.1587].map(|share| quantile(peak.to_vec(), share)), f64::from(length_of(peak).spread));
    (one_below - two_below).clamp(0.25 * spread, spread)
}
