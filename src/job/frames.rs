//! Frames of the target: drawn directly, from HMC, or from the user's file.

use crate::backend::Noise;
use crate::error::require;
use crate::io::Journal;
use crate::target::hmc::{self, Draws};
use crate::target::{System, Target, energies, thermal_reach};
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
    hmc::check_count(system.space(), samples)?;
    if let Some(frames) = system.draw_exactly(samples, seed) {
        return Ok(Frames { frames, effective: samples as f64 });
    }
    journal.begin(HMC_STAGE, samples as u64);
    let draws = hmc::run(
        system.target()?,
        &system.start().unwrap_or_default(),
        hmc::Settings { samples, seed },
        journal,
    )?;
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

/// As the file has them, in the system's unit.
pub fn read_frames(system: &System, path: &Path) -> Result<Vec<f64>> {
    match system {
        System::Molecules(molecules) => io::read_frames(path, system.space(), &molecules.elements),
        _ => require_array(path).and_then(|()| io::read_frames(path, system.space(), &[])),
    }
}

/// Centred.
pub(super) fn read_centred(system: &System, path: &Path) -> Result<Vec<f64>> {
    let mut frames = read_frames(system, path)?;
    system.space().centre(&mut frames);
    Ok(frames)
}

pub(super) fn read_training_frames(system: &System, path: &Path) -> Result<Vec<f64>> {
    let frames = read_centred(system, path)?;
    check_training_frames(system, &frames, path).map(|()| frames)
}

pub(super) fn check_training_frames(system: &System, frames: &[f64], path: &Path) -> Result<()> {
    let count = frames.len() / system.space().coordinates();
    if count < MIN_FRAMES {
        return Err(Error::file(
            path,
            format!("training needs at least {MIN_FRAMES} frames, and this file has {count}"),
        ));
    }
    if let (Ok(target), Some(start)) = (system.target(), system.start()) {
        check_energies(system, (target, &start), frames).map_err(|problem| Error::file(path, problem))?;
    }
    Ok(())
}

/// Refuses a frame that no thermal motion reaches.
fn check_energies(
    system: &System,
    (target, start): (&dyn Target, &[f64]),
    frames: &[f64],
) -> std::result::Result<(), String> {
    let limit = energies(target, start)[0] + thermal_reach(target);
    let energies = energies(target, frames);
    let Some(index) = energies.iter().position(|energy| energy.is_nan() || *energy > limit) else {
        return Ok(());
    };
    let (unit, advice) = match system {
        System::Molecules(molecules) => (
            " kJ/mol",
            format!(
                "the unit (nm in .npy, ångström in XYZ), the order of the atoms ({}) and that no periodic box splits the frame",
                molecules.elements.join(" ")
            ),
        ),
        _ => ("", "the unit, and that the frames are of this system".into()),
    };
    Err(format!(
        "frame {index} (from 0) has an energy of {:.3e}{unit}, which {system} does not reach; check {advice}",
        energies[index]
    ))
}
