//! A user's trajectory of an outside energy.

use super::corpus::{check_virials, effective};
use super::data::{Kept, read_checked};
use super::frames::Frames;
use super::train::KEPT;
use crate::target::{Molecules, System, Target};
use crate::{Error, Result};
use std::path::Path;

/// A held-out frame that the wall costs more kT than this is no frame of the walled system.
const BEYOND_WALL: f64 = 3.0;

pub(super) struct Trajectory {
    /// Centred.
    pub frames: Vec<f32>,
    /// The physical ones, if the file has them.
    pub forces: Option<Vec<f32>>,
    /// The share of effective frames.
    pub independence: f64,
}

fn narrowed(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&x| x as f32).collect()
}

pub(super) fn squared_norms(frames: &[f64], coordinates: usize) -> Vec<f64> {
    frames.chunks_exact(coordinates).map(|frame| frame.iter().map(|x| x * x).sum()).collect()
}

impl Trajectory {
    pub fn read(system: &Molecules, path: &Path, most: usize) -> Result<Self> {
        let (space, n) = (system.space(), system.space().coordinates());
        let Kept { frames, forces, is_drawn, .. } =
            read_checked(&System::Molecules(system.clone()), path, most)?;
        if is_drawn {
            return Err(Error::file(path, "expected a trajectory in equilibrium, found a model's samples"));
        }
        let forces = Some(forces).filter(|forces| forces.iter().any(|&force| force != 0.0));
        if let Some(forces) = &forces {
            let virial =
                |(x, force): (&[f64], &[f64])| -x.iter().zip(force).map(|(x, force)| x * force).sum::<f64>();
            let virials = Vec::from_iter(frames.chunks_exact(n).zip(forces.chunks_exact(n)).map(virial));
            check_virials(space, system.thermal_energy(), &virials, "forces, taken as eV/Å")
                .map_err(|problem| Error::file(path, problem))?;
        }
        let independence = effective(&squared_norms(&frames, n)) * n as f64 / frames.len() as f64;
        Ok(Self { frames: narrowed(&frames), forces: forces.as_deref().map(narrowed), independence })
    }
}

/// Frames to measure a bias on.
pub(super) fn read_held_out(system: &Molecules, path: &Path) -> Result<Frames> {
    let (Trajectory { frames, independence, .. }, n) =
        (Trajectory::read(system, path, KEPT)?, system.space().coordinates());
    let walls = frames.chunks_exact(n).zip(system.wall_terms(&frames).0);
    let within = walls.filter(|(_, wall)| *wall < BEYOND_WALL * system.thermal_energy());
    let frames: Vec<f64> = within.flat_map(|(frame, _)| frame).map(|&x| x.into()).collect();
    if frames.len() < super::MIN_FRAMES * n {
        return Err(Error::file(
            path,
            "too few of its frames lie within the wall; has the cluster evaporated?",
        ));
    }
    Ok(Frames { effective: independence * (frames.len() / n) as f64, frames })
}
