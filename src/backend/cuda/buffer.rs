//! Device memory, and the pool that it returns to.

use super::launch::Address;
use super::stream::Stream;
use cudarc::driver::{DriverError, result};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub struct Memory {
    pub address: u64,
    size: usize,
    stream: Arc<Stream>,
}

impl Memory {
    /// The context must be current.
    pub fn new(stream: &Arc<Stream>, size: usize) -> Result<Self, DriverError> {
        // SAFETY: any bytes are valid on the device, and the host reads only what has been written.
        let address = unsafe {
            if stream.context().has_async_alloc() {
                result::malloc_async(stream.cu_stream(), size)
            } else {
                result::malloc_sync(size)
            }
        }?;
        Ok(Self { address, size, stream: stream.clone() })
    }

    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let Self { address, ref stream, .. } = *self;
        // SAFETY: the memory is released once, after the stream's work so far.
        let free = |()| unsafe {
            match stream.context().has_async_alloc() {
                true => result::free_async(address, stream.cu_stream()),
                false => stream.synchronize().and_then(|()| result::free_sync(address)),
            }
        };
        // There is nobody left to tell of a failure.
        _ = stream.context().bind_to_thread().and_then(free);
    }
}

/// Idle memory by its exact size, so that a sanitizer sees every overrun.
#[derive(Default)]
pub struct Pool(Mutex<BTreeMap<(usize, u64), Memory>>);

impl Pool {
    fn idle(&self) -> MutexGuard<'_, BTreeMap<(usize, u64), Memory>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The lowest address of that size. Repeated work then gets the same addresses, which its graph holds.
    pub fn take(&self, size: usize) -> Option<Memory> {
        let mut idle = self.idle();
        let key = *idle.range((size, 0)..=(size, u64::MAX)).next()?.0;
        idle.remove(&key)
    }

    pub fn idle_bytes(&self) -> usize {
        self.idle().values().map(Memory::size).sum()
    }

    /// Takes all of it out.
    pub fn drain(&self) -> Vec<Memory> {
        std::mem::take(&mut *self.idle()).into_values().collect()
    }
}

/// Device memory, which returns to its pool when dropped.
pub struct Buffer<T> {
    /// `None` if the buffer is empty or the queue has failed. Nothing touches it in either case.
    pub(super) memory: Option<Memory>,
    len: usize,
    pool: Arc<Pool>,
    element: PhantomData<T>,
}

impl<T> Buffer<T> {
    pub(super) fn new(memory: Option<Memory>, len: usize, pool: Arc<Pool>) -> Self {
        Self { memory, len, pool, element: PhantomData }
    }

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
            self.pool.idle().insert((memory.size(), memory.address), memory);
        }
    }
}
