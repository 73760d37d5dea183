//! One stream of work, with its pool of buffers and its first error.
//!
//! Work collects on the host until it is [submitted](Queue::submit), as one copy of all its uploads and one
//! batch of launches. It runs in order, so a buffer may be used again as soon as it is dropped, even while the
//! kernels that read it are still waiting. Only downloads and [`Queue::finish`] wait for the device.

use super::buffer::{Buffer, Memory, Pool};
use super::driver::{Device, KernelName, describe};
use super::launch::{Address, Arguments, Grid, Launch, THREADS};
use super::replay::Replays;
use crate::{Error, Result};
use bytemuck::Pod;
use cudarc::driver::sys::CUresult;
use cudarc::driver::{DriverError, result};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// Before the pool grows, it gives back its idle buffers if they exceed this part of the device's memory.
const IDLE_SHARE: usize = 8;
/// A batch is submitted when it has this many launches.
const LONGEST_BATCH: usize = 16_384;
/// The inbox grows between these sizes. A larger upload goes straight to its buffer.
const INBOX_BYTES: [usize; 2] = [64 << 10, 64 << 20];

/// `CopyWords` in kernels/copy.cu.
#[derive(PartialEq)]
#[repr(C)]
struct CopyWords {
    from: Address,
    to: Address,
    words: usize,
}

/// The work that the device has not been given yet.
#[derive(Default)]
struct Batch {
    launches: Vec<Launch>,
    /// These go to the inbox, from where launches of `copy` take them in their turn.
    uploads: Vec<u8>,
    inbox: Option<Memory>,
    replays: Replays,
}

pub struct Queue {
    batch: Mutex<Batch>,
    pool: Arc<Pool>,
    failure: OnceLock<String>,
    pub device: Device,
}

impl Queue {
    pub fn new(device: Device) -> Self {
        Self { batch: Mutex::default(), pool: Arc::default(), failure: OnceLock::new(), device }
    }

    pub fn name(&self) -> String {
        format!("cuda:{}", self.device.stream.context().ordinal())
    }

    fn batch(&self) -> MutexGuard<'_, Batch> {
        self.batch.lock().unwrap_or_else(PoisonError::into_inner)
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

    fn allocate(&self, batch: &mut Batch, size: usize) -> Option<Memory> {
        let mut release = || {
            let idle = self.pool.drain();
            // The batch's launches may still use that memory.
            self.start(batch);
            drop(idle);
        };
        self.attempt(format_args!("allocate {size} bytes"), || {
            if self.pool.idle_bytes() > self.device.limits.memory / IDLE_SHARE {
                release();
            }
            match Memory::new(&self.device.stream, size) {
                Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => {
                    release();
                    // The driver has the memory back only when the stream has passed its release.
                    self.device.stream.synchronize()?;
                    Memory::new(&self.device.stream, size)
                }
                outcome => outcome,
            }
        })
    }

    /// A buffer whose contents the caller must write.
    pub fn dirty<T: Pod>(&self, len: usize) -> Buffer<T> {
        let size = len.saturating_mul(size_of::<T>());
        let find = || self.pool.take(size).or_else(|| self.allocate(&mut self.batch(), size));
        Buffer::new((size > 0).then(find).flatten(), len, self.pool.clone())
    }

    /// Fills `to` with the bytes at `from`, or with zeros if that is null.
    fn copy(&self, batch: &mut Batch, from: Address, to: &Memory) {
        let words = to.size() / size_of::<u32>();
        let grid = Grid::of_blocks(words.div_ceil(4 * THREADS).min(8 * self.device.limits.multiprocessors));
        let arguments = Box::new(CopyWords { from, to: Address(to.address), words });
        batch.launches.push(Launch { kernel: "copy".into(), grid, arguments });
    }

    pub fn zeros<T: Pod>(&self, len: usize) -> Buffer<T> {
        const { assert!(size_of::<T>().is_multiple_of(size_of::<u32>())) };
        let buffer = self.dirty(len);
        if let Some(memory) = &buffer.memory {
            self.copy(&mut self.batch(), Address::default(), memory);
        }
        buffer
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> Buffer<T> {
        const { assert!(size_of::<T>().is_multiple_of(size_of::<u32>())) };
        let (buffer, bytes) = (self.dirty(values.len()), bytemuck::cast_slice(values));
        let Some(memory) = &buffer.memory else { return buffer };
        let mut batch = self.batch();
        let (needed, room) =
            (batch.uploads.len() + bytes.len(), batch.inbox.as_ref().map_or(0, Memory::size));
        if needed > room {
            self.start(&mut batch);
            if needed > INBOX_BYTES[1] {
                self.send(bytes, memory);
                return buffer;
            }
            batch.inbox = self.allocate(&mut batch, needed.next_power_of_two().max(INBOX_BYTES[0]));
        }
        if let Some(inbox) = &batch.inbox {
            let from = Address(inbox.address + batch.uploads.len() as u64);
            batch.uploads.extend_from_slice(bytes);
            self.copy(&mut batch, from, memory);
        }
        buffer
    }

    fn send(&self, bytes: &[u8], to: &Memory) {
        assert!(bytes.len() <= to.size());
        // SAFETY: the bytes fit, and the driver has staged pageable memory by the time it returns.
        self.attempt(format_args!("upload"), || unsafe {
            result::memcpy_htod_async(to.address, bytes, self.device.stream.cu_stream())
        });
    }

    pub fn download<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        self.submit();
        let mut values = Vec::new();
        if let Some(memory) = &buffer.memory {
            values.resize(buffer.len(), T::zeroed());
            // SAFETY: the sizes are equal, and `values` outlives the wait below.
            self.attempt(format_args!("download"), || unsafe {
                result::memcpy_dtoh_async(&mut values, memory.address, self.device.stream.cu_stream())
            });
        }
        self.finish().map(|()| values)
    }

    pub fn finish(&self) -> Result<()> {
        self.submit();
        self.attempt(format_args!("finish its work"), || self.device.stream.synchronize());
        self.failure.get().map_or(Ok(()), |failure| Err(Error::Device(failure.clone())))
    }

    /// Adds a kernel to the batch. An empty grid does nothing.
    ///
    /// # Safety
    ///
    /// `arguments` mirror the kernel's structure, their addresses are of live buffers of this queue with the
    /// sizes that the kernel states, and `grid` is as the kernel expects.
    pub unsafe fn launch(&self, kernel: impl Into<KernelName>, grid: Grid, arguments: impl Arguments) {
        let mut batch = self.batch();
        if grid.blocks > 0 {
            batch.launches.push(Launch { kernel: kernel.into(), grid, arguments: Box::new(arguments) });
        }
        if batch.launches.len() >= LONGEST_BATCH {
            self.start(&mut batch);
        }
    }

    /// Starts the work given so far, without waiting for it.
    pub fn submit(&self) {
        self.start(&mut self.batch());
    }

    fn start(&self, Batch { launches, uploads, inbox, replays }: &mut Batch) {
        if let Some(inbox) = inbox.as_ref().filter(|_| !uploads.is_empty()) {
            self.send(uploads, inbox);
            uploads.clear();
        }
        let launches = std::mem::take(launches);
        // SAFETY: by the contract of `launch`. The pool frees no memory before the batch that used it starts.
        self.attempt(format_args!("launch its kernels"), || unsafe { replays.start(&self.device, launches) });
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Freeing the graphs needs the context on this thread. There is nobody left to tell of a failure.
        _ = self.device.stream.context().bind_to_thread();
    }
}
