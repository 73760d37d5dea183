//! Whole training steps of the consistency losses: on water as in `recipes/`, and on a toy set with an MLP.

use crate::meter::{Meter, Work};
use crate::oracle;
use crate::subject::{SEED, random_weights};
use boltzjump::internals::autograd::OptimiserSettings;
use boltzjump::internals::backend::{Backend, Mode, Peak, cpu::Cpu};
use boltzjump::internals::io::Journal;
use boltzjump::internals::job::{LossSettings, Recipe, draw_frames, open_model};
use boltzjump::internals::model::{Model, Role};
use boltzjump::internals::nets::{Architecture, Design, Kind};
use boltzjump::internals::target::System;
use boltzjump::internals::team::ALONE;
use boltzjump::internals::train::{Data, Objective, Snapshot, Trainer};
use std::time::Instant;

const FRAMES: usize = 20_000;
const TOY_BATCH: usize = 512;
/// The default, and two more.
const TOY_WIDTHS: [usize; 3] = [64, 128, 256];
const WATER_RECIPES: [(&str, &str); 4] = [
    ("ct", include_str!("../../recipes/water-1/ct.toml")),
    ("icm", include_str!("../../recipes/water-1/icm.toml")),
    ("bcm", include_str!("../../recipes/water-1/bcm.toml")),
    ("bctm", include_str!("../../recipes/water-1/bctm.toml")),
];

pub fn run<B: Peak>(meter: &mut Meter<B>) {
    let backend = meter.backend;
    for (kind, recipe) in WATER_RECIPES {
        meter.time(kind, "water-1", || {
            let (recipe, model): (Recipe, _) =
                (toml::from_str(recipe).unwrap(), open_model("water-1".as_ref()).unwrap());
            let frames = draw_frames(&model.system, FRAMES, SEED, &Journal::silent()).unwrap().frames;
            let design =
                model.design_of(recipe.network.unwrap().architecture(Architecture::of(Kind::Egnn))).unwrap();
            let (data, start) =
                (Data::new(backend, &model, &frames, true).unwrap(), random_weights(&design).widened());
            steps(
                backend,
                data,
                recipe.loss.objective(backend, &model).unwrap(),
                (design, start),
                recipe.batch,
            )
        });
    }
    for (kind, width) in ["icm", "ct"].into_iter().flat_map(|kind| TOY_WIDTHS.map(|width| (kind, width))) {
        let loss: LossSettings = toml::from_str(&format!("kind = '{kind}'")).unwrap();
        let name = &format!("{}-{width}", loss.role());
        meter.time(&format!("consistency-{TOY_BATCH}"), name, || toy(backend, name, loss, width));
    }
}

fn toy<'a, B: Backend>(backend: &'a B, name: &str, loss: LossSettings, width: usize) -> Work<'a> {
    let system = System::builtin("moons").unwrap();
    let frames = draw_frames(&system, FRAMES, SEED, &Journal::silent()).unwrap().frames;
    let mut model = Model::untrained(system, &frames).unwrap();
    let design = model.design_of(Architecture { width, ..Architecture::of(Kind::Mlp) }).unwrap();
    let trained = random_weights(&design);
    let start = trained.widened();
    model.set_network(loss.role(), trained);
    oracle::save_consistency(
        name,
        &model,
        loss,
        &Data::new(&Cpu::default(), &model, &frames, false).unwrap(),
    );

    // A target and an estimate. An ICM has another of each, at one time for all samples.
    let (forward, training) = (design.flops(Mode::Forward), design.flops(Mode::Training));
    let with_times = forward + (training - 3.0 * forward) / 2.0;
    let flops = with_times + training + if loss.role() == Role::Icm { 4.0 * forward } else { 0.0 };
    let (data, objective) =
        (Data::new(backend, &model, &frames, false).unwrap(), loss.objective(backend, &model).unwrap());
    Work { flops: Some(flops), ..steps(backend, data, objective, (design, start), TOY_BATCH) }
}

/// Each draws a batch and its noise, and takes the loss, its gradient, clipping, Adam and the average.
pub fn steps<'a, B: Backend>(
    backend: &'a B,
    data: Data<B>,
    objective: Box<dyn Objective<B> + 'a>,
    (design, start): (Design, Vec<f32>),
    batch: usize,
) -> Work<'a> {
    let run = move |repeats| {
        let (steps, optimiser) =
            (repeats + 1, OptimiserSettings { learning_rate: 1e-5, ..Default::default() });
        let (team, data, objective) = (&ALONE, &data, &*objective);
        let trainer = Trainer { backend, team, data, objective, optimiser, steps, batch, seed: SEED };
        let mut training = trainer.start(design.clone(), &Snapshot::new(&start));
        // The clock starts after the set-up and one step, whose report waits for the device.
        training.step().unwrap();
        let started = Instant::now();
        (0..repeats).for_each(|_| _ = training.step().unwrap());
        started
    };
    Work { samples: batch, flops: None, run: Box::new(run) }
}
