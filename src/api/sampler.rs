//! A model on a device, and the ways to draw from it.

use super::ahead::Ahead;
use super::drawing::Order;
use super::guest::Guest;
use super::resources::Pool;
use super::{Callbacks, Model, Resources};
use crate::backend::{self, Backend, Precision};
use crate::error::require;
use crate::job::{Job, Sampling};
use crate::sample::{Method, Proposed};
use crate::{Result, model};
use std::ops::Range;
use std::sync::Mutex;

/// How to sample. The default suits the model.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The device and the threads.
    pub resources: Resources,
    /// How samples are weighted.
    pub method: Method,
    /// A number of steps that the model was tuned for, or any for [`Method::Ddpm`].
    pub steps: Option<usize>,
    /// On a GPU. If absent, fast unless that would harm the weights or cannot be checked.
    pub precision: Option<Precision>,
}

/// Weighted samples.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Samples {
    /// A frame for each sample.
    pub positions: Vec<f64>,
    /// −∞ is weight zero.
    pub log_weights: Vec<f64>,
    /// The wall included. A sample that the sampler rejects is not given to your energy, and has +∞.
    pub energies: Vec<f64>,
    /// See [`Sampler::bias_bound`].
    pub bias_bound: Option<f64>,
}

/// Samples that still need their energies.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Proposals {
    /// A frame for each sample.
    pub positions: Vec<f64>,
    /// `log w = log_term − energy/kT`, with the physical energy. A sample with −∞ needs none, and may not be finite.
    pub log_terms: Vec<f64>,
}

/// The caller's room for as many samples as `log_weights` has numbers. After an error its contents mean nothing.
#[derive(Debug)]
pub struct Buffers<'a> {
    /// See [`Samples::positions`].
    pub positions: Option<&'a mut [f64]>,
    /// See [`Samples::log_weights`], or [`Proposals::log_terms`].
    pub log_weights: &'a mut [f64],
    /// See [`Samples::energies`]. Proposals get the wall's.
    pub energies: Option<&'a mut [f64]>,
}

type Propose<'a> = Box<dyn Fn(u64, Range<u64>) -> Result<Proposed> + Send + Sync + 'a>;

self_cell::self_cell! {
    /// A handle on the device, and the networks on it.
    struct Lane {
        owner: backend::Device,
        #[not_covariant]
        dependent: Propose,
    }
}

/// A model, ready on a device. Several threads may use one at once.
pub struct Sampler {
    model: Model,
    /// A GPU may have two, so that one's kernels run during the other's copies.
    lanes: Vec<Lane>,
    pub(super) tile: usize,
    pub(super) ahead: Mutex<Ahead>,
    method: Method,
    bias_bound: f64,
    pool: Pool,
}

fn room(count: u64, each: usize) -> Result<Vec<f64>> {
    let (mut numbers, length) = (Vec::new(), (count as usize).saturating_mul(each));
    require!(
        numbers.try_reserve_exact(length).is_ok(),
        "there is no memory for {count} samples; draw them in parts"
    );
    numbers.resize(length, 0.0);
    Ok(numbers)
}

impl Sampler {
    /// On a GPU, this first checks the kernels against the CPU.
    pub fn new(model: &Model, Options { resources, method, steps, precision }: Options) -> Result<Self> {
        fn lanes<B: Backend + 'static>(
            backend: B,
            (model, sampling): (&model::Model, Sampling),
            wrap: fn(B) -> backend::Device,
            unwrap: fn(&backend::Device) -> Option<&B>,
        ) -> Result<(Vec<Lane>, usize, f64)> {
            let (times, precision) = Job::alone(&backend, &()).stored_setting(model, sampling)?;
            let (siblings, mut tile) = (backend.siblings()?, 0);
            let lane = |backend| {
                Lane::try_new(wrap(backend), |device| {
                    let sampler =
                        times.sampler(unwrap(device).expect("it was just wrapped"), model, precision)?;
                    tile = sampler.tile();
                    Ok(Box::new(move |seed, indices| sampler.propose(seed, indices)))
                })
            };
            let lanes = [backend].into_iter().chain(siblings).map(lane).collect::<Result<_>>()?;
            Ok((lanes, tile, times.bias_bound()))
        }
        use backend::Device::{Cpu, Cuda};
        let asked = (&*model.0, Sampling { method, steps, precision, ..Sampling::default() });
        Guest::visit(|_| {
            let pool = Pool::new(resources.threads)?;
            let (lanes, tile, bias_bound) = pool.get()?.install(|| match resources.device.open()? {
                Cpu(cpu) => {
                    lanes(cpu, asked, Cpu, |device| if let Cpu(cpu) = device { Some(cpu) } else { None })
                }
                Cuda(cuda) => lanes(
                    *cuda,
                    asked,
                    |cuda| Cuda(cuda.into()),
                    |device| if let Cuda(cuda) = device { Some(cuda) } else { None },
                ),
            })?;
            Ok(Self { model: model.clone(), lanes, tile, ahead: Mutex::default(), method, bias_bound, pool })
        })
    }

    /// The one that it was made of.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// An upper limit on the share of the probability that the samples miss. Estimates count as certified up to 10⁻³.
    ///
    /// It holds only for the energy that it was measured on. So with an energy of your own there is none, unless the
    /// method is unbiased. [`fit`](super::fit()) gives the bound for the energy that it was given.
    pub fn bias_bound(&self, own_energy: bool) -> Option<f64> {
        let is_built_in = !own_energy && self.model.0.system.target().is_ok();
        (is_built_in || self.method != Method::Jacobian).then_some(self.bias_bound)
    }

    /// Draws the samples with these indices, and weighs them by your energy or else the model's.
    pub fn sample<'a>(
        &self,
        seed: u64,
        indices: Range<u64>,
        callbacks: impl Into<Callbacks<'a>>,
    ) -> Result<Samples> {
        let (callbacks, count) = (callbacks.into(), indices.end.saturating_sub(indices.start));
        let bias_bound = self.bias_bound(callbacks.energy.is_some());
        let (mut positions, mut log_weights, mut energies) =
            (room(count, self.coordinates())?, room(count, 1)?, room(count, 1)?);
        let buffers = Buffers {
            positions: Some(&mut positions),
            log_weights: &mut log_weights,
            energies: Some(&mut energies),
        };
        self.sample_into(seed, indices.start, buffers, callbacks)?;
        Ok(Samples { positions, log_weights, energies, bias_bound })
    }

    /// Draws the samples with these indices, and leaves their energies to you. It calls no energy.
    pub fn propose<'a>(
        &self,
        seed: u64,
        indices: Range<u64>,
        callbacks: impl Into<Callbacks<'a>>,
    ) -> Result<Proposals> {
        let count = indices.end.saturating_sub(indices.start);
        let (mut positions, mut log_terms) = (room(count, self.coordinates())?, room(count, 1)?);
        let buffers =
            Buffers { positions: Some(&mut positions), log_weights: &mut log_terms, energies: None };
        self.propose_into(seed, indices.start, buffers, callbacks)?;
        Ok(Proposals { positions, log_terms })
    }

    /// As [`Self::sample`], from the index `first` on.
    pub fn sample_into<'a>(
        &self,
        seed: u64,
        first: u64,
        buffers: Buffers,
        callbacks: impl Into<Callbacks<'a>>,
    ) -> Result<()> {
        let (callbacks, system) = (callbacks.into(), &self.model.0.system);
        let built_in = system.target().ok().filter(|_| callbacks.energy.is_none());
        require!(
            built_in.is_some() || callbacks.energy.is_some(),
            "{system} has no built-in energy; pass yours as a callback"
        );
        self.fill(Order { seed, first, count: buffers.log_weights.len(), built_in }, buffers, callbacks)
    }

    /// As [`Self::propose`], from the index `first` on.
    pub fn propose_into<'a>(
        &self,
        seed: u64,
        first: u64,
        buffers: Buffers,
        callbacks: impl Into<Callbacks<'a>>,
    ) -> Result<()> {
        let callbacks = Callbacks { energy: None, ..callbacks.into() };
        self.fill(Order { seed, first, count: buffers.log_weights.len(), built_in: None }, buffers, callbacks)
    }

    pub(super) fn device(&self) -> &backend::Device {
        self.lanes[0].borrow_owner()
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(super) fn lanes(&self) -> usize {
        self.lanes.len()
    }

    /// At most a tile.
    pub(super) fn propose_on(&self, lane: usize, seed: u64, indices: Range<u64>) -> Result<Proposed> {
        self.lanes[lane]
            .with_dependent(|_, propose| propose(seed, indices))
            .map(|drawn| drawn.folded(&self.model.0.system))
    }

    pub(super) fn coordinates(&self) -> usize {
        self.model.0.space().coordinates()
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // Freeing a GPU's memory makes its context current, which must not happen on the caller's thread.
        match (self.pool.get(), std::mem::take(&mut self.lanes)) {
            (Ok(pool), lanes) => pool.install(|| drop(lanes)),
            (Err(_), lanes) => std::mem::forget(lanes),
        }
    }
}
