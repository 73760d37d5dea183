//! What a loss works with: a tile of training samples, and somewhere to add its gradient.

use crate::autograd::{Tape, Value};
use crate::backend::{Backend, Distance, Loss, Noise, Scale::Rows, Tensor, for_rows};
use crate::model::flow::factors;
use crate::model::{Clock, Model, Scaling};
use crate::target::Target;
use crate::{Error, Result, Space};
use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;

/// Training frames on the device, in scaled units.
pub struct Data<B: Backend> {
    space: Space,
    scaling: Scaling,
    frames: Tensor<B>,
    /// `∇ log π` at each frame.
    scores: Tensor<B>,
}

impl<B: Backend> Data<B> {
    /// `frames` are centred, in the system's unit.
    pub fn new(backend: &B, model: &Model, frames: &[f64]) -> Result<Self> {
        let system = &model.system;
        let (n, factor) = (system.space().coordinates(), model.scaling.length / system.thermal_energy());
        let scores: Vec<f32> = frames
            .par_chunks(256 * n)
            .flat_map_iter(|frames| {
                let mut forces = vec![0.0; frames.len()];
                system.evaluate(frames, &mut vec![0.0; frames.len() / n], Some(&mut forces));
                forces.into_iter().map(|force| (factor * force) as f32)
            })
            .collect();
        if let Some(at) = scores.iter().position(|score| !score.is_finite()) {
            return Err(Error::Invalid(format!(
                "training frame {} (from 0) has no finite forces; do atoms overlap?",
                at / n
            )));
        }
        Ok(Self::scaled(backend, model, &model.scaled(frames), &scores))
    }

    /// From frames and their `∇ log π`, both in scaled units.
    pub fn scaled(backend: &B, model: &Model, frames: &[f32], scores: &[f32]) -> Self {
        let space = model.topology.graph.space;
        let upload = |values| backend.upload(frames.len() / space.coordinates(), space.coordinates(), values);
        Self { space, scaling: model.scaling, frames: upload(frames), scores: upload(scores) }
    }
}

/// Consecutive training samples. What each draws depends on the seed and its number alone.
pub struct Batch<'a, B: Backend> {
    pub backend: &'a B,
    pub scaling: Scaling,
    /// The spacing in which noise levels are drawn evenly.
    pub clock: Clock,
    pub clean: Tensor<B>,
    pub scores: Tensor<B>,
    pub noise: Tensor<B>,
    /// One over the samples of the whole step and their degrees of freedom.
    pub weight: f64,
    key: Noise,
}

impl<'a, B: Backend> Batch<'a, B> {
    /// `rows` samples from `key.first` on, in a step of `step_rows`.
    pub fn new(backend: &'a B, data: &Data<B>, key: Noise, rows: usize, step_rows: usize) -> Self {
        let picks = Noise { draw: 0, ..key };
        let picks = for_rows::<B, _>(rows, |row| picks.stream(row).random_range(0..data.frames.rows as u32));
        Self {
            backend,
            scaling: data.scaling,
            clock: data.scaling.clock(3.0),
            clean: backend.gather(&data.frames, &picks),
            scores: backend.gather(&data.scores, &picks),
            noise: backend.normal(Noise { draw: 1, ..key }, rows, data.space),
            weight: 1.0 / (step_rows * data.space.freedoms()) as f64,
            key: Noise { draw: 2, ..key },
        }
    }

    /// Something random for each sample. Every call starts the same streams again.
    pub fn draw<T: Send>(&self, draw: impl Fn(&mut Xoshiro256PlusPlus) -> T + Sync) -> Vec<T> {
        for_rows::<B, _>(self.clean.rows, |row| draw(&mut self.key.stream(row)))
    }

    /// `cos φ·x + sin φ·z` at the start of each sample's jump.
    pub fn noisy(&self, times: &[(f64, f64)]) -> Value<B> {
        let [cos, sin] = [f64::cos, f64::sin].map(|f| factors(self.backend, times, |(from, _)| f(*from)));
        self.backend.combine(times.len(), &[(Rows(&cos), &self.clean), (Rows(&sin), &self.noise)]).into()
    }
}

/// A sum of losses and of their gradients.
pub struct Tally<'a, B: Backend> {
    pub loss: &'a mut B::Sums,
    pub gradient: Tensor<B>,
}

impl<B: Backend> Tally<'_, B> {
    /// Adds `Σ weight·distance(estimate, target)`, with the gradient through `estimate` alone.
    pub fn add(
        &mut self,
        tape: Tape<B>,
        [estimate, target]: [&Value<B>; 2],
        weight: &Tensor<B>,
        distance: Distance,
    ) {
        let gradient =
            tape.backend.loss(self.loss, Loss { estimate, target, weight: Rows(weight), distance });
        tape.backward(estimate, gradient, &mut self.gradient);
    }
}
