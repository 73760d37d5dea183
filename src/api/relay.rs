//! Runs a job on the engine's threads, while the caller's thread answers its calls of the energy.

use super::callbacks::{Host, TICK};
use super::resources::Pool;
use crate::target::{Custom, Target};
use crate::{Error, Progress, Result, Space};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, PoisonError};

/// Frames, with the wall's energies and any forces, to which the caller's are added.
struct Batch {
    frames: Vec<f64>,
    energies: Vec<f64>,
    forces: Option<Vec<f64>>,
}

/// A batch, and where it returns to. `None` says that the job has ended.
type Message = Option<(Batch, Sender<Batch>)>;

/// The caller's energy, for any thread. Once that has failed, all energies are NaN.
struct Relay {
    system: Custom,
    messages: Sender<Message>,
}

impl Target for Relay {
    fn space(&self) -> Space {
        self.system.space
    }

    fn thermal_energy(&self) -> f64 {
        self.system.thermal_energy
    }

    fn evaluate(&self, frames: &[f64], energies: &mut [f64], forces: Option<&mut [f64]>) {
        let zeros = |length| vec![0.0; length];
        let mut batch = Batch {
            frames: frames.to_vec(),
            energies: zeros(energies.len()),
            forces: forces.as_ref().map(|_| zeros(frames.len())),
        };
        if let Some(wall) = &self.system.wall {
            wall.evaluate(self.space(), frames, &mut batch.energies, batch.forces.as_deref_mut());
        }
        let (sender, answer) = mpsc::channel();
        let _ = self.messages.send(Some((batch, sender)));
        let Ok(batch) = answer.recv() else { return energies.fill(f64::NAN) };
        energies.copy_from_slice(&batch.energies);
        forces.into_iter().zip(batch.forces).for_each(|(forces, found)| forces.copy_from_slice(&found));
    }
}

#[derive(Default)]
struct Board {
    stage: Mutex<(String, u64)>,
    done: AtomicU64,
    stopping: AtomicBool,
}

impl Progress for Board {
    fn begin(&self, stage: &str, total: u64) {
        let mut slot = self.stage.lock().unwrap_or_else(PoisonError::into_inner);
        *slot = (stage.into(), total);
        self.done.store(0, Relaxed);
    }

    fn advance(&self, units: u64) {
        self.done.fetch_add(units, Relaxed);
    }

    fn stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }
}

/// Runs a closure when it is dropped, also in a panic.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// `job` gets the system with the caller's energy attached, if there is one.
pub(super) fn run<T: Send>(
    pool: &Pool,
    (mut system, host): (Custom, &mut Host),
    job: impl FnOnce(Custom, &dyn Progress) -> Result<T> + Send,
) -> Result<T> {
    let ((sender, messages), board, mut outcome) =
        (mpsc::channel(), &Board::default(), Err(Error::Cancelled));
    if host.has_energy() {
        system.energy.0 = Some(Arc::new(Relay { system: system.clone(), messages: sender.clone() }));
    }
    pool.get()?.in_place_scope(|scope| {
        scope.spawn(|_| {
            let _end = Finally(|| _ = sender.send(None));
            outcome = job(system, board);
        });
        let (messages, _stop) = (messages, Finally(|| board.stopping.store(true, Relaxed)));
        loop {
            match messages.recv_timeout(TICK) {
                Ok(Some((mut batch, answer))) => {
                    host.add_energies(&batch.frames, &mut batch.energies, batch.forces.as_deref_mut())?;
                    let _ = answer.send(batch);
                }
                Ok(None) => return Ok(()),
                Err(_) => {}
            }
            let (stage, total) = board.stage.lock().unwrap_or_else(PoisonError::into_inner).clone();
            host.update(&stage, board.done.load(Relaxed).min(total), total)?;
        }
    })?;
    outcome
}
