//! Hamiltonian Monte Carlo that tunes itself and returns nearly independent frames.

mod anneal;
mod chains;
mod group;
mod warm_up;

pub use anneal::{Annealed, anneal};

use super::{LANES, Target, is_positive, require};
use crate::io::Journal;
use crate::stats::Estimate;
use crate::{Progress, Result, Space};
use chains::{Chains, ENERGY, Pace, Record, SQUARED_NORM};
use group::{Group, Standing, Tally};
use serde::{Deserialize, Serialize};

/// Groups of chains in the warm-up, and the fewest in a run.
const FEWEST_GROUPS: usize = 4;
const MOST_GROUPS: usize = 128;
/// More groups, which can use more threads, are added while each chain still gets this many draws.
const DRAWS_PER_CHAIN: usize = 500;
/// Draws that chains discard after a fork, to forget their common past.
const DISCARDED_DRAWS: usize = 8;
/// A small request still makes this many draws a chain, for R-hat and the ESS.
const FEWEST_DRAWS: usize = 16;
/// The frames of a run are held in memory, up to this size.
const MOST_GIBIBYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Frames to return.
    pub samples: usize,
    pub seed: u64,
}

/// The frames of a run, and how far to trust them.
#[derive(Clone, Debug, PartialEq)]
pub struct Draws {
    /// samples × coordinates, centred. Frame `i` is from chain `i % chains`, so any prefix is a fair sample.
    pub frames: Vec<f64>,
    pub energies: Vec<f64>,
    /// The worst split R-hat of the observables watched. Above about 1.05 the chains disagree.
    pub r_hat: f64,
    /// Their least effective sample size, as a number of frames.
    pub ess: f64,
    /// The mean probability of accepting a trajectory, after warm-up.
    pub acceptance: f64,
    /// Frames whose energy and forces were evaluated, warm-up included.
    pub energy_calls: u64,
    pub mean_energy: Estimate,
    pub mean_squared_norm: Estimate,
    pub chains: usize,
    /// The mean step of the integrator, in units of length for standard normal velocities.
    pub step_size: f64,
    /// The mean number of force evaluations in a trajectory.
    pub trajectory_length: usize,
    /// Trajectories from one frame of a chain to its next.
    pub thinning: usize,
    /// The hotter copies that each chain exchanges its frame with.
    pub replicas: usize,
}

/// Draws frames of `target` on all of rayon's threads, with the same result for any number of them.
///
/// The journal's progress comes in frames, which add up to `settings.samples`.
pub fn run(target: &dyn Target, start: &[f64], settings: Settings, journal: &Journal) -> Result<Draws> {
    Ok(Run::start(target, start, settings, journal)?.draw(settings.samples)?.0)
}

/// With the frames that a run returned, this lets it go on.
#[derive(Serialize, Deserialize)]
pub struct Sequel {
    standings: Vec<Standing>,
    pace: Pace,
    warmed: Tally,
    /// Frames that were drawn and not returned.
    surplus: Vec<f64>,
}

/// Chains after their warm-up.
pub struct Run<'a> {
    chains: Chains<'a>,
    journal: &'a Journal<'a>,
    pace: Pace,
    warmed: Tally,
    record: Record,
}

impl<'a> Run<'a> {
    /// The number of chains and the length of the warm-up suit `settings.samples`.
    pub fn start(
        target: &'a dyn Target,
        start: &[f64],
        settings: Settings,
        journal: &'a Journal,
    ) -> Result<Self> {
        let Settings { samples, seed } = settings;
        check(target, start, samples)?;
        let mut start = start.to_vec();
        target.space().centre(&mut start);
        let mut chains = Chains::new(target, vec![Group::new(target, &start, seed).standing()], journal);
        let energy = chains.energy();
        require!(energy.is_finite(), "HMC needs a starting frame of finite energy, found {energy}");

        chains.grow(FEWEST_GROUPS);
        let size = start.iter().fold(0.0, |size: f64, x| size.max(x.abs()));
        let pace = warm_up::tune(&mut chains, if size > 0.0 { size } else { 1.0 }, samples)?;
        // A power of two divides evenly among the usual numbers of threads.
        chains.grow(1 << (samples / (LANES * DRAWS_PER_CHAIN)).clamp(FEWEST_GROUPS, MOST_GROUPS).ilog2());
        chains.pilot(pace, DISCARDED_DRAWS)?;
        Ok(Self { journal, pace, warmed: chains.tally(), record: chains.record_of(Vec::new()), chains })
    }

    pub fn resume(
        target: &'a dyn Target,
        mut frames: Vec<f64>,
        sequel: Sequel,
        journal: &'a Journal,
    ) -> Self {
        let Sequel { standings, pace, warmed, surplus } = sequel;
        let chains = Chains::new(target, standings, journal);
        frames.extend(surplus);
        Self { journal, pace, warmed, record: chains.record_of(frames), chains }
    }

    /// Keeps up to so many frames in place of each, which are then no longer independent.
    pub fn denser(self, density: usize) -> Self {
        Self { pace: Pace { thinning: self.pace.thinning.div_ceil(density), ..self.pace }, ..self }
    }

    /// The run's first `samples` frames.
    pub fn draw(self, samples: usize) -> Result<(Draws, Sequel)> {
        let Self { mut chains, journal, pace, warmed, mut record } = self;
        let draws = samples.div_ceil(chains.count()).max(FEWEST_DRAWS);
        journal.skip(record.count().min(samples) as u64);
        chains.record(&mut record, (pace, draws), |before, after| {
            journal.advance((after.min(samples) - before.min(samples)) as u64);
        })?;

        let (mixing, kept) = (record.mixing(), samples as f64 / record.count() as f64);
        let estimate = |observable: usize| Estimate {
            value: record.values(observable)[..samples].iter().sum::<f64>() / samples as f64,
            stderr: (mixing[observable].variance / (kept * mixing[observable].ess)).sqrt(),
        };
        let (mean_energy, mean_squared_norm) = (estimate(ENERGY), estimate(SQUARED_NORM));
        let mut energies = record.values(ENERGY);
        energies.truncate(samples);
        let surplus = record.frames.split_off(samples * chains.space.coordinates());
        let draws = Draws {
            frames: record.frames,
            energies,
            r_hat: mixing.iter().map(|mixing| mixing.r_hat).fold(0.0, f64::max),
            ess: mixing.iter().map(|mixing| kept * mixing.ess).fold(samples as f64, f64::min),
            acceptance: chains.acceptance_since(warmed),
            energy_calls: chains.tally().energy_calls,
            mean_energy,
            mean_squared_norm,
            chains: chains.count(),
            step_size: pace.trajectory.step_size,
            trajectory_length: group::STAGES * pace.trajectory.steps,
            thinning: pace.thinning,
            replicas: pace.trajectory.replicas,
        };
        Ok((draws, Sequel { standings: chains.standings(), pace, warmed, surplus }))
    }
}

fn check(target: &dyn Target, start: &[f64], samples: usize) -> Result<()> {
    let (space, thermal_energy) = (target.space(), target.thermal_energy());
    require!(
        space.is_point() || space.dim >= 2,
        "HMC needs atoms in two or more dimensions, found {space:?}"
    );
    require!(is_positive(thermal_energy), "HMC needs a positive kT, found {thermal_energy}");
    let (expected, found) = (space.coordinates(), start.len());
    require!(found == expected, "HMC needs a starting frame of {expected} coordinates, found {found}");
    check_count(space, samples)
}

/// Refuses more frames than are held in memory.
pub fn check_count(space: Space, samples: usize) -> Result<()> {
    let most = (MOST_GIBIBYTES << 30) / (space.coordinates() * size_of::<f64>());
    require!(
        (1..=most).contains(&samples),
        "expected 1 to {most} samples ({MOST_GIBIBYTES} GiB of frames), found {samples}; for more, make \
         several runs with different seeds"
    );
    Ok(())
}
