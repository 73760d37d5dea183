//! What the emulated GPU is asked to do for each batch, and what its rounding does to whole samples.

mod emulator;
mod reference;

use boltzjump::internals::autograd::{Tape, Value};
use boltzjump::internals::backend::cuda::Cuda;
use boltzjump::internals::backend::{Backend, Basis, LinearisedMap, Noise, Precision};
use boltzjump::internals::io::Journal;
use boltzjump::internals::job::{Job, Sampling, draw_frames, open_model};
use boltzjump::internals::model::flow::{Jump, Solver};
use boltzjump::internals::model::{DdpmVariances, Model, Role, Route};
use boltzjump::internals::nets::Network;
use boltzjump::internals::sample::{Jacobian, Rounding, Sampler, Test, ddpm, log_densities};
use boltzjump::internals::team::ALONE;
use boltzjump::internals::train::{Data, Denoising, Snapshot, Trainer};
use emulator::{Build, Emulator, Switch, tools};
use nalgebra::{DMatrix, DVector};
use rayon::prelude::*;
use reference::{Reference, tensor};
use std::collections::BTreeMap;

fn shipped(name: &str) -> Model {
    open_model(name.as_ref()).unwrap()
}

/// Runs `body` on an emulated GPU of one multiprocessor, whose driver lists its calls.
fn traced(body: impl FnOnce(&Cuda)) {
    let trace = tempfile::NamedTempFile::new().unwrap();
    let emulator = Emulator::new(Build::Plain).with(Switch::Trace(trace.path().to_str().unwrap()));
    emulator.with(Switch::Multiprocessors(1)).run_test(&tools::test_path(), || body(&Cuda::open(0).unwrap()));
}

/// How often `work` calls each of the driver's functions.
fn calls(work: impl FnOnce()) -> BTreeMap<String, usize> {
    let trace = || std::fs::read_to_string(std::env::var("BOLTZJUMP_EMULATOR_TRACE").unwrap()).unwrap();
    let (before, mut counts) = (trace().len(), BTreeMap::new());
    work();
    trace()[before..].lines().for_each(|name| *counts.entry(name.to_owned()).or_default() += 1);
    counts
}

fn counts<const N: usize>(counts: [(&str, usize); N]) -> BTreeMap<String, usize> {
    counts.map(|(name, count)| (name.to_owned(), count)).into()
}

#[test]
fn a_batch_of_samples_is_one_graph_launch() {
    traced(|cuda| {
        let model = shipped("water-1");
        let route = Route { network: Role::Denoiser, angles: model.scaling.clock(4.0).grid(16) };
        let jacobian = Jacobian::new(cuda, &model, &route, Test::Shortcut).unwrap();
        let noisy =
            ddpm(cuda, &model, &DdpmVariances::untuned(Role::Denoiser, 5).unwrap(), Precision::Fast).unwrap();
        // Only the kernels that draw noise take new arguments. All downloads come after the launch.
        for (sampler, draws, downloads) in [(&jacobian as &dyn Sampler<Cuda>, 1, 19), (&noisy, 6, 2)] {
            let propose = |first| sampler.propose(1, first..first + 2).unwrap();
            let direct = propose(0);
            [2, 4].into_iter().for_each(|first| drop(propose(first)));
            let mut replayed = None;
            let expected = [
                ("cuGraphExecKernelNodeSetParams_v2", draws),
                ("cuGraphLaunch", 1),
                ("cuMemcpyDtoHAsync_v2", downloads),
                ("cuStreamSynchronize", downloads),
            ];
            assert_eq!(calls(|| replayed = Some(propose(0))), counts(expected));
            assert!(
                replayed.is_some_and(|r| r.frames == direct.frames && r.log_factors == direct.log_factors)
            );
        }
    });
}

#[test]
fn a_training_step_is_one_copy_and_one_graph_launch() {
    traced(|cuda| {
        let model = shipped("water-1");
        let data = &Data::new(
            cuda,
            &model,
            &draw_frames(&model.system, 100, 1, &Journal::silent()).unwrap().frames,
            true,
        )
        .unwrap();
        let (optimiser, objective) = (Default::default(), &Denoising { weight: 1.0 });
        let train = |steps| {
            let trainer =
                Trainer { backend: cuda, team: &ALONE, data, objective, optimiser, steps, batch: 4, seed: 1 };
            let start = model.networks[&Role::Denoiser].widened();
            calls(|| {
                let mut training =
                    trainer.start(model.design(Role::Denoiser).unwrap(), &Snapshot::new(&start));
                (0..steps).for_each(|_| _ = training.step().unwrap());
            })
        };
        let [_, _, short, mut further] = [4, 4, 4, 6].map(train);
        further.retain(|name, count| {
            *count -= short.get(name).unwrap_or(&0);
            *count > 0
        });
        // The noise, and the optimiser's two kernels, take new arguments.
        let each =
            [("cuGraphExecKernelNodeSetParams_v2", 3), ("cuGraphLaunch", 1), ("cuMemcpyHtoDAsync_v2", 1)];
        assert_eq!(further, counts(each.map(|(name, count)| (name, 2 * count))));
    });
}

#[test]
fn a_model_that_rounding_would_harm_gets_full_precision() {
    traced(|cuda| {
        let mut model = shipped("water-1");
        let route = &mut model.jacobian[0].route;
        // One jump all the way has a nearly singular Jacobian, whose determinant feels every digit.
        *route = Route { network: Role::Bctm, angles: vec![route.angles[0], 0.0] };
        let (job, out) = (Job::alone(cuda, &()), tempfile::tempdir().unwrap());
        let sampling = Sampling { samples: 2, ..Sampling::default() };
        assert_eq!(job.sample(&model, sampling, out.path()).unwrap().precision, Precision::Full);
    });
}

#[test]
fn a_sample_that_rounding_rejects_counts_against_it() {
    let rounding = Rounding::between(&[0.0, 0.0, f64::NEG_INFINITY], &[0.0; 3]);
    assert!(rounding.log_weight == 0.0 && !rounding.is_harmless(), "{rounding}");
}

/// A route's map and its density, wholly in f64.
struct Specification<'a> {
    model: &'a Model,
    route: &'a Route,
    network: Network<Reference>,
}

impl Specification<'_> {
    /// Where the steps through `angles` take `start`, and if asked the sum of their log-determinants.
    fn walk(&self, angles: &[f64], start: &DVector<f64>, weigh: bool) -> (DVector<f64>, f64) {
        let (space, scaling, basis) = (self.network.space(), self.model.scaling, Basis::Internal);
        let (mut y, mut sums) = (Value::from(tensor(start.len(), start.data.as_vec().clone())), vec![0.0]);
        for &[from, to] in angles.array_windows() {
            let (jump, solver) = (
                Jump::new(&Reference, self.route.network, scaling, &[(from, to)]),
                Solver::new(&Reference, scaling, &[(from, to)]),
            );
            let (mut tape, field) = (Tape::new(&Reference), self.network.frozen());
            let from = &tape.track(&y);
            let to = &match self.route.network {
                Role::Denoiser => solver.midpoint(&mut tape, &field, from),
                _ => jump.apply(&mut tape, &field, from),
            };
            if weigh {
                let tangents = &tape.tangents(from, &Reference.tangent_basis(from, space, basis).into(), to);
                Reference.add_log_det(&mut sums, LinearisedMap { space, basis, from, to, tangents });
            }
            y = to.detached();
        }
        (y.buffer.clone().into(), sums[0])
    }

    /// The frame that `z` gives, and `−log q` there.
    fn draw(&self, z: &DVector<f64>) -> (DVector<f64>, f64) {
        let (x, log_det) = self.walk(&self.route.angles, z, true);
        let constant = self.network.space().freedoms() as f64 * std::f64::consts::TAU.ln();
        (x, log_det + 0.5 * (z.norm_squared() + constant))
    }

    /// The noise near `z` that gives `x`, by Newton steps with one Jacobian.
    fn invert(&self, x: &DVector<f64>, mut z: DVector<f64>) -> DVector<f64> {
        const STEP: f64 = 1e-6;
        let map = |z: &DVector<f64>| self.walk(&self.route.angles, z, false).0;
        let mut image = map(&z);
        let slope = |axis: usize| {
            let mut moved = z.clone();
            moved[axis] += STEP;
            (map(&moved) - &image) / STEP
        };
        let jacobian = DMatrix::from_columns(&(0..z.len()).map(slope).collect::<Vec<_>>()).lu();
        for _ in 0..50 {
            if image.metric_distance(x) < 2e-6 {
                return z;
            }
            z += jacobian.solve(&(x - image)).unwrap();
            image = map(&z);
        }
        panic!("no inverse of {x}");
    }
}

/// Checks `log q` at the GPU's own frames, and log Z on samples from the same noise.
fn check_rounding(name: &str, count: usize) {
    emulator::run_test(&tools::test_path(), Build::Plain, || {
        let (model, cuda) = (&shipped(name), Cuda::open(0).unwrap());
        let (route, space) = (&model.jacobian[0].route, model.system.space());
        let drawn =
            Jacobian::new(&cuda, model, route, Test::Shortcut).unwrap().propose(1, 0..count as u64).unwrap();
        let network = model.network(&Reference, route.network, Precision::Full).unwrap();
        let (exact, n) = (Specification { model, route, network }, space.coordinates());
        let noise = Reference.normal(Noise { seed: 1, draw: 0, first: 0 }, count, space).buffer;
        let log_target =
            |x: &DVector<f64>| log_densities(model, (x * model.scaling.length).as_slice()).unwrap()[0];
        let accepted = (0..count).into_par_iter().filter(|&k| drawn.log_factors[k].is_finite());
        let compare = |k: usize| {
            let z = DVector::from_column_slice(&noise[k * n..][..n]);
            let (x, factor) =
                (DVector::from_column_slice(&drawn.frames[k * n..][..n]).cast(), drawn.log_factors[k]);
            let (paired, paired_factor) = exact.draw(&z);
            let error = factor - exact.draw(&exact.invert(&x, z)).1;
            (error, (factor + log_target(&x), paired_factor + log_target(&paired)))
        };
        let (errors, (rounded, paired)): (Vec<f64>, (Vec<f64>, Vec<f64>)) = accepted.map(compare).unzip();
        let log_q = DVector::from_column_slice(&errors).norm() / (errors.len() as f64).sqrt();
        let rounding = Rounding::between(&rounded, &paired);
        println!("{name}, {} samples: log q moves by {log_q:.1e} RMS; {rounding}", errors.len());
        assert!(
            errors.len() > count * 9 / 10 && (1e-5..0.01).contains(&log_q) && rounding.log_z.abs() < 1e-3
        );
        assert!(rounding.is_harmless());
    });
}

#[test]
fn rounding_is_harmless_for_one_molecule() {
    check_rounding("water-1", 200);
}

#[test]
#[ignore = "takes minutes"]
fn rounding_is_harmless_for_the_trimer() {
    check_rounding("water-3", 48);
}
