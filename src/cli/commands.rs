//! From arguments to the library's jobs.

use super::arguments::{Command, DeviceCommand, RunOptions, SamplerChoice, SourceFiles, StepChoice};
use super::bar::Bar;
use super::stop::Stop;
use super::{Outcome, Seat, doctor, report};
use crate::backend::{Backend, Device, DeviceChoice, cuda::Cuda};
use crate::error::require;
use crate::import::Overrides;
use crate::io::{self, frames::Format};
use crate::job::{
    self, Adapting, Evaluating, Fitting, Generating, Instalment, Job, Jumping, Out, Recipe, Sampling,
    Sources, Standing, Summary, Supply, Tuning,
};
use crate::launch;
use crate::model::Certificate;
use crate::results::{self, Finished, Measures};
use crate::sample::{BridgeSettings, Method, profile};
use crate::target::{self, System, hmc};
use crate::team::Team;
use crate::{Progress, Result};
use std::path::{Path, PathBuf};

/// The most that a report compares with.
const REFERENCE_FRAMES: usize = 100_000;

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
            let system = announced(job::open_system(&system.system, system.options.into())?, progress);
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
            let system = job::open_system(&system.system, system.options.into())?.with_all_isomers();
            let energies = target::energies(system.target()?, &job::read_frames(&system, &file)?);
            Ok(Outcome::new(energies.iter().map(|energy| format!("{energy:?}\n")).collect(), true))
        }
        Command::Inspect { file } => Ok(Outcome::new(report::contents(job::inspect(&file)?, &file), true)),
        Command::Export { folder, out, samples } => {
            let run = Finished::open(&folder)?;
            Ok(judged(&run, report::export(results::export(&run, &out, samples)?, &out)))
        }
        Command::Report { folder, measures, reference } => {
            let mut run = Finished::open(&folder)?;
            let given = Measures::parse(&run.system, &measures.observe, &measures.state)?;
            let measures = if given.is_empty() { Measures::of(&run)? } else { given };
            if let Some(path) = reference {
                let frames = job::read_checked(&run.system, &path, REFERENCE_FRAMES)?.frames;
                run.reference = profile(&run.system, &frames);
                run.reference.extend(measures.profile(frames.chunks_exact(run.system.space().coordinates())));
            }
            let (findings, page) = (report::findings(&run.report(&measures)?), folder.join(results::REPORT));
            Ok(judged(&run, format!("{}\n{findings}  saved in      {}\n", run.system, page.display())))
        }
        Command::Wasserstein { system, file, reference, samples, seed } => {
            let system = job::open_system(&system.system, system.options.into())?;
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
            measures,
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
            let measures = Measures::parse(&model.system, &measures.observe, &measures.state)?;
            let with_measures = |mut outcome: Outcome, summary: Option<&Summary>| -> Result<Outcome> {
                if let Some(summary) = summary.filter(|_| job.team.leads() && !measures.is_empty()) {
                    outcome.text += &report::findings(&Finished::open(&summary.folder)?.report(&measures)?);
                }
                Ok(outcome)
            };
            if let Some(service) = outside.service() {
                let supply =
                    Supply { service, held_out: outside.held_out.as_deref(), monomer: monomer.as_deref() };
                let standing = job.sample_outside(&model, sampling, supply, folder(&run, job.team)?)?;
                let Some(standing) = standing else { return Ok(Outcome::new(String::new(), true)) };
                return with_measures(stands(&standing), standing.summary.as_ref());
            }
            let summary = job.sample(&model, sampling, folder(&run, job.team)?)?;
            with_measures(sampled(&model.system.clone().at(temperature)?, &summary), Some(&summary))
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
            let system = job::open_system(&model, Overrides { temperature, ..Overrides::default() })?;
            let summary = job::weigh(&system, &file, &log_q, out.as_deref())?;
            Ok(Outcome::new(report::weigh(&system, &summary, out.as_deref()), true)
                .supported(summary.estimates.unsupported.is_none()))
        }
        DeviceCommand::Evaluate { model, file, out, choice: StepChoice { steps, network, seed }, .. } => {
            let model = job::open_model(&model)?;
            let summary = job.evaluate(&model, &file, Evaluating { steps, network, seed }, out.as_deref())?;
            Ok(Outcome::new(report::evaluate(&model.system, &summary, out.as_deref()), summary.covered))
        }
        DeviceCommand::Fit { system, options, out, sources, outside, calls, minutes, seed, .. } => {
            let name = system.or(sources.from.clone()).expect("one of the two is required");
            let (fitting, mut sources) =
                (Fitting { minutes, forces: !sources.no_forces, seed }, open(sources)?);
            let system = announced(job::open_system(&name, options.into())?, job.progress);
            if Format::of(&name).is_ok() {
                require!(
                    outside.service().is_some(),
                    "{}: frames have no energy. Name a system (OpenMM's XML, or TOML) and give them as --data, or add \
                     --energy ipi or --energy none for another program's",
                    name.display()
                );
                sources.data.get_or_insert(name);
            }
            let out = out.unwrap_or_else(|| {
                format!("{}.safetensors", system.name().replace(std::path::is_separator, "-")).into()
            });
            let (model, advice) = match outside.service() {
                Some(service) => {
                    let adapting =
                        Adapting { fitting, service, calls, held_out: outside.held_out.as_deref() };
                    let advice =
                        "a certificate takes --calls 80000 or more, or a longer --held-out trajectory\n";
                    (job.adapt(system, sources, adapting, &out)?, Some(advice))
                }
                None => {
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

/// A finished run's own status goes with whatever is made of it.
fn judged(run: &Finished, text: String) -> Outcome {
    let fault = run.summary["unsupported"].as_str().map(|fault| format!("NO ESTIMATE: {fault}\n"));
    let doubt = run.summary["uncertified"].as_str().map(|doubt| format!("NOT CERTIFIED: {doubt}\n"));
    let (is_supported, is_certified) = (fault.is_none(), doubt.is_none());
    Outcome::new(fault.into_iter().chain(doubt).fold(text, |text, line| text + &line), is_certified)
        .supported(is_supported)
}

/// Says what was made of a user's files.
fn announced(system: System, progress: &dyn Progress) -> System {
    if let Some(molecules) = system.molecules().ok().filter(|molecules| !molecules.labels.is_empty()) {
        progress.note(&format!("{system}: {}", molecules.outline()));
    }
    system
}

fn open(SourceFiles { from, data, keep, .. }: SourceFiles) -> Result<Sources> {
    Ok(Sources { from: from.as_deref().map(job::open_model).transpose()?, data, keep })
}

fn folder<'a>(RunOptions { samples, out, shrink }: &'a RunOptions, team: &Team) -> Result<Out<'a>> {
    let Some(out) = out else { return Ok(Out::Under("runs".as_ref())) };
    team.lead(|| if *shrink { io::Folder::shrink(out, *samples) } else { Ok(()) })?;
    Ok(out.into())
}
