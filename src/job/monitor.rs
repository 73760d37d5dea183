//! The quality of a network's samples, at intervals of its training.

use super::Recipe;
use super::distance::{squared_distance, thinned};
use crate::Result;
use crate::backend::Backend;
use crate::model::{MAX_NOISE, Model, Role, Route};
use crate::sample::{Generator, Samples, Scheme};
use crate::stats::squared_wasserstein;
use crate::target::energies;

/// The fewest and the most measurements in a run, and samples in each.
const MEASUREMENTS: [u64; 2] = [5, 20];
const SAMPLES: [u64; 2] = [4, 1000];
const SHORTEST_INTERVAL: u64 = 100;
/// Training samples for each one that is drawn, which keeps the cost to a few percent.
const TRAINED_PER_DRAWN: u64 = 500;
const DENOISER_STEPS: usize = 12;

pub(super) struct Monitor<'a> {
    held_out: &'a [f64],
    recipe: &'a Recipe,
    interval: u64,
    samples: u64,
}

impl<'a> Monitor<'a> {
    pub fn new(held_out: &'a [f64], recipe: &'a Recipe) -> Self {
        let affordable = recipe.steps * recipe.batch as u64 / TRAINED_PER_DRAWN;
        let measurements = (affordable / SAMPLES[1]).clamp(MEASUREMENTS[0], MEASUREMENTS[1]);
        let interval = (recipe.steps / measurements).max(SHORTEST_INTERVAL);
        let samples = (affordable / measurements).clamp(SAMPLES[0], SAMPLES[1]);
        Self { held_out, recipe, interval, samples }
    }

    /// At a report, if the one before it was at the step `reported`.
    pub fn is_due(&self, reported: u64, step: u64) -> bool {
        step == self.recipe.steps || step / self.interval > reported / self.interval
    }

    /// `W₂` of the frames and, if there is an energy, of their energies. The noise is the same each time.
    pub fn measure<B: Backend>(&self, backend: &B, model: &Model) -> Result<[Option<f64>; 2]> {
        let (role, space) = (self.recipe.loss.role(), model.space());
        let solver = || Route { network: role, angles: model.scaling.clock(4.0).grid(DENOISER_STEPS) };
        let generator = match model.trained(role)?.route.clone().or((role == Role::Denoiser).then(solver)) {
            Some(route) => Generator::along(backend, model, &route)?,
            None => Generator::new(backend, model, role, Scheme::Multistep, &[MAX_NOISE])?,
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
