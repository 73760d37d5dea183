//! Dividing the time that a fit is given.

use super::train::Material;
use super::{Job, Recipe};
use crate::backend::Backend;
use crate::io::Journal;
use crate::model::{Model, Role};
use crate::sample::certify;
use crate::{Progress, Result};
use serde::{Deserialize, Serialize};
use std::time::Instant;

const TRIAL_STEPS: u64 = 20;
const TRIAL_FRAMES: usize = 128;
/// A trained network needs searches for inverses, and one that has taken a few steps needs none.
const SEARCHES: f64 = 1.6;

/// Passes on only the request to stop.
struct Quiet<'a>(&'a dyn Progress);

impl Progress for Quiet<'_> {
    fn stopping(&self) -> bool {
        self.0.stopping()
    }
}

/// Seconds on this machine.
#[derive(Serialize, Deserialize)]
pub(super) struct Costs {
    /// Of each stage, with its usual number of steps.
    pub stages: Vec<f64>,
    /// Of certifying with one frame.
    pub frame: f64,
    /// Of all the work up to here.
    pub spent: f64,
}

impl Costs {
    /// The steps of a stage in place of its `usual` ones, if it and those after it are to take `seconds`.
    pub fn steps(&self, stage: usize, usual: u64, seconds: f64) -> u64 {
        ((usual as f64 * seconds / self.stages[stage..].iter().sum::<f64>()).ceil() as u64).max(1)
    }
}

impl<B: Backend> Job<'_, B> {
    /// Times a few steps of each stage on a copy of the model, and its certificate on some of `frames`, if any.
    pub(super) fn costs(
        &self,
        (model, data): (&Model, &Material<B>),
        recipes: &[Recipe],
        frames: &[f64],
        began: Instant,
    ) -> Result<Costs> {
        self.progress.begin("timing the stages", recipes.len() as u64);
        let (quiet, mut model, mut stages) =
            (Job { progress: &Quiet(self.progress), ..*self }, model.clone(), Vec::new());
        for recipe in recipes {
            // A rate this low cannot diverge, and the difference leaves out the work before the first steps.
            let optimiser = crate::autograd::OptimiserSettings { learning_rate: 1e-5, ..recipe.optimiser };
            let mut time = |steps| -> Result<f64> {
                let started = Instant::now();
                quiet.train_stage(&mut model, data, &Recipe { steps, optimiser, ..recipe.clone() }, None)?;
                Ok(started.elapsed().as_secs_f64())
            };
            let (short, long) = (time(TRIAL_STEPS)?, time(2 * TRIAL_STEPS)?);
            stages.push((long - short).max(0.2 * long) * recipe.steps as f64 / TRIAL_STEPS as f64);
            self.progress.advance(1);
        }
        let (n, started) = (model.space().coordinates(), Instant::now());
        // A GPU takes as long for a few frames as for thousands.
        let count = (frames.len() / n).min(if B::SINGLE_CORE { TRIAL_FRAMES } else { usize::MAX });
        if let Some(route) = model.trained(Role::Finished)?.route.as_ref().filter(|_| count > 0) {
            certify(
                self.backend,
                &model,
                route,
                (&frames[..count * n], count as f64),
                0,
                &Journal::silent(),
            )?;
        }
        let frame = SEARCHES * started.elapsed().as_secs_f64() / count.max(1) as f64;
        Ok(Costs { stages, frame, spent: began.elapsed().as_secs_f64() })
    }
}
