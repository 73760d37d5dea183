//! The network's tasks. Inputs come from the host or from a seed, and results return to the host.

use crate::meter::{Meter, Work};
use crate::subject::{SEED, Subject};
use crate::{losses, oracle};
use boltzjump::internals::autograd::Tape;
use boltzjump::internals::backend::{Backend, Basis, Mode, Noise, Peak, Precision, spread, tiles};
use boltzjump::internals::model::{Model, Route};
use boltzjump::internals::sample::{Jacobian, Sampler, Samples, Test};
use boltzjump::internals::train::{Data, Denoising};
use rayon::prelude::*;
use std::sync::LazyLock;

/// The times of the forward pass, as angles.
pub const TIMES: (f64, f64) = (0.6, 0.3);
const CPU_TILES: usize = 8;
const CPU_TRAINING_BATCH: usize = 128;
const ODD_BATCH: usize = 37;

struct Tasks<'a, B: Backend> {
    backend: &'a B,
    siblings: Vec<B>,
    model: Model,
    route: Route,
}

pub fn run<B: Peak>(meter: &mut Meter<B>, subject: &Subject) {
    let (backend, name) = (meter.backend, &subject.name());
    let tasks = LazyLock::new(|| {
        let (model, route) = subject.model();
        oracle::save(name, &model, &route);
        Tasks { backend, siblings: backend.siblings().unwrap(), model, route }
    });
    meter.time("forward", name, || tasks.forward(None));
    meter.time("forward-1", name, || tasks.forward(Some(1)));
    meter.time("forward-37", name, || tasks.forward(Some(ODD_BATCH)));
    meter.time("jacobian", name, || tasks.jacobian());
    meter.time("training", name, || tasks.training(None));
    meter.time("training-37", name, || tasks.training(Some(ODD_BATCH)));
    meter.time("sampler", name, || tasks.sampler(None));
    meter.time("sampler-1", name, || tasks.sampler(Some(1)));
}

/// A batch that keeps the whole device busy.
pub fn full_batch<B: Backend>(tile: usize) -> usize {
    if B::SINGLE_CORE { tile * CPU_TILES * rayon::current_num_threads() } else { tile }
}

impl<B: Backend> Tasks<'_, B> {
    fn frames(&self, samples: usize) -> Vec<f32> {
        let noise = Noise { seed: SEED, draw: 0, first: 0 };
        self.backend.download(&self.backend.normal(noise, samples, self.model.space())).unwrap()
    }

    fn tangents(&self) -> Mode {
        Mode::Tangents(Basis::Internal.tangents(self.model.space()))
    }

    /// The field or, in [`Mode::Tangents`], its derivatives, at a batch of frames.
    fn evaluation(&self, mode: Mode, samples: Option<usize>) -> Work<'_> {
        let Self { backend, model, route, .. } = self;
        let network = model.network(*backend, route.network, Precision::Fast).unwrap();
        let (space, tile) = (network.space(), backend.tile(network.design.work(mode)));
        let samples = samples.unwrap_or(full_batch::<B>(tile));
        let (frames, times) = (self.frames(samples), model.scaling.conditioning(*backend, &[TIMES]));
        Work::new(samples, Some(network.design.flops(mode)), move |_| {
            spread::<B, _, _>(tiles::<B>(0..samples as u64, tile), |rows| {
                let (n, mut tape) = (space.coordinates(), Tape::new(*backend));
                let frames = &frames[rows.start as usize * n..rows.end as usize * n];
                let y = backend.upload(frames.len() / n, n, frames).into();
                if mode == Mode::Forward {
                    return backend.download(&network.frozen().at(&mut tape, &y, &times)).unwrap();
                }
                let y = tape.track(&y);
                let field = network.frozen().at(&mut tape, &y, &times);
                let basis = backend.tangent_basis(&y, space, Basis::Internal).into();
                backend.download(&tape.tangents(&y, &basis, &field)).unwrap()
            })
        })
    }

    fn forward(&self, samples: Option<usize>) -> Work<'_> {
        self.evaluation(Mode::Forward, samples)
    }

    fn jacobian(&self) -> Work<'_> {
        self.evaluation(self.tangents(), None)
    }

    /// Whole steps of the denoiser's training: batch, noise, loss, gradient, clipping, Adam and average.
    fn training(&self, batch: Option<usize>) -> Work<'_> {
        let Self { backend, model, route, .. } = self;
        let (design, start) =
            (model.design(route.network).unwrap(), model.trained(route.network).unwrap().widened());
        let usual =
            if B::SINGLE_CORE { CPU_TRAINING_BATCH } else { backend.tile(design.work(Mode::Training)) };
        let (batch, frames) = (batch.unwrap_or(usual), self.frames(4096));
        let data =
            Data::scaled(*backend, model, &frames, Some(&frames.iter().map(|x| -x).collect::<Vec<_>>()));
        let flops = Some(design.flops(Mode::Training));
        Work {
            flops,
            ..losses::steps(*backend, data, Box::new(Denoising { weight: 1.0 }), (design, start), batch)
        }
    }

    /// The `jacobian` sampler, with its acceptance test and energies.
    /// Full batches take all of a GPU's streams, as `sample` does.
    fn sampler(&self, samples: Option<usize>) -> Work<'_> {
        let Self { backend, siblings, model, route } = self;
        let backends = std::iter::once(*backend).chain(siblings.iter().filter(|_| samples.is_none()));
        let samplers: Vec<_> =
            backends.map(|backend| Jacobian::new(backend, model, route, Test::Shortcut).unwrap()).collect();
        let each = samples.unwrap_or(full_batch::<B>(samplers[0].tile()));
        let design = model.design(route.network).unwrap();
        let evaluations = (route.steps() * route.evaluations_per_step()) as f64;
        let flops = evaluations * (design.flops(self.tangents()) + design.flops(Mode::Forward));
        let draw = move |sampler: &Jacobian<B>, batch: u64| {
            let indices = batch * each as u64..(batch + 1) * each as u64;
            Samples::draw(sampler, model, SEED, indices).unwrap();
        };
        Work::new(each * samplers.len(), Some(flops), move |repeat| {
            let first = repeat * samplers.len() as u64;
            samplers.par_iter().enumerate().for_each(|(index, sampler)| draw(sampler, first + index as u64));
        })
    }
}
