//! What the peers need: a subject's model file, and the engine's results on a few inputs in full precision.

use crate::meter::folder;
use crate::networks::TIMES;
use crate::subject::SEED;
use boltzjump::autograd::{Tape, Value};
use boltzjump::backend::{Backend, Distance, Noise, Precision, Scale, cpu::Cpu};
use boltzjump::model::{Model, Route};
use boltzjump::sample::{Jacobian, Sampler, Test};
use boltzjump::train::Tally;
use safetensors::tensor::{Dtype, TensorView};

const SAMPLES: usize = 3;
/// Each training sample's noise level.
const ANGLES: [f64; SAMPLES] = [0.02, 0.4, 1.3];

/// Writes `NAME.safetensors` and `NAME-results.safetensors`.
pub fn save(name: &str, model: &Model, route: &Route) {
    let (cpu, space) = (&Cpu::default(), model.space());
    let network = model.network(cpu, route.network, Precision::Full).unwrap();
    let [noise, target] =
        [0, 1].map(|draw| Value::from(cpu.normal(Noise { seed: SEED, draw, first: 0 }, SAMPLES, space)));

    let times = model.scaling.conditioning(cpu, &[TIMES]);
    let field = network.frozen().at(&mut Tape::new(cpu), &noise, &times);

    let times = model.scaling.conditioning(cpu, &ANGLES.map(|angle| (angle, angle)));
    let (mut tape, loss) = (Tape::new(cpu), &mut cpu.sums(1));
    let mut tally = Tally { loss, gradient: cpu.zeros(1, network.design.layout().parameters()) };
    let estimate = network.trainable().at(&mut tape, &noise, &times);
    let weight = Scale::Constant(1.0 / (SAMPLES * space.freedoms()) as f32);
    tally.add(tape, &estimate, &[(&target, weight)], Distance::Squared);

    // These start from `noise` too.
    let drawn =
        Jacobian::new(cpu, model, route, Test::Shortcut).unwrap().propose(SEED, 0..SAMPLES as u64).unwrap();
    let log_factors: Vec<f32> = drawn.log_factors.iter().map(|&x| x as f32).collect();

    let frames = [
        ("noise", &noise.buffer[..]),
        ("target", &target.buffer),
        ("field", &field.buffer),
        ("drawn", &drawn.frames),
    ]
    .map(|(name, values)| (name.to_owned(), vec![SAMPLES, space.atoms, space.dim], values));
    let gradients = network.design.named_blocks().map(|(name, block)| {
        (format!("gradient.{name}"), vec![block.rows, block.cols], &tally.gradient.buffer[block.range()])
    });
    let arrays =
        frames.into_iter().chain(gradients).chain([("log_factors".into(), vec![SAMPLES], &log_factors[..])]);
    let views = arrays.map(|(name, shape, values)| {
        (name, TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(values)).unwrap())
    });
    let settings = serde_json::json!({ "route": route, "times": TIMES, "angles": ANGLES });
    let metadata = [("settings".to_owned(), settings.to_string())].into();
    safetensors::serialize_to_file(
        views,
        Some(metadata),
        &folder().join(format!("{name}-results.safetensors")),
    )
    .unwrap();
    boltzjump::io::replace(&folder().join(format!("{name}.safetensors")), |file| model.write(file)).unwrap();
}
