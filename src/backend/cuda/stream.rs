//! The stream that a handle's work goes to: one of its own, or one that a host program lends.

use super::driver;
use crate::{Error, Result};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result, sys};
use std::ffi::c_void;
use std::sync::Arc;

/// `CU_STREAM_PER_THREAD`, which would mean another stream on each of the engine's threads.
const PER_THREAD: usize = 2;

/// A host's context and stream, which outlive all that is made with them.
#[derive(Clone, Copy, Debug)]
pub struct HostStream {
    pub(super) ordinal: usize,
    context: usize,
    stream: usize,
}

impl HostStream {
    /// # Safety
    ///
    /// `stream` is of the current context, and both outlive whatever is made with this value.
    pub unsafe fn current(stream: *mut c_void) -> Result<Self> {
        let refuse =
            |problem: &str| Error::Device(format!("cannot share the caller's CUDA context: {problem}"));
        if stream.addr() == PER_THREAD {
            return Err(refuse("the per-thread stream cannot be lent; create one"));
        }
        let context = driver::count()?.and_then(|_| result::ctx::get_current().ok().flatten());
        let context = context.ok_or_else(|| {
            refuse("none is current on this thread; call cudaSetDevice or cuCtxSetCurrent first")
        })?;
        let mut device = 0;
        // SAFETY: the driver writes one integer.
        unsafe { sys::cuCtxGetDevice(&mut device) }
            .result()
            .map_err(|error| refuse(&driver::describe(error)))?;
        Ok(Self {
            ordinal: device as usize,
            context: context.expose_provenance(),
            stream: stream.expose_provenance(),
        })
    }

    pub(super) fn context(self) -> std::result::Result<Arc<CudaContext>, DriverError> {
        // SAFETY: the context is alive. cudarc would destroy it with its last reference, so one is never dropped.
        let context = unsafe {
            CudaContext::from_raw_context(
                self.ordinal,
                self.ordinal as i32,
                std::ptr::with_exposed_provenance_mut(self.context),
            )
        }?;
        std::mem::forget(context.clone());
        Ok(context)
    }
}

pub struct Stream {
    context: Arc<CudaContext>,
    handle: usize,
    own: Option<Arc<CudaStream>>,
}

impl Stream {
    pub fn new(
        context: &Arc<CudaContext>,
        host: Option<HostStream>,
    ) -> std::result::Result<Arc<Self>, DriverError> {
        let (handle, own) = match host {
            Some(host) => (host.stream, None),
            None => context.new_stream().map(|own| (own.cu_stream().expose_provenance(), Some(own)))?,
        };
        Ok(Self { context: context.clone(), handle, own }.into())
    }

    pub fn is_lent(&self) -> bool {
        self.own.is_none()
    }

    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    pub fn cu_stream(&self) -> sys::CUstream {
        std::ptr::with_exposed_provenance_mut(self.handle)
    }

    /// The context must be current.
    pub fn synchronize(&self) -> std::result::Result<(), DriverError> {
        // SAFETY: the stream lives as long as this value.
        unsafe { result::stream::synchronize(self.cu_stream()) }
    }
}
