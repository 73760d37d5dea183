//! What a run reports besides its means, and whether its errors and its verdict can be believed.

mod program;

use approx::assert_relative_eq;
use boltzjump::internals::backend::cpu::Cpu;
use boltzjump::internals::job::{Estimates, Job, Tuning, open_model};
use boltzjump::internals::model::Model;
use boltzjump::internals::sample::{Jacobian, Samples, Test, observe};
use boltzjump::internals::stats::Estimate;
use boltzjump::internals::target::System;
use program::Scratch;
use serde_json::Value;
use std::f64::consts::PI;

const Z_BOUND: f64 = 4.0;
const BOLTZMANN: f64 = 0.008_314_462_618_153_24;

/// log Z, the mean energy and the heat capacity of a water molecule, from its three independent coordinates.
fn monomer(temperature: f64) -> [f64; 3] {
    let kt = BOLTZMANN * temperature;
    let mode = |rest: f64, stiffness: f64, measure: fn(f64) -> f64| {
        let step = 0.01 * (kt / stiffness).sqrt();
        let [z, first, second] = [0, 1, 2].map(|power| {
            let energy = |k: i32| 0.5 * stiffness * (f64::from(k) * step).powi(2);
            let term =
                |k| measure(rest + f64::from(k) * step) * (-energy(k) / kt).exp() * energy(k).powi(power);
            step * (-900..=900).map(term).sum::<f64>()
        });
        [z.ln(), first / z, (second / z - (first / z).powi(2)) / (kt * kt)]
    };
    let (bond, angle) = (mode(0.09572, 462_750.4, |r| r * r), mode(1.824_218_134_18, 836.8, f64::sin));
    let turns = [(8.0 * PI * PI / 27_f64.sqrt()).ln(), 0.0, 0.0];
    std::array::from_fn(|k| turns[k] + 2.0 * bond[k] + angle[k])
}

fn estimate(found: &Value) -> Estimate {
    serde_json::from_value(found.clone()).unwrap()
}

/// The percentage of 200 runs of 2,000 samples whose 95% interval holds each exact value.
fn coverage<const N: usize>(
    model: &Model,
    exact: [f64; N],
    pick: fn(&Estimates) -> [Estimate; N],
) -> [f64; N] {
    let cpu = Cpu::default();
    let sampler =
        Jacobian::new(&cpu, model, &model.certificate(None).unwrap().route, Test::Shortcut).unwrap();
    let run =
        |seed| Estimates::of(&model.system, &Samples::draw(&sampler, model, seed, 0..2000).unwrap().stats());
    let runs: Vec<_> = (0..200).map(|seed| pick(&run(seed))).collect();
    let holds = |found: Estimate, exact: f64| (found.value - exact).abs() < 1.96 * found.stderr;
    std::array::from_fn(|k| 0.5 * runs.iter().filter(|run| holds(run[k], exact[k])).count() as f64)
}

#[test]
fn intervals_hold_the_exact_value_as_often_as_they_say() {
    let water = coverage(&open_model("water-1".as_ref()).unwrap(), monomer(200.0), |found| {
        [found.log_z, found.observables["energy"], found.heat_capacity.unwrap()]
    });
    let mut model = open_model("gmm-2".as_ref()).unwrap();
    Job::alone(&Cpu::default(), &()).tune(&mut model, Tuning::default()).unwrap();
    let mixture = coverage(&model, [0.0, 2.15], |found| [found.log_z, found.observables["squared_norm"]]);
    println!("water-1: {water:?}; gmm-2: {mixture:?}");
    assert!(water.iter().chain(&mixture).all(|percent| (90.0..=99.0).contains(percent)));
}

#[test]
fn another_temperature_gets_its_own_weights_and_certificate() {
    let scratch = Scratch::new();
    assert_relative_eq!(monomer(200.0)[..2], [-19.587082, 2.493990][..], epsilon = 1e-6);
    let stored = open_model("water-1".as_ref()).unwrap().certificate(None).unwrap().bias_bound;
    let run = |temperature: f64, out: &str| {
        scratch.run(&format!(
            "sample water-1 --temperature {temperature} --samples 3e4 --device cpu --out {out}"
        ))
    };
    for temperature in [170.0, 215.0] {
        let out = temperature.to_string();
        assert!(run(temperature, &out).exits(0).stdout.contains(&format!("{temperature} K")));
        let summary = scratch.summary(&out);
        let found = ["/log_z", "/observables/energy", "/heat_capacity"]
            .map(|key| estimate(summary.pointer(key).unwrap()));
        for (found, exact) in found.into_iter().zip(monomer(temperature)) {
            assert!((found.value - exact).abs() < Z_BOUND * found.stderr, "{found:?}, expected {exact}");
        }
        assert!(summary["temperature"] == temperature && summary["bias_bound"] != stored, "{summary}");
    }
    run(180.0, "170").fails(&["170 K", "180 K"]);
    run(0.0, "cold").fails(&["temperature"]);
    // The model does not reach as far as these frames do.
    assert!(run(20_000.0, "hot").exits(3).stdout.contains("NOT CERTIFIED"));
}

#[test]
fn a_cluster_has_a_free_energy_of_formation() {
    let scratch = Scratch::new();
    scratch.run("sample water-2 --samples 3000 --device cpu --out run").exits(0);
    let summary = scratch.summary("run");
    let (log_z, found) = (estimate(&summary["log_z"]), estimate(&summary["formation_free_energy"]));
    let constant =
        6_f64.powf(1.5) * log_z.value.exp() / (2.0 * (3_f64.powf(1.5) * (-19.587082_f64).exp()).powi(2));
    let (kt, molecules_in_a_cubic_nanometre) = (BOLTZMANN * 200.0, 1e5 / (1.380_649e-23 * 200.0) * 1e-27);
    assert_relative_eq!(found.value, -kt * (constant * molecules_in_a_cubic_nanometre).ln(), epsilon = 1e-5);
    assert_relative_eq!(found.stderr, kt * log_z.stderr, max_relative = 1e-12);
}

#[test]
fn shares_are_of_the_weight() {
    let system = System::builtin("water-2").unwrap();
    // The oxygens start 0.3 nm apart, and touch the wall from 0.678 nm on.
    let frame = |apart: f64| {
        let mut frame = system.start().unwrap();
        let axis = [0, 1, 2].map(|axis| (frame[9 + axis] - frame[axis]) / 0.3);
        frame[9..].iter_mut().zip(axis.iter().cycle()).for_each(|(x, along)| *x += (apart - 0.3) * along);
        frame
    };
    let observed = observe(&system, &[frame(0.67), frame(0.69)].concat().repeat(50));
    let samples = Samples { log_weights: [0.0, 3_f64.ln()].repeat(50), observed, ..Samples::default() };
    let found = Estimates::of(&system, &samples.stats());
    assert_relative_eq!(found.wall_share.unwrap().value, 0.75, max_relative = 1e-12);
    assert_relative_eq!(found.largest_weight_share, 3.0 / 200.0, max_relative = 1e-12);
}

#[test]
fn weights_that_support_no_estimate_give_none() {
    let scratch = Scratch::new();
    for (out, options) in [("few", "--samples 20"), ("uneven", "--method ddpm --steps 20 --samples 5000")] {
        let printed =
            scratch.run(&format!("sample water-1 {options} --device cpu --out {out}")).exits(4).stdout;
        assert!(printed.contains("NO ESTIMATE") && !printed.contains("log Z"), "{printed}");
        let summary = scratch.summary(out);
        assert!(summary["unsupported"].as_str().unwrap().contains("effective samples"), "{summary}");
        for key in ["/log_z/value", "/observables/energy/value", "/heat_capacity/value"] {
            assert!(summary.pointer(key).unwrap().is_null(), "{summary}");
        }
    }
    // A job array goes on to its merge.
    scratch.run("sample water-1 --samples 40 --shard 0/2 --device cpu --out shard").exits(0);
}

#[test]
fn a_heavy_tail_counts_once_it_dominates_and_lost_samples_are_told_apart() {
    const COUNT: usize = 100_000;
    let system = System::builtin("gmm-2").unwrap();
    let estimates = |size: f64| {
        let weight = |rank: usize| (1.0 + size * ((rank as f64 + 0.5) / COUNT as f64).powf(-0.8)).ln();
        let log_weights = (0..COUNT).map(weight).chain([f64::NEG_INFINITY; 3]).collect();
        let observed = observe(&system, &[vec![1.0; COUNT + 2], vec![f64::NAN]].concat());
        Estimates::of(&system, &Samples { log_weights, observed, ..Samples::default() }.stats())
    };
    let [slight, heavy] = [1e-4, 0.1].map(estimates);
    assert!(slight.pareto_k.unwrap() > 0.7 && slight.unsupported.is_none(), "{slight:?}");
    assert!(heavy.log_z.value.is_nan() && heavy.unsupported.unwrap().contains("Pareto k"));
    assert_eq!((slight.rejected, slight.non_finite, slight.zero_weights), (2, 1, 3));
}

#[test]
fn annealing_gives_log_z_without_a_network() {
    let scratch = Scratch::new();
    let printed = scratch.run("mcmc water-1 --samples 500 --anneal 300 --out frames.npy").exits(0).stdout;
    let line = printed.lines().find_map(|line| line.trim().strip_prefix("log Z")).unwrap();
    let [value, stderr] =
        [0, 2].map(|word| line.split_whitespace().nth(word).unwrap().parse::<f64>().unwrap());
    assert!(stderr < 0.05 && (value - monomer(200.0)[0]).abs() < Z_BOUND * stderr, "{printed}");
    let printed = scratch.run("mcmc water-1 --samples 500 --anneal 8 --out frames.npy").exits(4).stdout;
    assert!(printed.contains("NO ESTIMATE"), "{printed}");
    scratch.run("mcmc water-1 --anneal 1 --out other.npy").fails(&["--anneal", "paths"]);
    scratch.run("mcmc gmm-2 --anneal 100 --out other.npy").fails(&["--anneal", "gmm-2"]);
}
