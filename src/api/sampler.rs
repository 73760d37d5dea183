//! Drawing any range of samples. The engine's threads draw parts of it, while the caller's thread takes them in
//! order, calls its energy and fills its buffers.

use super::callbacks::{Host, TICK};
use super::guest::Guest;
use super::resources::Pool;
use super::{Callbacks, Model, Resources};
use crate::backend::{self, Backend, Precision};
use crate::error::require;
use crate::job::{Job, Sampling};
use crate::sample::{Method, Proposed, Scales};
use crate::{Error, Result, model};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};

/// The most samples in a CPU's part, unless a tile is larger.
const PART_SAMPLES: usize = 1024;
/// Parts under way for each CPU thread.
const PARTS_AHEAD: usize = 4;
/// Up to this fraction of a tile, waking a thread costs more than it gains.
const SMALL_SHARE: usize = 4;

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
    tile: usize,
    method: Method,
    bias_bound: f64,
    pool: Pool,
}

/// Consecutive samples, with the energy that the engine knows.
#[derive(Default)]
struct Part {
    frames: Vec<f64>,
    log_factors: Vec<f64>,
    energies: Vec<f64>,
}

/// One call's samples.
#[derive(Clone, Copy)]
struct Order<'a> {
    seed: u64,
    first: u64,
    count: usize,
    /// Without one, the energies are the wall's.
    built_in: Option<&'a dyn crate::target::Target>,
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
            let (sibling, mut tile) = (backend.sibling()?, 0);
            let lane = |backend| {
                Lane::try_new(wrap(backend), |device| {
                    let sampler =
                        times.sampler(unwrap(device).expect("it was just wrapped"), model, precision)?;
                    tile = sampler.tile();
                    Ok(Box::new(move |seed, indices| sampler.propose(seed, indices)))
                })
            };
            let lanes = [backend].into_iter().chain(sibling).map(lane).collect::<Result<_>>()?;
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
            Ok(Self { model: model.clone(), lanes, tile, method, bias_bound, pool })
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

    fn coordinates(&self) -> usize {
        self.model.0.space().coordinates()
    }

    fn fill(
        &self,
        order: Order,
        Buffers { mut positions, log_weights, mut energies }: Buffers,
        callbacks: Callbacks,
    ) -> Result<()> {
        let (Order { first, count, .. }, n) = (order, self.coordinates());
        require!(
            first.checked_add(count as u64).is_some(),
            "{count} samples from the index {first} on pass the last index"
        );
        for (name, buffer, each) in [("positions", &positions, n), ("energies", &energies, 1)] {
            let found = buffer.as_ref().map_or(count * each, |buffer| buffer.len());
            require!(
                found == count * each,
                "expected {name} of {count} × {each} numbers, found room for {found}"
            );
        }
        Guest::visit(|guest| {
            let scales = Scales::of(&self.model.0);
            self.draw(order, &mut Host::new(callbacks, guest), |rows, mut part, host| {
                if host.has_energy() {
                    host.add_energies(&part.frames, &mut part.energies, None)?;
                }
                let weigh = |(&log_factor, &energy)| scales.log_weight(log_factor, energy);
                let found = part.log_factors.iter().zip(&part.energies).map(weigh);
                log_weights[rows.clone()]
                    .iter_mut()
                    .zip(found)
                    .for_each(|(slot, log_weight)| *slot = log_weight);
                positions
                    .iter_mut()
                    .for_each(|all| all[rows.start * n..rows.end * n].copy_from_slice(&part.frames));
                energies.iter_mut().for_each(|all| all[rows.clone()].copy_from_slice(&part.energies));
                Ok(())
            })
        })
    }

    /// Some rows of an order. `proceed` is asked before each tile.
    fn part(
        &self,
        order: Order,
        (lane, rows): (usize, Range<usize>),
        mut proceed: impl FnMut() -> Result<()>,
    ) -> Result<Part> {
        let (model, mut part) = (&self.model.0, Part::default());
        for start in rows.clone().step_by(self.tile) {
            proceed()?;
            let indices = order.first + start as u64..order.first + rows.end.min(start + self.tile) as u64;
            let proposed = self.lanes[lane].with_dependent(|_, propose| propose(order.seed, indices))?;
            part.frames.extend(model.unscaled(&proposed.frames).into_iter().map(f64::from));
            part.log_factors.extend(proposed.log_factors);
        }
        part.energies = vec![0.0; rows.len()];
        if let Some(target) = order.built_in {
            target.evaluate(&part.frames, &mut part.energies, None);
            return Ok(part);
        }
        model
            .system
            .wall()
            .into_iter()
            .for_each(|wall| wall.evaluate(model.space(), &part.frames, &mut part.energies, None));
        let frames = part.frames.chunks_exact(self.coordinates());
        for ((energy, log_factor), frame) in part.energies.iter_mut().zip(&part.log_factors).zip(frames) {
            if !(log_factor.is_finite() && frame.iter().all(|x| x.is_finite())) {
                *energy = f64::INFINITY;
            }
        }
        Ok(part)
    }

    /// Gives `take` the parts of an order in turn, on this thread.
    fn draw(
        &self,
        order: Order,
        host: &mut Host,
        mut take: impl FnMut(Range<usize>, Part, &mut Host) -> Result<()>,
    ) -> Result<()> {
        let (count, tile, is_cpu) =
            (order.count, self.tile, matches!(self.device(), backend::Device::Cpu(_)));
        let update = |host: &mut Host, done: usize| host.update("sampling", done as u64, count as u64);
        let largest = (PART_SAMPLES / tile).max(1) * tile;
        let is_small = count <= (tile / SMALL_SHARE).max(1);
        if is_cpu && (is_small || self.pool.get().map_or(true, |pool| pool.current_num_threads() == 1)) {
            return (0..count).step_by(largest).try_for_each(|start| {
                let rows = start..count.min(start + largest);
                let part = self.part(order, (0, rows.clone()), || update(host, start))?;
                take(rows, part, host)
            });
        }

        let pool = self.pool.get()?;
        let workers = if is_cpu { pool.current_num_threads() } else { self.lanes.len() };
        // A CPU's parts shrink towards the end, so that its threads end together.
        let size = |left: usize| {
            if is_cpu {
                (left / (2 * workers) / tile * tile).clamp(tile, largest).min(count.div_ceil(workers))
            } else {
                tile
            }
        };
        let (has_ended, ahead) =
            (&AtomicBool::new(false), if is_cpu { PARTS_AHEAD * workers } else { workers });
        pool.in_place_scope(|scope| {
            let (mut pending, mut started, mut lanes) = (VecDeque::new(), 0, (0..self.lanes.len()).cycle());
            let mut start = |pending: &mut VecDeque<_>| {
                while pending.len() < ahead && started < count {
                    let (rows, (sender, receiver)) =
                        (started..count.min(started + size(count - started)), mpsc::channel());
                    let task = (lanes.next().unwrap_or(0), rows.clone());
                    let proceed = || if has_ended.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) };
                    scope.spawn(move |_| _ = sender.send(self.part(order, task, proceed)));
                    started = rows.end;
                    pending.push_back((rows, receiver));
                }
            };
            let mut serve = || {
                start(&mut pending);
                while let Some((rows, receiver)) = pending.pop_front() {
                    let part = loop {
                        update(host, rows.start)?;
                        match receiver.recv_timeout(TICK) {
                            Err(RecvTimeoutError::Timeout) => {}
                            // Its thread has panicked, which the scope passes on.
                            outcome => break outcome.map_err(|_| Error::Cancelled)??,
                        }
                    };
                    start(&mut pending);
                    take(rows, part, host)?;
                }
                Ok(())
            };
            serve().inspect_err(|_| has_ended.store(true, Relaxed))
        })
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
