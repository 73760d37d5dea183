//! Estimates from weighted samples.

use crate::pointers::{free, make, many, one, put, room};
use crate::status::{boltzjump_status, guard};
use boltzjump::{Accumulator, Error, Estimate, Estimates, Result};
use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Sums over weighted samples, in bounded memory.
pub struct boltzjump_accumulator(Mutex<Accumulator>);

/// A value and its standard error.
#[repr(C)]
pub struct boltzjump_estimate {
    pub value: f64,
    pub error: f64,
}

/// A figure that the weights cannot give is NaN.
#[repr(C)]
pub struct boltzjump_estimates {
    /// All of them, those of weight zero included.
    pub samples: u64,
    pub zero_weights: u64,
    pub log_z: boltzjump_estimate,
    pub ess_fraction: f64,
    /// Above 0.7, a few weights dominate and the errors cannot be trusted.
    pub pareto_k: f64,
}

impl From<Estimate> for boltzjump_estimate {
    fn from(Estimate { value, stderr }: Estimate) -> Self {
        Self { value, error: stderr }
    }
}

unsafe fn lock<'a>(accumulator: *const boltzjump_accumulator) -> Result<MutexGuard<'a, Accumulator>> {
    Ok(unsafe { one("accumulator", accumulator) }?.0.lock().unwrap_or_else(PoisonError::into_inner))
}

/// For samples that each have a value of so many observables: 0 to 65,536.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_accumulator_new(
    observables: usize,
    accumulator: *mut *mut boltzjump_accumulator,
) -> boltzjump_status {
    unsafe {
        make("accumulator", accumulator, || Ok(boltzjump_accumulator(Accumulator::new(observables)?.into())))
    }
}

/// `values` holds each sample's observables in turn, so `values_length` is count * observables. Add the samples
/// of weight zero too: they count in log Z, and their values are ignored. Any other NaN or infinity is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_accumulator_add(
    accumulator: *mut boltzjump_accumulator,
    count: usize,
    log_weights: *const f64,
    values: *const f64,
    values_length: usize,
) -> boltzjump_status {
    guard(|| unsafe {
        lock(accumulator)?
            .add(many("log_weights", log_weights, count)?, many("values", values, values_length)?)
    })
}

/// Writes plain bytes for any machine, and their number to `length`: at most 1.6 MB, and 24 more for each
/// observable. With null `bytes` it gives only the number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_accumulator_to_bytes(
    accumulator: *const boltzjump_accumulator,
    bytes: *mut c_void,
    capacity: usize,
    length: *mut usize,
) -> boltzjump_status {
    guard(|| unsafe {
        let found = lock(accumulator)?.to_bytes();
        put("length", length, found.len())?;
        match (bytes.is_null(), capacity < found.len()) {
            (true, _) => {}
            (false, true) => {
                return Err(Error::Invalid(format!(
                    "expected room for {} bytes, found {capacity}",
                    found.len()
                )));
            }
            (false, false) => room("bytes", bytes.cast(), found.len())?.copy_from_slice(&found),
        }
        Ok(())
    })
}

/// Adds the samples of the accumulator that gave these bytes, which must be other ones of the same sampler and
/// energy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_accumulator_merge_bytes(
    accumulator: *mut boltzjump_accumulator,
    bytes: *const c_void,
    length: usize,
) -> boltzjump_status {
    guard(|| unsafe {
        lock(accumulator)?.merge(&Accumulator::from_bytes(many("bytes", bytes.cast(), length)?)?)
    })
}

/// `means` gets the weighted mean of each of the `observables`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_accumulator_estimates(
    accumulator: *const boltzjump_accumulator,
    estimates: *mut boltzjump_estimates,
    means: *mut boltzjump_estimate,
    observables: usize,
) -> boltzjump_status {
    guard(|| unsafe {
        let Estimates { samples, zero_weights, log_z, means: found, ess_fraction, pareto_k, .. } =
            lock(accumulator)?.estimates();
        if found.len() != observables {
            return Err(Error::Invalid(format!(
                "expected room for {} means, found {observables}",
                found.len()
            )));
        }
        room("means", means, observables)?.iter_mut().zip(found).for_each(|(slot, mean)| *slot = mean.into());
        put(
            "estimates",
            estimates,
            boltzjump_estimates { samples, zero_weights, log_z: log_z.into(), ess_fraction, pareto_k },
        )
    })
}

/// Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_accumulator_free(accumulator: *mut boltzjump_accumulator) {
    unsafe { free(accumulator) }
}
