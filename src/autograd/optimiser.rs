//! Adam, RAdam and SOAP, with gradient clipping, weight decay, a learning-rate schedule and an average of the weights.

use super::soap::Soap;
use crate::Result;
use crate::backend::{AdamState, AdamStep, Backend, Block, Quadratic, Tensor};
use crate::error::require;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    Adam,
    /// Adam with its early steps rectified (Liu et al., 2020).
    RAdam,
    /// Adam in each block's own bases. It needs far fewer steps, but each waits for the host.
    Soap,
}

/// How the learning rate falls after the warm-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Constant,
    Linear,
    Cosine,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OptimiserSettings {
    pub algorithm: Algorithm,
    pub learning_rate: f64,
    pub schedule: Schedule,
    /// The share of the steps over which the rate rises from zero.
    pub warmup: f64,
    pub betas: [f64; 2],
    /// Each step shrinks the weights by this times the learning rate. Without it, the weights of a
    /// long run drift upwards until it diverges.
    pub weight_decay: f64,
    /// The largest norm of a gradient.
    pub clip: f64,
    /// The decay of the exponential moving average, which is the network that training returns.
    pub ema: f64,
}

impl Default for OptimiserSettings {
    fn default() -> Self {
        Self {
            algorithm: Algorithm::Adam,
            learning_rate: 3e-3,
            schedule: Schedule::Cosine,
            warmup: 0.02,
            betas: [0.9, 0.99],
            weight_decay: 0.03,
            clip: 1.0,
            ema: 0.999,
        }
    }
}

impl OptimiserSettings {
    pub fn validate(&self) -> Result<()> {
        for (name, value) in [("learning_rate", self.learning_rate), ("clip", self.clip)] {
            require!(value > 0.0 && value.is_finite(), "`{name}` is {value}, but must be a positive number");
        }
        for (name, value) in [
            ("warmup", self.warmup),
            ("weight_decay", self.weight_decay),
            ("betas", self.betas[0]),
            ("betas", self.betas[1]),
            ("ema", self.ema),
        ] {
            require!((0.0..1.0).contains(&value), "`{name}` is {value}, but must be at least 0 and below 1");
        }
        Ok(())
    }

    /// The learning rate of step `done + 1` of `total`.
    pub fn rate(&self, done: u64, total: u64) -> f64 {
        let (done, warmup) = (done as f64, self.warmup * total as f64);
        let later = ((done - warmup) / (total as f64 - warmup)).max(0.0);
        let decay = match self.schedule {
            Schedule::Constant => 1.0,
            Schedule::Linear => 1.0 - later,
            Schedule::Cosine => 0.5 + 0.5 * (std::f64::consts::PI * later).cos(),
        };
        self.learning_rate * decay * ((done + 1.0) / warmup).min(1.0)
    }

    fn step(&self, done: u64, total: u64) -> AdamStep {
        // SOAP clips and keeps its moments itself, and leaves a plain step.
        let (clip, [beta1, beta2]) = if self.algorithm == Algorithm::Soap {
            (f64::INFINITY, [0.0, self.betas[1]])
        } else {
            (self.clip, self.betas)
        };
        let count = done as f64 + 1.0;
        let rate = self.rate(done, total) / (1.0 - beta1.powf(count));
        let correction = 1.0 - beta2.powf(count);
        // The length of the simple moving average that the second moment amounts to, and its limit.
        let limit = 2.0 / (1.0 - beta2) - 1.0;
        let length = limit - 2.0 * count * (1.0 - correction) / correction;
        let shape = |length: f64| (length - 4.0) * (length - 2.0) / length;
        let (plain, adaptive) = match self.algorithm {
            Algorithm::Adam => (0.0, 1.0),
            Algorithm::Soap => (1.0, 0.0),
            Algorithm::RAdam if length > 5.0 => (0.0, (shape(length) / shape(limit)).sqrt()),
            Algorithm::RAdam => (1.0, 0.0),
        };
        AdamStep {
            clip: clip as f32,
            beta1: beta1 as f32,
            beta2: beta2 as f32,
            epsilon: 1e-10,
            plain_rate: (plain * rate) as f32,
            adaptive_rate: (adaptive * rate * correction.sqrt()) as f32,
            decay: (self.weight_decay * self.rate(done, total)) as f32,
            // Early on, the average looks back a tenth of the run so far, and so forgets the start.
            average_rate: (1.0 - self.ema).max(10.0 / (count + 9.0)) as f32,
        }
    }
}

/// Where an [`Optimiser`] stands, off its device.
#[derive(Serialize, Deserialize)]
pub struct Course {
    vectors: [Vec<f32>; 4],
    soap: Option<Soap>,
    pub done: u64,
}

impl Course {
    pub fn new(parameters: &[f32]) -> Self {
        let zeros = || vec![0.0; parameters.len()];
        Self { vectors: [parameters.to_vec(), zeros(), zeros(), parameters.to_vec()], soap: None, done: 0 }
    }
}

/// Parameters on their way through a fixed number of steps.
pub struct Optimiser<B: Backend> {
    pub state: AdamState<B>,
    soap: Option<Soap>,
    settings: OptimiserSettings,
    done: u64,
    total: u64,
}

impl<B: Backend> Optimiser<B> {
    /// For parameters that are one vector.
    pub fn new(backend: &B, parameters: &[f32], settings: OptimiserSettings, total: u64) -> Self {
        let block = Block { offset: 0, rows: 1, cols: parameters.len() };
        Self::resume(backend, (&Course::new(parameters), &[block]), settings, total)
    }

    pub fn resume(
        backend: &B,
        (course, blocks): (&Course, &[Block]),
        settings: OptimiserSettings,
        total: u64,
    ) -> Self {
        let [parameters, first_moment, second_moment, average] =
            course.vectors.each_ref().map(|vector| backend.upload(1, vector.len(), vector));
        Self {
            state: AdamState { parameters, first_moment, second_moment, average },
            soap: course
                .soap
                .clone()
                .or_else(|| (settings.algorithm == Algorithm::Soap).then(|| Soap::new(blocks))),
            settings,
            done: course.done,
            total,
        }
    }

    pub fn course(&self, backend: &B) -> Result<Course> {
        let AdamState { parameters, first_moment, second_moment, average } = &self.state;
        let [a, b, c, d] =
            [parameters, first_moment, second_moment, average].map(|vector| backend.download(vector));
        Ok(Course { vectors: [a?, b?, c?, d?], soap: self.soap.clone(), done: self.done })
    }

    pub fn done(&self) -> u64 {
        self.done
    }

    /// Adds the gradient's norm to `norm[0]`.
    pub fn step(&mut self, backend: &B, gradient: &Tensor<B>, norm: &mut B::Sums) -> Result<()> {
        let (step, done) = (self.settings.step(self.done, self.total), self.done);
        self.done += 1;
        let Some(soap) = &mut self.soap else {
            backend.adam(&mut self.state, gradient, step, norm);
            return Ok(());
        };
        let mut values = backend.download(gradient)?;
        let size = values.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
        backend.add_quadratic(norm, &backend.zeros(1, 1), None, Quadratic { constant: size, factor: 0.0 });
        if size.is_finite() {
            let shrink = (self.settings.clip / size).min(1.0) as f32;
            values.iter_mut().for_each(|x| *x *= shrink);
            soap.precondition(&mut values, self.settings.betas, done);
            backend.adam(
                &mut self.state,
                &backend.upload(1, values.len(), &values),
                step,
                &mut backend.sums(1),
            );
        }
        Ok(())
    }
}
