//! The force field against OpenMM and its own symmetries, and HMC against known means.

use approx::assert_relative_eq;
use boltzjump::internals::Progress;
use boltzjump::internals::Space;
use boltzjump::internals::io::Journal;
use boltzjump::internals::stats::{Estimate, Mixing};
use boltzjump::internals::target::hmc::{self, Draws, Settings};
use boltzjump::internals::target::{Molecules, System, Target};
use nalgebra::{Rotation3, Vector3};
use serde::Deserialize;
use serde_json::json;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The bound on every z-score.
const Z_BOUND: f64 = 4.0;

/// Written by `oracles/openmm_water.py`.
#[derive(Deserialize)]
struct Case {
    system: String,
    energy: f64,
    wall_energy: f64,
    positions: Vec<f64>,
    forces: Vec<f64>,
}

fn cases() -> Vec<Case> {
    serde_json::from_str(include_str!("data/openmm_water.json")).unwrap()
}

fn water(molecules: usize) -> Molecules {
    Molecules::water(molecules).unwrap()
}

fn named(name: &str) -> Molecules {
    let Ok(System::Molecules(molecules)) = System::builtin(name) else {
        panic!("{name} is not of molecules")
    };
    molecules
}

fn evaluate(system: &Molecules, frame: &[f64]) -> (f64, Vec<f64>) {
    let (mut energy, mut forces) = ([0.0], vec![f64::NAN; frame.len()]);
    system.evaluate(frame, &mut energy, Some(&mut forces));
    (energy[0], forces)
}

/// A dimer whose second molecule has a hydrogen at `distance` from the first oxygen.
fn close_dimer(distance: f64) -> Vec<f64> {
    let first = [0.0, 0.0, 0.0, -0.06, 0.07, 0.01, -0.05, -0.08, 0.0];
    [first, [0.3, 0.02, 0.0, distance, 0.0, 0.0, 0.33, 0.03, 0.09]].concat()
}

fn run(target: &dyn Target, start: &[f64], samples: usize) -> Draws {
    hmc::run(target, start, Settings { samples, seed: 7 }, &Journal::silent()).unwrap()
}

fn z_score(found: Estimate, value: f64, stderr: f64) -> f64 {
    (found.value - value).abs() / found.stderr.hypot(stderr)
}

/// A system whose results are altered, and which has only the required methods of a target.
struct Altered<F>(Molecules, F);

impl<F: Fn(&mut [f64], &mut [f64]) + Sync> Target for Altered<F> {
    fn space(&self) -> Space {
        self.0.space()
    }

    fn thermal_energy(&self) -> f64 {
        self.0.thermal_energy()
    }

    fn evaluate(&self, frames: &[f64], energies: &mut [f64], mut forces: Option<&mut [f64]>) {
        self.0.evaluate(frames, energies, forces.as_deref_mut());
        self.1(energies, forces.unwrap_or_default());
    }
}

#[test]
fn energies_and_forces_match_openmm() {
    let cases = cases();
    assert!(cases.iter().filter(|case| case.wall_energy > 0.0).count() >= 3);
    for case in cases {
        let system = named(&case.system);
        let (energy, forces) = evaluate(&system, &case.positions);
        assert_relative_eq!(energy, case.energy, epsilon = 1e-9, max_relative = 1e-12);
        assert_relative_eq!(forces[..], case.forces[..], epsilon = 1e-7, max_relative = 1e-11);
        let (unwalled, _) = evaluate(&Molecules { wall: None, ..system }, &case.positions);
        assert_relative_eq!(energy - unwalled, case.wall_energy, epsilon = 1e-9);
    }
}

#[test]
fn forces_match_finite_differences() {
    let frames = cases().into_iter().map(|case| case.positions).chain([0.05, 0.079, 0.081].map(close_dimer));
    for frame in frames {
        let system = water(frame.len() / 9);
        for (index, force) in evaluate(&system, &frame).1.into_iter().enumerate() {
            let moved = |step: f64| {
                let mut frame = frame.clone();
                frame[index] += step;
                evaluate(&system, &frame).0
            };
            assert_relative_eq!(
                force,
                (moved(-1e-6) - moved(1e-6)) / 2e-6,
                epsilon = 1e-4,
                max_relative = 1e-7
            );
        }
    }
}

#[test]
fn the_floor_caps_the_coulomb_term() {
    let floored = water(2);
    let mut terms = floored.force_field.terms().clone();
    terms.coulomb_floor = 0.0;
    let bare = Molecules { force_field: terms.try_into().unwrap(), ..water(2) };
    let gap =
        |distance| evaluate(&floored, &close_dimer(distance)).0 - evaluate(&bare, &close_dimer(distance)).0;
    let expected = 138.935_457_644_381_98 * 0.834 * 0.417 * (1.0 / 0.05 - 1.0 / 0.08);
    assert_relative_eq!(gap(0.05), expected, epsilon = 1e-9);
    assert_eq!(gap(0.081), 0.0);

    let straight = [0.0, 0.0, 0.0, 0.1, 0.0, 0.0, -0.1, 0.0, 0.0];
    for frame in [&close_dimer(0.0)[..], &straight, &[0.0; 9]] {
        let (energy, forces) = evaluate(&water(frame.len() / 9), frame);
        assert!(energy > 0.0 && energy.is_finite() && forces.iter().all(|force| force.is_finite()));
    }
}

#[test]
fn symmetries_keep_the_energy() {
    let turn = Rotation3::from_euler_angles(0.3, -1.1, 2.0);
    for Case { system, positions, .. } in cases() {
        let system = named(&system);
        let reflect_turn_and_shift = |atom: &[f64]| -> [f64; 3] {
            (turn * -Vector3::from_column_slice(atom) + Vector3::new(1.0, -2.0, 0.5)).into()
        };
        let moved: Vec<f64> = positions.chunks(3).flat_map(reflect_turn_and_shift).collect();
        let mut relabelled = positions.clone();
        relabelled[3..9].rotate_left(3);
        relabelled.rotate_left(9);
        for frame in [moved, relabelled] {
            assert_relative_eq!(
                evaluate(&system, &frame).0,
                evaluate(&system, &positions).0,
                max_relative = 1e-11
            );
        }
    }
}

#[test]
fn a_frame_ignores_its_place_and_its_neighbours() {
    let system = water(3);
    let frames: Vec<_> = cases().into_iter().filter(|case| case.system == "water-3").collect();
    for count in [0, 1, 7, 8, 9, 27] {
        let mut batch: Vec<f64> =
            frames.iter().cycle().take(count).flat_map(|case| case.positions.clone()).collect();
        for frame in (1..count).step_by(3) {
            batch[27 * frame + frame] = [f64::NAN, f64::INFINITY][frame % 2];
        }
        let (mut energies, mut forces) = (vec![0.0; count], vec![0.0; batch.len()]);
        let mut without_forces = energies.clone();
        system.evaluate(&batch, &mut energies, Some(&mut forces));
        system.evaluate(&batch, &mut without_forces, None);
        for (index, (frame, forces)) in batch.chunks(27).zip(forces.chunks(27)).enumerate() {
            if index % 3 == 1 {
                assert!(!energies[index].is_finite());
            } else {
                assert_eq!((energies[index], forces.to_vec()), evaluate(&system, frame));
                assert_eq!(energies[index], without_forces[index]);
            }
        }
    }
}

#[test]
fn builtin_names_and_temperatures_are_checked() {
    for molecules in 1..=21 {
        let system = water(molecules);
        system.validate().unwrap();
        let energy = evaluate(&system, &system.start()).0;
        assert!(energy < 25.0 * molecules as f64, "water-{molecules} starts with a clash: {energy} kJ/mol");
    }
    for name in ["water-0", "water-22", "water", "water-03", "water--1", "argon", ""] {
        assert!(System::builtin(name).unwrap_err().to_string().contains("water-1 to water-21"));
    }
    assert_relative_eq!(
        System::Molecules(water(1)).at(Some(300.0)).unwrap().target().unwrap().thermal_energy(),
        2.494_338_785_445_972
    );
    for kelvin in [0.0, -5.0, f64::NAN, f64::INFINITY] {
        assert!(System::Molecules(water(1)).at(Some(kelvin)).unwrap_err().to_string().contains("above 0 K"));
    }
}

#[test]
fn stored_systems_round_trip_and_are_checked() {
    let stored = serde_json::to_value(water(2)).unwrap();
    assert_eq!(serde_json::from_str::<Molecules>(&stored.to_string()).unwrap(), water(2));
    for (place, value, words) in [
        ("/force_field/bonds/1/atoms/1", json!(6), "bond 1"),
        ("/force_field/angles/0/atoms/2", json!(1), "angle 0"),
        ("/force_field/angles/1/angle", json!(104.52), "radians"),
        ("/force_field/particles/3/epsilon", json!(-1.0), "particle 3"),
        ("/force_field/particles", json!([]), "2 to 64 particles"),
        ("/wall/atoms/0", json!(9), "wall"),
        ("/wall", json!({"atoms": [0], "radious": 1.0}), "unknown field"),
        ("/elements", json!(["O"]), "6 elements"),
        ("/positions", json!([]), "6 positions"),
        ("/positions/0/0", json!(1e300), "finite energy"),
    ] {
        let mut damaged = stored.clone();
        *damaged.pointer_mut(place).unwrap() = value;
        let message = match serde_json::from_value::<Molecules>(damaged) {
            Ok(system) => system.validate().unwrap_err().to_string(),
            Err(error) => error.to_string(),
        };
        assert!(message.contains(words), "{place}: {message}");
    }
}

#[test]
fn classes_follow_bonds_and_parameters() {
    let (monomer, dimer) = (water(1).classes(), water(2).classes());
    assert_eq!((monomer.atom_count, monomer.edge_count, dimer.atom_count, dimer.edge_count), (2, 3, 2, 7));
    assert_eq!(monomer.edges, [0, 0, 0, 1, 0, 2, 1, 2, 0]);
    assert_eq!(dimer.atoms, [0, 1, 1, 0, 1, 1]);
    assert_eq!(dimer.edges[..12], [0, 0, 0, 3, 4, 4, 1, 0, 2, 5, 6, 6]);

    // One longer bond sets its hydrogen apart, and through the oxygen the other hydrogen too.
    let mut terms = water(3).force_field.terms().clone();
    terms.bonds[0].length = 0.1;
    let uneven = Molecules { force_field: terms.try_into().unwrap(), ..water(3) };
    assert_eq!(uneven.classes().atoms, [0, 1, 2, 3, 4, 4, 3, 4, 4]);
}

/// The references are from quadrature.
#[test]
fn hmc_matches_the_monomer_and_would_see_a_bias() {
    let system = water(1);
    let draws = run(&system, &system.start(), 50_000);
    assert!(z_score(draws.mean_energy, 2.493_990, 0.0) < Z_BOUND);
    assert!(z_score(draws.mean_squared_norm, 0.013_769_65, 0.0) < Z_BOUND);
    assert!(draws.r_hat < 1.01 && draws.ess > 40_000.0, "R-hat {}, ESS {}", draws.r_hat, draws.ess);

    // An orientation-dependent observable that the tuning never saw.
    let log_norms: Vec<f64> =
        draws.frames.chunks(9).map(|x| x.iter().map(|x| x.abs()).sum::<f64>().ln()).collect();
    let Mixing { ess, variance, .. } =
        Mixing::of(&log_norms[..50_000 / draws.chains * draws.chains], draws.chains);
    let mean = Estimate { value: log_norms.iter().sum::<f64>() / 50_000.0, stderr: (variance / ess).sqrt() };
    assert!(z_score(mean, -1.2289, 5e-5) < Z_BOUND && ess > 35_000.0, "{mean:?}, ESS {ess}");

    let warmer = Molecules { temperature: 208.0, ..system };
    assert!(z_score(run(&warmer, &warmer.start(), 50_000).mean_energy, 2.493_990, 0.0) > Z_BOUND);
}

/// The references are from annealed importance sampling.
#[test]
fn hmc_matches_the_trimer() {
    let system = water(3);
    let draws = run(&system, &system.start(), 20_000);
    assert!(z_score(draws.mean_energy, -55.18, 0.025) < Z_BOUND);
    assert!(z_score(draws.mean_squared_norm, 0.3155, 0.0003) < Z_BOUND);
    assert!(draws.r_hat < 1.01 && draws.ess > 15_000.0, "R-hat {}, ESS {}", draws.r_hat, draws.ess);
}

/// The barrier between the two modes is 22 kT, and the chains start in the heavier.
#[test]
fn replicas_carry_chains_over_a_barrier() {
    let system = System::builtin("gmm-2-3d").unwrap();
    let draws = run(system.target().unwrap(), &system.start().unwrap(), 4000);
    assert!(draws.replicas > 0 && draws.r_hat < 1.02 && draws.ess > 2000.0, "{} {}", draws.r_hat, draws.ess);
    assert!(z_score(draws.mean_squared_norm, 3.0 * 2.15, 0.0) < Z_BOUND, "{:?}", draws.mean_squared_norm);
    assert_eq!(run(&water(1), &water(1).start(), 100).replicas, 0);
}

#[test]
fn the_acceptance_test_corrects_wrong_forces() {
    let weak =
        Altered(water(1), |_: &mut [f64], forces: &mut [f64]| forces.iter_mut().for_each(|f| *f *= 0.93));
    assert!(z_score(run(&weak, &water(1).start(), 20_000).mean_energy, 2.493_990, 0.0) < Z_BOUND);
}

#[test]
fn hmc_depends_on_the_seed_alone() {
    let system = water(1);
    let on = |threads, target: &dyn Target| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| run(target, &system.start(), 1001))
    };
    let draws = on(1, &system);
    assert_eq!(draws, on(3, &system));
    assert_eq!(draws, on(2, &Altered(water(1), |_: &mut [f64], _: &mut [f64]| ())));
    let other =
        hmc::run(&system, &system.start(), Settings { samples: 1001, seed: 8 }, &Journal::silent()).unwrap();
    assert_ne!(draws.frames[0], other.frames[0]);
}

struct Count(AtomicUsize);

impl Progress for Count {
    fn advance(&self, units: u64) {
        self.0.fetch_add(units as usize, Ordering::Relaxed);
    }
}

#[test]
fn small_requests_give_centred_frames_with_their_energies() {
    let system = water(2);
    let start: Vec<f64> = system.start().iter().map(|x| x + 5.0).collect();
    for samples in [1, 10] {
        let finished = Count(AtomicUsize::new(0));
        let draws =
            hmc::run(&system, &start, Settings { samples, seed: 0 }, &Journal::unkept(&finished)).unwrap();
        assert_eq!(
            (finished.0.into_inner(), draws.energies.len(), draws.frames.len()),
            (samples, samples, 18 * samples)
        );
        assert!(draws.r_hat < 1.1 && draws.ess <= samples as f64 && draws.mean_energy.stderr > 0.0);
        for (frame, &energy) in draws.frames.chunks(18).zip(&draws.energies) {
            assert_relative_eq!(evaluate(&system, frame).0, energy, epsilon = 1e-9);
            assert!(frame.iter().step_by(3).sum::<f64>().abs() < 1e-14);
        }
    }
}

#[test]
fn hmc_refuses_what_it_cannot_do() {
    let (system, start) = (water(1), water(1).start());
    let broken = Altered(water(1), |_: &mut [f64], forces: &mut [f64]| forces.fill(f64::NAN));
    let requests: [(&dyn Target, &[f64], usize, &str); 5] = [
        (&system, &start, 0, "expected 1 to"),
        (&system, &start, usize::MAX, "expected 1 to"),
        (&system, &start[1..], 10, "9 coordinates"),
        (&system, &[f64::NAN; 9], 10, "finite energy"),
        (&broken, &start, 10, "forces"),
    ];
    for (target, start, samples, words) in requests {
        let message = hmc::run(target, start, Settings { samples, seed: 0 }, &Journal::silent())
            .unwrap_err()
            .to_string();
        assert!(message.contains(words), "{message}");
    }
}
