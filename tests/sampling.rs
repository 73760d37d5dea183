//! The samplers' estimates, against references that share no code with the engine.

use boltzjump::internals::backend::{Precision, cpu::Cpu};
use boltzjump::internals::io::Journal;
use boltzjump::internals::job::{draw_frames, open_model};
use boltzjump::internals::model::{DdpmVariances, Model, Role, Route};
use boltzjump::internals::sample::{
    Jacobian, Sampler, Samples, Test, bridge, ddpm, log_likelihoods, out_of_reach,
};
use boltzjump::internals::stats::{Estimate, WeightedStats};

const Z_BOUND: f64 = 4.0;
const SEED: u64 = 7;

/// log Z, the mean energy and the mean squared norm, each with its error.
type Reference = [[f64; 2]; 3];
/// By quadrature.
const WATER_1: Reference = [[-19.587082, 0.0], [2.493990, 0.0], [0.01376965, 0.0]];
/// By annealed importance sampling.
const WATER_3: Reference = [[-37.370, 0.014], [-55.18, 0.025], [0.3155, 0.0003]];

fn shipped(name: &str) -> Model {
    open_model(name.as_ref()).unwrap()
}

fn draw(sampler: &dyn Sampler<Cpu>, model: &Model, count: u64) -> Samples {
    Samples::draw(sampler, model, SEED, 0..count).unwrap()
}

fn jacobian(model: &Model, route: &Route, test: Test, count: u64) -> Samples {
    draw(&Jacobian::new(&Cpu::default(), model, route, test).unwrap(), model, count)
}

fn z_scores(stats: &WeightedStats, reference: Reference) -> [f64; 3] {
    let estimates = [stats.log_z(), stats.mean(0), stats.mean(1)];
    std::array::from_fn(|k| {
        let (Estimate { value, stderr }, [expected, error]) = (estimates[k], reference[k]);
        (value - expected) / stderr.hypot(error)
    })
}

#[track_caller]
fn assert_agrees(samples: &Samples, reference: Reference, least_ess: f64) {
    let stats = samples.stats();
    let (scores, ess) = (z_scores(&stats, reference), stats.ess_fraction());
    assert!(scores.iter().all(|z| z.abs() < Z_BOUND), "z-scores {scores:?}");
    assert!(ess >= least_ess, "ESS {ess}");
}

/// One jump of the any-time network, which is far too long for it.
fn folding_route(model: &Model) -> Route {
    Route { network: Role::Bctm, angles: model.scaling.clock(1.0).grid(1) }
}

#[test]
fn a_million_water_molecules_agree_with_quadrature() {
    let model = shipped("water-1");
    let certificate = model.certificate(None).unwrap();
    assert!(certificate.certified() && certificate.route.steps() <= 4, "{certificate}");
    // Folds are rare, and a single one that passed would ruin the ESS of this many samples.
    let mut samples = jacobian(&model, &certificate.route, Test::Shortcut, 1_000_000);
    assert_agrees(&samples, WATER_1, 0.9);

    // The same check notices a temperature that is 1% off.
    for (log_weight, [energy, ..]) in samples.log_weights.iter_mut().zip(&samples.observed) {
        *log_weight -= 0.01 * energy / model.system.target().unwrap().thermal_energy();
    }
    let scores = z_scores(&samples.stats(), WATER_1);
    assert!(scores[0] < -Z_BOUND && scores[1] < -Z_BOUND, "z-scores {scores:?}");
}

#[test]
fn the_water_trimer_agrees_with_annealed_importance_sampling() {
    let model = shipped("water-3");
    let certificate = model.certificate(None).unwrap();
    assert!(certificate.certified(), "{certificate}");
    assert_agrees(&jacobian(&model, &certificate.route, Test::Shortcut, 3000), WATER_3, 0.25);
}

#[test]
fn denoiser_steps_agree_with_quadrature() {
    let model = shipped("water-1");
    let route = Route { network: Role::Denoiser, angles: model.scaling.clock(4.0).grid(12) };
    assert_agrees(&jacobian(&model, &route, Test::Shortcut, 20_000), WATER_1, 0.9);
}

#[test]
fn the_noisy_samplers_agree_with_quadrature() {
    let (cpu, model) = (Cpu::default(), shipped("water-1"));
    assert_agrees(
        &draw(
            &ddpm(&cpu, &model, &DdpmVariances::untuned(Role::Denoiser, 400).unwrap(), Precision::Fast)
                .unwrap(),
            &model,
            10_000,
        ),
        WATER_1,
        0.1,
    );
    assert_agrees(
        &draw(&bridge(&cpu, &model, &model.bridge[0], Precision::Fast).unwrap(), &model, 200_000),
        WATER_1,
        0.03,
    );
}

#[test]
fn a_map_that_folds_loses_the_probability_that_it_cannot_reach_and_no_more() {
    const FRAMES: usize = 10_000;
    let model = shipped("water-1");
    let route = folding_route(&model);
    let frames = draw_frames(&model.system, FRAMES, SEED, &Journal::silent()).unwrap().frames;
    let missed = out_of_reach(
        &log_likelihoods(&Cpu::default(), &model, &route, &frames, u64::MAX, &Journal::silent()).unwrap(),
    ) as f64;
    let covered = 1.0 - missed / FRAMES as f64;
    assert!(covered < 0.95, "this route covers {covered}, so it tests nothing");

    let stats = jacobian(&model, &route, Test::Shortcut, 100_000).stats();
    assert!(stats.zero_weights() > 0);
    let mut reference = WATER_1;
    reference[0] = [WATER_1[0][0] + covered.ln(), missed.sqrt() / (FRAMES as f64 * covered.sqrt())];
    let [z, ..] = z_scores(&stats, reference);
    assert!(z.abs() < Z_BOUND, "log Z is {:?} with {covered} covered", stats.log_z());
}

#[test]
fn the_shortcut_changes_no_weight_and_passes_few_that_a_full_inversion_rejects() {
    const COUNT: u64 = 20_000;
    let model = shipped("water-1");
    let route = &model.certificate(None).unwrap().route;
    let [quick, strict] = [Test::Shortcut, Test::Full].map(|test| jacobian(&model, route, test, COUNT));
    assert!(quick.positions == strict.positions && quick.evaluations < strict.evaluations);
    let differing: Vec<_> =
        quick.log_weights.iter().zip(&strict.log_weights).filter(|(a, b)| a != b).collect();
    assert!(differing.iter().all(|(_, strict)| **strict == f64::NEG_INFINITY), "{differing:?}");
    assert!(differing.len() as u64 <= COUNT / 1000, "{differing:?}");
}
