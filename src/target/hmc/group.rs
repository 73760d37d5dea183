//! One transition of [`LANES`] chains that move in step, one in each SIMD lane.

use crate::Space;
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
    /// Copies of each chain at rising temperatures, with which it exchanges frames.
    pub replicas: usize,
}

/// The ratio of neighbouring replicas' temperatures at which about a third of their exchanges succeed.
pub fn heat_ratio(space: Space) -> f64 {
    (1.7 / (space.freedoms() as f64).sqrt()).exp()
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
pub struct Standing {
    current: State,
    replicas: Vec<State>,
    random: Xoshiro256PlusPlus,
    tally: Tally,
}

impl Standing {
    pub fn new(target: &dyn Target, positions: Vec<Lanes>, random: Xoshiro256PlusPlus) -> Self {
        let mut forces = vec![Lanes::ZERO; positions.len()];
        let energies = target.evaluate_lanes(&positions, &mut forces);
        let tally = Tally { energy_calls: LANES as u64, ..Tally::default() };
        Self { current: State { positions, forces, energies }, replicas: Vec::new(), random, tally }
    }

    /// The same chains under another target, with a new tally.
    pub fn under(self, target: &dyn Target) -> Self {
        Self::new(target, self.current.positions, self.random)
    }

    pub fn positions(&self) -> &[Lanes] {
        &self.current.positions
    }
}

#[derive(Clone)]
pub struct Group<'a> {
    target: &'a dyn Target,
    current: State,
    replicas: Vec<State>,
    proposal: State,
    velocities: Vec<Lanes>,
    random: Xoshiro256PlusPlus,
    pub tally: Tally,
}

impl<'a> Group<'a> {
    /// Chains that all stand at `start`.
    pub fn new(target: &'a dyn Target, start: &[f64], seed: u64) -> Self {
        let positions: Vec<Lanes> = start.iter().map(|&x| Lanes([x; LANES])).collect();
        Self::at(target, Standing::new(target, positions, Xoshiro256PlusPlus::seed_from_u64(seed)))
    }

    pub fn at(target: &'a dyn Target, Standing { current, replicas, random, tally }: Standing) -> Self {
        let velocities = vec![Lanes::ZERO; current.positions.len()];
        Self { target, proposal: current.clone(), current, replicas, velocities, random, tally }
    }

    pub fn into_standing(self) -> Standing {
        let Self { current, replicas, random, tally, .. } = self;
        Standing { current, replicas, random, tally }
    }

    pub fn standing(&self) -> Standing {
        self.clone().into_standing()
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

    /// Moves every replica, and offers exchanges from the hottest down. Only the coldest counts in the acceptance.
    pub fn advance(&mut self, trajectory: Trajectory) {
        self.replicas.resize_with(trajectory.replicas, || self.current.clone());
        let (ratio, coldest) = (heat_ratio(self.target.space()), self.target.thermal_energy());
        let thermal_energy = |rung: usize| coldest * ratio.powi(rung as i32);
        for replica in 0..self.replicas.len() {
            std::mem::swap(&mut self.current, &mut self.replicas[replica]);
            self.follow(trajectory, thermal_energy(replica + 1));
            std::mem::swap(&mut self.current, &mut self.replicas[replica]);
        }
        self.tally.accepted += self.follow(trajectory, coldest);
        self.tally.proposals += LANES as u64;
        for rung in (0..self.replicas.len()).rev() {
            let (colder, hotter) = self.replicas.split_at_mut(rung);
            let (cold, hot) = (colder.last_mut().unwrap_or(&mut self.current), &mut hotter[0]);
            let gap = thermal_energy(rung).recip() - thermal_energy(rung + 1).recip();
            for lane in 0..LANES {
                if self.random.random::<f64>() < (gap * (cold.energies.0[lane] - hot.energies.0[lane])).exp()
                {
                    self.proposal.copy_lane(cold, lane);
                    cold.copy_lane(hot, lane);
                    hot.copy_lane(&self.proposal, lane);
                }
            }
        }
    }

    /// Draws velocities, follows a trajectory at this `kT`, and accepts or rejects its end in each lane. Returns the
    /// sum of the probabilities of acceptance.
    pub fn follow(&mut self, trajectory: Trajectory, thermal_energy: f64) -> f64 {
        // Lengths vary threefold, so that no harmonic mode keeps returning to its start.
        let spread = trajectory.steps / 2;
        let steps = self.random.random_range(trajectory.steps - spread..=trajectory.steps + spread);
        let step_sizes = Lanes(std::array::from_fn(|_| {
            trajectory.step_size * self.random.random_range(1.0 - STEP_JITTER..1.0 + STEP_JITTER)
        }));
        self.draw_velocities();
        let before = self.hamiltonian(&self.current, thermal_energy);
        dispatch!(Level::new(), simd => self.integrate(simd, step_sizes, steps, thermal_energy));
        let after = self.hamiltonian(&self.proposal, thermal_energy);

        let mut accepted = 0.0;
        for (lane, (before, after)) in before.into_iter().zip(after).enumerate() {
            let probability = if after.is_finite() { (before - after).exp().min(1.0) } else { 0.0 };
            accepted += probability;
            if self.random.random::<f64>() >= probability {
                self.proposal.copy_lane(&self.current, lane);
            }
        }
        std::mem::swap(&mut self.current, &mut self.proposal);
        self.tally.energy_calls += (LANES * STAGES * steps) as u64;
        accepted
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
    fn hamiltonian(&self, state: &State, thermal_energy: f64) -> [f64; LANES] {
        let mut totals = state.energies.0.map(|energy| energy / thermal_energy);
        for velocity in &self.velocities {
            totals.iter_mut().zip(velocity.0).for_each(|(total, value)| *total += 0.5 * value * value);
        }
        totals
    }

    /// Moves the proposal from the current state. The kicks that end one step and begin the next are merged.
    #[inline(always)]
    fn integrate<S: Simd>(&mut self, simd: S, step_sizes: Lanes, steps: usize, thermal_energy: f64) {
        let State { positions, forces, energies } = &mut self.proposal;
        positions.copy_from_slice(&self.current.positions);
        forces.copy_from_slice(&self.current.forces);
        let drift_unit = step_sizes.load(simd);
        let kick_unit = drift_unit / thermal_energy;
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
