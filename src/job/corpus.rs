//! The frames of a caller's own system, checked and divided between training and tuning.

use super::frames::{Frames, HMC_STAGE, MIN_FRAMES};
use crate::error::require;
use crate::io::Journal;
use crate::stats::Mixing;
use crate::target::{Custom, Target, energies, forces, hmc};
use crate::{Progress, Result};

/// Each of tuning's two sets takes at most one frame in so many.
const SHORTEST_PERIOD: usize = 5;
const FEWEST_FRAMES: usize = SHORTEST_PERIOD * MIN_FRAMES;

pub struct Corpus {
    pub(super) system: Custom,
    /// Centred.
    frames: Vec<f64>,
    /// The wall's included.
    forces: Option<Vec<f64>>,
    /// The share of effective frames, if it is known.
    independence: Option<f64>,
}

/// Frames with their forces to train on, and those to choose steps with and to measure their bias.
pub(super) struct Division {
    pub frames: Vec<f64>,
    pub forces: Option<Vec<f64>>,
    pub tuning: [Frames; 2],
}

/// Refuses an energy that is not finite at `frame`, or that a translation changes.
fn check_energy(target: &dyn Target, frame: &[f64]) -> Result<()> {
    let size = frame.iter().fold(0.0, |size: f64, x| size.max(x.abs()));
    let shift = if target.space().is_point() { 0.0 } else { 0.5 * size };
    let both: Vec<f64> = frame.iter().copied().chain(frame.iter().map(|x| x + shift)).collect();
    let [here, moved] = energies(target, &both)[..] else { unreachable!("one energy for each frame") };
    require!(
        here.is_finite(),
        "the energy of the first frame is {here}; check the unit, and the order of the atoms"
    );
    require!(
        (moved - here).abs() <= 0.01 * target.thermal_energy() + 1e-6 * here.abs(),
        "the energy changes from {here} to {moved} when all atoms move together. Frames are centred, so it may \
         depend on their relative positions only"
    );
    Ok(())
}

/// In equilibrium, `−x·F` averages kT for each degree of freedom.
fn check_forces(system: &Custom, frames: &[f64], forces: &[f64]) -> Result<()> {
    let (n, expected) = (system.space.coordinates(), system.space.freedoms() as f64 * system.thermal_energy);
    let ratio = |(x, force): (&[f64], &[f64])| {
        -x.iter().zip(force).map(|(x, force)| x * force).sum::<f64>() / expected
    };
    let ratios: Vec<f64> = frames.chunks_exact(n).zip(forces.chunks_exact(n)).map(ratio).collect();
    let (Mixing { variance, ess, .. }, mean) =
        (Mixing::of(&ratios, 1), ratios.iter().sum::<f64>() / ratios.len() as f64);
    require!(
        (mean - 1.0).abs() <= 0.3 + 5.0 * (variance / ess).sqrt(),
        "the forces do not fit the frames: the mean of -x·F is {mean:.2} times its value in equilibrium. Check their \
         sign, their unit and kT, or leave them out"
    );
    Ok(())
}

impl Corpus {
    /// By HMC, on the energy that is attached.
    pub fn drawn(
        system: Custom,
        (start, samples): (&[f64], usize),
        seed: u64,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (target, n) =
            (system.energy.0.as_deref().expect("the caller has checked"), system.space.coordinates());
        require!(samples >= FEWEST_FRAMES, "a fit needs at least {FEWEST_FRAMES} frames, not {samples}");
        require!(start.len() == n, "expected a starting frame of {n} numbers, found {}", start.len());
        let mut start = start.to_vec();
        system.space.centre(&mut start);
        check_energy(target, &start)?;
        progress.begin(HMC_STAGE, samples as u64);
        let hmc::Draws { frames, ess, .. } =
            hmc::run(target, &start, hmc::Settings { samples, seed }, &Journal::unkept(progress))?;
        let forces = forces(target, &frames);
        Ok(Self { system, frames, forces: Some(forces), independence: Some(ess / samples as f64) })
    }

    pub fn given(system: Custom, frames: &[f64], forces: Option<&[f64]>) -> Result<Self> {
        let (space, n) = (system.space, system.space.coordinates());
        require!(
            frames.len().is_multiple_of(n) && frames.len() / n >= FEWEST_FRAMES,
            "expected {FEWEST_FRAMES} or more frames of {n} numbers, found {} numbers",
            frames.len()
        );
        for (name, values) in [("frames", frames), ("forces", forces.unwrap_or(frames))] {
            require!(
                values.len() == frames.len(),
                "expected {} numbers in the {name}, found {}",
                frames.len(),
                values.len()
            );
            let fault = values.iter().position(|x| !x.is_finite());
            require!(
                fault.is_none(),
                "the {name} are not finite at frame {} (from 0)",
                fault.unwrap_or(0) / n
            );
        }
        let (mut frames, mut forces) = (frames.to_vec(), forces.map(<[f64]>::to_vec));
        space.centre(&mut frames);
        system.energy.0.as_deref().map(|target| check_energy(target, &frames[..n])).transpose()?;
        if let Some(forces) = &mut forces {
            if let Some(wall) = &system.wall {
                let mut pushes = vec![0.0; frames.len()];
                wall.evaluate(space, &frames, &mut vec![0.0; frames.len() / n], Some(&mut pushes));
                forces.iter_mut().zip(pushes).for_each(|(force, push)| *force += push);
            }
            // A net force, as from an energy on a grid, is outside the space of centred frames.
            space.centre(forces);
            check_forces(&system, &frames, forces)?;
        }
        Ok(Self { system, frames, forces, independence: None })
    }

    /// Tuning gets evenly spaced frames, since they may come in any order: about `wanted` in each set.
    pub(super) fn divide(&self, wanted: usize) -> Division {
        let n = self.system.space.coordinates();
        // An odd period takes from all of some interleaved chains.
        let period = (self.frames.len() / n / wanted).max(SHORTEST_PERIOD) | 1;
        let select = |values: &[f64], keep: &dyn Fn(usize) -> bool| -> Vec<f64> {
            values
                .chunks_exact(n)
                .enumerate()
                .filter(|(index, _)| keep(index % period))
                .flat_map(|(_, frame)| frame)
                .copied()
                .collect()
        };
        let places = [0, period / 2];
        let held_out = |place: usize| {
            let frames = select(&self.frames, &|at| at == place);
            let count = (frames.len() / n) as f64;
            Frames {
                effective: self.independence.map_or_else(|| self.effective(&frames), |share| share * count),
                frames,
            }
        };
        let training = |values: &Vec<f64>| select(values, &|at| !places.contains(&at));
        Division {
            frames: training(&self.frames),
            forces: self.forces.as_ref().map(training),
            tuning: places.map(held_out),
        }
    }

    /// How many independent frames some are worth, as one chain.
    fn effective(&self, frames: &[f64]) -> f64 {
        let norms = frames
            .chunks_exact(self.system.space.coordinates())
            .map(|frame| frame.iter().map(|x| x * x).sum());
        let energies = self.system.energy.0.as_deref().map(|target| energies(target, frames));
        [norms.collect()]
            .into_iter()
            .chain(energies)
            .map(|series: Vec<f64>| Mixing::of(&series, 1).ess)
            .fold(f64::INFINITY, f64::min)
    }
}
