//! The systems in reduced units, the analytic score, and the Wasserstein distance, against outside references.

use approx::assert_relative_eq;
use boltzjump::internals::backend::{Precision, cpu::Cpu};
use boltzjump::internals::io::Journal;
use boltzjump::internals::job::{Job, Tuning, draw_frames, open_model};
use boltzjump::internals::model::{DdpmVariances, Model, Role, Route};
use boltzjump::internals::sample::*;
use boltzjump::internals::stats::{Estimate, squared_wasserstein};
use boltzjump::internals::target::System;
use boltzjump::internals::target::hmc;
use serde::Deserialize;

const Z_BOUND: f64 = 4.0;

/// Written by `oracles/reduced_systems.py`.
#[derive(Deserialize)]
struct Oracle {
    energies: Vec<Energy>,
    matchings: Vec<Matching>,
}

#[derive(Deserialize)]
struct Energy {
    system: String,
    positions: Vec<f64>,
    energy: f64,
    forces: Vec<f64>,
}

#[derive(Deserialize)]
struct Matching {
    dim: usize,
    a: Vec<f64>,
    b: Vec<f64>,
    squared: f64,
}

fn oracle() -> Oracle {
    serde_json::from_str(include_str!("data/reduced.json")).unwrap()
}

fn exact(dim: usize) -> Model {
    open_model(format!("gmm-2-{dim}d").as_ref()).unwrap()
}

#[track_caller]
fn assert_near(found: Estimate, [value, error]: [f64; 2]) {
    assert!((found.value - value).abs() < Z_BOUND * found.stderr.hypot(error), "{found:?}, expected {value}");
}

/// The ESS of `count` samples, whose log Z and mean `|x|²` must be those of `gmm-2`.
#[track_caller]
fn checked_ess(sampler: &dyn Sampler<Cpu>, model: &Model, count: u64) -> f64 {
    let stats = Samples::draw(sampler, model, 1, 0..count).unwrap().stats();
    assert_near(stats.log_z(), [0.0, 1e-5]);
    assert_near(stats.mean(1), [2.15 * model.space().dim as f64, 0.0]);
    stats.ess_fraction()
}

#[test]
fn energies_and_forces_match_pytorch() {
    for Energy { system, positions, energy, forces } in oracle().energies {
        let (system, mut found, mut found_forces) =
            (System::builtin(&system).unwrap(), [0.0], forces.clone());
        found_forces.fill(f64::NAN);
        system.target().unwrap().evaluate(&positions, &mut found, Some(&mut found_forces));
        assert_relative_eq!(found[0], energy, max_relative = 1e-11);
        assert_relative_eq!(found_forces[..], forces[..], max_relative = 1e-9, epsilon = 1e-9);
    }
}

#[test]
fn hmc_finds_the_mean_energies_of_long_metropolis_runs() {
    for (name, frames, expected) in [("dw-4", 3000, [-22.542, 0.001]), ("lj-13", 20_000, [-42.967, 0.012])] {
        let (system, settings) = (System::builtin(name).unwrap(), hmc::Settings { samples: frames, seed: 1 });
        let draws =
            hmc::run(system.target().unwrap(), &system.start().unwrap(), settings, &Journal::silent());
        assert_near(draws.unwrap().mean_energy, expected);
    }
}

/// Neighbours lie near 1.1, and the second shell near 1.8 rises little above the valley between them.
#[test]
fn a_new_model_of_a_liquid_cluster_takes_the_first_shell_for_its_lengths() {
    let system = System::builtin("lj-13").unwrap();
    let frames = draw_frames(&system, 2000, 1, &Journal::silent()).unwrap().frames;
    let model = Model::untrained(system, &frames).unwrap();
    let shell = model.topology.unwrap().graph.lengths[0];
    let [mean, spread] = [shell.mean, shell.spread].map(|scaled| f64::from(scaled) * model.scaling.length);
    assert!((1.0..1.2).contains(&mean) && spread < 0.2, "{mean} ± {spread}");
    // The repulsive side is about half as wide.
    assert!(model.scaling.stiffest * 2_f64.sqrt() < 0.7 * f64::from(shell.spread), "{:?}", model.scaling);
}

#[test]
fn direct_draws_have_their_known_moments() {
    // Half circles about (∓½, ∓¼) have E|x|² = 1 + ¼ + 1/16 − 1/π, and noise adds 2σ².
    let moons = 1.3125 - std::f64::consts::FRAC_1_PI + 0.005;
    for (name, expected) in [("gmm-2-3d", 6.45), ("circle", 1.0), ("8-points", 1.0008), ("moons", moons)] {
        let system = System::builtin(name).unwrap();
        let observed = observe(&system, &draw_frames(&system, 50_000, 1, &Journal::silent()).unwrap().frames);
        let stats =
            Samples { log_weights: vec![0.0; observed.len()], observed, ..Samples::default() }.stats();
        assert_near(stats.mean(1), [expected, 1e-12]);
    }
}

#[test]
fn wasserstein_distances_match_scipy() {
    for Matching { dim, a, b, squared } in oracle().matchings {
        assert_relative_eq!(squared_wasserstein(&a, &b, dim), squared, max_relative = 1e-6);
        assert_eq!(squared_wasserstein(&a, &a, dim), 0.0);
        // A far point in both sets dwarfs all other costs, and adds none of its own.
        let (far, count) = (vec![1e6; dim], (a.len() / dim) as f64);
        let found = squared_wasserstein(&[&a[..], &far].concat(), &[&far[..], &b].concat(), dim);
        assert_relative_eq!(found * (count + 1.0), squared * count, max_relative = 1e-6);
    }
    assert_eq!(squared_wasserstein(&[1.0; 40], &[3.0; 40], 2), 8.0);
    assert!(squared_wasserstein(&[0.0, f64::NAN], &[0.0; 2], 2).is_nan());
}

#[test]
fn ddpm_with_the_analytic_score_matches_the_thesis() {
    let (cpu, untuned) = (Cpu::default(), DdpmVariances::untuned(Role::Denoiser, 99).unwrap());
    for (dim, log_l1_norm, cos_norm, ess) in [(1, 0.156, 0.206, 0.229), (2, 0.894, -0.233, 0.069)] {
        let model = exact(dim);
        let stats =
            Samples::draw(&ddpm(&cpu, &model, &untuned, Precision::Full).unwrap(), &model, 1, 0..200_000)
                .unwrap()
                .stats();
        assert_near(stats.mean(2), [log_l1_norm, 5e-4]);
        assert_near(stats.mean(3), [cos_norm, 5e-4]);
        assert!((stats.ess_fraction() / ess).ln().abs() < 1.25_f64.ln(), "ESS {}", stats.ess_fraction());
    }
}

#[test]
fn tuned_variances_raise_the_ess_of_ddpm() {
    let (cpu, mut model) = (Cpu::default(), exact(2));
    let tuning = Tuning { method: Method::Ddpm, steps: Some(60), ..Tuning::default() };
    Job::alone(&cpu, &()).tune(&mut model, tuning).unwrap();
    let [plain, tuned] =
        [&DdpmVariances::untuned(Role::Denoiser, 60).unwrap(), &model.ddpm[0]].map(|variances| {
            checked_ess(&ddpm(&cpu, &model, variances, Precision::Full).unwrap(), &model, 50_000)
        });
    assert!(tuned > 0.3 && tuned > 4.0 * plain, "{plain} became {tuned}");
}

#[test]
fn every_tuning_of_the_bridge_works_and_the_default_beats_the_thesis() {
    let (cpu, model) = (Cpu::default(), exact(1));
    let tuned = |objective, search, matched_variances, steps| {
        let (mut model, bridge) = (model.clone(), BridgeSettings { objective, search, matched_variances });
        let tuning =
            Tuning { method: Method::Bridge, steps: Some(steps), bridge, frames: 2000, ..Tuning::default() };
        Job::alone(&cpu, &()).tune(&mut model, tuning).unwrap();
        model.bridge.remove(0)
    };
    let times = tuned(Criterion::default(), Search::default(), false, 11);
    assert!(checked_ess(&bridge(&cpu, &model, &times, Precision::Full).unwrap(), &model, 200_000) >= 0.29);

    for objective in [Criterion::ForwardKl, Criterion::EssTarget, Criterion::EssProposal] {
        for (search, matched) in
            [Search::Gradient, Search::Grid].into_iter().flat_map(|s| [(s, false), (s, true)])
        {
            let times = tuned(objective, search, matched, 3);
            let sampler = bridge(&cpu, &model, &times, Precision::Full).unwrap();
            let ess = Samples::draw(&sampler, &model, 1, 0..2000).unwrap().stats().ess_fraction();
            assert!(ess > 0.02, "{objective:?}, {search:?}, {matched}: ESS {ess}");
            // Equation 3.22: the variances are equal unless a time is at the end of its range.
            for (index, (step, high)) in times.spans().enumerate().filter(|_| matched) {
                let [down, up] = [step.low.powi(2) - step.down.powi(2), high.powi(2) - step.up.powi(2)];
                let at_end = if index == 0 { step.low == step.up } else { step.down < 0.00201 };
                assert!(at_end || (down / up - 1.0).abs() < 1e-6, "{times:?}");
            }
        }
    }
}

#[test]
fn the_analytic_flow_has_the_targets_density() {
    let cpu = Cpu::default();
    for (model, network, steps) in [
        (exact(3), Role::Denoiser, 32),
        (exact(3), Role::Bctm, 8),
        (open_model("gmm-40".as_ref()).unwrap(), Role::Bctm, 8),
    ] {
        let route = Route { network, angles: model.scaling.clock(4.0).grid(steps) };
        let frames = draw_frames(&model.system, 300, 1, &Journal::silent()).unwrap().frames;
        let found = log_likelihoods(&cpu, &model, &route, &frames, u64::MAX, &Journal::silent()).unwrap();
        assert_relative_eq!(found[..], log_densities(&model, &frames).unwrap()[..], epsilon = 0.1);
    }
    let model = exact(20);
    let route = Route { network: Role::Denoiser, angles: model.scaling.clock(1000.0).grid(12) };
    assert!(checked_ess(&Jacobian::new(&cpu, &model, &route, Test::Shortcut).unwrap(), &model, 5000) > 0.95);
}
