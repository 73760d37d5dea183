//! The networks on the tape: derivatives against finite differences in f64, and symmetries.

mod reference;

use approx::assert_relative_eq;
use boltzjump::internals::autograd::{Tape, Value};
use boltzjump::internals::backend::cpu::Cpu;
use boltzjump::internals::backend::*;
use boltzjump::internals::model::flow::Jump;
use boltzjump::internals::model::{Role, Scaling};
use boltzjump::internals::nets::{Architecture, Design, Kind, Network, Topology};
use boltzjump::internals::target::System;
use nalgebra::{DMatrix, Matrix3, Rotation3, Vector3};
use rand::RngExt;
use reference::{Reference, tensor};

const SCALING: Scaling = Scaling { length: 0.1, stiffest: 0.02 };
const TIMES: [(f64, f64); 2] = [(0.9, 0.4), (0.1, 0.25)];
const STEP: f64 = 1e-5;

fn random(len: usize, seed: u64, size: f64) -> Vec<f64> {
    let mut stream = Noise { seed, draw: 0, first: 0 }.stream(0);
    (0..len).map(|_| f64::from(stream.random_range(-size..size) as f32)).collect()
}

fn egnn(system: &str, layers: usize, attention: bool) -> Design {
    let system = System::builtin(system).unwrap();
    let classes = system.classes();
    let lengths =
        (0..classes.edge_count).map(|c| Length { mean: 1.0 + 0.2 * c as f32, spread: 0.1 }).collect();
    let graph = Graph { space: system.space(), edge_classes: classes.edges, lengths };
    Design::egnn(
        Architecture { kind: Kind::Egnn, width: 16, layers, attention },
        &Topology { atom_classes: classes.atoms, graph },
    )
    .unwrap()
}

fn mlp(system: &str) -> Design {
    Design::mlp(
        Architecture { width: 32, ..Architecture::of(Kind::Mlp) },
        System::builtin(system).unwrap().space(),
    )
    .unwrap()
}

/// The starting weights, disturbed so that none is zero.
fn parameters(design: &Design) -> Vec<f64> {
    let start = design.initial_parameters(1);
    start.iter().zip(random(start.len(), 2, 0.1)).map(|(&x, change)| f64::from(x) + change).collect()
}

fn frames(design: &Design) -> Vec<f64> {
    let space = design.space;
    let mut frames = random(TIMES.len() * space.coordinates(), 3, 1.5);
    space.centre(&mut frames);
    frames
}

fn upload<B: Backend>(backend: &B, rows: usize, values: &[f64]) -> Tensor<B> {
    backend.upload(rows, values.len() / rows, &values.iter().map(|&x| x as f32).collect::<Vec<_>>())
}

fn download<B: Backend>(backend: &B, tensor: &Tensor<B>) -> Vec<f64> {
    backend.download(tensor).unwrap().into_iter().map(f64::from).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn moved(x: &[f64], by: f64, direction: &[f64]) -> Vec<f64> {
    x.iter().zip(direction).map(|(x, d)| x + by * d).collect()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    let size = (dot(expected, expected) / expected.len() as f64).sqrt();
    assert!(size > 1e-3, "nothing to compare");
    for (at, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance * size, "element {at} is {found}, expected {expected}");
    }
}

/// A jump with the weights `first` and then one with the weights `second`, wholly in f64.
fn two_jumps(design: &Design, [first, second]: [&[f64]; 2], y: &[f64]) -> Vec<f64> {
    let jump = Jump::new(&Reference, Role::Bctm, SCALING, &TIMES);
    let apply = |y: Value<Reference>, weights: &[f64]| {
        let network = Network::new(
            &Reference,
            design.clone(),
            &tensor(weights.len(), weights.to_vec()),
            Precision::Full,
        );
        jump.apply(&mut Tape::new(&Reference), &network.frozen(), &y)
    };
    [first, second].into_iter().fold(tensor(y.len() / TIMES.len(), y.to_vec()).into(), apply).buffer.clone()
}

#[test]
fn gradients_pass_through_frozen_weights_and_match_finite_differences() {
    for design in [egnn("water-2", 1, false), egnn("water-2", 3, true), mlp("water-2"), mlp("gmm-2-3d")] {
        let (weights, y, cpu) = (parameters(&design), frames(&design), Cpu::default());
        let upstream = random(y.len(), 4, 1.0);
        let network = Network::new(&cpu, design.clone(), &upload(&cpu, 1, &weights), Precision::Full);
        let (jump, mut tape) = (Jump::new(&cpu, Role::Bctm, SCALING, &TIMES), Tape::new(&cpu));
        let input = tape.track(&upload(&cpu, 2, &y).into());
        let middle = jump.apply(&mut tape, &network.trainable(), &input);
        let output = jump.apply(&mut tape, &network.frozen(), &middle);
        let mut by_weights = cpu.zeros(1, weights.len());
        let gradients = tape.backward([(&output, upload(&cpu, 2, &upstream))], &mut by_weights);
        let (by_weights, by_frames) =
            (download(&cpu, &by_weights), download(&cpu, gradients.of(&input).unwrap()));

        let slope = |at: &dyn Fn(f64) -> Vec<f64>| {
            (dot(&at(STEP), &upstream) - dot(&at(-STEP), &upstream)) / (2.0 * STEP)
        };
        for (name, block) in design.named_blocks() {
            let mut direction = vec![0.0; weights.len()];
            direction[block.range()].copy_from_slice(&random(block.range().len(), 5, 1.0));
            let expected = slope(&|h| two_jumps(&design, [&moved(&weights, h, &direction), &weights], &y));
            let (found, size) = (
                dot(&by_weights, &direction),
                dot(&by_weights[block.range()], &by_weights[block.range()]).sqrt(),
            );
            assert!(
                size > 0.0 && (found - expected).abs() < 1e-3 * size,
                "{name}: {found}, expected {expected}"
            );
        }
        let direction = random(y.len(), 6, 1.0);
        let expected = slope(&|h| two_jumps(&design, [&weights, &weights], &moved(&y, h, &direction)));
        assert_relative_eq!(dot(&by_frames, &direction), expected, max_relative = 1e-3);
    }
}

#[test]
fn a_detached_value_stops_the_gradient() {
    let (design, cpu) = (egnn("water-1", 2, false), Cpu::default());
    let (weights, y) = (parameters(&design), frames(&design));
    let network = Network::new(&cpu, design, &upload(&cpu, 1, &weights), Precision::Full);
    let (jump, mut tape) = (Jump::new(&cpu, Role::Bctm, SCALING, &TIMES), Tape::new(&cpu));
    let middle = jump.apply(&mut tape, &network.trainable(), &upload(&cpu, 2, &y).into());
    let output = tape.combine([(Scale::Constant(2.0), &middle.detached())]);
    let mut gradient = cpu.zeros(1, weights.len());
    tape.backward([(&output, upload(&cpu, 2, &y))], &mut gradient);
    assert!(download(&cpu, &gradient).iter().all(|&x| x == 0.0));
}

#[test]
fn tangents_match_finite_differences() {
    const COUNT: usize = 3;
    let egnns =
        [(1, false), (2, true), (4, false)].map(|(layers, attention)| egnn("water-2", layers, attention));
    for design in egnns.into_iter().chain([mlp("water-2"), mlp("gmm-2-3d")]) {
        let (weights, y, cpu) = (parameters(&design), frames(&design), Cpu::default());
        let directions = random(y.len() * COUNT, 7, 1.0);
        let network = Network::new(&cpu, design.clone(), &upload(&cpu, 1, &weights), Precision::Full);
        let (jump, mut tape) = (Jump::new(&cpu, Role::Bctm, SCALING, &TIMES), Tape::new(&cpu));
        let input = tape.track(&upload(&cpu, 2, &y).into());
        let middle = jump.apply(&mut tape, &network.frozen(), &input);
        let output = jump.apply(&mut tape, &network.frozen(), &middle);
        let found = download(&cpu, &tape.tangents(&input, &upload(&cpu, 2, &directions).into(), &output));
        for t in 0..COUNT {
            let column = |matrix: &[f64]| matrix[t..].iter().step_by(COUNT).copied().collect::<Vec<_>>();
            let [ahead, behind] = [STEP, -STEP]
                .map(|h| two_jumps(&design, [&weights, &weights], &moved(&y, h, &column(&directions))));
            let expected: Vec<f64> = ahead.iter().zip(behind).map(|(a, b)| (a - b) / (2.0 * STEP)).collect();
            assert_close(&column(&found), &expected, 1e-3);
        }
    }
}

#[test]
fn both_bases_give_the_determinant_of_the_full_jacobian() {
    let design = egnn("water-2", 3, false);
    let (weights, y, cpu, space) = (parameters(&design), frames(&design), Cpu::default(), design.space);
    let n = space.coordinates();
    let network = Network::new(&cpu, design, &upload(&cpu, 1, &weights), Precision::Full);
    let (jump, mut tape) = (Jump::new(&cpu, Role::Bctm, SCALING, &[(0.5, 0.45)]), Tape::new(&cpu));
    let from = tape.track(&upload(&cpu, 1, &y[..n]).into());
    let to = jump.apply(&mut tape, &network.frozen(), &from);
    let identity = upload(&cpu, 1, DMatrix::<f64>::identity(n, n).as_slice());
    let jacobian =
        DMatrix::from_row_slice(n, n, &download(&cpu, &tape.tangents(&from, &identity.into(), &to)));
    // The jump shrinks each of the three translations by cos Δ.
    let expected = jacobian.determinant().ln() - 3.0 * 0.05_f64.cos().ln();
    assert!(expected.abs() > 0.01);
    for basis in [Basis::Internal, Basis::Centred] {
        let tangents = &tape.tangents(&from, &cpu.tangent_basis(&from, space, basis).into(), &to);
        let mut sums = cpu.sums(1);
        cpu.add_log_det(&mut sums, LinearisedMap { space, basis, from: &from, to: &to, tangents });
        assert_relative_eq!(sums[0], expected, epsilon = 2e-5);
    }
}

fn field(design: &Design, y: &[f64]) -> Vec<f64> {
    let cpu = Cpu::default();
    let network = Network::new(&cpu, design.clone(), &upload(&cpu, 1, &parameters(design)), Precision::Full);
    let times = SCALING.conditioning(&cpu, &TIMES);
    download(&cpu, &network.frozen().at(&mut Tape::new(&cpu), &upload(&cpu, 2, y).into(), &times))
}

#[test]
fn the_field_turns_and_reflects_with_the_frame_and_ignores_translations() {
    let design = egnn("water-3", 3, true);
    let y = frames(&design);
    let rotation = Rotation3::from_euler_angles(0.3, -1.1, 2.0).into_inner();
    for matrix in [rotation, Matrix3::from_diagonal(&Vector3::new(1.0, -1.0, 1.0)) * rotation] {
        let mapped = |x: &[f64], shift: Vector3<f64>| -> Vec<f64> {
            x.chunks(3)
                .flat_map(|atom| <[f64; 3]>::from(matrix * Vector3::from_column_slice(atom) + shift))
                .collect()
        };
        assert_close(
            &field(&design, &mapped(&y, Vector3::new(0.5, -2.0, 1.0))),
            &mapped(&field(&design, &y), Vector3::zeros()),
            2e-4,
        );
    }
}

#[test]
fn the_field_has_the_systems_permutations_and_no_others() {
    let design = egnn("water-3", 3, false);
    let y = frames(&design);
    let error = |order: [usize; 9]| {
        let permuted = |x: &[f64]| -> Vec<f64> {
            x.chunks(27)
                .flat_map(|frame| order.iter().flat_map(|atom| &frame[3 * atom..][..3]))
                .copied()
                .collect()
        };
        let difference = moved(&field(&design, &permuted(&y)), -1.0, &permuted(&field(&design, &y)));
        dot(&difference, &difference).sqrt()
    };
    assert!(error([0, 2, 1, 3, 4, 5, 6, 7, 8]) < 1e-4, "the hydrogens of one molecule");
    assert!(error([6, 7, 8, 0, 1, 2, 3, 5, 4]) < 1e-4, "whole molecules");
    assert!(error([0, 1, 4, 3, 2, 5, 6, 7, 8]) > 1e-2, "hydrogens of different molecules");
}

#[test]
fn coincident_atoms_have_finite_gradients() {
    let (design, cpu) = (egnn("water-2", 2, false), Cpu::default());
    let (weights, n) = (parameters(&design), design.space.coordinates());
    let network = Network::new(&cpu, design, &upload(&cpu, 1, &weights), Precision::Full);
    let (jump, mut tape) = (Jump::new(&cpu, Role::Bctm, SCALING, &TIMES), Tape::new(&cpu));
    let input = tape.track(&cpu.zeros(2, n).into());
    let output = jump.apply(&mut tape, &network.trainable(), &input);
    let mut by_weights = cpu.zeros(1, weights.len());
    let gradients = tape.backward([(&output, upload(&cpu, 2, &random(2 * n, 8, 1.0)))], &mut by_weights);
    assert!(
        [&by_weights, gradients.of(&input).unwrap()]
            .iter()
            .flat_map(|x| download(&cpu, x))
            .all(f64::is_finite)
    );
}
