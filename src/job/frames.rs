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
    space.centre(&mut frames);
    Ok(frames)
}
