//! Drawing samples.

use crate::callbacks::{self, boltzjump_callbacks};
use crate::model::boltzjump_model;
use crate::pointers::{check, free, make, one, put, room, word};
use crate::status::{boltzjump_status, guard};
use boltzjump::{Buffers, Device, Error, Options, Resources, Result, Sampler, SharedCuda};
use std::ffi::{CStr, c_char, c_void};

/// A model, ready on a device.
pub struct boltzjump_sampler {
    sampler: Sampler,
    coordinates: usize,
}

/// A member that is zero or null takes its default, and so do all for a null pointer to the whole.
#[repr(C)]
pub struct boltzjump_options {
    /// "auto" (a GPU if there is one), "cpu", "cuda", "cuda:N", or "cuda:current" for the context that is current
    /// on the calling thread. That context and `cuda_stream` must outlive the sampler.
    pub device: *const c_char,
    /// With "cuda:current", the cudaStream_t or CUstream for all of the engine's kernels and copies.
    pub cuda_stream: *mut c_void,
    /// The default is all that the process is allotted.
    pub threads: usize,
    /// "jacobian", "bridge" or "ddpm". A fit ignores this member and those below.
    pub method: *const c_char,
    /// A number of steps that the model was tuned for, or any for "ddpm".
    pub steps: usize,
    /// On a GPU, "fast" or "full". The default is fast unless that would harm the weights or cannot be checked.
    pub precision: *const c_char,
}

pub unsafe fn read(options: *const boltzjump_options) -> Result<Options> {
    let Some(options) = (unsafe { options.as_ref() }) else { return Ok(Options::default()) };
    let is_shared = !options.device.is_null() && unsafe { CStr::from_ptr(options.device) } == c"cuda:current";
    let device = match (is_shared, options.cuda_stream.is_null()) {
        (true, _) => Device::Shared(unsafe { SharedCuda::current(options.cuda_stream) }?),
        (false, true) => unsafe { word(options.device) }?.unwrap_or_default(),
        (false, false) => return Err(Error::Invalid("`cuda_stream` needs the device cuda:current".into())),
    };
    Ok(Options {
        resources: Resources { device, threads: options.threads },
        method: unsafe { word(options.method) }?.unwrap_or_default(),
        steps: (options.steps > 0).then_some(options.steps),
        precision: unsafe { word(options.precision) }?,
    })
}

impl boltzjump_sampler {
    fn check_length(&self, count: usize, length: usize) -> Result<()> {
        let each = self.coordinates;
        match count.checked_mul(each) == Some(length) {
            true => Ok(()),
            false => Err(Error::Invalid(format!(
                "expected a `positions_length` of {count} * {each}, found {length}"
            ))),
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_sampler_new(
    model: *const boltzjump_model,
    options: *const boltzjump_options,
    sampler: *mut *mut boltzjump_sampler,
) -> boltzjump_status {
    let new = || unsafe {
        let model = &one("model", model)?.model;
        Ok(boltzjump_sampler {
            sampler: Sampler::new(model, read(options)?)?,
            coordinates: model.system().coordinates(),
        })
    };
    unsafe { make("sampler", sampler, new) }
}

/// Draws the `count` samples from the index `first` on, and weighs them by the energy callback or else by the
/// model's built-in energy.
///
/// `positions` has `positions_length` = count * atoms * dimensions numbers, or is null with a length of zero.
/// `log_weights` has `count`, and so has `energies` unless it is null. The energies include the wall. A sample
/// that the sampler rejects is not given to the callback, and has +infinity.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_sample(
    sampler: *const boltzjump_sampler,
    seed: u64,
    first: u64,
    count: usize,
    positions: *mut f64,
    positions_length: usize,
    log_weights: *mut f64,
    energies: *mut f64,
    callbacks: *const boltzjump_callbacks,
) -> boltzjump_status {
    guard(|| unsafe {
        let (sampler, wants_positions) =
            (one("sampler", sampler)?, !positions.is_null() || positions_length > 0);
        wants_positions.then(|| sampler.check_length(count, positions_length)).transpose()?;
        let buffers = Buffers {
            positions: wants_positions.then(|| room("positions", positions, positions_length)).transpose()?,
            log_weights: room("log_weights", log_weights, count)?,
            energies: (!energies.is_null()).then(|| room("energies", energies, count)).transpose()?,
        };
        callbacks::with(callbacks, |callbacks| sampler.sampler.sample_into(seed, first, buffers, callbacks))
    })
}

/// Draws the same samples, and leaves their energies to you: log_weight = log_term - energy / kT, with the
/// physical energy. A sample whose term is -infinity needs no energy, and may not be finite.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_propose(
    sampler: *const boltzjump_sampler,
    seed: u64,
    first: u64,
    count: usize,
    positions: *mut f64,
    positions_length: usize,
    log_terms: *mut f64,
    callbacks: *const boltzjump_callbacks,
) -> boltzjump_status {
    guard(|| unsafe {
        let sampler = one("sampler", sampler)?;
        sampler.check_length(count, positions_length)?;
        let positions = Some(room("positions", positions, positions_length)?);
        let buffers =
            Buffers { positions, log_weights: room("log_terms", log_terms, count)?, energies: None };
        callbacks::with(callbacks, |callbacks| sampler.sampler.propose_into(seed, first, buffers, callbacks))
    })
}

/// As boltzjump_propose, into memory of the sampler's GPU. The copies follow the earlier work of the sampler's
/// stream, and are done when it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_propose_to_device(
    sampler: *const boltzjump_sampler,
    seed: u64,
    first: u64,
    count: usize,
    positions: *mut f64,
    positions_length: usize,
    log_terms: *mut f64,
    callbacks: *const boltzjump_callbacks,
) -> boltzjump_status {
    guard(|| unsafe {
        let sampler = one("sampler", sampler)?;
        sampler.check_length(count, positions_length)?;
        check("positions", positions, positions_length).and(check("log_terms", log_terms, count))?;
        let indices = first
            ..first
                .checked_add(count as u64)
                .ok_or(Error::Invalid("the samples pass the last index".into()))?;
        callbacks::with(callbacks, |callbacks| {
            sampler.sampler.propose_to_device(seed, indices, [positions, log_terms], callbacks)
        })
    })
}

/// An upper limit on the share of the probability that the samples miss. Estimates are certified up to 1e-3.
///
/// It holds only for the energy that it was measured on. So with `own_energy` other than zero it is 1, which
/// says nothing, unless the method is unbiased. boltzjump_fit gives the bound for the energy that it was given.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_sampler_bias_bound(
    sampler: *const boltzjump_sampler,
    own_energy: std::ffi::c_int,
    bias_bound: *mut f64,
) -> boltzjump_status {
    guard(|| unsafe {
        put(
            "bias_bound",
            bias_bound,
            one("sampler", sampler)?.sampler.bias_bound(own_energy != 0).unwrap_or(1.0),
        )
    })
}

/// Ends the sampler's threads. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_sampler_free(sampler: *mut boltzjump_sampler) {
    unsafe { free(sampler) }
}
