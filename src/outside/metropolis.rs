//! Short runs of Hamiltonian Monte Carlo, for many chains in step so that all clients stay busy. Without forces it is
//! a random walk.

use super::{Evaluated, Oracle};
use crate::backend::Noise;
use crate::{Result, Space};
use rand::RngExt;
use rand_distr::StandardNormal;

/// The step follows the acceptance towards these, without forces and with them.
const ACCEPTANCE: [f64; 2] = [0.4, 0.8];
const LEAPS: usize = 4;

pub struct Walk {
    pub space: Space,
    pub thermal_energy: f64,
    /// Of the stiffest motion, in nm.
    pub width: f64,
    /// For each chain.
    pub calls: usize,
    pub uses_forces: bool,
    pub seed: u64,
}

impl Walk {
    /// Moves the frames of `state`, and tells which have moved.
    pub fn run(&self, oracle: &mut Oracle, state: &mut Evaluated) -> Result<Vec<bool>> {
        let (n, chains, beta) = (self.space.coordinates(), state.energies.len(), self.thermal_energy.recip());
        let (mut random, mut moved) =
            (Noise { seed: self.seed, draw: 0, first: 0 }.stream(0), vec![false; chains]);
        let (leaps, pull, mut step) = match self.uses_forces {
            true => (LEAPS, 0.5 * beta, 0.7 * self.width),
            false => (1, 0.0, 2.0 * self.width / (n as f64).sqrt()),
        };
        for _ in 0..self.calls / leaps {
            let mut momenta: Vec<f64> = (0..chains * n).map(|_| random.sample(StandardNormal)).collect();
            self.space.centre(&mut momenta);
            let total = |state: &Evaluated, momenta: &[f64]| -> Vec<f64> {
                let kinetic = momenta.chunks_exact(n).map(|own| own.iter().map(|p| 0.5 * p * p).sum::<f64>());
                kinetic.zip(&state.energies).map(|(kinetic, energy)| kinetic + beta * energy).collect()
            };
            let kick = |momenta: &mut [f64], at: &Evaluated| {
                momenta
                    .iter_mut()
                    .zip(&at.forces)
                    .for_each(|(p, &force)| *p += step * pull * f64::from(force));
            };
            let (before, mut trial) = (total(state, &momenta), state.clone());
            for _ in 0..leaps {
                kick(&mut momenta, &trial);
                let frames =
                    trial.frames.iter().zip(&momenta).map(|(&x, p)| (f64::from(x) + step * p) as f32);
                trial = oracle.evaluate(frames.collect())?;
                kick(&mut momenta, &trial);
            }
            let mut accepted = 0.0;
            for (chain, (before, after)) in before.into_iter().zip(total(&trial, &momenta)).enumerate() {
                if random.random::<f64>().ln() < before - after {
                    let own = chain * n..(chain + 1) * n;
                    state.frames[own.clone()].copy_from_slice(&trial.frames[own.clone()]);
                    state.forces[own.clone()].copy_from_slice(&trial.forces[own]);
                    (state.energies[chain], moved[chain]) = (trial.energies[chain], true);
                    accepted += 1.0 / chains as f64;
                }
            }
            step *= (accepted - ACCEPTANCE[usize::from(self.uses_forces)]).exp();
        }
        Ok(moved)
    }
}
