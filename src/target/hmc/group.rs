//! One transition of [`LANES`] chains that move in step, one in each SIMD lane.

use crate::target::Target;
use crate::target::lanes::{self, LANES, Lanes};
use fearless_simd::{Level, dispatch, prelude::*};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

/// A palindromic three-stage splitting with the coefficients of Blanes, Casas and Sanz-Serna, which keep
/// the energy error of harmonic modes small up to near the stability limit. Stiff bonds therefore allow
/// a longer step for each force evaluation than with leapfrog.
const OUTER_KICK: f64 = 0.118_880_109_665_48;
const OUTER_DRIFT: f64 = 0.296_195_042_611_26;
const DRIFTS: [f64; STAGES] = [OUTER_DRIFT, 1.0 - 2.0 * OUTER_DRIFT, OUTER_DRIFT];
/// Force evaluations in a step.
pub const STAGES: usize = 3;

/// Step sizes vary by this share either way, so that a chain can leave a region stiffer than most.
const STEP_JITTER: f64 = 0.15;

/// The means around which each trajectory's size is drawn.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trajectory {
    /// In units of length: masses are equal and velocities standard normal.
    pub step_size: f64,
    pub steps: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct State {
    positions: Vec<Lanes>,
    forces: Vec<Lanes>,
    energies: Lanes,
}

/// Running totals over a group's chains.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub proposals: u64,
    /// The sum of the proposals' probabilities of acceptance.
    pub accepted: f64,
    pub energy_calls: u64,
}

/// All that a group's future depends on.
#[derive(Serialize, Deserialize)]
pub struct Standing(State, Xoshiro256PlusPlus, Tally);

#[derive(Clone)]
pub struct Group<'a> {
    target: &'a dyn Target,
    current: State,
    proposal: State,
    velocities: Vec<Lanes>,
    random: Xoshiro256PlusPlus,
    pub tally: Tally,
}

impl<'a> Group<'a> {
    /// Chains that all stand at `start`.
    pub fn new(target: &'a dyn Target, start: &[f64], seed: u64) -> Self {
        let positions: Vec<Lanes> = start.iter().map(|&x| Lanes([x; LANES])).collect();
        let mut forces = vec![Lanes::ZERO; start.len()];
        let energies = target.evaluate_lanes(&positions, &mut forces);
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let tally = Tally { energy_calls: LANES as u64, ..Tally::default() };
        Self::at(target, Standing(State { positions, forces, energies }, random, tally))
    }

    pub fn at(target: &'a dyn Target, Standing(current, random, tally): Standing) -> Self {
        let velocities = vec![Lanes::ZERO; current.positions.len()];
        Self { target, proposal: current.clone(), current, velocities, random, tally }
    }

    pub fn standing(&self) -> Standing {
        Standing(self.current.clone(), self.random.clone(), self.tally)
    }

    /// Chains that stand where these do, with random numbers of their own.
    pub fn fork(&mut self) -> Self {
        let random = Xoshiro256PlusPlus::seed_from_u64(self.random.random());
        Self { random, tally: Tally::default(), ..self.clone() }
    }

    pub fn energies(&self) -> [f64; LANES] {
        self.current.energies.0
    }

    /// Writes each chain's frame, centred.
    pub fn copy_frames(&self, frames: &mut [f64]) {
        lanes::unpack(&self.current.positions, frames);
        self.target.space().centre(frames);
    }

    /// Draws velocities, follows a trajectory, and accepts or rejects its end in each lane.
    pub fn advance(&mut self, trajectory: Trajectory) {
        // Lengths vary threefold, so that no harmonic mode keeps returning to its start.
        let spread = trajectory.steps / 2;
        let steps = self.random.random_range(trajectory.steps - spread..=trajectory.steps + spread);
        let step_sizes = Lanes(std::array::from_fn(|_| {
            trajectory.step_size * self.random.random_range(1.0 - STEP_JITTER..1.0 + STEP_JITTER)
        }));
        self.draw_velocities();
        let before = self.hamiltonian(&self.current);
        dispatch!(Level::new(), simd => self.integrate(simd, step_sizes, steps));
        let after = self.hamiltonian(&self.proposal);

        for (lane, (before, after)) in before.into_iter().zip(after).enumerate() {
            let probability = if after.is_finite() { (before - after).exp().min(1.0) } else { 0.0 };
            self.tally.accepted += probability;
            if self.random.random::<f64>() >= probability {
                self.proposal.copy_lane(&self.current, lane);
            }
        }
        std::mem::swap(&mut self.current, &mut self.proposal);
        self.tally.proposals += LANES as u64;
        self.tally.energy_calls += (LANES * STAGES * steps) as u64;
    }

    /// Standard normal on the centred subspace.
    fn draw_velocities(&mut self) {
        let space = self.target.space();
        for axis in 0..space.dim {
            let mut sums = [0.0; LANES];
            for velocity in self.velocities[axis..].iter_mut().step_by(space.dim) {
                for (value, sum) in velocity.0.iter_mut().zip(&mut sums) {
                    *value = self.random.sample(StandardNormal);
                    *sum += *value;
                }
            }
            let means = sums.map(|sum| if space.is_point() { 0.0 } else { sum / space.atoms as f64 });
            for velocity in self.velocities[axis..].iter_mut().step_by(space.dim) {
                velocity.0.iter_mut().zip(means).for_each(|(value, mean)| *value -= mean);
            }
        }
    }

    /// In units of kT, with the present velocities.
    fn hamiltonian(&self, state: &State) -> [f64; LANES] {
        let thermal_energy = self.target.thermal_energy();
        let mut totals = state.energies.0.map(|energy| energy / thermal_energy);
        for velocity in &self.velocities {
            totals.iter_mut().zip(velocity.0).for_each(|(total, value)| *total += 0.5 * value * value);
        }
        totals
    }

    /// Moves the proposal from the current state. The kicks that end one step and begin the next are merged.
    #[inline(always)]
    fn integrate<S: Simd>(&mut self, simd: S, step_sizes: Lanes, steps: usize) {
        let State { positions, forces, energies } = &mut self.proposal;
        positions.copy_from_slice(&self.current.positions);
        forces.copy_from_slice(&self.current.forces);
        let drift_unit = step_sizes.load(simd);
        let kick_unit = drift_unit / self.target.thermal_energy();
        for step in 0..steps {
            let opening = if step == 0 { OUTER_KICK } else { 2.0 * OUTER_KICK };
            for (kick, drift) in [opening, 0.5 - OUTER_KICK, 0.5 - OUTER_KICK].into_iter().zip(DRIFTS) {
                let (kick, drift) = (kick_unit * kick, drift_unit * drift);
                for ((position, velocity), force) in
                    positions.iter_mut().zip(&mut self.velocities).zip(&*forces)
                {
                    let kicked = force.load(simd).mul_add(kick, velocity.load(simd));
                    *velocity = Lanes::from_simd(kicked);
                    *position = Lanes::from_simd(kicked.mul_add(drift, position.load(simd)));
                }
                *energies = self.target.evaluate_lanes(positions, forces);
            }
        }
        for (velocity, force) in self.velocities.iter_mut().zip(&*forces) {
            *velocity =
                Lanes::from_simd(force.load(simd).mul_add(kick_unit * OUTER_KICK, velocity.load(simd)));
        }
    }
}

impl State {
    fn copy_lane(&mut self, source: &Self, lane: usize) {
        let positions = self.positions.iter_mut().zip(&source.positions);
        for (to, from) in positions.chain(self.forces.iter_mut().zip(&source.forces)) {
            to.0[lane] = from.0[lane];
        }
        self.energies.0[lane] = source.energies.0[lane];
    }
}
