//! The caller's own code: an energy, and a listener that may cancel.

use super::guest::Guest;
use crate::{Error, Result};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

/// Between two updates.
pub(super) const TICK: Duration = Duration::from_millis(100);

/// Why a [`Target`] failed. It comes back as [`Error::Callback`].
pub type TargetError = Box<dyn std::error::Error + Send + Sync>;

/// Your energy. It is called on the thread that called the engine, one batch at a time.
///
/// Give the physical energy alone, in the unit of [`System::thermal_energy`](super::System::thermal_energy). The
/// engine adds the [wall](super::Wall).
pub trait Target {
    /// Writes one energy for each of the `frames`, which are finite. +∞ forbids a frame. NaN is an error, except in
    /// the trial moves of HMC, which it rejects.
    ///
    /// `forces`, shaped as `frames` and zero at first, are asked for only by a fit to [`Source::Start`](super::Source::Start).
    fn evaluate(
        &mut self,
        frames: &[f64],
        energies: &mut [f64],
        forces: Option<&mut [f64]>,
    ) -> std::result::Result<(), TargetError>;
}

/// How far a call has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Update<'a> {
    /// In words, such as `sampling`.
    pub stage: &'a str,
    /// Of `total`.
    pub done: u64,
    /// The stage's samples or steps.
    pub total: u64,
}

/// Called about ten times a second. `Break` ends the call with [`Error::Cancelled`].
pub type Listener<'a> = dyn FnMut(Update) -> ControlFlow<()> + 'a;

/// What a call may call back, on its own thread. `&mut energy` converts into one.
#[derive(Default)]
pub struct Callbacks<'a> {
    /// In place of the model's built-in energy.
    pub energy: Option<&'a mut dyn Target>,
    /// For progress, and to cancel.
    pub progress: Option<&'a mut Listener<'a>>,
}

impl<'a, T: Target> From<&'a mut T> for Callbacks<'a> {
    fn from(energy: &'a mut T) -> Self {
        Self { energy: Some(energy), progress: None }
    }
}

/// The callbacks, as the engine calls them.
pub(super) struct Host<'a, 'g> {
    callbacks: Callbacks<'a>,
    guest: &'g Guest,
    updated: Instant,
}

impl<'a, 'g> Host<'a, 'g> {
    pub fn new(callbacks: Callbacks<'a>, guest: &'g Guest) -> Self {
        Self { callbacks, guest, updated: Instant::now() }
    }

    pub fn has_energy(&self) -> bool {
        self.callbacks.energy.is_some()
    }

    /// Passes an update on, if one is due.
    pub fn update(&mut self, stage: &str, done: u64, total: u64) -> Result<()> {
        let Some(progress) = self.callbacks.progress.as_mut().filter(|_| self.updated.elapsed() >= TICK)
        else {
            return Ok(());
        };
        let flow = self.guest.call_host(|| progress(Update { stage, done, total }));
        self.updated = Instant::now();
        flow.continue_value().ok_or(Error::Cancelled)
    }

    /// Adds the caller's energies, and any forces, for those frames whose energy so far is finite. The others get +∞.
    pub fn add_energies(
        &mut self,
        frames: &[f64],
        energies: &mut [f64],
        mut forces: Option<&mut [f64]>,
    ) -> Result<()> {
        let energy =
            self.callbacks.energy.as_mut().ok_or(Error::Invalid("this needs an energy callback".into()))?;
        let n = frames.len() / energies.len();
        let frame = |row: usize| &frames[row * n..][..n];
        let mut rows = Vec::with_capacity(energies.len());
        for (row, energy) in energies.iter_mut().enumerate() {
            match energy.is_finite() && frame(row).iter().all(|x| x.is_finite()) {
                true => rows.push(row),
                false => *energy = f64::INFINITY,
            }
        }
        if rows.is_empty() {
            return Ok(());
        }
        let wanted: Vec<f64> = rows.iter().map(|&row| frame(row)).collect::<Vec<_>>().concat();
        let (mut found, mut found_forces) =
            (vec![f64::NAN; rows.len()], forces.as_ref().map(|_| vec![0.0; wanted.len()]));
        let mut evaluate = || energy.evaluate(&wanted, &mut found, found_forces.as_deref_mut());
        // HMC's trial moves may diverge, which must not spring the host's traps.
        if forces.is_some() { evaluate() } else { self.guest.call_host(evaluate) }
            .map_err(Error::Callback)?;
        for (place, (row, found)) in rows.into_iter().zip(found).enumerate() {
            energies[row] += found;
            match forces.as_mut().zip(found_forces.as_ref()) {
                Some((sums, found)) => {
                    sums[row * n..][..n].iter_mut().zip(&found[place * n..]).for_each(|(sum, x)| *sum += x)
                }
                None if found > f64::NEG_INFINITY => {}
                None => {
                    let problem = format!(
                        "it gave {found}, or nothing, for the frame {:?}; +inf forbids a frame",
                        frame(row)
                    );
                    return Err(Error::Callback(problem.into()));
                }
            }
        }
        Ok(())
    }
}
