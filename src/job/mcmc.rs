//! A file of frames of the target, which a later start can finish or extend.

use super::frames::{HMC_STAGE, warn_unless_mixed};
use super::{draw_frames, read_frames, require_array};
use crate::error::require;
use crate::io::{self, Folder, Journal, Ledger, NpyWriter, Plan, sealed};
use crate::target::System;
use crate::target::hmc::{self, Annealed, Draws, Run, Settings};
use crate::team::ALONE;
use crate::{Error, Progress, Result};
use std::path::Path;
use std::time::Instant;

const FRAMES: &str = "frames.npy";
const MOST_PATHS: u64 = 10_000_000;

pub struct Sampled {
    pub draws: Draws,
    /// What this start spent on them.
    pub seconds: f64,
    pub annealed: Option<Annealed>,
}

fn write(system: &System, frames: &[f64], path: &Path, over: bool) -> Result<()> {
    let shape = system.space().shape(frames.len() / system.space().coordinates());
    let mut file = if over { NpyWriter::replace(path, &shape) } else { NpyWriter::create(path, &shape) }?;
    file.write(frames)?;
    file.finish()
}

/// Writes independent points of a mixture or a toy set. A file that holds the first of them is extended.
pub fn save_points(system: &System, Settings { samples, seed }: Settings, out: &Path) -> Result<()> {
    require_array(out)?;
    let points = draw_frames(system, samples, seed, &Journal::silent())?.frames;
    write(system, &points, out, read_frames(system, out).is_ok_and(|old| points.starts_with(&old)))
}

/// The name of a file that belongs with these frames. A crash so leaves a match for whichever frames are there.
fn companion(kind: &str, frames: &[f64]) -> String {
    format!("{kind}-{}.bin", io::fingerprint(bytemuck::cast_slice(frames)))
}

/// Writes frames from HMC to `out`. The folder `out.checkpoint` holds the work so far, and then the chains' ends.
/// With `paths`, it also anneals so many.
pub fn mcmc(
    system: &System,
    (settings, paths): (Settings, Option<u64>),
    out: &Path,
    progress: &dyn Progress,
) -> Result<Sampled> {
    let (Settings { samples, seed }, target, started) = (settings, system.target()?, Instant::now());
    require!(
        paths.is_none_or(|paths| (2..=MOST_PATHS).contains(&paths)),
        "--anneal takes 2 to {MOST_PATHS} paths"
    );
    require_array(out)?;
    hmc::check_count(system.space(), samples)?;
    let path = out.with_added_extension("checkpoint");
    match Ledger::read(&path)? {
        None => io::check_free(out)?,
        // Whoever removes a finished file wants a new one.
        Some(ledger) if ledger.plan.command == "mcmc" && ledger.reached.is_some() && !out.exists() => {
            let folder = Folder::claim(&ALONE, &path, ledger.plan, ledger.goal)?;
            folder.remove(is_own)?;
            folder.discard()?;
        }
        Some(_) => {}
    }
    let plan = Plan::new(
        "mcmc",
        serde_json::json!({ "system": system.to_string(), "system_checksum": system.fingerprint(), "seed": seed }),
    );
    let mut folder = Folder::claim(&ALONE, &path, plan, samples as u64)?;
    // The chains stay as they were set up for the first count.
    let first = folder.ledger.chosen.as_u64().map_or(samples, |first| first as usize);
    folder.update(|ledger| ledger.chosen = first.into())?;

    let old = if out.exists() { read_frames(system, out)? } else { Vec::new() };
    let count = old.len() / system.space().coordinates();
    let sequel = sealed::load(&path.join(companion("chains", &old)), "remove it, and choose another --out")?;
    if count > samples || (count > 0 && sequel.is_none()) {
        return Err(Error::file(out, "already exists, and holds other or more frames; choose another name"));
    }
    let journal = folder.journal(&companion("journal", &old), progress)?;
    progress.begin(HMC_STAGE, samples as u64);
    let run = match sequel {
        Some(sequel) => Run::resume(target, old, sequel, &journal),
        None => Run::start(
            target,
            &system.start().unwrap_or_default(),
            Settings { samples: first, seed },
            &journal,
        )?,
    };
    let (draws, sequel) = run.draw(samples)?;
    warn_unless_mixed(&draws, progress);
    let chains = companion("chains", &draws.frames);
    if count < samples {
        sealed::save(&path.join(&chains), &sequel)?;
        write(system, &draws.frames, &path.join(FRAMES), true)?;
        folder.deliver(FRAMES, out, count > 0)?;
    }
    folder.finish()?;
    let seconds = started.elapsed().as_secs_f64();
    let anneal = |paths| {
        let journal = folder.journal(&companion(&format!("journal-{paths}"), &draws.frames), progress)?;
        hmc::anneal(
            (system.clone().with_all_isomers().target()?, system.isomer()),
            draws.mean_squared_norm.value / system.space().freedoms() as f64,
            (paths, seed),
            &journal,
        )
    };
    let annealed = paths.map(anneal).transpose()?;
    folder.remove(|name| is_own(name) && name != chains).map(|()| Sampled { draws, seconds, annealed })
}

fn is_own(name: &str) -> bool {
    name == FRAMES || name.starts_with("chains-") || name.starts_with("journal-")
}
