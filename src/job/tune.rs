//! Tuning: choosing a sampler's times, and measuring its bias.

use super::frames::Purpose;
use super::setting::DDPM_STEPS;
use super::{Frames, Job, MIN_FRAMES, draw_frames};
use crate::backend::Backend;
use crate::error::require;
use crate::io::Journal;
use crate::model::{Certificate, DdpmVariances, MAX_STEPS, Model, Role, Route, Stage};
use crate::sample::{BridgeSettings, BridgeTuning, Method, RouteSearch, certify, tune_ddpm};
use crate::{Progress, Result};
use serde::Serialize;
use std::time::Instant;

const BRIDGE_STEPS: usize = 11;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Tuning {
    pub method: Method,
    /// Without a count, the best one is found and becomes the model's default.
    pub steps: Option<usize>,
    /// If absent, the best for `jacobian`, and otherwise as [`Model::choose`] has it.
    pub network: Option<Role>,
    pub bridge: BridgeSettings,
    /// Frames of the target to choose with, and as many again to measure the bias.
    pub frames: usize,
    pub seed: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            method: Method::Jacobian,
            steps: None,
            network: None,
            bridge: BridgeSettings::default(),
            frames: 10_000,
            seed: 0,
        }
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
        self.tune_by(model, tuning, None, &Journal::unkept(self.progress))
    }

    /// `given` are frames to choose with and to measure the bias, in place of new ones.
    pub(super) fn tune_by(
        &self,
        model: &mut Model,
        tuning: Tuning,
        given: Option<[Frames; 2]>,
        journal: &Journal,
    ) -> Result<()> {
        let (Tuning { method, steps, network, bridge, frames: count, seed }, started) =
            (tuning, Instant::now());
        model.system.target()?;
        let most = if method == Method::Ddpm { DdpmVariances::MAX_STEPS } else { MAX_STEPS };
        require!(steps.is_none_or(|steps| (1..=most).contains(&steps)), "{method} takes 1 to {most} steps");
        require!(count >= MIN_FRAMES, "tuning needs at least {MIN_FRAMES} frames, not {count}");
        require!(
            method == Method::Bridge || bridge == BridgeSettings::default(),
            "--objective, --search and --matched-variances are for --method bridge, not {method}"
        );
        let usual = model.choose(&format!("weighting by {method}"), method.ability(), network)?;
        self.check_device_for(model)?;
        let [choosing, measuring] =
            [Purpose::Choosing, Purpose::Certifying].map(|purpose| purpose.seed(seed));
        let (backend, default) = (self.backend, steps.is_none());
        let mut given = given.into_iter().flatten();
        let mut draw =
            |seed| given.next().map_or_else(|| draw_frames(&model.system, count, seed, journal), Ok);
        let frames = &draw(choosing)?.frames;

        match method {
            Method::Jacobian => {
                let route =
                    RouteSearch { backend, model, steps, network, frames, seed: choosing, journal }.run()?;
                let certificate = self.certificate(model, &route, &draw(measuring)?, seed, journal)?;
                store(&mut model.jacobian, certificate, |certificate| certificate.route.steps(), default);
            }
            Method::Bridge => {
                let tuning = BridgeTuning {
                    backend,
                    model,
                    network: usual,
                    settings: bridge,
                    frames,
                    seed: choosing,
                    journal,
                };
                let times = tuning.run(steps.unwrap_or(BRIDGE_STEPS))?;
                store(&mut model.bridge, times, |times| times.steps.len(), default);
            }
            Method::Ddpm => {
                journal.begin("tuning the variances", count as u64);
                let untuned = DdpmVariances::untuned(usual, steps.unwrap_or(DDPM_STEPS))?;
                let variances = tune_ddpm(backend, model, &untuned, (frames, choosing), journal)?;
                store(&mut model.ddpm, variances, |variances| variances.factors.len(), default);
            }
        }
        self.record_tuning(model, tuning, started);
        Ok(())
    }

    /// Measures a route's bias on frames that nothing else has seen.
    pub(super) fn certificate(
        &self,
        model: &Model,
        route: &Route,
        Frames { frames, effective }: &Frames,
        seed: u64,
        journal: &Journal,
    ) -> Result<Certificate> {
        journal
            .begin(&format!("certifying {route}"), 3 * (frames.len() / model.space().coordinates()) as u64);
        certify(self.backend, model, route, (frames, *effective), Purpose::Certifying.seed(seed), journal)
    }

    pub(super) fn record_tuning(&self, model: &mut Model, tuning: Tuning, started: Instant) {
        model.history.push(Stage {
            network: None,
            settings: serde_json::json!({ "tuning": tuning }),
            device: self.backend.description(),
            threads: rayon::current_num_threads(),
            seconds: started.elapsed().as_secs_f64(),
        });
    }
}
