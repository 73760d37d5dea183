//! The frames of a caller's own system, checked and divided between training and tuning.

use super::distance::thinned;
use super::frames::{Frames, HMC_STAGE, MIN_FRAMES, MIXED};
use crate::error::require;
use crate::io::Journal;
use crate::stats::Mixing;
use crate::target::{Custom, Target, energies, forces, hmc};
use crate::{Progress, Result, Space};

/// Each of tuning's two sets takes at most one frame in so many.
const SHORTEST_PERIOD: usize = 5;
const FEWEST_FRAMES: usize = SHORTEST_PERIOD * MIN_FRAMES;
const CHECKED_FRAMES: usize = 2000;
const MOST_CHAINS: usize = 1024;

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

/// Refuses forces whose work over a short way from `frame` is not the fall in energy. HMC would crawl with them.
fn check_forces(target: &dyn Target, frame: &[f64]) -> Result<()> {
    let (n, size) = (frame.len(), frame.iter().fold(0.0, |size: f64, x| size.max(x.abs())));
    let step: Vec<f64> =
        (0..n).map(|at| 2e-3 * if size > 0.0 { size } else { 1.0 } * ((at * at + 1) as f64).sin()).collect();
    let ends: Vec<f64> = [1.0, 2.0]
        .iter()
        .flat_map(|times| frame.iter().zip(&step).map(move |(x, step)| x + times * step))
        .collect();
    let (energies, forces) = (energies(target, &ends), forces(target, &ends));
    let terms = || (0..n).map(|at| 0.5 * (forces[at] + forces[n + at]) * step[at]);
    let (work, fall) = (terms().sum::<f64>(), energies[0] - energies[1]);
    let slack = 0.1 * (fall.abs() + terms().map(f64::abs).sum::<f64>())
        + 1e-6 * (energies[0].abs() + target.thermal_energy());
    require!(
        !fall.is_finite() || (work - fall).abs() <= slack,
        "the forces are not minus the energy's gradient: they do the work {work:.3e} where it falls by {fall:.3e}. Check \
         their sign and their unit"
    );
    Ok(())
}

/// In equilibrium, `x·∇U` averages kT for each degree of freedom. `source` is where that came from.
pub(super) fn check_virials(space: Space, thermal_energy: f64, virials: &[f64], source: &str) -> Result<()> {
    let (expected, count) = (space.freedoms() as f64 * thermal_energy, virials.len() as f64);
    let ratio = virials.iter().sum::<f64>() / count / expected;
    let error = (Mixing::of(virials, 1).variance / effective(virials)).sqrt() / expected;
    require!(
        (ratio - 1.0).abs() <= 0.05 + 5.0 * error,
        "the frames do not fit the {source}: their virial is {ratio:.2} times its value in equilibrium. Check the sign, \
         the units and kT, and that the frames are of this energy, without constraints"
    );
    Ok(())
}

/// Checks some of the frames against the energy, by differences.
fn check_frames(system: &Custom, target: &dyn Target, frames: &[f64]) -> Result<()> {
    let some = thinned(frames, system.space, CHECKED_FRAMES.min(frames.len() / system.space.coordinates()));
    let at = |scale: f64| energies(target, &some.iter().map(|x| scale * x).collect::<Vec<_>>());
    let is_finite = |energies: &[f64]| energies.iter().all(|energy| energy.is_finite());
    require!(
        is_finite(&at(1.0)),
        "the energy forbids some of the frames; check the unit, and that they are of this energy"
    );
    // A hard wall pushes without a gradient, so the theorem needs it to be out of reach.
    if !(is_finite(&at(0.95)) && is_finite(&at(1.05))) {
        return Ok(());
    }
    let virials: Vec<f64> =
        at(1.001).iter().zip(at(0.999)).map(|(larger, smaller)| (larger - smaller) / 0.002).collect();
    check_virials(system.space, system.thermal_energy, &virials, "energy")
}

/// How many independent values a series is worth: as one chain, or as the interleaved ones of its strongest lag.
pub(super) fn effective(series: &[f64]) -> f64 {
    let mean = series.iter().sum::<f64>() / series.len() as f64;
    let covariance =
        |lag: usize| series.iter().zip(&series[lag..]).map(|(a, b)| (a - mean) * (b - mean)).sum::<f64>();
    let lags = (1..=MOST_CHAINS.min(series.len() / 4)).map(|lag| (covariance(lag), lag));
    let strongest = lags.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(1, |(_, lag)| lag);
    Mixing::of(series, 1).ess.min(Mixing::of(series, strongest).ess)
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
        check_forces(target, &start)?;
        progress.begin(HMC_STAGE, samples as u64);
        let hmc::Draws { frames, ess, r_hat, .. } =
            hmc::run(target, &start, hmc::Settings { samples, seed }, &Journal::unkept(progress))?;
        // Chains that disagree vouch for nothing.
        let (forces, ess) = (forces(target, &frames), if r_hat > MIXED { 0.0 } else { ess });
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
        if let Some(target) = system.energy.0.as_deref() {
            check_energy(target, &frames[..n])?;
            check_frames(&system, target, &frames)?;
        }
        if let Some(forces) = &mut forces {
            if let Some(wall) = &system.wall {
                let mut pushes = vec![0.0; frames.len()];
                wall.evaluate(space, &frames, &mut vec![0.0; frames.len() / n], Some(&mut pushes));
                forces.iter_mut().zip(pushes).for_each(|(force, push)| *force += push);
            }
            // A net force, as from an energy on a grid, is outside the space of centred frames.
            space.centre(forces);
            let virial =
                |(x, force): (&[f64], &[f64])| -x.iter().zip(force).map(|(x, force)| x * force).sum::<f64>();
            check_virials(
                space,
                system.thermal_energy,
                &Vec::from_iter(frames.chunks_exact(n).zip(forces.chunks_exact(n)).map(virial)),
                "forces",
            )?;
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

    /// How many independent frames some are worth.
    fn effective(&self, frames: &[f64]) -> f64 {
        let norms = frames
            .chunks_exact(self.system.space.coordinates())
            .map(|frame| frame.iter().map(|x| x * x).sum());
        let energies = self.system.energy.0.as_deref().map(|target| energies(target, frames));
        [norms.collect()]
            .into_iter()
            .chain(energies)
            .map(|series: Vec<f64>| effective(&series))
            .fold(f64::INFINITY, f64::min)
    }
}
