//! Chooses the `bridge` sampler's times. Each is set by the logit of its share of the range open to it.

use super::bridge::assemble;
use super::markov::{Markov, variance_between};
use super::{Sampler, Samples, log_densities, log_mean_exp};
use crate::autograd::{Optimiser, OptimiserSettings};
use crate::backend::{Backend, Noise, Precision, Tensor, cpu::Cpu, spread, tiles};
use crate::io::Journal;
use crate::model::{BridgeStep, BridgeTimes, MAX_NOISE, Model, Role};
use crate::nets::Network;
use crate::{Error, Progress, Result};
use serde::Serialize;
use std::ops::Range;
use std::sync::Arc;

/// Past this, a variance would round to zero.
const MAX_LOGIT: f64 = 12.0;
/// The logits that a step's jumps start with: the shared one, and that which sets them apart.
const START: [f64; 2] = [0.7, 0.4];
/// The change of a logit from which its derivative is taken.
const DIFFERENCE: f64 = 0.01;
const ROUNDS: u64 = 300;
const WARM_UP_ROUNDS: u64 = 60;
/// Paths on which a round takes its differences.
const BATCH: usize = 64;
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
    pub journal: &'a Journal<'a>,
}

/// Frames of the target in scaled units, and `log π̄` at them.
struct Starts {
    frames: Vec<f32>,
    log_densities: Vec<f64>,
}

/// What a criterion is measured on: paths up from some frames, or as many down from noise.
struct Paths<B: Backend> {
    starts: Starts,
    /// The number of the first.
    first: u64,
    /// The noise of each step, if the paths were picked from many.
    picked: Option<Vec<Tensor<B>>>,
}

impl Starts {
    fn select(&self, rows: impl Iterator<Item = usize> + Clone) -> Self {
        let n = self.frames.len() / self.log_densities.len();
        Self {
            frames: rows.clone().flat_map(|row| &self.frames[row * n..][..n]).copied().collect(),
            log_densities: rows.map(|row| self.log_densities[row]).collect(),
        }
    }
}

impl<B: Backend> BridgeTuning<'_, B> {
    pub fn run(&self, steps: usize) -> Result<BridgeTimes> {
        let network = Arc::new(self.model.network(self.backend, self.network, Precision::Full)?);
        let starts = Starts {
            frames: self.model.scaled(self.frames),
            log_densities: log_densities(self.model, self.frames)?,
        };
        let (objective, mut logits) = (self.settings.objective, self.start(steps));
        if self.settings.search == Search::Grid {
            self.sweep(&network, objective, &Paths { starts, first: 0, picked: None }, &mut logits)?;
        } else {
            // An ESS tells nothing until the two directions overlap.
            if objective != Criterion::ForwardKl {
                self.descend(&network, (Criterion::ForwardKl, WARM_UP_ROUNDS), &starts, &mut logits)?;
            }
            self.descend(&network, (objective, ROUNDS), &starts, &mut logits)?;
        }
        Ok(self.times(&logits))
    }

    /// Levels even in `log t` from the stiffest width to 2, with jumps that go most of the way.
    fn start(&self, steps: usize) -> Vec<f64> {
        let (scaling, mut logits) = (self.model.scaling, Vec::new());
        let level = |n: usize| match n {
            _ if n == steps => MAX_NOISE,
            _ => scaling.stiffest * (2.0 / scaling.stiffest).powf(n as f64 / (steps - 1).max(1) as f64),
        };
        for n in (0..steps).rev() {
            logits
                .extend((n > 0).then(|| ((level(n) - scaling.min_noise()) / (level(n + 1) - level(n))).ln()));
            logits.push(START[0]);
            logits.extend((!self.settings.matched_variances).then_some(START[1]));
        }
        logits
    }

    /// From the top down, a step has the logit of its level, unless that is ε, and one that both its jumps share.
    /// Unless its variances are matched, a third sets the jumps apart. The criteria are steep along that one
    /// and nearly flat along the shared one, which a search follows better this way.
    fn times(&self, logits: &[f64]) -> BridgeTimes {
        let (least, matched) = (self.model.scaling.min_noise(), self.settings.matched_variances);
        let within = |low: f64, high: f64, logit: f64| {
            low + (high - low) / (1.0 + (-logit.clamp(-MAX_LOGIT, MAX_LOGIT)).exp())
        };
        let (mut high, mut steps, each) = (MAX_NOISE, Vec::new(), if matched { 2 } else { 3 });
        for logits in logits.chunks(each) {
            let last = logits.len() < each;
            let low = if last { least } else { within(least, high, logits[0]) };
            let jumps = &logits[usize::from(!last)..];
            let (shared, apart) = (jumps[0], jumps.get(1).unwrap_or(&0.0));
            let up = within(low, high, shared - apart);
            let added = variance_between(high, up);
            steps.push(match (last, matched) {
                (false, false) => BridgeStep { down: within(least, low, shared + apart), low, up },
                (false, true) => BridgeStep { down: (low * low - added).max(least * least).sqrt(), low, up },
                (true, false) => BridgeStep { down: least, low: within(least, up, shared + apart), up },
                (true, true) => BridgeStep { down: least, low: (least * least + added).sqrt().min(up), up },
            });
            high = low;
        }
        steps.reverse();
        BridgeTimes { network: self.network, steps }
    }

    fn normal(&self, step: usize, first: u64, rows: usize) -> Tensor<B> {
        self.backend.normal(Noise { seed: self.seed, draw: step as u64, first }, rows, self.model.space())
    }

    /// Of the paths with these numbers.
    fn log_weights(&self, sampler: &Markov<B>, paths: &Paths<B>, rows: Range<usize>) -> Result<Vec<f64>> {
        let normal = |step: usize, some: Range<usize>| match &paths.picked {
            None => self.normal(step, paths.first + (rows.start + some.start) as u64, some.len()),
            Some(noise) => self
                .backend
                .gather(&noise[step], &some.map(|row| (rows.start + row) as u32).collect::<Vec<_>>()),
        };
        let n = self.model.space().coordinates();
        let mut log_weights =
            sampler.climb(&paths.starts.frames[rows.start * n..rows.end * n], normal, |_, _, _| {})?;
        log_weights.iter_mut().zip(&paths.starts.log_densities[rows]).for_each(|(sum, x)| *sum += x);
        Ok(log_weights)
    }

    /// What is to be lowered, for each candidate.
    fn measure(
        &self,
        network: &Arc<Network<B>>,
        criterion: Criterion,
        paths: &Paths<B>,
        candidates: Vec<Vec<f64>>,
    ) -> Result<Vec<f64>> {
        let count = paths.starts.log_densities.len();
        let measure = |logits: Vec<f64>| {
            let sampler = assemble(self.backend, network.clone(), self.model.scaling, &self.times(&logits));
            Ok(match criterion {
                Criterion::ForwardKl => {
                    self.log_weights(&sampler, paths, 0..count)?.iter().sum::<f64>() / count as f64
                }
                Criterion::EssTarget => log_mean_exp(&self.log_weights(&sampler, paths, 0..count)?),
                Criterion::EssProposal => {
                    let indices = paths.first..paths.first + count as u64;
                    -Samples::draw(&sampler, self.model, self.seed, indices)?.stats().ess_fraction().ln()
                }
            })
        };
        spread::<B, _, _>(candidates, measure).into_iter().collect()
    }

    /// The gradient of `log E[w]` is the mean gradient of `log w` over paths picked in proportion to `w`. So one
    /// pass over many paths finds the few that need differences.
    fn pick(&self, sampler: &Markov<B>, pool: &Paths<B>) -> Result<Paths<B>> {
        let count = pool.starts.log_densities.len();
        let weigh =
            |tile: Range<u64>| self.log_weights(sampler, pool, tile.start as usize..tile.end as usize);
        let parts = spread::<B, _, _>(tiles::<B>(0..count as u64, sampler.tile()), weigh);
        let log_weights = parts.into_iter().collect::<Result<Vec<_>>>()?.concat();
        let (log_mean, mut reached, mut rows) = (log_mean_exp(&log_weights), 0.5, Vec::new());
        for (row, log_weight) in log_weights.iter().enumerate() {
            reached += (log_weight - log_mean).exp() * BATCH as f64 / count as f64;
            rows.resize(reached as usize, row as u32);
        }
        if rows.len() != BATCH {
            return Err(self.diverged());
        }
        let noise = |step| self.backend.gather(&self.normal(step, pool.first, count), &rows);
        let starts = pool.starts.select(rows.iter().map(|&row| row as usize));
        Ok(Paths { starts, first: 0, picked: Some((0..sampler.links.len()).map(noise).collect()) })
    }

    fn descend(
        &self,
        network: &Arc<Network<B>>,
        (criterion, rounds): (Criterion, u64),
        starts: &Starts,
        logits: &mut Vec<f64>,
    ) -> Result<()> {
        // An ESS hangs on rare paths, so it needs more of them.
        let (count, learning_rate) = match criterion {
            Criterion::ForwardKl => (BATCH, 0.15),
            Criterion::EssTarget => (32 * BATCH, 0.08),
            Criterion::EssProposal => (4 * BATCH, 0.08),
        };
        self.journal.begin("tuning the bridge", rounds);
        let host = Cpu::default();
        let settings =
            OptimiserSettings { learning_rate, weight_decay: 0.0, clip: 10.0, ..Default::default() };
        let start: Vec<f32> = logits.iter().map(|&x| x as f32).collect();
        let mut optimiser = Optimiser::new(&host, &start, settings, rounds);
        for first in (0..rounds as usize).map(|round| round * count) {
            let rows = (first..first + count).map(|row| row % starts.log_densities.len());
            let values = self.journal.step("differences", || {
                let (mut paths, mut criterion) =
                    (Paths { starts: starts.select(rows), first: first as u64, picked: None }, criterion);
                if criterion == Criterion::EssTarget {
                    let sampler =
                        assemble(self.backend, network.clone(), self.model.scaling, &self.times(logits));
                    (paths, criterion) = (self.pick(&sampler, &paths)?, Criterion::ForwardKl);
                }
                let candidates =
                    (0..logits.len()).map(|index| moved(logits, index, DIFFERENCE)).chain([logits.clone()]);
                self.measure(network, criterion, &paths, candidates.collect())
            })?;
            let slope = |value: &f64| ((value - values[logits.len()]) / DIFFERENCE) as f32;
            let gradient: Vec<f32> = values[..logits.len()].iter().map(slope).collect();
            if !gradient.iter().all(|x| x.is_finite()) {
                return Err(self.diverged());
            }
            optimiser.step(&host, &host.upload(1, gradient.len(), &gradient), &mut host.sums(1))?;
            *logits = host.download(&optimiser.state.parameters)?.into_iter().map(f64::from).collect();
            self.journal.advance(1);
        }
        Ok(())
    }

    fn sweep(
        &self,
        network: &Arc<Network<B>>,
        criterion: Criterion,
        all: &Paths<B>,
        logits: &mut Vec<f64>,
    ) -> Result<()> {
        self.journal.begin("tuning the bridge", (SPACINGS.len() * logits.len()) as u64);
        let measure =
            |candidates| self.journal.step("grid", || self.measure(network, criterion, all, candidates));
        let mut best = measure(vec![logits.clone()])?[0];
        for spacing in SPACINGS {
            for index in 0..logits.len() {
                let offsets = (-GRID_SIDE..=GRID_SIDE).filter(|&k| k != 0).map(|k| f64::from(k) * spacing);
                let candidates: Vec<_> = offsets.map(|by| moved(logits, index, by)).collect();
                let values = measure(candidates.clone())?;
                for (value, candidate) in values.into_iter().zip(candidates) {
                    if value < best {
                        (best, *logits) = (value, candidate);
                    }
                }
                self.journal.advance(1);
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
