//! Chooses the step size, the trajectory length, the thinning and any replicas from pilot runs, which are thrown away.

use super::chains::{Chains, Pace};
use super::group::{STAGES, Trajectory, heat_ratio};
use crate::{Error, Result};

/// The three-stage integrator's error rises steeply near its stability limit, so a lower rate gains little.
const ACCEPTANCE: f64 = 0.9;
/// The share of effective samples that thinning aims at.
const INDEPENDENCE: f64 = 0.87;

/// Relative to the size of the system. Chains with a shorter step would go nowhere.
const SMALLEST_STEP: f64 = 1e-8;
const FEWEST_STEPS: usize = 2;
const MOST_STEPS: usize = 512;
/// Trajectories of each chain in the trial of a length.
const TRIAL_DRAWS: usize = 96;
/// Of each chain in the trial of a thinning.
const FEWEST_DRAWS: usize = 32;
/// A trial cannot measure a longer autocorrelation time than this.
const MEASURABLE_TIME: f64 = TRIAL_DRAWS as f64 / 6.0;
/// Force evaluations between frames, times atoms², stop here: a few milliseconds of a cheap force field.
/// A glassy system then gives a poor ESS, and not a run without end.
const MOST_WORK: usize = 1 << 24;
const MOST_EVALUATIONS: usize = 1 << 16;

/// Chains cool from this many times the temperature, and replicas reach up to it.
const HEAT: f64 = 8.0;
const MOST_REPLICAS: usize = 7;
const COOLING_LEVELS: i32 = 8;
/// The trajectories at each of those levels, and their steps.
const COOLING: (usize, usize) = (8, 32);
/// Replicas are tried if a frame takes over one in so many of the most force evaluations.
const SLOW: usize = 4;

/// Equilibrates the chains and returns the pace for a run of `samples` frames. `size` is a length of the
/// order of the system's.
pub fn tune(chains: &mut Chains, size: f64, samples: usize) -> Result<Pace> {
    let most_steps = (MOST_WORK / chains.space.atoms.pow(2)).clamp(1 << 10, MOST_EVALUATIONS) / STAGES;
    let first = Trajectory { step_size: 0.01 * size, steps: FEWEST_STEPS, replicas: 0 };
    let first = adapt_step_size(chains, first, 1.0, 100)?;
    if first.step_size < SMALLEST_STEP * size {
        return Err(Error::Diverged(format!(
            "HMC rejects trajectories even with steps of {:.1e}: check that the forces are finite and belong \
             to the energy, and that the temperature is not near zero",
            first.step_size
        )));
    }
    // Chains that share a basin look mixed, whatever they miss. After this they fall into different ones.
    chains.step(|chains| {
        for level in (0..=COOLING_LEVELS).rev() {
            let heat = HEAT.powf(f64::from(level) / f64::from(COOLING_LEVELS));
            chains.advance_heated(Trajectory { steps: COOLING.1, ..first }, COOLING.0, heat);
        }
    })?;
    let (trajectory, time) = choose_length(chains, first, MOST_STEPS.min(most_steps / 4))?;
    let trajectory = adapt_step_size(chains, trajectory, 0.05, 24)?;

    // A twentieth of the run, within what gives a usable and a sharp estimate.
    let draws = (samples / (20 * chains.count())).clamp(FEWEST_DRAWS, 512);
    let start = Pace { trajectory, thinning: thinning_for(1, time) };
    let (plain, time) = choose_thinning(chains, start, most_steps / SLOW, draws)?;
    if is_independent(chains, time, draws) {
        return Ok(plain);
    }
    let replicas = ((HEAT.ln() / heat_ratio(chains.space).ln()).round() as usize).clamp(1, MOST_REPLICAS);
    let start = choose_exchanges(chains, Trajectory { replicas, ..trajectory }, most_steps / SLOW)?;
    let (tempered, tempered_time) = choose_thinning(chains, start, most_steps / SLOW, draws)?;
    let work = |Trajectory { steps, replicas, .. }| steps * (replicas + 1);
    let cost = |pace: Pace, time: f64| (work(pace.trajectory) * pace.thinning) as f64 * time;
    let is_stuck = time > draws as f64 / 6.0;
    let (pace, time) = if is_stuck || cost(tempered, tempered_time) < cost(plain, time) {
        (tempered, tempered_time)
    } else {
        (plain, time)
    };
    if is_independent(chains, time, draws) {
        return Ok(pace);
    }
    let most_thinning = most_steps / work(pace.trajectory);
    Ok(Pace { thinning: thinning_for(pace.thinning, time).min(most_thinning).max(pace.thinning), ..pace })
}

/// Shorter trajectories give more exchanges. This compares some lengths at equal work, which is about `steps` a frame
/// for all replicas together, and returns the best with the thinning that it seems to need.
fn choose_exchanges(chains: &mut Chains, longest: Trajectory, steps: usize) -> Result<Pace> {
    let lengths =
        std::iter::successors(Some(longest.steps), |&steps| (steps >= 8 * FEWEST_STEPS).then_some(steps / 8));
    let pace = |length: usize| Pace {
        trajectory: Trajectory { steps: length, ..longest },
        thinning: (steps / (length * (longest.replicas + 1))).max(1),
    };
    // The replicas start as copies, and have yet to warm.
    chains.pilot(pace(longest.steps), FEWEST_DRAWS)?;
    let mut best = (pace(longest.steps), f64::INFINITY);
    for pace in lengths.map(pace) {
        let time = slowest_time(chains, pace, FEWEST_DRAWS)?;
        best = if time < best.1 { (pace, time) } else { best };
    }
    Ok(Pace { thinning: thinning_for(best.0.thinning, best.1), ..best.0 })
}

/// Whether an autocorrelation time that `draws` of each chain gave is as short as it should be.
fn is_independent(chains: &Chains, time: f64, draws: usize) -> bool {
    time * INDEPENDENCE <= 1.0 + 2.0 / ((draws * chains.count()) as f64).sqrt()
}

/// Raises the thinning until frames are independent, or `most_steps` apart. Also returns their autocorrelation time.
fn choose_thinning(
    chains: &mut Chains,
    mut pace: Pace,
    most_steps: usize,
    draws: usize,
) -> Result<(Pace, f64)> {
    let most_thinning = (most_steps / pace.trajectory.steps).max(1);
    pace.thinning = pace.thinning.min(most_thinning);
    loop {
        let time = slowest_time(chains, pace, draws)?;
        if pace.thinning == most_thinning || is_independent(chains, time, draws) {
            return Ok((pace, time));
        }
        pace.thinning = thinning_for(pace.thinning, time).clamp(pace.thinning + 1, most_thinning);
    }
}

/// Moves the logarithm of the step size towards [`ACCEPTANCE`], by amounts that shrink from `gain` to 1%.
fn adapt_step_size(
    chains: &mut Chains,
    mut trajectory: Trajectory,
    gain: f64,
    rounds: usize,
) -> Result<Trajectory> {
    chains.step(|chains| {
        for round in 0..rounds {
            let earlier = chains.tally();
            chains.advance(trajectory, 1);
            let surplus = (chains.acceptance_since(earlier) - ACCEPTANCE) / (1.0 - ACCEPTANCE);
            let gain = gain * (0.01 / gain).powf(round as f64 / rounds as f64);
            trajectory.step_size *= (gain * surplus.max(-2.0)).exp();
        }
        trajectory
    })
}

/// Doubles the length while that makes effective samples cheaper, or the chains are too slow to tell.
/// Returns the best trajectory and its autocorrelation time.
fn choose_length(
    chains: &mut Chains,
    mut trajectory: Trajectory,
    most_steps: usize,
) -> Result<(Trajectory, f64)> {
    let cost = |(trajectory, time): (Trajectory, f64)| trajectory.steps as f64 * time;
    let mut best = (trajectory, f64::INFINITY);
    while trajectory.steps <= most_steps {
        trajectory = adapt_step_size(chains, trajectory, 0.1, 12)?;
        let trial = (trajectory, slowest_time(chains, Pace { trajectory, thinning: 1 }, TRIAL_DRAWS)?);
        if best.1 > MEASURABLE_TIME || cost(trial) < cost(best) {
            best = trial;
        } else {
            break;
        }
        trajectory.steps *= 2;
    }
    Ok(best)
}

/// The longest integrated autocorrelation time of any observable, in kept frames.
fn slowest_time(chains: &mut Chains, pace: Pace, draws: usize) -> Result<f64> {
    let mixing = chains.pilot(pace, draws)?.mixing();
    Ok(mixing.iter().map(|mixing| (draws * chains.count()) as f64 / mixing.ess).fold(1.0, f64::max))
}

/// The thinning that reaches [`INDEPENDENCE`], if `thinning` gave `time` and correlations decay
/// geometrically, so that `time = (1 + ρ)/(1 − ρ)`.
fn thinning_for(thinning: usize, time: f64) -> usize {
    let log_correlation = |time: f64| ((time - 1.0) / (time + 1.0)).ln();
    let factor = log_correlation(INDEPENDENCE.recip()) / log_correlation(time);
    ((thinning as f64 * factor).ceil() as usize).max(1)
}
