//! From arguments to the library's jobs.

use super::arguments::{Command, DeviceCommand, RunOptions, SamplerChoice, SourceFiles, StepChoice};
use super::bar::Bar;
use super::stop::Stop;
use super::{Outcome, Seat, doctor, report};
use crate::backend::{Backend, Device, DeviceChoice, cuda::Cuda};
use crate::error::require;
use crate::io;
use crate::job::{
    self, Adapting, Evaluating, Fitting, Generating, Instalment, Job, Jumping, Out, Recipe, Sampling,
    Sources, Standing, Summary, Supply, Tuning,
};
use crate::launch;
use crate::model::Certificate;
use crate::sample::{BridgeSettings, Method};
use crate::target::{self, System, hmc};
use crate::team::Team;
use crate::{Error, Progress, Result};
use std::path::{Path, PathBuf};

pub fn run(command: Command, Seat { team, local_rank, .. }: Seat, stop: &Stop) -> Result<Outcome> {
    let (progress, is_divisible) = (&Bar::new(stop, team.leads()), command.is_divisible());
    match command {
        Command::OnDevice(command) => match Device::open(command.device(), local_rank)? {
            Device::Cpu(cpu) => on_device(Job { backend: &cpu, progress, team }, command),
            Device::Cuda(cuda) => {
                let gpus = Cuda::count()?;
                if is_divisible && gpus > 1 && launch::tasks() == 1 && command.device() == DeviceChoice::Auto
                {
                    progress
                        .note(&format!("this run takes one of {gpus} GPUs; `--device cuda:all` takes all"));
                }
                on_device(Job { backend: &*cuda, progress, team }, command)
            }
        },
        Command::Mcmc { system, samples, out, anneal, seed, .. } => {
            let system = job::system(&system.system, system.temperature)?;
            let settings = hmc::Settings { samples, seed };
            if system.space().is_point() {
                require!(
                    anneal.is_none(),
                    "--anneal is for molecules and particles, and {system} is drawn directly"
                );
                job::save_points(&system, settings, &out)?;
                return Ok(Outcome::new(
                    format!("{system}: {samples} independent points, saved in {}\n", out.display()),
                    true,
                ));
            }
            let sampled = job::mcmc(&system, (settings, anneal), &out, progress)?;
            let is_supported =
                sampled.annealed.as_ref().is_none_or(|annealed| job::fault(&annealed.stats).is_none());
            Ok(Outcome::new(report::mcmc(&system, &sampled, !progress.has_skipped(), &out), true)
                .supported(is_supported))
        }
        Command::Merge { shards, out, .. } => {
            let (system, summary) =
                job::merge(&Vec::from_iter(shards.iter().map(PathBuf::as_path)), &out, progress)?;
            Ok(sampled(&system, &summary))
        }
        Command::Reweight { folder, files, unit, force, monomer } => {
            let instalment = Instalment { files: &files, unit, force, monomer: monomer.as_deref() };
            job::reweight(&folder, instalment, progress).map(|standing| stands(&standing))
        }
        Command::Energy { system, file } => {
            let system = System::builtin(&system)?;
            let energies = target::energies(system.target()?, &job::read_frames(&system, &file)?);
            Ok(Outcome::new(energies.iter().map(|energy| format!("{energy:?}\n")).collect(), true))
        }
        Command::Wasserstein { system, file, reference, samples, temperature, seed } => {
            let system = job::open_system(&system, temperature)?;
            let distances =
                job::wasserstein(&system, (&file, reference.as_deref()), samples, seed, progress)?;
            Ok(Outcome::new(report::wasserstein(&system, distances), true))
        }
        Command::Doctor { device, samples } => doctor::run(device, samples.into()),
    }
}

fn on_device(job: Job<impl Backend>, command: DeviceCommand) -> Result<Outcome> {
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
            run,
            precision,
            temperature,
            no_positions,
            shard,
            outside,
            monomer,
            sampler: SamplerChoice { method, choice },
            ..
        } => {
            let (model, StepChoice { steps, network, seed }) = (job::open_model(&model)?, choice);
            let sampling = Sampling {
                method,
                steps,
                network,
                precision,
                temperature,
                samples: run.samples,
                seed,
                positions: !no_positions,
                shard,
            };
            if let Some(service) = outside.service() {
                let supply =
                    Supply { service, held_out: outside.held_out.as_deref(), monomer: monomer.as_deref() };
                let standing = job.sample_outside(&model, sampling, supply, folder(&run, job.team)?)?;
                return Ok(standing.as_ref().map_or(Outcome::new(String::new(), true), stands));
            }
            let summary = job.sample(&model, sampling, folder(&run, job.team)?)?;
            Ok(sampled(&model.system.at(temperature)?, &summary))
        }
        DeviceCommand::Generate { model, run, sampler, choice, times, gamma, fresh, eta, .. } => {
            let (model, StepChoice { steps, network, seed }) = (job::open_model(&model)?, choice);
            let generating =
                Generating { sampler, network, steps, times, gamma, fresh, eta, samples: run.samples, seed };
            let summary = job.generate(&model, &generating, folder(&run, job.team)?)?;
            Ok(Outcome::new(report::generate(&model.system, &summary), true))
        }
        DeviceCommand::Jump { model, file, from, to, out, network, .. } => {
            job::require_array(&out)?;
            let role = job.jump(&job::open_model(&model)?, &file, Jumping { from, to, network }, &out)?;
            Ok(Outcome::new(format!("jumped by the {role} network; saved in {}\n", out.display()), true))
        }
        DeviceCommand::Evaluate { model, file, log_q: Some(log_q), temperature, out, .. } => {
            let system = job::open_system(&model, temperature)?;
            let summary = job::weigh(&system, &file, &log_q, out.as_deref())?;
            Ok(Outcome::new(report::weigh(&system, &summary, out.as_deref()), true)
                .supported(summary.estimates.unsupported.is_none()))
        }
        DeviceCommand::Evaluate { model, file, out, choice: StepChoice { steps, network, seed }, .. } => {
            let model = job::open_model(&model)?;
            let summary = job.evaluate(&model, &file, Evaluating { steps, network, seed }, out.as_deref())?;
            Ok(Outcome::new(report::evaluate(&model.system, &summary, out.as_deref()), summary.covered))
        }
        DeviceCommand::Fit { system, temperature, out, sources, outside, calls, minutes, seed, .. } => {
            let (fitting, sources) = (Fitting { minutes, forces: !sources.no_forces, seed }, open(sources)?);
            let system = match (system, &sources.from) {
                (Some(name), _) => job::system(&name, temperature)?,
                (None, from) => {
                    from.as_ref().expect("one of the two is required").system.clone().at(temperature)?
                }
            };
            let name = system.name().replace(std::path::is_separator, "-");
            let out = out.unwrap_or_else(|| format!("{name}.safetensors").into());
            let (model, advice) = match (outside.service(), &sources.from) {
                (Some(service), Some(from)) => {
                    let (data, held_out) = (sources.data.as_deref(), outside.held_out.as_deref());
                    let model =
                        job.adapt(system, from, Adapting { fitting, service, calls, data, held_out }, &out)?;
                    (
                        model,
                        Some(
                            "a certificate takes --calls 80000 or more, or a longer --held-out trajectory\n",
                        ),
                    )
                }
                (Some(_), None) => {
                    return Err(Error::Invalid(
                        "--energy adapts a model to that energy; name one with --from".into(),
                    ));
                }
                (None, _) => {
                    let advice = "more --minutes may certify it, or `boltzjump tune`, which tries more and smaller steps\n";
                    (job.fit(system, fitting, sources, &out)?, minutes.map(|_| advice))
                }
            };
            let mut outcome = saved(&out, model.certificate(None));
            outcome.text.extend(advice.filter(|_| outcome.status != 0));
            Ok(outcome)
        }
        DeviceCommand::Train { recipe, out, sources, seed, .. } => {
            let recipe = Recipe::load(&recipe)?;
            let (seed, forces) = (seed.unwrap_or(recipe.seed), recipe.forces && !sources.no_forces);
            job.train(&Recipe { seed, forces, ..recipe }, open(sources)?, &out)?;
            Ok(saved(&out, None))
        }
        DeviceCommand::Tune { model, out, sampler, objective, search, matched_variances, frames, .. } => {
            let SamplerChoice { method, choice: StepChoice { steps, network, seed } } = sampler;
            let (mut model, bridge) =
                (job::open_model(&model)?, BridgeSettings { objective, search, matched_variances });
            io::check_free(&out)?;
            job.tune(&mut model, Tuning { method, steps, network, bridge, frames, seed })?;
            model.save(&out)?;
            Ok(saved(&out, model.certificate(steps).filter(|_| method == Method::Jacobian)))
        }
    }
}

/// A shard's weights are judged once they are merged.
fn sampled(system: &System, summary: &Summary) -> Outcome {
    let is_supported = summary.shard.is_some() || summary.estimates.unsupported.is_none();
    Outcome::new(report::sample(system, summary), summary.certified).supported(is_supported)
}

fn stands(standing: &Standing) -> Outcome {
    let Outcome { text, status } = match &standing.summary {
        Some(summary) => sampled(&standing.system, summary),
        None => Outcome::new(String::new(), true),
    };
    Outcome { text: text + &report::pending(standing), status }
}

fn open(SourceFiles { from, data, .. }: SourceFiles) -> Result<Sources> {
    Ok(Sources { from: from.as_deref().map(job::open_model).transpose()?, data })
}

fn folder<'a>(RunOptions { samples, out, shrink }: &'a RunOptions, team: &Team) -> Result<Out<'a>> {
    let Some(out) = out else { return Ok(Out::Under("runs".as_ref())) };
    team.lead(|| if *shrink { io::Folder::shrink(out, *samples) } else { Ok(()) })?;
    Ok(out.into())
}
