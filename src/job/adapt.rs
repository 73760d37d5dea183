//! Adapting a model to an outside energy: draw, weigh and retrain, in rounds that double.

use super::fit::{Fitting, check_minutes, stages};
use super::frames::Purpose;
use super::pool::{Pool, Round};
use super::stage::Records;
use super::train::{JOURNAL, KEPT, Material};
use super::trajectory::{Trajectory, read_held_out};
use super::vouch::Reserve;
use super::{Frames, Job, LossSettings, Recipe, Sources};
use crate::autograd::OptimiserSettings;
use crate::backend::{Backend, Noise, workers};
use crate::error::require;
use crate::io::{self, Folder, Journal, Parts, Plan};
use crate::model::{Model, Role, Route};
use crate::outside::{Evaluated, Oracle, Service};
use crate::sample::{Jacobian, Sampler, Samples, Scales, Test};
use crate::target::{Molecules, System};
use crate::train::Data;
use crate::{Error, Progress, Result};
use std::collections::HashSet;
use std::path::Path;
use std::time::Instant;

const CALLS: std::ops::RangeInclusive<u64> = 200..=10_000_000;
/// The most rounds, and the fewest frames in one.
const ROUNDS: (u32, u64) = (6, 100);
/// A network sees an effective frame at most so often in a round, or it would learn the frames by heart.
const PASSES: f64 = 100.0;
/// The same for one that starts from nothing.
const FIRST_PASSES: f64 = 1000.0;
const FEWEST_STEPS: u64 = 20;
/// Of a new network's learning rate.
const CAUTION: f64 = 0.5;

pub struct Adapting<'a> {
    /// Its minutes are those of training.
    pub fitting: Fitting,
    pub service: Service,
    /// The most energy calls.
    pub calls: u64,
    /// A trajectory to measure the bias on.
    pub held_out: Option<&'a Path>,
}

/// What all rounds work with.
pub(super) struct Bench<'a> {
    pub system: &'a Molecules,
    /// The leader's, if there is a server.
    pub oracle: Option<Oracle<'a>>,
    pub journal: &'a Journal<'a>,
    pub fitting: Fitting,
}

/// Each round's share of the frames and of the training. All after the second double.
fn shares(frames: u64) -> Vec<f64> {
    let doublings = (frames / ROUNDS.1).max(1).ilog2().min(ROUNDS.0 - 1) as i32;
    (0..=doublings).map(|round| 2f64.powi((round - 1).max(0) - doublings)).collect()
}

/// The one that a model samples with.
pub(super) fn route(model: &Model) -> Result<Route> {
    let finished =
        || Ok(model.trained(Role::Finished)?.route.clone().expect("a finished network has a route"));
    model.certificate(None).map_or_else(finished, |certificate| Ok(certificate.route.clone()))
}

impl<B: Backend> Job<'_, B> {
    /// Writes a model of `system` with the outside energy to the new file `out`, and all energies that it paid for
    /// to `out.xyz`.
    pub fn adapt(
        &self,
        system: System,
        Sources { from, data, keep }: Sources,
        adapting: Adapting,
        out: &Path,
    ) -> Result<Model> {
        let Adapting { fitting, ref service, calls, held_out } = adapting;
        let (system, Fitting { minutes, forces, seed }) = (system.with_outside_energy()?, fitting);
        let (molecules, is_served) = (system.molecules()?, service.address.is_some());
        if let Some(from) = &from {
            require!(
                from.system.clone().at(system.temperature())?.with_outside_energy()? == system,
                "the model to start from is of {}, but this run is of {system}",
                from.system
            );
            from.trained(Role::Denoiser).and(route(from))?;
        }
        require!(
            is_served || data.is_some(),
            "a fit needs clients (--energy ipi) or a trajectory (--data FILE)"
        );
        require!(CALLS.contains(&calls), "--calls must be from {} to {}", CALLS.start(), CALLS.end());
        check_minutes(minutes).and(service.check(molecules))?;
        let data = data.map(|path| Trajectory::read(molecules, &path, keep.unwrap_or(KEPT))).transpose()?;
        let held_out = held_out.map(|path| read_held_out(molecules, path)).transpose()?;
        if let (Some(data), Some(held_out)) = (&data, &held_out) {
            let (n, bits) = (system.space().coordinates(), |x: f32| x.to_bits());
            let seen: HashSet<Vec<u32>> =
                data.frames.chunks_exact(n).map(|frame| frame.iter().map(|&x| bits(x)).collect()).collect();
            let is_seen = held_out
                .frames
                .chunks_exact(n)
                .any(|frame| seen.contains(&Vec::from_iter(frame.iter().map(|&x| bits(x as f32)))));
            require!(
                !is_seen,
                "--held-out shares frames with --data, so it cannot measure the bias; split them"
            );
        }
        let settings = serde_json::json!({
            "system": system.to_string(), "minutes": minutes, "forces": forces, "seed": seed,
            "calls": is_served.then_some(calls), "cell": service.cell,
            "system_checksum": system.fingerprint(), "from_checksum": from.as_ref().map(Model::fingerprint).transpose()?,
            "data_checksum": data.as_ref().map(|data| io::fingerprint(bytemuck::cast_slice(&data.frames))),
            "held_out_checksum": held_out.as_ref().map(Frames::fingerprint),
        });
        let mut model = match (from, &data) {
            (Some(from), _) => Model { system: system.clone(), ..from },
            (None, Some(data)) => {
                Model::untrained(system.clone(), &Vec::from_iter(data.frames.iter().map(|&x| x.into())))?
            }
            (None, None) => {
                return Err(Error::Invalid(
                    "--energy needs a start: a model (--from MODEL) or a trajectory (--data FILE)".into(),
                ));
            }
        };
        let paid = out.with_added_extension("xyz");
        let work = |folder: &mut Folder| {
            // An export from an earlier start may be there.
            self.team.lead(|| {
                if is_served && folder.ledger.chosen.is_null() { io::check_free(&paid) } else { Ok(()) }
            })?;
            let open = |server| Oracle::open(server, molecules, &folder.path, self.progress);
            let oracle = self.listen(service, molecules)?.map(open).transpose()?;
            let (journal, worker) = (&folder.journal(JOURNAL, self.progress)?, self.worker(None)?);
            folder.update(|ledger| ledger.add_worker(worker))?;
            let mut bench = Bench { system: molecules, oracle, journal, fitting };
            let calls = if is_served { calls } else { 0 };
            let reserve = Reserve::of(calls, held_out.is_some());
            self.train_rounds(&mut model, &mut bench, data, calls - reserve.calls(), &folder.path)?;
            let bytes = self.team.lead(|| {
                self.vouch(&mut model, &mut bench, reserve, held_out)?;
                if let Some(oracle) = &bench.oracle {
                    folder.update(|ledger| ledger.chosen = "exporting".into())?;
                    oracle.export(&paid)?;
                }
                model.to_bytes()
            })?;
            Model::from_bytes(&bytes)
        };
        self.fit_through(Plan::new("fit", settings), out, work)
    }

    /// New samples with their energies. Only the leader calls it.
    pub(super) fn draw_round(
        &self,
        model: &Model,
        bench: &mut Bench,
        number: u64,
        count: u64,
    ) -> Result<Round> {
        let (sampler, journal) =
            (Jacobian::new(self.backend, model, &route(model)?, Test::Shortcut)?, bench.journal);
        let seed = Noise { seed: Purpose::Training.seed(bench.fitting.seed), draw: number, first: 0 }.key();
        let draw = |part| {
            Samples::draw_unweighted(&sampler, model, seed, part)
                .map(|drawn| (drawn.positions, drawn.log_weights))
        };
        let (mut parts, mut frames, mut factors) =
            (Parts::new(0..count, sampler.tile() * workers::<B>()), Vec::new(), Vec::new());
        journal.begin("drawing samples", count);
        while let Some((positions, log_factors)) = journal.part("samples", &mut parts, draw)? {
            journal.advance(log_factors.len() as u64);
            frames.extend(positions);
            factors.extend(log_factors);
        }
        journal.sync()?;
        // A frame that is not finite costs no call.
        let rejected = frames.chunks_exact_mut(model.space().coordinates()).zip(&factors);
        rejected.filter(|(_, factor)| !factor.is_finite()).for_each(|(frame, _)| frame.fill(f32::NAN));
        journal.begin("getting their energies", count);
        let evaluated = bench.oracle.as_mut().expect("calls need a server").evaluate(frames)?;
        let scales = Scales::of(model);
        let log_weights =
            factors.iter().zip(&evaluated.energies).map(|(&a, &b)| scales.log_weight(a, b)).collect();
        Ok(Round { evaluated, log_weights, independence: 1.0 })
    }

    /// A trajectory as a round, and what it took of `calls`. Clients give the forces that it lacks, for half of those.
    fn trajectory_round(&self, bench: &mut Bench, data: Trajectory, calls: u64) -> Result<(Round, u64)> {
        let (Trajectory { mut frames, forces, mut independence }, n) =
            (data, 3 * bench.system.elements.len());
        let (evaluated, spent) =
            match bench.oracle.as_mut().filter(|_| forces.is_none() && bench.fitting.forces) {
                Some(oracle) => {
                    let spacing = (frames.len() / n).div_ceil(calls as usize / 2);
                    frames = frames.chunks_exact(n).step_by(spacing).flatten().copied().collect();
                    independence = (independence * spacing as f64).min(1.0);
                    let count = (frames.len() / n) as u64;
                    self.progress.begin("getting the trajectory's forces", count);
                    (oracle.evaluate(frames)?, count)
                }
                None => {
                    let energies = vec![0.0; frames.len() / n];
                    (Evaluated::walled(bench.system, frames, energies, &forces.unwrap_or_default()), 0)
                }
            };
        let (walls, beta) = (bench.system.wall_terms(&evaluated.frames).0, bench.system.beta());
        let weigh =
            |(wall, energy): (f64, &f64)| if energy.is_finite() { -beta * wall } else { f64::NEG_INFINITY };
        let log_weights = walls.into_iter().zip(&evaluated.energies).map(weigh).collect();
        Ok((Round { evaluated, log_weights, independence }, spent))
    }

    fn train_rounds(
        &self,
        model: &mut Model,
        bench: &mut Bench,
        mut data: Option<Trajectory>,
        mut calls: u64,
        folder: &Path,
    ) -> Result<()> {
        let [denoiser, _, finish] = stages::<B>(&model.system, bench.fitting);
        let jumps =
            model.networks.get(&Role::Finished).and_then(|trained| trained.route.as_ref()).map(Route::steps);
        let finish = Recipe { loss: jumps.map_or(finish.loss, LossSettings::finished), ..finish };
        let is_new = model.networks.is_empty();
        let recipes =
            [denoiser, finish].map(|recipe| Recipe { network: recipe.network.filter(|_| is_new), ..recipe });
        let (mut pool, mut shares, mut pace) = (Pool::default(), shares(calls), None);
        if data.is_some() && calls > 0 {
            // The trajectory's round comes first. It takes the time of the next or, for a new model, of all others.
            shares.insert(0, if is_new { 1.0 } else { shares[0] });
        }
        let all: f64 = shares.iter().sum();
        for (number, share) in (1..).zip(&shares) {
            let (title, trajectory) = (format!("round {number} of {}", shares.len()), data.take());
            let is_drawn = trajectory.is_none();
            let (round, spent) = self.team.lead(|| match trajectory {
                Some(data) => self.trajectory_round(bench, data, calls),
                None => Ok((self.draw_round(model, bench, number, (share * calls as f64) as u64)?, 0)),
            })?;
            calls -= spent;
            let (count, ess) = (round.log_weights.len(), round.ess_fraction(1.0));
            require!(
                ess > 0.0,
                "{title}: no frame has a finite energy; check the clients, and the atoms' order"
            );
            pool.0.push(round);
            let power = pool.power();
            let tempered = if power < 1.0 {
                format!(", so it goes {:.0}% of the way", 100.0 * power)
            } else {
                "".into()
            };
            self.progress.note(&match is_drawn {
                true => format!("{title}: {count} samples have an ESS of {:.1}%{tempered}", 100.0 * ess),
                false => format!(
                    "{title}: {count} frames of the trajectory are worth {:.0}",
                    pool.effective(power)
                ),
            });

            let (frames, forces) = pool.resample(power, model.space().coordinates());
            let forces = forces.filter(|_| bench.fitting.forces);
            let data = Data::with_forces(self.backend, model, &frames, forces.as_deref())?;
            let material = Material { data, held_out: Vec::new() };
            if let (Some(minutes), None) = (bench.fitting.minutes, pace) {
                let costs = || self.costs((model, &material), &recipes, &[], Instant::now());
                pace = Some(
                    60.0 * minutes
                        / self.shared_step(bench.journal, "timing", costs)?.stages.iter().sum::<f64>(),
                );
            }
            let (passes, caution) =
                if is_new && number == 1 { (FIRST_PASSES, 1.0) } else { (PASSES, CAUTION) };
            for usual in &recipes {
                let most = passes * pool.effective(power) / usual.batch as f64;
                let steps = (pace.unwrap_or(1.0) * usual.steps as f64 * share / all).min(most) as u64;
                let recipe = Recipe {
                    seed: Noise { seed: usual.seed, draw: number, first: 0 }.key(),
                    steps: steps.max(FEWEST_STEPS),
                    frames: frames.len() / model.space().coordinates(),
                    forces: forces.is_some(),
                    optimiser: OptimiserSettings {
                        learning_rate: caution * usual.optimiser.learning_rate,
                        ..usual.optimiser
                    },
                    ..usual.clone()
                };
                self.train_kept(
                    model,
                    &material,
                    &recipe,
                    (Some(Records { folder, log: false }), bench.journal),
                )?;
            }
            // All else was made for the old energy.
            model.networks.retain(|role, _| [Role::Denoiser, Role::Finished].contains(role));
            (model.jacobian, model.bridge, model.ddpm) = Default::default();
        }
        Ok(())
    }
}
