//! The caller's function pointers.

use boltzjump::{Callbacks, Target, TargetError, Update};
use std::ffi::{CString, c_char, c_int, c_void};
use std::ops::ControlFlow;

/// Writes the physical energies of `count` frames, which are finite. +infinity forbids a frame, and NaN is an
/// error. `forces` is null, except in a fit from a starting frame: it then takes -dU/dx, shaped as `positions` and
/// zero at first, floating-point traps are off, and NaN rejects a trial move.
/// It returns 0, or else the call ends with BOLTZJUMP_CALLBACK.
pub type boltzjump_energy = Option<
    unsafe extern "C" fn(
        data: *mut c_void,
        count: usize,
        positions: *const f64,
        energies: *mut f64,
        forces: *mut f64,
    ) -> c_int,
>;

/// Called about ten times a second. It returns 0, or else the call ends with BOLTZJUMP_CANCELLED.
pub type boltzjump_progress =
    Option<unsafe extern "C" fn(data: *mut c_void, stage: *const c_char, done: u64, total: u64) -> c_int>;

/// Any member may be null, and so may a pointer to the whole.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct boltzjump_callbacks {
    /// In place of the model's built-in energy.
    pub energy: boltzjump_energy,
    pub progress: boltzjump_progress,
    /// Passed to both.
    pub data: *mut c_void,
}

impl Target for boltzjump_callbacks {
    fn evaluate(
        &mut self,
        frames: &[f64],
        energies: &mut [f64],
        forces: Option<&mut [f64]>,
    ) -> Result<(), TargetError> {
        let forces = forces.map_or(std::ptr::null_mut(), <[f64]>::as_mut_ptr);
        let call = |energy: unsafe extern "C" fn(_, _, _, _, _) -> _| unsafe {
            energy(self.data, energies.len(), frames.as_ptr(), energies.as_mut_ptr(), forces)
        };
        match self.energy.map(call) {
            None | Some(0) => Ok(()),
            Some(code) => Err(format!("it returned {code}").into()),
        }
    }
}

pub unsafe fn with<T>(callbacks: *const boltzjump_callbacks, work: impl FnOnce(Callbacks) -> T) -> T {
    let Some(mut own) = (unsafe { callbacks.as_ref() }).copied() else { return work(Callbacks::default()) };
    let mut progress = own.progress.map(|progress| {
        move |Update { stage, done, total, .. }: Update| {
            let stage = CString::new(stage).unwrap_or_default();
            match unsafe { progress(own.data, stage.as_ptr(), done, total) } {
                0 => ControlFlow::Continue(()),
                _ => ControlFlow::Break(()),
            }
        }
    });
    work(Callbacks {
        energy: own.energy.map(|_| &mut own as _),
        progress: progress.as_mut().map(|progress| progress as _),
    })
}
