//! Chooses the `bridge` sampler's times. Each is set by the logit of its share of the range open to it.

use super::bridge::assemble;
use super::markov::variance_between;
use super::{Samples, log_densities, log_mean_exp};
use crate::autograd::{Optimiser, OptimiserSettings};
use crate::backend::{Backend, Noise, Precision, cpu::Cpu, spread};
use crate::model::{BridgeStep, BridgeTimes, MAX_NOISE, Model, Role};
use crate::nets::Network;
use crate::{Error, Progress, Result};
use serde::Serialize;
use std::sync::Arc;

/// Past this, a variance would round to zero.
const MAX_LOGIT: f64 = 12.0;
/// The change of a logit from which its derivative is taken.
const DIFFERENCE: f64 = 0.01;
/// The spacing of the grid in each sweep, which has this many points on each side of the best so far.
const SPACINGS: [f64; 5] = [2.0, 1.0, 0.5, 0.5, 0.25];
const GRID_SIDE: i32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum Criterion {
    /// The forward Kullback–Leibler divergence
    #[default]
    ForwardKl,
    /// The ESS on paths from the target
    EssTarget,
    /// The ESS on the sampler's own paths, which rewards missing modes
    EssProposal,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Search {
    /// Adam, on differences with common random numbers
    #[default]
    Gradient,
    /// One time after another, on finer and finer grids
    Grid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct BridgeSettings {
    pub objective: Criterion,
    pub search: Search,
    /// Whether each step down takes the variance of the step up, as far as it can.
    pub matched_variances: bool,
}

pub struct BridgeTuning<'a, B: Backend> {
    pub backend: &'a B,
    pub model: &'a Model,
    pub network: Role,
    pub settings: BridgeSettings,
    /// Centred frames of the target.
    pub frames: &'a [f64],
    pub seed: u64,
    pub progress: &'a dyn Progress,
}

/// What a criterion is measured on: paths up from some frames, or as many down from noise.
struct Paths<'a> {
    frames: &'a [f32],
    log_densities: &'a [f64],
    first: u64,
}

fn knob(name: &str, default: f64) -> f64 {
    std::env::var(name).map_or(default, |x| x.parse().unwrap())
}

impl<B: Backend> BridgeTuning<'_, B> {
    pub fn run(&self, steps: usize) -> Result<BridgeTimes> {
        let network = Arc::new(self.model.network(self.backend, self.network, Precision::Full)?);
        let (frames, log_densities) =
            (self.model.scaled(self.frames), log_densities(self.model, self.frames)?);
        let all = Paths { frames: &frames, log_densities: &log_densities, first: 0 };
        let (objective, mut logits) = (self.settings.objective, self.start(steps));
        if self.settings.search == Search::Grid {
            self.sweep(&network, objective, &all, &mut logits)?;
        } else {
            self.descend(&network, Criterion::ForwardKl, &all, &mut logits)?;
            // An ESS tells nothing until the two directions overlap.
            if objective != Criterion::ForwardKl {
                self.descend(&network, objective, &all, &mut logits)?;
            }
        }
        Ok(self.times(&logits))
    }

    /// Levels even in `log t` from the stiffest width to 2, with jumps that go half of the way.
    fn start(&self, steps: usize) -> Vec<f64> {
        let scaling = self.model.scaling;
        let level = |n: usize| match n == steps {
            true => MAX_NOISE,
            false => scaling.stiffest * (2.0 / scaling.stiffest).powf(n as f64 / (steps - 1).max(1) as f64),
        };
        let logit = |n: usize| ((level(n) - scaling.min_noise()) / (level(n + 1) - level(n))).ln();
        let count = if self.settings.matched_variances { 2 } else { 3 };
        // For each step from the top down: its level, and the times up and down. The last level is ε.
        (0..steps)
            .rev()
            .flat_map(|n| [logit(n), 0.0, 0.0].into_iter().take(count).skip(usize::from(n == 0)))
            .collect()
    }

    fn times(&self, logits: &[f64]) -> BridgeTimes {
        let (least, matched) = (self.model.scaling.min_noise(), self.settings.matched_variances);
        let count = (logits.len() + 1) / if matched { 2 } else { 3 };
        let mut shares = logits.iter().map(|logit| 1.0 / (1.0 + (-logit.clamp(-MAX_LOGIT, MAX_LOGIT)).exp()));
        let mut within = |low: f64, high: f64| low + (high - low) * shares.next().unwrap_or(0.5);
        let (mut high, mut steps) = (MAX_NOISE, Vec::new());
        for _ in 1..count {
            let low = within(least, high);
            let up = within(low, high);
            let down = match matched {
                true => (low * low - variance_between(high, up)).max(least * least).sqrt(),
                false => within(least, low),
            };
            steps.push(BridgeStep { down, low, up });
            high = low;
        }
        let up = within(least, high);
        let low = if matched {
            (least * least + variance_between(high, up)).sqrt().min(up)
        } else {
            within(least, up)
        };
        steps.push(BridgeStep { down: least, low, up });
        steps.reverse();
        BridgeTimes { network: self.network, steps }
    }

    /// What is to be lowered, for each candidate.
    fn measure(
        &self,
        network: &Arc<Network<B>>,
        criterion: Criterion,
        paths: &Paths,
        candidates: Vec<Vec<f64>>,
    ) -> Result<Vec<f64>> {
        let (count, noise) =
            (paths.log_densities.len(), Noise { seed: self.seed, draw: 0, first: paths.first });
        let measure = |logits: Vec<f64>| {
            let sampler = assemble(self.backend, network.clone(), self.model.scaling, &self.times(&logits));
            if criterion == Criterion::EssProposal {
                let indices = paths.first..paths.first + count as u64;
                return Ok(-Samples::draw(&sampler, self.model, self.seed, indices)?
                    .stats()
                    .ess_fraction()
                    .ln());
            }
            let mut log_weights = sampler.climb(paths.frames, noise, |_, _, _| {})?;
            log_weights.iter_mut().zip(paths.log_densities).for_each(|(sum, x)| *sum += x);
            Ok(match criterion {
                Criterion::ForwardKl => log_weights.iter().sum::<f64>() / count as f64,
                _ => log_mean_exp(&log_weights),
            })
        };
        spread::<B, _, _>(candidates, measure).into_iter().collect()
    }

    fn descend(
        &self,
        network: &Arc<Network<B>>,
        criterion: Criterion,
        all: &Paths,
        logits: &mut Vec<f64>,
    ) -> Result<()> {
        // An ESS hangs on rare paths.
        let (rounds, batch, learning_rate) = if criterion == Criterion::ForwardKl {
            (knob("R1", 300.) as u64, knob("B1", 64.) as usize, knob("L1", 0.15))
        } else {
            (knob("R2", 60.) as u64, knob("B2", 1024.) as usize, knob("L2", 0.1))
        };
        self.progress.begin("tuning the bridge", rounds);
        let host = Cpu::default();
        let settings =
            OptimiserSettings { learning_rate, weight_decay: 0.0, clip: 10.0, ..Default::default() };
        let start: Vec<f32> = logits.iter().map(|&x| x as f32).collect();
        let mut optimiser = Optimiser::new(&host, &start, settings, rounds);
        let batches =
            all.frames.chunks(batch * network.space().coordinates()).zip(all.log_densities.chunks(batch));
        for (round, (frames, log_densities)) in (0..rounds).zip(batches.cycle()) {
            let paths = Paths { frames, log_densities, first: round * batch as u64 };
            let candidates =
                (0..logits.len()).map(|index| moved(logits, index, DIFFERENCE)).chain([logits.clone()]);
            let values = self.measure(network, criterion, &paths, candidates.collect())?;
            let slope = |value: &f64| ((value - values[logits.len()]) / DIFFERENCE) as f32;
            let gradient: Vec<f32> = values[..logits.len()].iter().map(slope).collect();
            if !gradient.iter().all(|x| x.is_finite()) {
                return Err(self.diverged());
            }
            optimiser.step(&host, &host.upload(1, gradient.len(), &gradient), &mut host.sums(1));
            *logits = host.download(&optimiser.state.parameters)?.into_iter().map(f64::from).collect();
            self.progress.advance(1);
        }
        Ok(())
    }

    fn sweep(
        &self,
        network: &Arc<Network<B>>,
        criterion: Criterion,
        all: &Paths,
        logits: &mut Vec<f64>,
    ) -> Result<()> {
        self.progress.begin("tuning the bridge", (SPACINGS.len() * logits.len()) as u64);
        let mut best = self.measure(network, criterion, all, vec![logits.clone()])?[0];
        for spacing in SPACINGS {
            for index in 0..logits.len() {
                let offsets = (-GRID_SIDE..=GRID_SIDE).filter(|&k| k != 0).map(|k| f64::from(k) * spacing);
                let candidates: Vec<_> = offsets.map(|by| moved(logits, index, by)).collect();
                let values = self.measure(network, criterion, all, candidates.clone())?;
                for (value, candidate) in values.into_iter().zip(candidates) {
                    if value < best {
                        (best, *logits) = (value, candidate);
                    }
                }
                self.progress.advance(1);
            }
        }
        if best.is_finite() { Ok(()) } else { Err(self.diverged()) }
    }

    fn diverged(&self) -> Error {
        let network = self.network;
        Error::Diverged(format!(
            "tuning the bridge diverged; try fewer --steps, or train the {network} network for longer"
        ))
    }
}

fn moved(logits: &[f64], index: usize, by: f64) -> Vec<f64> {
    let mut logits = logits.to_vec();
    logits[index] += by;
    logits
}
