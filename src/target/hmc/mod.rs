//! Hamiltonian Monte Carlo that tunes itself and returns nearly independent frames.

mod chains;
mod group;
mod warm_up;

use super::{LANES, Target, is_positive, require};
use crate::stats::Estimate;
use crate::{Result, Space};
use chains::{Chains, ENERGY, SQUARED_NORM};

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
}

/// Draws frames of `target` on all of rayon's threads, with the same result for any number of them.
///
/// `progress` is called with numbers of newly finished frames, which add up to `settings.samples`.
pub fn run(
    target: &dyn Target,
    start: &[f64],
    settings: Settings,
    progress: &(dyn Fn(usize) + Sync),
) -> Result<Draws> {
    let Settings { samples, seed } = settings;
    check(target, start, samples)?;
    let mut start = start.to_vec();
    target.space().centre(&mut start);
    let mut chains = Chains::new(target, &start, seed);
    require!(
        chains.energy().is_finite(),
        "HMC needs a starting frame of finite energy, found {}",
        chains.energy()
    );

    chains.grow(FEWEST_GROUPS);
    let size = start.iter().fold(0.0, |size: f64, x| size.max(x.abs()));
    let pace = warm_up::tune(&mut chains, if size > 0.0 { size } else { 1.0 }, samples)?;
    // A power of two divides evenly among the usual numbers of threads.
    chains.grow(1 << (samples / (LANES * DRAWS_PER_CHAIN)).clamp(FEWEST_GROUPS, MOST_GROUPS).ilog2());
    chains.advance(pace.trajectory, DISCARDED_DRAWS * pace.thinning);

    let warmed = chains.tally();
    let draws = samples.div_ceil(chains.count()).max(FEWEST_DRAWS);
    let mut record = chains.record(pace, draws, &|first| {
        if first < samples {
            progress(LANES.min(samples - first));
        }
    });

    let mixing = record.mixing();
    let kept = samples as f64 / (draws * chains.count()) as f64;
    let estimate = |observable: usize| Estimate {
        value: record.values(observable)[..samples].iter().sum::<f64>() / samples as f64,
        stderr: (mixing[observable].variance / (kept * mixing[observable].ess)).sqrt(),
    };
    let (mean_energy, mean_squared_norm) = (estimate(ENERGY), estimate(SQUARED_NORM));
    let mut energies = record.values(ENERGY);
    energies.truncate(samples);
    record.frames.truncate(samples * start.len());
    Ok(Draws {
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
    })
}

fn check(target: &dyn Target, start: &[f64], samples: usize) -> Result<()> {
    let (space, thermal_energy) = (target.space(), target.thermal_energy());
    require!(
        space.atoms >= 2 && space.dim >= 2,
        "HMC needs two or more atoms and dimensions, found {space:?}"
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
