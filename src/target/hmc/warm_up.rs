//! Chooses the step size, the trajectory length and the thinning from pilot runs, which are thrown away.

use super::chains::{Chains, Pace};
use super::group::{STAGES, Trajectory};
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
/// A trial cannot measure a longer autocorrelation time than this.
const MEASURABLE_TIME: f64 = TRIAL_DRAWS as f64 / 6.0;
/// Force evaluations between frames, times atoms², stop here: a few milliseconds of a cheap force field.
/// A glassy system then gives a poor ESS, and not a run without end.
const MOST_WORK: usize = 1 << 24;
const MOST_EVALUATIONS: usize = 1 << 16;

/// Equilibrates the chains and returns the pace for a run of `samples` frames. `size` is a length of the
/// order of the system's.
pub fn tune(chains: &mut Chains, size: f64, samples: usize) -> Result<Pace> {
    let most_steps = (MOST_WORK / chains.space.atoms.pow(2)).clamp(1 << 10, MOST_EVALUATIONS) / STAGES;
    let first = Trajectory { step_size: 0.01 * size, steps: FEWEST_STEPS };
    let first = adapt_step_size(chains, first, 1.0, 100)?;
    if first.step_size < SMALLEST_STEP * size {
        return Err(Error::Diverged(format!(
            "HMC rejects trajectories even with steps of {:.1e}: check that the forces are finite and belong \
             to the energy, and that the temperature is not near zero",
            first.step_size
        )));
    }
    let (trajectory, time) = choose_length(chains, first, MOST_STEPS.min(most_steps / 4))?;
    let trajectory = adapt_step_size(chains, trajectory, 0.05, 24)?;

    // A twentieth of the run, within what gives a usable and a sharp estimate.
    let draws = (samples / (20 * chains.count())).clamp(32, 512);
    let noise = 2.0 / ((draws * chains.count()) as f64).sqrt();
    let most_thinning = most_steps / trajectory.steps;
    let mut pace = Pace { trajectory, thinning: thinning_for(1, time).min(most_thinning) };
    while pace.thinning < most_thinning {
        let time = slowest_time(chains, pace, draws)?;
        if time * INDEPENDENCE <= 1.0 + noise {
            break;
        }
        pace.thinning = thinning_for(pace.thinning, time).clamp(pace.thinning + 1, most_thinning);
    }
    Ok(pace)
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
