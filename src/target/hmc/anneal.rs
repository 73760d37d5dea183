//! Annealed importance sampling (Neal, 2001): log Z without any network.
//!
//! Paths start from a Gaussian, and take one HMC trajectory at each of many densities
//! `exp(−(1 − β)·|x|²/(2·s²) − β·E/kT)`. A pilot chooses the levels of β and their step sizes. They are fixed before
//! the paths that count, whose mean weight is therefore Z exactly.

use super::group::{Group, Standing, Trajectory};
use crate::backend::{Noise, Quadratic};
use crate::io::{Journal, Parts};
use crate::stats::WeightedStats;
use crate::target::lanes::{self, LANES, Lanes};
use crate::target::{Isomer, Target};
use crate::{Error, Progress, Result, Space};
use rand::RngExt;
use rand_distr::StandardNormal;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

const PILOT_GROUPS: u64 = 8;
/// The standard deviation that one level adds to the log-weights.
const SPREAD: f64 = 0.004;
/// The integrator's steps at each level.
const STEPS: usize = 8;
const ACCEPTANCE: f64 = 0.9;
/// The pilot is stored after so many levels.
const STRETCH: usize = 256;
const MOST_LEVELS: usize = 1 << 20;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Level {
    beta: f64,
    step_size: f64,
}

#[derive(Clone, Copy)]
struct Blend<'a> {
    target: &'a dyn Target,
    variance: f64,
    beta: f64,
}

impl Blend<'_> {
    fn gaussian(&self, positions: &[Lanes]) -> [f64; LANES] {
        let add =
            |sums: [f64; LANES], x: &Lanes| std::array::from_fn(|lane| sums[lane] + x.0[lane] * x.0[lane]);
        positions.iter().fold([0.0; LANES], add).map(|sum| 0.5 * sum / self.variance)
    }
}

impl Target for Blend<'_> {
    fn space(&self) -> Space {
        self.target.space()
    }

    fn thermal_energy(&self) -> f64 {
        1.0
    }

    fn evaluate(&self, frames: &[f64], energies: &mut [f64], forces: Option<&mut [f64]>) {
        lanes::evaluate_frames(self, frames, energies, forces);
    }

    fn evaluate_lanes(&self, positions: &[Lanes], forces: &mut [Lanes]) -> Lanes {
        let energies = self.target.evaluate_lanes(positions, forces);
        let (own, rest) = (self.beta / self.target.thermal_energy(), 1.0 - self.beta);
        let spring = rest / self.variance;
        for (force, position) in forces.iter_mut().zip(positions) {
            force.0 = std::array::from_fn(|lane| own * force.0[lane] - spring * position.0[lane]);
        }
        let gaussian = self.gaussian(positions);
        Lanes(std::array::from_fn(|lane| own * energies.0[lane] + rest * gaussian[lane]))
    }
}

/// [`LANES`] paths, at the level that they have reached.
#[derive(Serialize, Deserialize)]
struct Paths {
    standing: Standing,
    beta: f64,
    log_weights: [f64; LANES],
}

impl Paths {
    fn new(blend: Blend, seed: u64, number: u64) -> Self {
        let (space, mut random) =
            (blend.space(), Noise { seed, draw: u64::MAX - 2, first: number }.stream(0));
        let normal = |_| blend.variance.sqrt() * random.sample::<f64, _>(StandardNormal);
        let mut frames: Vec<f64> = (0..LANES * space.coordinates()).map(normal).collect();
        space.centre(&mut frames);
        let mut positions = vec![Lanes::ZERO; space.coordinates()];
        lanes::pack(&frames, &mut positions);
        let log_weights = [-Quadratic::log_gaussian(space, blend.variance).constant; LANES];
        Self { standing: Standing::new(&blend, positions, random), beta: 0.0, log_weights }
    }

    fn energies(&self, target: &dyn Target) -> [f64; LANES] {
        let positions = self.standing.positions();
        target.evaluate_lanes(positions, &mut positions.to_vec()).0
    }

    /// The slopes of the blend's energy by β.
    fn gaps(&self, blend: Blend) -> [f64; LANES] {
        let (energies, gaussian) = (self.energies(blend.target), blend.gaussian(self.standing.positions()));
        std::array::from_fn(|lane| energies[lane] / blend.target.thermal_energy() - gaussian[lane])
    }

    /// Also returns the share of the trajectories that were accepted.
    fn rise(self, blend: Blend, Level { beta, step_size }: Level) -> (Self, f64) {
        let gaps = self.gaps(blend);
        let log_weights =
            std::array::from_fn(|lane| self.log_weights[lane] - (beta - self.beta) * gaps[lane]);
        let blend = Blend { beta, ..blend };
        let mut group = Group::at(&blend, self.standing.under(&blend));
        group.advance(Trajectory { step_size, steps: STEPS, replicas: 0 });
        let accepted = group.tally.accepted / LANES as f64;
        (Self { standing: group.into_standing(), beta, log_weights }, accepted)
    }
}

/// Takes the pilot's paths up to [`STRETCH`] levels on from `level`, and returns those.
fn explore(blend: Blend, mut pilot: Vec<Paths>, mut level: Level) -> (Vec<Paths>, Vec<Level>) {
    let mut levels = Vec::new();
    while level.beta < 1.0 && levels.len() < STRETCH {
        let gaps: Vec<f64> = pilot.iter().flat_map(|paths| paths.gaps(blend)).collect();
        let mean = gaps.iter().sum::<f64>() / gaps.len() as f64;
        let variance = gaps.iter().map(|gap| (gap - mean).powi(2)).sum::<f64>() / gaps.len() as f64;
        level.beta = (level.beta + SPREAD / variance.sqrt()).clamp(0.0, 1.0);
        let accepted: Vec<f64>;
        (pilot, accepted) = pilot.into_par_iter().map(|paths| paths.rise(blend, level)).unzip();
        levels.push(level);
        level.step_size *= (0.1 * (accepted.iter().sum::<f64>() / accepted.len() as f64 - ACCEPTANCE)).exp();
    }
    (pilot, levels)
}

fn choose_levels(blend: Blend, seed: u64, journal: &Journal) -> Result<Vec<Level>> {
    journal.begin("choosing the levels of annealing", 0);
    let mut pilot: Vec<_> = (0..PILOT_GROUPS).map(|number| Paths::new(blend, seed, number)).collect();
    let mut levels = vec![Level { beta: 0.0, step_size: 0.1 * blend.variance.sqrt() }];
    while let Some(&last) = levels.last().filter(|last| last.beta != 1.0) {
        if last.beta.is_nan() || levels.len() > MOST_LEVELS {
            return Err(Error::Diverged(format!(
                "annealing does not reach the target in {MOST_LEVELS} levels; is its energy finite everywhere?"
            )));
        }
        let stretch: Vec<Level>;
        (pilot, stretch) = journal.step("levels", || Ok(explore(blend, pilot, last)))?;
        levels.extend(stretch);
    }
    Ok(levels.split_off(1))
}

/// Weighted paths, with their last energy as the observable.
pub struct Annealed {
    pub stats: WeightedStats,
    pub levels: usize,
}

/// The Gaussian has `variance` in each degree of freedom, which is best that of the target. The paths take
/// any isomer, and have weight only if they end in `isomer`.
pub fn anneal(
    (target, isomer): (&dyn Target, Option<&Isomer>),
    variance: f64,
    (count, seed): (u64, u64),
    journal: &Journal,
) -> Result<Annealed> {
    let blend = Blend { target, variance, beta: 0.0 };
    let levels = choose_levels(blend, seed, journal)?;
    let follow = |number| {
        let paths =
            levels.iter().fold(Paths::new(blend, seed, number), |paths, &level| paths.rise(blend, level).0);
        let (mut frames, mut log_weights) =
            (vec![0.0; LANES * target.space().coordinates()], paths.log_weights);
        lanes::unpack(paths.standing.positions(), &mut frames);
        let ends = frames.chunks_exact(target.space().coordinates()).zip(&mut log_weights);
        ends.filter(|(frame, _)| isomer.is_some_and(|isomer| !isomer.holds(frame)))
            .for_each(|(_, log_weight)| *log_weight = f64::NEG_INFINITY);
        (log_weights, paths.energies(target))
    };
    journal.begin("annealing", count);
    let groups = PILOT_GROUPS..PILOT_GROUPS + count.div_ceil(LANES as u64);
    let (mut parts, mut stats) =
        (Parts::new(groups, rayon::current_num_threads()), WeightedStats::new(1, count));
    while let Some(ends) = journal
        .part("paths", &mut parts, |numbers| Ok(numbers.into_par_iter().map(follow).collect::<Vec<_>>()))?
    {
        let ends = ends.into_iter().flat_map(|(log_weights, energies)| log_weights.into_iter().zip(energies));
        for (log_weight, energy) in ends.take((count - stats.count()) as usize) {
            stats.push(log_weight, &[energy]);
            journal.advance(1);
        }
    }
    Ok(Annealed { stats, levels: levels.len() })
}
