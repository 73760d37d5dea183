//! From arguments to the library's jobs.

use crate::arguments::{Command, DeviceCommand, SamplerChoice, SourceFiles};
use crate::bar::Bar;
use crate::{Outcome, doctor, report};
use boltzjump::backend::{Backend, Device};
use boltzjump::io::{self, NpyWriter};
use boltzjump::job::{self, Fitting, Job, Recipe, Sampling, Sources, Tuning};
use boltzjump::model::Certificate;
use boltzjump::sample::Method;
use boltzjump::target::{System, Target};
use boltzjump::{Error, Result};
use std::path::{Path, PathBuf};
use std::time::Instant;

pub fn run(command: Command) -> Result<Outcome> {
    match command {
        Command::OnDevice(command) => match Device::open(command.device())? {
            Device::Cpu(cpu) => on_device(&cpu, command),
            Device::Cuda(cuda) => on_device(&*cuda, command),
        },
        Command::Mcmc { system, samples, out, seed } => {
            let (system, started) = (job::system(&system.system, system.temperature)?, Instant::now());
            if out.extension().is_none_or(|extension| extension != "npy") {
                return Err(Error::file(&out, "mcmc writes a NumPy array, so the name must end in .npy"));
            }
            io::check_free(&out)?;
            let (draws, space) = (job::mcmc(&system, samples, seed, &Bar::new())?, system.space());
            let mut file = NpyWriter::create(&out, &[samples, space.atoms, space.dim])?;
            file.write(&draws.frames)?;
            file.finish()?;
            Ok(Outcome::new(report::mcmc(&system.name, &draws, started.elapsed().as_secs_f64(), &out), true))
        }
        Command::Energy { system, file } => {
            let system = System::builtin(&system)?;
            let frames = io::read_frames(&file, system.space(), &system.elements)?;
            let mut energies = vec![0.0; frames.len() / system.space().coordinates()];
            system.evaluate(&frames, &mut energies, None);
            Ok(Outcome::new(energies.iter().map(|energy| format!("{energy:?}\n")).collect(), true))
        }
        Command::Doctor { device, samples } => doctor::run(device, samples.into()),
    }
}

fn on_device(backend: &impl Backend, command: DeviceCommand) -> Result<Outcome> {
    let job = Job { backend, progress: &Bar::new() };
    let saved = |path: &Path, certificate: Option<&Certificate>| {
        let finding = certificate.map_or(String::new(), |certificate| format!("{certificate}\n"));
        Outcome::new(
            format!("{finding}saved in {}\n", path.display()),
            certificate.is_none_or(Certificate::certified),
        )
    };
    match command {
        DeviceCommand::Sample {
            model,
            samples,
            out,
            precision,
            sampler: SamplerChoice { method, steps, seed },
            ..
        } => {
            let model = job::open_model(&model)?;
            let out = out.unwrap_or_else(|| free_folder(&model.system.name));
            let summary = job.sample(&model, Sampling { method, steps, precision, samples, seed }, &out)?;
            Ok(Outcome::new(report::sample(&summary, &out), summary.certified))
        }
        DeviceCommand::Fit { system, out, sources, minutes, seed, .. } => {
            let system = job::system(&system.system, system.temperature)?;
            let out = out.unwrap_or_else(|| format!("{}.safetensors", system.name).into());
            let model = job.fit(system, Fitting { minutes, seed }, open(sources)?, &out)?;
            Ok(saved(&out, model.certificate(None)))
        }
        DeviceCommand::Train { recipe, out, sources, seed, .. } => {
            let recipe = Recipe::load(&recipe)?;
            job.train(&Recipe { seed: seed.unwrap_or(recipe.seed), ..recipe }, open(sources)?, &out)?;
            Ok(saved(&out, None))
        }
        DeviceCommand::Tune {
            model, out, sampler: SamplerChoice { method, steps, seed }, frames, ..
        } => {
            let mut model = job::open_model(&model)?;
            io::check_free(&out)?;
            job.tune(&mut model, Tuning { method, steps, frames, seed })?;
            model.save(&out)?;
            Ok(saved(&out, model.certificate(steps).filter(|_| method == Method::Jacobian)))
        }
    }
}

fn open(SourceFiles { from, data }: SourceFiles) -> Result<Sources> {
    Ok(Sources { from: from.as_deref().map(job::open_model).transpose()?, data })
}

/// The first `runs/SYSTEM-N` that does not exist. The name comes from a file, so it may not steer the path.
fn free_folder(system: &str) -> PathBuf {
    let name = system.replace(|c: char| !c.is_alphanumeric(), "-");
    (1u64..)
        .map(|number| Path::new("runs").join(format!("{name}-{number}")))
        .find(|path| !path.exists())
        .unwrap_or_default()
}
