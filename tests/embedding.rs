//! The public Rust interface.

mod program;

use boltzjump::{
    Accumulator, Callbacks, Error, Fit, Method, Model, Options, Resources, Sampler, Source, System, Target,
    TargetError, Update, Wall, fit,
};
use program::Scratch;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use std::ops::ControlFlow;
use std::thread::{self, ThreadId};

/// `½·stiffness·|x|²` for a point, and that about their mean position for atoms. It must stay on one thread.
struct Harmonic {
    stiffness: f64,
    system: System,
    thread: ThreadId,
}

impl Harmonic {
    fn new(stiffness: f64, system: &System) -> Self {
        Self { stiffness, system: system.clone(), thread: thread::current().id() }
    }
}

impl Target for Harmonic {
    fn evaluate(
        &mut self,
        frames: &[f64],
        energies: &mut [f64],
        mut forces: Option<&mut [f64]>,
    ) -> Result<(), TargetError> {
        assert_eq!(thread::current().id(), self.thread);
        let (System { atoms, dimensions, .. }, n) = (&self.system, self.system.coordinates());
        for (row, frame) in frames.chunks(n).enumerate() {
            let mean = |axis| frame.iter().skip(axis).step_by(*dimensions).sum::<f64>() / *atoms as f64;
            let offset = |at: usize| frame[at] - if *atoms > 1 { mean(at % dimensions) } else { 0.0 };
            energies[row] = (0..n).map(|at| 0.5 * self.stiffness * offset(at).powi(2)).sum();
            forces
                .iter_mut()
                .for_each(|forces| (0..n).for_each(|at| forces[row * n + at] = -self.stiffness * offset(at)));
        }
        Ok(())
    }
}

/// Any closure as an energy.
struct Function<F>(F);

impl<F: FnMut(&[f64]) -> Result<f64, TargetError>> Target for Function<F> {
    fn evaluate(
        &mut self,
        frames: &[f64],
        energies: &mut [f64],
        _: Option<&mut [f64]>,
    ) -> Result<(), TargetError> {
        let frames = frames.chunks(frames.len() / energies.len());
        energies
            .iter_mut()
            .zip(frames)
            .try_for_each(|(energy, frame)| self.0(frame).map(|found| *energy = found))
    }
}

fn sampler(name: &str, method: Method, threads: usize) -> Sampler {
    let resources = Resources { device: "cpu".parse().unwrap(), threads };
    let steps = (method == Method::Ddpm).then_some(9);
    Sampler::new(&Model::open(name).unwrap(), Options { resources, method, steps, precision: None }).unwrap()
}

#[test]
fn any_range_on_any_threads_has_the_bits_of_the_command_line() {
    for (name, method, count) in [
        ("water-1", Method::Jacobian, 5000),
        ("water-3", Method::Jacobian, 100),
        ("water-1", Method::Bridge, 500),
        ("gmm-2-3d", Method::Ddpm, 5000),
        ("gmm-2", Method::Jacobian, 500),
    ] {
        let (scratch, steps) = (Scratch::new(), if method == Method::Ddpm { " --steps 9" } else { "" });
        scratch
            .run(&format!(
                "sample {name} --method {method}{steps} --samples {count} --seed 3 --device cpu --out run"
            ))
            .finishes();
        for threads in [1, 3] {
            let sampler = sampler(name, method, threads);
            let parts = [0..1, 1..8, 8..8, 8..count]
                .map(|indices| sampler.sample(3, indices, Callbacks::default()).unwrap());
            let positions = parts.iter().flat_map(|part| &part.positions).map(|&x| x as f32);
            assert!(positions.eq(scratch.array::<f32>("run/positions.npy")));
            assert!(
                parts
                    .iter()
                    .flat_map(|part| part.log_weights.clone())
                    .eq(scratch.array::<f64>("run/log_weights.npy"))
            );
            assert_eq!(parts[0].bias_bound, scratch.summary("run")["bias_bound"].as_f64());
        }
    }
}

#[test]
fn samples_taken_a_few_at_a_time_are_the_same() {
    let sampler = sampler("water-1", Method::Jacobian, 2);
    let draw = |seed, indices| sampler.sample(seed, indices, Callbacks::default()).unwrap().positions;
    let (whole, mut random, mut first) =
        ([draw(0, 0..2000), draw(1, 0..2000)], Xoshiro256PlusPlus::seed_from_u64(0), 0);
    for call in 0..600 {
        let (seed, count) = (call / 150 % 2, random.random_range(1..4));
        first = if random.random_bool(0.03) { random.random_range(0..200) } else { first };
        assert_eq!(
            draw(seed as u64, first..first + count),
            whole[seed][9 * first as usize..][..9 * count as usize]
        );
        first += count;
    }
    (u64::MAX - 4..u64::MAX).for_each(|last| assert_eq!(draw(0, last..last + 1).len(), 9));
}

#[test]
fn the_engine_adds_the_wall_to_a_callers_energy() {
    use boltzjump::internals::{job::open_model, target};
    let (scratch, mut model) = (Scratch::new(), open_model("water-3".as_ref()).unwrap());
    let target::System::Molecules(molecules) = &mut model.system else { unreachable!() };
    // The shipped model's samples hardly ever reach its own wall.
    molecules.wall.as_mut().unwrap().radius = 0.16;
    let physical = target::Molecules { wall: None, ..molecules.clone() };
    model.save(&scratch.path("tight")).unwrap();
    let sampler = sampler(scratch.path("tight").to_str().unwrap(), Method::Jacobian, 2);
    let energy = |frame: &[f64]| target::energies(&physical, frame)[0];
    let built_in = sampler.sample(0, 0..20, Callbacks::default()).unwrap();
    let own = sampler.sample(0, 0..20, &mut Function(|frame: &[f64]| Ok(energy(frame)))).unwrap();
    let terms = sampler.propose(0, 0..20, Callbacks::default()).unwrap().log_terms;
    assert!(own.energies[0] > energy(&own.positions[..27]) + 0.01);
    for (row, frame) in own.positions.chunks(27).enumerate() {
        let by_hand = terms[row] - energy(frame) / sampler.model().system().thermal_energy;
        assert!(
            [own.log_weights[row], by_hand]
                .iter()
                .all(|found| (found - built_in.log_weights[row]).abs() < 1e-10)
        );
    }
}

#[test]
fn a_bias_bound_is_never_carried_over_to_another_energy() {
    let bound = |method| {
        sampler("water-1", method, 1).sample(0, 0..1, &mut Function(|_: &[f64]| Ok(0.0))).unwrap().bias_bound
    };
    assert_eq!([Method::Jacobian, Method::Bridge].map(bound), [None, Some(0.0)]);
}

#[test]
fn a_callback_may_fail_panic_or_call_the_sampler() {
    let sampler = sampler("water-1", Method::Jacobian, 2);
    let failure = sampler.sample(0, 0..9000, &mut Function(|_: &[f64]| Err(std::fmt::Error.into())));
    assert!(matches!(failure, Err(Error::Callback(cause)) if cause.is::<std::fmt::Error>()));
    thread::scope(|scope| {
        let panicking =
            scope.spawn(|| sampler.sample(0, 0..9000, &mut Function(|_: &[f64]| panic!("on purpose"))));
        assert!(panicking.join().is_err());
    });
    let mut nested = Function(|_: &[f64]| Ok(sampler.sample(0, 0..100, Callbacks::default())?.energies[0]));
    let energies = sampler.sample(0, 0..100, &mut nested).unwrap().energies;
    assert!(energies.iter().all(|energy| energy.is_finite() && *energy == energies[0]));
}

#[test]
fn a_fit_to_an_energy_alone_gives_its_partition_function() {
    let mut walled = System::new(2, 3, 2.0);
    // With a radius of zero, this wall is one more spring.
    walled.wall = Some(Wall { radius: 0.0, stiffness: 5.0 });
    for (system, stiffness, freedoms) in [(walled, 8.0, 3.0), (System::new(1, 2, 2.0), 3.0, 2.0)] {
        let (start, mut energy) = ([0.3, 0.1, 0.2, -0.4, 0.0, 0.1], Harmonic::new(3.0, &system));
        let source = Source::Start { frame: &start[..system.coordinates()], count: 5000 };
        let fitted =
            fit(&system, source, Fit { minutes: Some(0.03), ..Fit::default() }, &mut energy).unwrap();
        assert_eq!(fitted.model.system(), system);
        let sampler = Sampler::new(&fitted.model, Options::default()).unwrap();
        assert!(
            sampler
                .sample(0, 0..9, Callbacks::default())
                .unwrap_err()
                .to_string()
                .contains("no built-in energy")
        );
        let (samples, mut sums) =
            (sampler.sample(0, 0..20_000, &mut energy).unwrap(), Accumulator::new(1).unwrap());
        sums.add(&samples.log_weights, &samples.energies).unwrap();
        let (estimates, bias) = (sums.estimates(), fitted.bias_bound.unwrap());
        assert!(estimates.ess_fraction > 0.5 && bias < 0.02, "{estimates:?}, {bias}");
        let log_z = 0.5 * freedoms * (std::f64::consts::TAU * 2.0 / stiffness).ln();
        for (found, exact) in [(estimates.log_z, log_z), (estimates.means[0], freedoms)] {
            assert!(
                (found.value - exact).abs() < 4.0 * found.stderr + bias * exact.abs().max(1.0),
                "{found:?}, {exact}"
            );
        }
    }
}

#[test]
fn a_fit_ends_when_it_is_cancelled_or_its_energy_is_faulty() {
    let (system, start) = (System::new(2, 3, 1.0), [0.3, 0.1, 0.2, -0.4, 0.0, 0.1]);
    let (source, settings) =
        (Source::Start { frame: &start, count: 500 }, Fit { minutes: Some(60.0), ..Fit::default() });
    let mut progress = |update: Update| {
        if update.stage.starts_with("training") { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let callbacks =
        Callbacks { energy: Some(&mut Harmonic::new(1.0, &system)), progress: Some(&mut progress) };
    assert!(matches!(fit(&system, source, settings, callbacks), Err(Error::Cancelled)));

    let message = |energy: &mut dyn FnMut(&[f64]) -> Result<f64, TargetError>| {
        fit(&system, source, settings, &mut Function(energy)).unwrap_err().to_string()
    };
    assert!(message(&mut |frame| Ok(frame[0])).contains("when all atoms move together"));
    assert!(message(&mut |_| Ok(f64::NAN)).contains("NaN"));
    assert!(message(&mut |_| Err("out of licences".into())).contains("out of licences"));
    let mut calls = 0..1000;
    assert!(
        message(&mut |_| calls.next().map(|_| 0.0).ok_or("too many calls".into())).contains("too many calls")
    );
}
