//! Drawing any range of samples. The engine's threads draw parts of it, while the caller's thread takes them in
//! order, calls its energy and fills its buffers.

use super::callbacks::{Host, TICK};
use super::guest::Guest;
use super::{Buffers, Callbacks, Sampler};
use crate::error::require;
use crate::sample::Scales;
use crate::{Error, Result, backend};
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

/// Consecutive samples, with the energy that the engine knows.
#[derive(Default)]
struct Part {
    frames: Vec<f64>,
    log_factors: Vec<f64>,
    energies: Vec<f64>,
}

/// One call's samples.
#[derive(Clone, Copy)]
pub(super) struct Order<'a> {
    pub seed: u64,
    pub first: u64,
    pub count: usize,
    /// Without one, the energies are the wall's.
    pub built_in: Option<&'a dyn crate::target::Target>,
}

impl Sampler {
    pub(super) fn fill(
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
            let scales = Scales::of(&self.model().0);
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
        let (model, mut part) = (&self.model().0, Part::default());
        for start in rows.clone().step_by(self.tile) {
            proceed()?;
            let indices = order.first + start as u64..order.first + rows.end.min(start + self.tile) as u64;
            let draw = |indices| self.propose_on(lane, order.seed, indices);
            let proposed = match self.is_small(order).then(|| self.ahead.try_lock()) {
                Some(Ok(mut ahead)) => ahead.take((order.seed, indices), self.tile as u64, draw),
                _ => draw(indices),
            }?;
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
        if is_cpu
            && (self.is_small(order)
                || self.pool().get().map_or(true, |pool| pool.current_num_threads() == 1))
        {
            return (0..count).step_by(largest).try_for_each(|start| {
                let rows = start..count.min(start + largest);
                let part = self.part(order, (0, rows.clone()), || update(host, start))?;
                take(rows, part, host)
            });
        }

        let pool = self.pool().get()?;
        let workers = if is_cpu { pool.current_num_threads() } else { self.lanes() };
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
            let (mut pending, mut started, mut lanes) = (VecDeque::new(), 0, (0..self.lanes()).cycle());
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

    fn is_small(&self, order: Order) -> bool {
        order.count <= (self.tile / SMALL_SHARE).max(1)
    }
}
