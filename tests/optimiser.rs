//! The optimiser's rates, against PyTorch and against their definitions.

use approx::assert_relative_eq;
use boltzjump::internals::autograd::{Algorithm, Course, Optimiser, OptimiserSettings, Schedule};
use boltzjump::internals::backend::{Backend, Block, cpu::Cpu};
use nalgebra::DMatrix;

/// The weights and their average after descending `Σ x⁴/4` from `(1, −2)`.
fn descend(algorithm: Algorithm, steps: u64, ema: f64) -> [Vec<f32>; 2] {
    let cpu = Cpu::default();
    let settings = OptimiserSettings {
        algorithm,
        learning_rate: 0.05,
        schedule: Schedule::Constant,
        warmup: 0.0,
        betas: [0.9, 0.99],
        weight_decay: 0.0,
        clip: 4.0,
        ema,
    };
    let mut optimiser = Optimiser::new(&cpu, &[1.0, -2.0], settings, steps);
    for _ in 0..steps {
        let gradient: Vec<f32> =
            cpu.download(&optimiser.state.parameters).unwrap().iter().map(|x| x.powi(3)).collect();
        optimiser.step(&cpu, &cpu.upload(1, 2, &gradient), &mut cpu.sums(1)).unwrap();
    }
    [&optimiser.state.parameters, &optimiser.state.average].map(|tensor| cpu.download(tensor).unwrap())
}

/// The figures are from `torch.optim` with `clip_grad_norm_`, in f64.
#[test]
fn twenty_steps_match_pytorch() {
    for (algorithm, expected) in
        [(Algorithm::Adam, [0.195_248_42, -1.049_557]), (Algorithm::RAdam, [0.712_829_3, -0.965_985_3])]
    {
        assert_relative_eq!(descend(algorithm, 20, 0.5)[0][..], expected[..], max_relative = 1e-4);
    }
}

#[test]
fn the_average_decays_at_its_rate() {
    let ([_, before], [weights, after]) =
        (descend(Algorithm::Adam, 40, 0.75), descend(Algorithm::Adam, 41, 0.75));
    assert!((weights[1] - after[1]).abs() > 0.01);
    assert_relative_eq!(after[1], 0.75 * before[1] + 0.25 * weights[1], max_relative = 1e-5);
}

#[test]
fn schedules_warm_up_and_decay() {
    for (schedule, at_a_third) in
        [(Schedule::Constant, 1.0), (Schedule::Linear, 2.0 / 3.0), (Schedule::Cosine, 0.75)]
    {
        let settings = OptimiserSettings { learning_rate: 1.0, schedule, warmup: 0.1, ..Default::default() };
        assert_relative_eq!(
            [4, 10, 40].map(|done| settings.rate(done, 100))[..],
            [0.5, 1.0, at_a_third][..],
            epsilon = 1e-12
        );
    }
}

/// `½·|A·W·B − C|²` after 400 steps, where `A` and `B` mix all rows and columns and are badly conditioned.
fn least_squares(algorithm: Algorithm) -> f32 {
    let mixing = |size: usize| {
        let turn = DMatrix::from_fn(size, size, |i, j| ((1 + i * i + 7 * j + i * j) as f32).sin()).qr().q();
        DMatrix::from_fn(size, size, |i, j| 0.1_f32.powf(2.0 * i as f32 / size as f32) * turn[(i, j)])
    };
    let (cpu, a, b) = (Cpu::default(), mixing(6), mixing(16).transpose());
    let best = DMatrix::from_fn(6, 16, |i, j| ((3 * i + j * j) as f32).cos());
    let settings =
        OptimiserSettings { algorithm, learning_rate: 0.05, weight_decay: 0.0, ..Default::default() };
    let start = (&Course::new(&[0.0; 96]), &[Block { offset: 0, rows: 6, cols: 16 }][..]);
    let (mut optimiser, mut loss) = (Optimiser::resume(&cpu, start, settings, 400), 0.0);
    for _ in 0..400 {
        let weights = DMatrix::from_row_slice(6, 16, &cpu.download(&optimiser.state.parameters).unwrap());
        let residual = &a * (weights - &best) * &b;
        loss = 0.5 * residual.norm_squared();
        let by_rows = &b * residual.transpose() * &a;
        optimiser.step(&cpu, &cpu.upload(1, 96, by_rows.as_slice()), &mut cpu.sums(1)).unwrap();
    }
    loss
}

#[test]
fn soap_undoes_correlations_that_slow_adam_down() {
    let [adam, soap] = [Algorithm::Adam, Algorithm::Soap].map(least_squares);
    assert!(soap < 0.01 * adam, "{soap} against {adam}");
}
