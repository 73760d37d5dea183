//! The noisy samplers, and the parts that are not networks, all on the shipped trimer.

use crate::meter::{Meter, Work};
use crate::networks::full_batch;
use crate::subject::SEED;
use boltzjump::internals::backend::{Backend, Mode, Noise, Peak, Precision, Quadratic, spread};
use boltzjump::internals::io::Journal;
use boltzjump::internals::job::{draw_frames, open_model};
use boltzjump::internals::model::{DdpmVariances, Model, Role};
use boltzjump::internals::sample::{Markov, Sampler, Samples, bridge, ddpm};
use rayon::prelude::*;

const SUBJECT: &str = "water-3";
const DDPM_STEPS: usize = 400;
const HMC_FRAMES: usize = 4096;

pub fn run<B: Peak>(meter: &mut Meter<B>) {
    let (backend, model) = (meter.backend, &open_model(SUBJECT.as_ref()).unwrap());
    let (system, space) = (&model.system, model.system.space());
    meter.time("bridge", SUBJECT, || {
        let times = &model.bridge[0];
        noisy(
            bridge(backend, model, times, Precision::Fast).unwrap(),
            model,
            Role::Bctm,
            2 * times.steps.len(),
        )
    });
    meter.time("ddpm", SUBJECT, || {
        let variances = DdpmVariances::untuned(Role::Denoiser, DDPM_STEPS).unwrap();
        noisy(ddpm(backend, model, &variances, Precision::Fast).unwrap(), model, Role::Denoiser, DDPM_STEPS)
    });

    let tile = if B::SINGLE_CORE { 1 << 10 } else { 1 << 20 };
    let normal = |first| backend.normal(Noise { seed: SEED, draw: 0, first }, tile, space);
    let firsts = || (0..full_batch::<B>(tile) as u64).step_by(tile).collect::<Vec<_>>();
    meter.time("gaussian", SUBJECT, || {
        Work::new(full_batch::<B>(tile), None, |_| spread::<B, _, _>(firsts(), |first| drop(normal(first))))
    });
    meter.time("log-weight", SUBJECT, || {
        let (x, mean, form) = (normal(0), normal(1), Quadratic::log_gaussian(space, 0.5));
        Work::new(full_batch::<B>(tile), None, move |_| {
            spread::<B, _, _>(firsts(), |_| {
                backend.add_quadratic(&mut backend.sums(tile), &x, Some(&mean), form)
            })
        })
    });
    if !B::SINGLE_CORE {
        return;
    }
    meter.time("energy", SUBJECT, || {
        let frames = draw_frames(system, tile, SEED, &Journal::silent()).unwrap().frames;
        Work::new(full_batch::<B>(tile), None, move |_| {
            firsts()
                .par_iter()
                .for_each(|_| system.target().unwrap().evaluate(&frames, &mut vec![0.0; tile], None))
        })
    });
    meter.time("hmc", SUBJECT, || {
        Work::new(HMC_FRAMES, None, |seed| draw_frames(system, HMC_FRAMES, seed, &Journal::silent()).unwrap())
    });
}

fn noisy<'a, B: Backend>(
    sampler: Markov<'a, B>,
    model: &'a Model,
    role: Role,
    evaluations: usize,
) -> Work<'a> {
    let samples = full_batch::<B>(sampler.tile());
    let flops = evaluations as f64 * model.design(role).unwrap().flops(Mode::Forward);
    Work::new(samples, Some(flops), move |seed| {
        Samples::draw(&sampler, model, seed, 0..samples as u64).unwrap()
    })
}
