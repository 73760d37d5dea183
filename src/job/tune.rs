//! Tuning: choosing a sampler's times, and measuring its bias.

use super::{Job, MIN_FRAMES, mcmc};
use crate::Result;
use crate::backend::{Backend, Noise};
use crate::error::require;
use crate::model::{MAX_STEPS, Model, Role};
use crate::sample::{BridgeTuning, Method, RouteSearch, certify};
use serde::Serialize;
use std::time::Instant;

const BRIDGE_STEPS: usize = 10;
const BRIDGE_ROUNDS: u64 = 300;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Tuning {
    pub method: Method,
    /// Without a count, the best one is found and becomes the model's default.
    pub steps: Option<usize>,
    /// Frames of the target to choose with, and as many again to measure the bias.
    pub frames: usize,
    pub seed: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { method: Method::Jacobian, steps: None, frames: 10_000, seed: 0 }
    }
}

/// Puts `new` in place of the entry with its step count, and first if it is to be the default.
fn store<T>(list: &mut Vec<T>, new: T, steps: fn(&T) -> usize, default: bool) {
    let old = list.iter().position(|entry| steps(entry) == steps(&new));
    list.retain(|entry| steps(entry) != steps(&new));
    list.insert(if default { 0 } else { old.unwrap_or(list.len()) }, new);
}

impl<B: Backend> Job<'_, B> {
    /// Adds tuned times to `model`.
    pub fn tune(&self, model: &mut Model, tuning: Tuning) -> Result<()> {
        let (Tuning { method, steps, frames, seed }, started) = (tuning, Instant::now());
        require!(method != Method::Ddpm, "ddpm has nothing to tune: sample with any --steps");
        require!(
            steps.is_none_or(|steps| (1..=MAX_STEPS).contains(&steps)),
            "{method} takes 1 to {MAX_STEPS} steps"
        );
        require!(frames >= MIN_FRAMES, "tuning needs at least {MIN_FRAMES} frames, not {frames}");
        if method == Method::Bridge {
            model.trained(Role::Bctm)?;
        }
        self.check_device_for(model)?;
        // Seeds that training does not use, so that these frames are new to the networks.
        let [choosing, measuring] = [1, 2].map(|draw| Noise { seed, draw, first: 0 }.key());
        let (backend, progress) = (self.backend, self.progress);
        let frames = &mcmc(&model.system, frames, choosing, progress)?.frames;

        if method == Method::Bridge {
            progress.begin("tuning the bridge", BRIDGE_ROUNDS);
            let start = BridgeTuning::<B>::start(model.scaling, steps.unwrap_or(BRIDGE_STEPS));
            let times = BridgeTuning { backend, model, frames, seed: choosing, rounds: BRIDGE_ROUNDS }
                .run(&start, progress)?;
            store(&mut model.bridge, times, |times| times.steps(), steps.is_none());
        } else {
            let route = RouteSearch { backend, model, steps, frames, seed: choosing, progress }.run()?;
            let held_out = mcmc(&model.system, tuning.frames, measuring, progress)?;
            progress.begin(&format!("certifying {route}"), 2 * tuning.frames as u64);
            let certificate = certify(backend, model, &route, &held_out, measuring, progress)?;
            store(&mut model.jacobian, certificate, |certificate| certificate.route.steps(), steps.is_none());
        }
        model.history.push(self.stage(serde_json::json!({ "tuning": tuning }), started));
        Ok(())
    }
}
