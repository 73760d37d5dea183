//! How far unweighted samples are from frames of the target.

use super::data::read_centred;
use super::draw_frames;
use super::frames::Purpose;
use crate::error::require;
use crate::io::Journal;
use crate::stats::{MAX_MATCHED, squared_wasserstein};
use crate::target::System;
use crate::{Progress, Result, Space};
use std::path::Path;

/// `W₂²` between equally many centred frames. Particles are compared by their sorted pair distances, which no
/// rotation or relabelling changes.
pub(super) fn squared_distance(space: Space, a: &[f64], b: &[f64]) -> f64 {
    if space.is_point() {
        return squared_wasserstein(a, b, space.dim);
    }
    let pair_distances = |frame: &[f64]| {
        let atoms = || frame.chunks_exact(space.dim);
        let pairs = atoms().enumerate().flat_map(|(i, a)| atoms().take(i).map(move |b| (a, b)));
        let mut distances: Vec<f64> =
            pairs.map(|(a, b)| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()).collect();
        distances.sort_by(f64::total_cmp);
        distances
    };
    let [a, b] = [a, b]
        .map(|frames| frames.chunks_exact(space.coordinates()).flat_map(pair_distances).collect::<Vec<_>>());
    squared_wasserstein(&a, &b, space.edges() / 2)
}

/// `count` evenly spaced ones of the frames.
pub(super) fn thinned(frames: &[f64], space: Space, count: usize) -> Vec<f64> {
    let (n, all) = (space.coordinates(), frames.len() / space.coordinates());
    (0..count).flat_map(|index| &frames[index * all / count * n..][..n]).copied().collect()
}

#[derive(Clone, Copy, Debug)]
pub struct Distances {
    /// In each set.
    pub samples: usize,
    /// `W₂²`.
    pub squared: f64,
    /// The same between two sets from the target, unless the reference is too small for two.
    pub squared_floor: Option<f64>,
}

/// Between at most `most` frames of a file, and as many of `reference` or else new ones of the system.
pub fn wasserstein(
    system: &System,
    (path, reference): (&Path, Option<&Path>),
    most: usize,
    seed: u64,
    progress: &dyn Progress,
) -> Result<Distances> {
    require!((1..=MAX_MATCHED).contains(&most), "the distance takes 1 to {MAX_MATCHED} samples, not {most}");
    let (space, frames) = (system.space(), read_centred(system, path)?);
    let count = |frames: &[f64]| frames.len() / space.coordinates();
    let reference = match reference {
        Some(path) => read_centred(system, path)?,
        None => {
            require!(
                !matches!(system, System::Data(_)),
                "{system} cannot be drawn; name true frames with --reference"
            );
            draw_frames(
                system,
                2 * most.min(count(&frames)),
                Purpose::Comparing.seed(seed),
                &Journal::unkept(progress),
            )?
            .frames
        }
    };
    let samples = most.min(count(&frames)).min(count(&reference));
    let (mut first, mut second) = (thinned(&reference, space, samples), None);
    if count(&reference) >= 2 * samples {
        let both = thinned(&reference, space, 2 * samples);
        let half = |skip| {
            both.chunks_exact(space.coordinates())
                .skip(skip)
                .step_by(2)
                .flatten()
                .copied()
                .collect::<Vec<_>>()
        };
        (first, second) = (half(0), Some(half(1)));
    }
    let (squared, squared_floor) = rayon::join(
        || squared_distance(space, &thinned(&frames, space, samples), &first),
        || second.map(|second| squared_distance(space, &second, &first)),
    );
    Ok(Distances { samples, squared, squared_floor })
}
