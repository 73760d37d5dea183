//! Frames of the target: from HMC, or from the user's file.

use crate::target::hmc::{self, Draws};
use crate::target::{System, Target};
use crate::{Error, Progress, Result, io};
use std::path::Path;

/// The fewest frames to train on or to tune with.
pub const MIN_FRAMES: usize = 100;
/// Above this R-hat, the chains have not seen the same distribution.
const MIXED: f64 = 1.05;

/// Close to independent frames from HMC.
pub fn mcmc(system: &System, samples: usize, seed: u64, progress: &dyn Progress) -> Result<Draws> {
    progress.begin("drawing frames by HMC", samples as u64);
    let draws = hmc::run(system, &system.start(), hmc::Settings { samples, seed }, &|frames| {
        progress.advance(frames as u64)
    })?;
    if draws.r_hat > MIXED {
        progress.note(&format!(
            "warning: HMC's chains disagree (R-hat {:.2}), so its frames may miss states",
            draws.r_hat
        ));
    }
    Ok(draws)
}

pub(super) fn read_training_frames(system: &System, path: &Path) -> Result<Vec<f64>> {
    let space = system.space();
    let mut frames = io::read_frames(path, space, &system.elements)?;
    let count = frames.len() / space.coordinates();
    if count < MIN_FRAMES {
        return Err(Error::file(
            path,
            format!("training needs at least {MIN_FRAMES} frames, and this file has {count}"),
        ));
    }
    check_energies(system, &frames).map_err(|problem| Error::file(path, problem))?;
    space.centre(&mut frames);
    Ok(frames)
}

/// Refuses a frame that no thermal motion reaches: that adds about kT/2 for each degree of freedom.
fn check_energies(system: &System, frames: &[f64]) -> std::result::Result<(), String> {
    let (mut start, mut energies) = ([0.0], vec![0.0; frames.len() / system.space().coordinates()]);
    system.evaluate(&system.start(), &mut start, None);
    system.evaluate(frames, &mut energies, None);
    let limit = start[0] + (100.0 + 10.0 * system.space().freedoms() as f64) * system.thermal_energy();
    match energies.iter().position(|energy| energy.is_nan() || *energy > limit) {
        None => Ok(()),
        Some(index) => Err(format!(
            "frame {index} (from 0) has {:.3e} kJ/mol, which {} does not reach at {} K; check the unit (nm in \
             .npy, ångström in XYZ), the order of the atoms ({}) and that no periodic box splits the frame",
            energies[index],
            system.name,
            system.temperature,
            system.elements.join(" ")
        )),
    }
}
