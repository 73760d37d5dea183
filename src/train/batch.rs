//! What a loss works with: a tile of training samples, and somewhere to add its gradient.

use crate::autograd::{Tape, Value};
use crate::backend::{Backend, Distance, Loss, Noise, Scale, Scale::Rows, Tensor, for_rows};
use crate::model::flow::factors;
use crate::model::{Clock, Model, Scaling};
use crate::{Error, Result, Space};
use rand::RngExt;

/// Training frames on the device, in scaled units.
pub struct Data<B: Backend> {
    space: Space,
    scaling: Scaling,
    frames: Tensor<B>,
    /// `∇ log π` at each frame, if forces are used.
    scores: Option<Tensor<B>>,
}

impl<B: Backend> Data<B> {
    /// `frames` are centred, in the system's unit. Forces are used if they are wanted and the system has them.
    pub fn new(backend: &B, model: &Model, frames: &[f64], forces: bool) -> Result<Self> {
        let target = model.system.target().ok().filter(|_| forces);
        Self::with_forces(
            backend,
            model,
            frames,
            target.map(|target| crate::target::forces(target, frames)).as_deref(),
        )
    }

    /// `forces` are at `frames`.
    pub fn with_forces(backend: &B, model: &Model, frames: &[f64], forces: Option<&[f64]>) -> Result<Self> {
        let scores = forces.map(|forces| scores(model, forces)).transpose()?;
        Ok(Self::scaled(backend, model, &model.scaled(frames), scores.as_deref()))
    }

    /// From frames and any `∇ log π`, both in scaled units.
    pub fn scaled(backend: &B, model: &Model, frames: &[f32], scores: Option<&[f32]>) -> Self {
        let space = model.space();
        let upload = |values| backend.upload(frames.len() / space.coordinates(), space.coordinates(), values);
        Self { space, scaling: model.scaling, frames: upload(frames), scores: scores.map(upload) }
    }
}

fn scores(model: &Model, forces: &[f64]) -> Result<Vec<f32>> {
    let (n, factor) = (model.space().coordinates(), model.scaling.length / model.system.thermal_energy());
    let scores: Vec<f32> = forces.iter().map(|force| (factor * force) as f32).collect();
    match scores.iter().position(|score| !score.is_finite()) {
        None => Ok(scores),
        Some(at) => {
            Err(Error::Invalid(format!("training frame {} has no finite forces; do atoms overlap?", at / n)))
        }
    }
}

/// Where in a run a batch's samples are.
#[derive(Clone, Copy)]
pub struct Place {
    /// Of the first sample.
    pub key: Noise,
    pub step_rows: usize,
    /// The share of the run's steps that came before.
    pub progress: f64,
}

/// Consecutive training samples. What each draws depends on the seed and its number alone.
pub struct Batch<'a, B: Backend> {
    pub backend: &'a B,
    pub scaling: Scaling,
    pub clean: Tensor<B>,
    pub scores: Option<Tensor<B>>,
    pub noise: Tensor<B>,
    /// Numbers in `[0, 1)` for each sample, from which a loss makes its times.
    pub uniforms: Vec<[f64; 4]>,
    /// One over the samples of the whole step and their degrees of freedom.
    pub weight: f64,
    /// See [`Place::progress`].
    pub progress: f64,
    /// See [`Place::key`].
    pub key: Noise,
}

impl<'a, B: Backend> Batch<'a, B> {
    pub fn new(
        backend: &'a B,
        data: &Data<B>,
        Place { key, step_rows, progress }: Place,
        rows: usize,
    ) -> Self {
        let draw = |row| {
            let mut random = Noise { draw: 0, ..key }.stream(row);
            (random.random_range(0..data.frames.rows as u32), random.random::<[f64; 4]>())
        };
        let (picks, uniforms): (Vec<_>, _) = for_rows::<B, _>(rows, draw).into_iter().unzip();
        Self {
            backend,
            scaling: data.scaling,
            clean: backend.gather(&data.frames, &picks),
            scores: data.scores.as_ref().map(|scores| backend.gather(scores, &picks)),
            noise: backend.normal(Noise { draw: 1, ..key }, rows, data.space),
            uniforms,
            weight: 1.0 / (step_rows * data.space.freedoms()) as f64,
            progress,
            key,
        }
    }

    /// The spacing in which noise levels are drawn evenly.
    pub fn clock(&self) -> Clock {
        self.scaling.clock(3.0)
    }

    /// Something for each sample, from its uniform numbers.
    pub fn draw<T: Send>(&self, draw: impl Fn([f64; 4]) -> T + Sync) -> Vec<T> {
        for_rows::<B, _>(self.uniforms.len(), |row| draw(self.uniforms[row]))
    }

    /// `cos φ·x + sin φ·z` at the start of each sample's jump, or of one jump for all.
    pub fn noisy(&self, times: &[(f64, f64)]) -> Value<B> {
        self.mix(&[f64::cos, f64::sin].map(|f| factors(self.backend, times, |(from, _)| f(*from))))
    }

    /// Further standard normal frames, for each number other ones.
    pub fn more_noise(&self, number: usize, space: Space) -> Tensor<B> {
        self.backend.normal(Noise { draw: 2 + number as u64, ..self.key }, self.clean.rows, space)
    }

    /// `cos·x + sin·z`.
    pub fn mix(&self, [cos, sin]: &[Tensor<B>; 2]) -> Value<B> {
        self.backend.combine(self.clean.rows, &[(Rows(cos), &self.clean), (Rows(sin), &self.noise)]).into()
    }
}

/// A sum of losses and of their gradients.
pub struct Tally<'a, B: Backend> {
    pub loss: &'a mut B::Sums,
    pub gradient: Tensor<B>,
}

impl<B: Backend> Tally<'_, B> {
    /// Adds `Σ weight·distance(estimate, target)` for each `([estimate, target], weight)`, with the gradient through
    /// the estimates alone.
    pub fn add(&mut self, tape: Tape<B>, terms: &[([&Value<B>; 2], Scale<B>)], distance: Distance) {
        let backend = tape.backend;
        let gradients = terms.iter().map(|&([estimate, target], weight)| {
            (estimate, backend.loss(self.loss, Loss { estimate, target, weight, distance }))
        });
        tape.backward(gradients, &mut self.gradient);
    }
}
