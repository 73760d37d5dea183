//! One stream of work, with its pool of buffers and its first error.
//!
//! Everything goes to the stream in order, so a buffer may be used again as soon as it is dropped, even while
//! the kernels that read it are still waiting. Only downloads and [`Queue::finish`] wait for the device.

use super::driver::{Device, KernelName, describe};
use crate::{Error, Result};
use bytemuck::Pod;
use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaSlice, DevicePtr, DeviceRepr, DriverError, LaunchConfig, PushKernelArg, result};
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub const WARP: usize = 32;
/// `THREADS` in kernels/threads.cuh.
pub const THREADS: usize = 256;
/// Before the pool grows, it gives back its idle buffers if they exceed this part of the device's memory.
const IDLE_SHARE: usize = 4;

/// A pointer in a kernel's arguments. The default is null.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Address(u64);

/// The shape of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks: usize,
    pub threads: usize,
    pub shared_bytes: usize,
}

impl Grid {
    pub fn of_blocks(blocks: usize) -> Self {
        Self { blocks, threads: THREADS, shared_bytes: 0 }
    }

    pub fn of_warps(warps: usize) -> Self {
        Self::of_threads(warps * WARP)
    }

    pub fn of_threads(threads: usize) -> Self {
        Self::of_blocks(threads.div_ceil(THREADS))
    }
}

/// Device memory, which returns to its pool when dropped.
pub struct Buffer<T> {
    /// `None` if the buffer is empty or the queue has failed. Nothing touches it in either case.
    memory: Option<Memory>,
    len: usize,
    queue: Arc<Queue>,
    element: PhantomData<T>,
}

struct Memory {
    address: u64,
    bytes: CudaSlice<u8>,
}

impl<T> Buffer<T> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn address(&self) -> Address {
        self.part(0..self.len)
    }

    /// Where `range` starts. It must lie within the buffer.
    pub(super) fn part(&self, range: std::ops::Range<usize>) -> Address {
        assert!(range.end <= self.len, "{range:?} lies outside a buffer of {}", self.len);
        Address(
            self.memory.as_ref().map_or(0, |memory| memory.address + (range.start * size_of::<T>()) as u64),
        )
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take() {
            let mut pool = self.queue.pool();
            pool.idle_bytes += memory.bytes.len();
            pool.idle.entry(memory.bytes.len()).or_default().push(memory);
        }
    }
}

/// Idle buffers by their exact size, so that a sanitizer sees every overrun.
#[derive(Default)]
struct Pool {
    idle: HashMap<usize, Vec<Memory>>,
    idle_bytes: usize,
}

pub struct Queue {
    pool: Mutex<Pool>,
    failure: OnceLock<String>,
    pub device: Device,
}

impl Queue {
    pub fn new(device: Device) -> Arc<Self> {
        Arc::new(Self { pool: Mutex::default(), failure: OnceLock::new(), device })
    }

    pub fn name(&self) -> String {
        format!("cuda:{}", self.device.stream.context().ordinal())
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Remembers `problem` unless there is an earlier one. All later work is skipped.
    pub fn fail(&self, problem: String) {
        self.failure.get_or_init(|| format!("{} {problem}", self.name()));
    }

    /// Does `work` with the context current, unless something has failed before.
    fn attempt<T>(
        &self,
        what: std::fmt::Arguments,
        work: impl FnOnce() -> std::result::Result<T, DriverError>,
    ) -> Option<T> {
        if self.failure.get().is_some() {
            return None;
        }
        let outcome = self.device.stream.context().bind_to_thread().and_then(|()| work());
        let report = |error: DriverError| {
            let advice = match error.0 {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                    "See with `nvidia-smi` whether other programs use this GPU"
                }
                _ => "Run `boltzjump doctor`",
            };
            self.fail(format!("failed to {what}: {}. {advice}, or use --device cpu", describe(error)));
        };
        outcome.map_err(report).ok()
    }

    fn allocate(&self, size: usize) -> std::result::Result<Memory, DriverError> {
        let mut pool = self.pool();
        if let Some(memory) = pool.idle.get_mut(&size).and_then(Vec::pop) {
            pool.idle_bytes -= size;
            return Ok(memory);
        }
        if pool.idle_bytes > self.device.limits.memory / IDLE_SHARE {
            *pool = Pool::default();
        }
        let stream = &self.device.stream;
        // SAFETY: any bytes are valid on the device, and the host reads only what has been written.
        let fresh = || unsafe { stream.alloc::<u8>(size) };
        let bytes = match fresh() {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => {
                *pool = Pool::default();
                // The driver has the memory back only when the stream has passed its release.
                stream.synchronize()?;
                fresh()?
            }
            outcome => outcome?,
        };
        let address = bytes.device_ptr(stream).0;
        Ok(Memory { address, bytes })
    }

    /// A buffer whose contents the caller must write.
    pub fn dirty<T: Pod>(self: &Arc<Self>, len: usize) -> Buffer<T> {
        let size = len.saturating_mul(size_of::<T>());
        let allocate = || self.attempt(format_args!("allocate {size} bytes"), || self.allocate(size));
        Buffer { memory: (size > 0).then(allocate).flatten(), len, queue: self.clone(), element: PhantomData }
    }

    pub fn zeros<T: Pod>(self: &Arc<Self>, len: usize) -> Buffer<T> {
        let buffer = self.dirty(len);
        if let Some(Memory { address, bytes }) = &buffer.memory {
            // SAFETY: these are the buffer's own bytes.
            self.attempt(format_args!("clear memory"), || unsafe {
                result::memset_d8_async(*address, 0, bytes.len(), self.device.stream.cu_stream())
            });
        }
        buffer
    }

    pub fn upload<T: Pod>(self: &Arc<Self>, values: &[T]) -> Buffer<T> {
        let buffer = self.dirty(values.len());
        if let Some(memory) = &buffer.memory {
            // SAFETY: the sizes are equal, and the driver has staged pageable memory by the time it returns.
            self.attempt(format_args!("upload"), || unsafe {
                result::memcpy_htod_async(memory.address, values, self.device.stream.cu_stream())
            });
        }
        buffer
    }

    pub fn download<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut values = Vec::new();
        if let Some(memory) = &buffer.memory {
            values.resize(buffer.len, T::zeroed());
            // SAFETY: the sizes are equal, and `values` outlives the wait below.
            self.attempt(format_args!("download"), || unsafe {
                result::memcpy_dtoh_async(&mut values, memory.address, self.device.stream.cu_stream())
            });
        }
        self.finish().map(|()| values)
    }

    pub fn finish(&self) -> Result<()> {
        self.attempt(format_args!("finish its work"), || self.device.stream.synchronize());
        self.failure.get().map_or(Ok(()), |failure| Err(Error::Device(failure.clone())))
    }

    /// Launches a kernel, each of which takes one structure. An empty grid does nothing.
    ///
    /// # Safety
    ///
    /// `T` mirrors that structure, its addresses are of live buffers of the sizes that the kernel states, and
    /// `grid` is as the kernel expects.
    pub unsafe fn launch<T>(&self, kernel: impl Into<KernelName>, grid: Grid, arguments: T) {
        #[repr(transparent)]
        struct Argument<T>(T);
        // SAFETY: by this function's contract.
        unsafe impl<T> DeviceRepr for Argument<T> {}

        if grid.blocks == 0 {
            return;
        }
        let config = LaunchConfig {
            // The driver refuses a grid this large, where a cast would cut it short.
            grid_dim: (grid.blocks.try_into().unwrap_or(u32::MAX), 1, 1),
            block_dim: (grid.threads as u32, 1, 1),
            shared_mem_bytes: grid.shared_bytes as u32,
        };
        let kernel = kernel.into();
        let (function, argument) = (&self.device.kernels[&kernel], Argument(arguments));
        // SAFETY: by this function's contract.
        self.attempt(format_args!("launch `{kernel}`"), || unsafe {
            self.device.stream.launch_builder(function).arg(&argument).launch(config)
        });
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Freeing the pool needs the context on this thread. There is nobody left to tell of a failure.
        _ = self.device.stream.context().bind_to_thread();
    }
}
