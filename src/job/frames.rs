//! Frames of the target: drawn directly, from HMC, or from the user's file.

use crate::backend::Noise;
use crate::error::require;
use crate::io::Journal;
use crate::target::System;
use crate::target::hmc::{self, Draws};
use crate::{Error, Progress, Result, io};
use std::path::Path;

/// The fewest frames to train on or to tune with.
pub const MIN_FRAMES: usize = 100;
/// Above this R-hat, the chains have not seen the same distribution.
pub(super) const MIXED: f64 = 1.05;
pub(super) const HMC_STAGE: &str = "drawing frames by HMC";

/// What frames are drawn for. With one seed, each purpose and `mcmc` get different ones.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Training,
    Choosing,
    Certifying,
    Comparing,
}

impl Purpose {
    pub fn seed(self, seed: u64) -> u64 {
        Noise { seed, draw: self as u64, first: 0 }.key()
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct Frames {
    pub frames: Vec<f64>,
    /// How many independent ones they are worth.
    pub effective: f64,
}

impl Frames {
    pub(super) fn fingerprint(&self) -> String {
        io::fingerprint(bytemuck::cast_slice(&self.frames))
    }
}

/// Directly where the system allows that, and otherwise close to independent ones by HMC.
pub fn draw_frames(system: &System, samples: usize, seed: u64, journal: &Journal) -> Result<Frames> {
    draw_dense_frames(system, (samples, 1), seed, journal)
}

/// The same, with up to `density` frames for each independent one. Their stiff motions still differ.
pub(super) fn draw_dense_frames(
    system: &System,
    (samples, density): (usize, usize),
    seed: u64,
    journal: &Journal,
) -> Result<Frames> {
    hmc::check_count(system.space(), samples)?;
    if let Some(frames) = system.draw_exactly(samples, seed) {
        return Ok(Frames { frames, effective: samples as f64 });
    }
    journal.begin(HMC_STAGE, samples as u64);
    let (start, settings) =
        (system.start().unwrap_or_default(), hmc::Settings { samples: samples.div_ceil(density), seed });
    let (draws, _) =
        hmc::Run::start(system.target()?, &start, settings, journal)?.denser(density).draw(samples)?;
    warn_unless_mixed(&draws, journal);
    Ok(Frames { frames: draws.frames, effective: draws.ess })
}

pub(super) fn warn_unless_mixed(Draws { r_hat, .. }: &Draws, progress: &dyn Progress) {
    if *r_hat > MIXED {
        progress.note(&format!(
            "warning: HMC's chains disagree (R-hat {r_hat:.2}), so its frames may miss states"
        ));
    }
}

/// Refuses a name that is not that of a NumPy array.
pub fn require_array(path: &Path) -> Result<()> {
    let is_array = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    require!(is_array, "{}: expected a NumPy array here, in a file named *.npy", path.display());
    Ok(())
}

/// The system that is known only by the frames of this file.
pub(super) fn system_of(path: &Path) -> Result<System> {
    require_array(path)?;
    let system = System::Data(io::read_space(path)?);
    system.validate().map_err(|problem| Error::file(path, problem))?;
    Ok(system)
}
