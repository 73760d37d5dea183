//! What a new model takes from its training frames before any training.

use super::Scaling;
use crate::Result;
use crate::backend::{Graph, Length};
use crate::error::require;
use crate::nets::Topology;
use crate::target::{System, Target};

/// Distances looked at in all, which is plenty for a mean and a spread.
const MAX_DISTANCES: usize = 4_000_000;
const BINS: usize = 40;

/// `frames` are centred, in the system's unit.
pub fn measure(system: &System, frames: &[f64]) -> Result<(Scaling, Topology)> {
    let (space, classes) = (system.space(), system.classes());
    let count = frames.len() / space.coordinates();
    let length = (frames.iter().map(|x| x * x).sum::<f64>() / (count * space.freedoms()) as f64).sqrt();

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
    let lengths: Vec<Length> = distances.iter().map(|distances| first_peak(distances)).collect();
    require!(
        lengths.iter().all(|length| length.spread > 1e-4),
        "some distance between atoms is the same in all training frames; they must come from a flexible model, without constraints"
    );
    // Two atoms that each move by σ/√2 change their distance by √2·σ.
    let stiffest = lengths.iter().map(|length| f64::from(length.spread)).fold(1.0, f64::min) / 2f64.sqrt();
    Ok((
        Scaling { length, stiffest },
        Topology {
            atom_classes: classes.atoms,
            graph: Graph { space, edge_classes: classes.edges, lengths },
        },
    ))
}

/// The mean and spread of the distances below the histogram's first deep valley, or of all.
fn first_peak(distances: &[f64]) -> Length {
    let (low, high) =
        distances.iter().fold((f64::INFINITY, 0.0_f64), |(low, high), &r| (low.min(r), high.max(r)));
    let bin = |r: f64| (((r - low) / (high - low) * BINS as f64) as usize).min(BINS - 1);
    let mut counts = [0; BINS];
    distances.iter().for_each(|&r| counts[bin(r)] += 1);
    let highest = |counts: &[usize]| counts.iter().copied().max().unwrap_or(0);
    let is_valley = |&k: &usize| {
        let rim = highest(&counts[..k]).min(highest(&counts[k..]));
        counts[k] <= counts[k + 1] && 2 * counts[k] < rim && 10 * rim > highest(&counts) && rim >= 100
    };
    let valley = (1..BINS - 1).find(is_valley).unwrap_or(BINS);
    let peak = || distances.iter().filter(|&&r| bin(r) < valley);
    let mean = peak().sum::<f64>() / peak().count() as f64;
    let variance = peak().map(|r| (r - mean).powi(2)).sum::<f64>() / peak().count() as f64;
    Length { mean: mean as f32, spread: variance.sqrt() as f32 }
}
