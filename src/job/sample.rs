//! A run of weighted samples, and its summary.

use super::run::{FORMAT_VERSION, Run, write_summary};
use super::{Estimates, Job};
use crate::Result;
use crate::backend::{Backend, Precision};
use crate::model::{BIAS_LIMIT, Model, Role};
use crate::sample::Method;
use serde::Serialize;
use std::path::Path;
use std::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub method: Method,
    /// The model's default if absent.
    pub steps: Option<usize>,
    /// Likewise.
    pub network: Option<Role>,
    /// If absent, fast unless its rounding would harm this model's weights.
    pub precision: Option<Precision>,
    pub samples: u64,
    pub seed: u64,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            method: Method::default(),
            steps: None,
            network: None,
            precision: None,
            samples: 10_000,
            seed: 0,
        }
    }
}

/// The contents of `summary.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub format_version: u32,
    pub system: String,
    pub temperature: Option<f64>,
    pub seed: u64,
    pub samples: u64,
    pub method: Method,
    pub steps: usize,
    pub network: Role,
    /// The steps, in words.
    pub sampler: String,
    pub precision: Precision,
    pub device: String,
    pub seconds: f64,
    pub network_evaluations: u64,
    pub energy_calls: u64,
    pub bias_bound: f64,
    /// Whether `bias_bound` is within its limit.
    pub certified: bool,
    #[serde(flatten)]
    pub estimates: Estimates,
}

impl<B: Backend> Job<'_, B> {
    /// Writes a run into `out`, which must be new or empty. Steps that were never tuned are tuned first.
    pub fn sample(&self, model: &Model, sampling: Sampling, out: &Path) -> Result<Summary> {
        let Sampling { method, samples, seed, network, .. } = sampling;
        model.system.target()?;
        model.choose(&format!("weighting by {method}"), method.ability(), network)?;
        let run = Run { model, samples, seed, weighted: true, folder: out };
        run.check()?;
        self.check_device_for(model)?;
        let setting = self.setting(model, sampling)?;

        let started = Instant::now();
        let (estimates, network_evaluations) = self.stream(run, |backend| setting.sampler(backend, model))?;
        let bias_bound = setting.bias_bound();
        let summary = Summary {
            format_version: FORMAT_VERSION,
            system: model.system.name().into(),
            temperature: model.system.temperature(),
            seed,
            samples,
            method,
            steps: setting.steps(),
            network: setting.network(),
            sampler: model.describe(setting.network(), &setting),
            precision: if B::ROUNDS { setting.precision } else { Precision::Full },
            device: self.backend.name(),
            seconds: started.elapsed().as_secs_f64(),
            network_evaluations,
            energy_calls: samples,
            bias_bound,
            certified: bias_bound <= BIAS_LIMIT,
            estimates,
        };
        write_summary(out, &summary)?;
        Ok(summary)
    }
}
