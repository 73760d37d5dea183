//! Each loss and its gradient against PyTorch, and the models' boundary conditions.

use boltzjump::internals::autograd::Tape;
use boltzjump::internals::backend::{Backend, Graph, Length, Noise, Precision, cpu::Cpu};
use boltzjump::internals::job::LossSettings;
use boltzjump::internals::model::flow::Jump;
use boltzjump::internals::model::{BridgeStep, BridgeTimes, Model, Role, Scaling, Trained};
use boltzjump::internals::nets::{Architecture, Design, Kind, Topology};
use boltzjump::internals::target::System;
use boltzjump::internals::train::{Batch, Tally};
use half::f16;
use serde::Deserialize;
use std::collections::BTreeMap;

const STUDENT: usize = 0;
const TEACHER: usize = 1;
const PROBE: usize = 2;

/// Written by `oracles/torch_losses.py`.
#[derive(Deserialize)]
struct Oracle {
    stiffest: f64,
    progress: f64,
    means: Vec<f32>,
    spreads: Vec<f32>,
    bridge: Vec<BridgeStep>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    system: String,
    kind: Kind,
    clean: Vec<Vec<f32>>,
    noise: Vec<Vec<f32>>,
    scores: Vec<Vec<f32>>,
    uniforms: Vec<[f64; 4]>,
    losses: BTreeMap<String, Expected>,
}

#[derive(Deserialize)]
struct Expected {
    value: f64,
    /// The norm of each block's gradient, and its product with the probe.
    blocks: BTreeMap<String, [f64; 2]>,
}

fn oracle() -> Oracle {
    serde_json::from_str(include_str!("data/losses.json")).unwrap()
}

fn pattern(design: &Design, salt: usize) -> Vec<f32> {
    let numbers = design.named_blocks().flat_map(|(name, block)| {
        let first = name.bytes().map(usize::from).sum::<usize>() + 1000 * salt;
        first..first + block.range().len()
    });
    numbers.map(|k| (((k * k * 31 + k * 17) % 127) as f32 - 63.0) / 256.0).collect()
}

/// With the teacher as its denoiser, and the student as its CM.
fn model(oracle: &Oracle, case: &Case) -> Model {
    let system = System::builtin(&case.system).unwrap();
    let lengths =
        oracle.means.iter().zip(&oracle.spreads).map(|(&mean, &spread)| Length { mean, spread }).collect();
    let (classes, space) = (system.classes(), system.space());
    let topology = Topology {
        atom_classes: classes.atoms,
        graph: Graph { space, edge_classes: classes.edges, lengths },
    };
    let mut model = Model::new(system, Scaling { length: 1.0, stiffest: oracle.stiffest }, Some(topology));
    let architecture = Architecture { kind: case.kind, width: 16, layers: 2, attention: false };
    for (role, salt) in [(Role::Denoiser, TEACHER), (Role::Cm, STUDENT)] {
        let parameters =
            pattern(&model.design_of(architecture).unwrap(), salt).into_iter().map(f16::from_f32).collect();
        model.set_network(role, Trained { architecture, route: None, parameters });
    }
    model.bridge.push(BridgeTimes { network: Role::Bctm, steps: oracle.bridge.clone() });
    model
}

#[test]
fn every_loss_and_its_gradient_match_pytorch() {
    let (oracle, backend) = (oracle(), &Cpu::default());
    for case in &oracle.cases {
        let model = model(&oracle, case);
        let student = model.network(backend, Role::Cm, Precision::Full).unwrap();
        let upload = |rows: &[Vec<f32>]| backend.upload(rows.len(), rows[0].len(), &rows.concat());
        let probe = pattern(&student.design, PROBE);
        for (table, expected) in &case.losses {
            let batch = Batch {
                backend,
                scaling: model.scaling,
                clean: upload(&case.clean),
                scores: (!table.starts_with('!')).then(|| upload(&case.scores)),
                noise: upload(&case.noise),
                uniforms: case.uniforms.clone(),
                weight: 1.0 / (case.clean.len() * model.space().freedoms()) as f64,
                progress: oracle.progress,
                key: Noise { seed: 0, draw: 0, first: 0 },
            };
            let loss: LossSettings = toml::from_str(table.trim_start_matches('!')).unwrap();
            let mut tally = Tally { loss: &mut backend.sums(1), gradient: backend.zeros(1, probe.len()) };
            loss.objective(backend, &model).unwrap().add(&student, &batch, &mut tally);

            let place = format!("{table} with an {:?} on {}", case.kind, case.system);
            assert!(
                (tally.loss[0] / expected.value - 1.0).abs() < 1e-4,
                "{place}: {}, expected {}",
                tally.loss[0],
                expected.value
            );
            assert_eq!(student.design.named_blocks().count(), expected.blocks.len());
            for (name, block) in student.design.named_blocks() {
                let gradient = &tally.gradient.buffer[block.range()];
                let dot =
                    |other: &[f32]| gradient.iter().zip(other).map(|(a, b)| f64::from(a * b)).sum::<f64>();
                let (found, expected) =
                    ([dot(gradient).sqrt(), dot(&probe[block.range()])], expected.blocks[name]);
                let agree = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 3e-4 * expected[0]);
                assert!(agree, "{place}, {name}: {found:?}, expected {expected:?}");
            }
        }
    }
}

#[test]
fn models_with_a_boundary_condition_meet_it_for_any_weights() {
    let (oracle, cpu) = (oracle(), &Cpu::default());
    for case in &oracle.cases {
        let model = model(&oracle, case);
        let network = model.network(cpu, Role::Cm, Precision::Full).unwrap();
        let y = cpu.normal(Noise { seed: 1, draw: 0, first: 0 }, 5, model.space()).into();
        let moves = |role, times| {
            let jump = Jump::new(cpu, role, model.scaling, &[times]);
            let landed = jump.apply(&mut Tape::new(cpu), &network.frozen(), &y);
            landed.buffer.iter().zip(y.buffer.iter()).map(|(a, b)| (a - b).abs()).sum::<f32>()
        };
        let least = model.scaling.min_noise().atan();
        for role in [Role::Cm, Role::CmS] {
            assert_eq!(moves(role, (least, least)), 0.0, "{role}");
        }
        for role in [Role::Ctm, Role::Bcm, Role::Bctm, Role::Finished] {
            assert!([0.0, least, 0.4, 1.5].iter().all(|&angle| moves(role, (angle, angle)) == 0.0), "{role}");
        }
        // A CM leaves its boundary smoothly, a CM-S does not, and an ICM has to learn it.
        let near = (1.1 * least, least);
        assert!((1e-5..0.05).contains(&moves(Role::Cm, near)));
        assert!(moves(Role::CmS, near) > 1.0 && moves(Role::Icm, (least, least)) > 1.0);
    }
}
