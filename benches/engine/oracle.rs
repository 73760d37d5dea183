//! What the peers need: a subject's model file, and the engine's results on a few inputs in full precision.

use crate::meter::folder;
use crate::networks::TIMES;
use crate::subject::SEED;
use boltzjump::internals::autograd::{Tape, Value};
use boltzjump::internals::backend::{Backend, Distance, Noise, Precision, Scale, cpu::Cpu};
use boltzjump::internals::job::LossSettings;
use boltzjump::internals::model::{Model, Route};
use boltzjump::internals::nets::Design;
use boltzjump::internals::sample::{Jacobian, Sampler, Test};
use boltzjump::internals::train::{Batch, Data, Levels, Place, Tally};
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
    tally.add(tape, &[([&estimate, &target], weight)], Distance::Squared);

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
    let arrays =
        frames.into_iter().chain([("log_factors".into(), vec![SAMPLES], &log_factors[..])]).collect();
    let settings =
        serde_json::json!({ "network": route.network, "route": route, "times": TIMES, "angles": ANGLES });
    write(name, model, arrays, (&network.design, &tally.gradient.buffer), settings);
}

/// The same for the loss of a one-way model, on the first and coarsest grid.
pub fn save_consistency(name: &str, model: &Model, loss: LossSettings, data: &Data<Cpu>) {
    let (cpu, role) = (&Cpu::default(), loss.role());
    let place = Place { key: Noise { seed: SEED, draw: 0, first: 0 }, step_rows: SAMPLES, progress: 0.0 };
    let (batch, network) =
        (Batch::new(cpu, data, place, SAMPLES), model.network(cpu, role, Precision::Full).unwrap());
    let mut tally =
        Tally { loss: &mut cpu.sums(1), gradient: cpu.zeros(1, network.design.layout().parameters()) };
    loss.objective(cpu, model).unwrap().add(&network, &batch, &mut tally);

    let levels = Levels::new(cpu, role, model, Default::default());
    let grid = levels.grid(&batch);
    let intervals = batch.draw(|[uniform, ..]| grid.levels[grid.pick(uniform) as usize..][..2].to_vec());
    let arrays = [("clean", &batch.clean), ("noise", &batch.noise)]
        .map(|(name, x)| (name.into(), vec![x.rows, x.cols], &x.buffer[..]));
    let settings =
        serde_json::json!({ "network": role, "loss": loss, "intervals": intervals, "least": grid.levels[0] });
    write(name, model, arrays.into(), (&network.design, &tally.gradient.buffer), settings);
}

fn write<'a>(
    name: &str,
    model: &Model,
    mut arrays: Vec<(String, Vec<usize>, &'a [f32])>,
    (design, gradient): (&Design, &'a [f32]),
    settings: serde_json::Value,
) {
    let blocks = design.named_blocks();
    arrays.extend(blocks.map(|(name, block)| {
        (format!("gradient.{name}"), vec![block.rows, block.cols], &gradient[block.range()])
    }));
    let views = arrays.into_iter().map(|(name, shape, values)| {
        (name, TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(values)).unwrap())
    });
    let metadata = [("settings".to_owned(), settings.to_string())].into();
    safetensors::serialize_to_file(
        views,
        Some(metadata),
        &folder().join(format!("{name}-results.safetensors")),
    )
    .unwrap();
    boltzjump::internals::io::replace(&folder().join(format!("{name}.safetensors")), |file| {
        model.write(file)
    })
    .unwrap();
}
