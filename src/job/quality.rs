//! How far unweighted samples are from frames of the target.

use super::frames::read_centred;
use super::{Recipe, draw_frames};
use crate::backend::{Backend, Noise};
use crate::error::require;
use crate::model::{Model, Role};
use crate::sample::{Generator, Samples, Scheme};
use crate::stats::{MAX_MATCHED, squared_wasserstein};
use crate::target::{System, energies};
use crate::{Progress, Result, Space};
use serde::Serialize;
use std::path::Path;

/// A run is measured at most this often, and with at most so many samples.
const MEASUREMENTS: u64 = 20;
const MOST_SAMPLES: u64 = 1000;
/// Training samples for each one that is drawn, which keeps the cost to a few percent.
const TRAINED_PER_DRAWN: u64 = 500;
const FEWEST_SAMPLES: u64 = 4;
const DENOISER_STEPS: usize = 12;

/// `W₂²` between equally many centred frames. Particles are compared by their sorted pair distances, which no
/// rotation or relabelling changes.
fn squared_distance(space: Space, a: &[f64], b: &[f64]) -> f64 {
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
fn thinned(frames: &[f64], space: Space, count: usize) -> Vec<f64> {
    let (n, all) = (space.coordinates(), frames.len() / space.coordinates());
    (0..count).flat_map(|index| &frames[index * all / count * n..][..n]).copied().collect()
}

#[derive(Clone, Copy, Debug, Serialize)]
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
            // Training draws its frames with the plain seed.
            draw_frames(
                system,
                2 * most.min(count(&frames)),
                Noise { seed, draw: 3, first: 0 }.key(),
                progress,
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

/// Measures a network's samples at intervals of its training.
pub(super) struct Monitor<'a> {
    held_out: &'a [f64],
    recipe: &'a Recipe,
    interval: u64,
    samples: u64,
    measured: u64,
}

impl<'a> Monitor<'a> {
    pub fn new(held_out: &'a [f64], recipe: &'a Recipe) -> Self {
        let affordable = recipe.steps * recipe.batch as u64 / TRAINED_PER_DRAWN;
        let interval = recipe.steps / (affordable / MOST_SAMPLES).clamp(1, MEASUREMENTS);
        Self {
            held_out,
            recipe,
            interval,
            samples: affordable.clamp(FEWEST_SAMPLES, MOST_SAMPLES),
            measured: 0,
        }
    }

    pub fn is_due(&self, step: u64) -> bool {
        step == self.recipe.steps || step / self.interval > self.measured / self.interval
    }

    /// `W₂` of the frames and, if there is an energy, of their energies. The noise is the same each time.
    pub fn measure<B: Backend>(&mut self, backend: &B, model: &Model, step: u64) -> Result<[Option<f64>; 2]> {
        self.measured = step;
        let (role, space) = (self.recipe.loss.role(), model.space());
        let (scheme, steps) =
            if role == Role::Denoiser { (Scheme::Heun, DENOISER_STEPS) } else { (Scheme::Multistep, 1) };
        let generator = match &model.trained(role)?.route {
            Some(route) => Generator::along(backend, model, route)?,
            None => Generator::new(backend, model, role, scheme, &scheme.levels(model.scaling, steps))?,
        };
        let count = (self.held_out.len() / space.coordinates()).min(self.samples as usize);
        let drawn = Samples::draw_unweighted(&generator, model, 0, 0..count as u64)?;
        let (frames, held_out): (Vec<f64>, _) =
            (drawn.positions.iter().map(|&x| x.into()).collect(), thinned(self.held_out, space, count));
        let of_energies = model
            .system
            .target()
            .map(|target| squared_wasserstein(&drawn.energies(), &energies(target, &held_out), 1));
        Ok([Some(squared_distance(space, &frames, &held_out).sqrt()), of_energies.ok().map(f64::sqrt)])
    }
}
