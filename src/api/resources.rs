//! The device and the threads that the engine may use.

use super::{Callbacks, Sampler};
use crate::backend::cuda::{Cuda, HostStream};
use crate::backend::{self, DeviceChoice};
use crate::error::require;
use crate::{Error, Result, launch};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::ffi::c_void;
use std::thread::JoinHandle;

const MAX_THREADS: usize = 4096;

/// Where the networks run. `"auto"`, `"cpu"`, `"cuda"` and `"cuda:N"` parse into one.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub enum Device {
    /// A GPU if there is one, and otherwise the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// A GPU in its primary context, which the CUDA runtime uses too. Without a number, the tasks that `mpirun` or
    /// `srun` started on a node take its GPUs in turn.
    Cuda(Option<usize>),
    /// The caller's own context and stream.
    Shared(SharedCuda),
}

impl std::str::FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse() {
            Ok(DeviceChoice::Auto) => Ok(Self::Auto),
            Ok(DeviceChoice::Cpu) => Ok(Self::Cpu),
            Ok(DeviceChoice::AnyCuda) => Ok(Self::Cuda(None)),
            Ok(DeviceChoice::Cuda(ordinal)) => Ok(Self::Cuda(Some(ordinal))),
            _ => {
                Err(Error::Invalid(format!("expected the device auto, cpu, cuda or cuda:N, found {text:?}")))
            }
        }
    }
}

impl Device {
    /// On one of the engine's threads, since this makes a context current.
    pub(super) fn open(self) -> Result<backend::Device> {
        let choice = match self {
            Self::Auto => DeviceChoice::Auto,
            Self::Cpu => DeviceChoice::Cpu,
            Self::Cuda(ordinal) => ordinal.map_or(DeviceChoice::AnyCuda, DeviceChoice::Cuda),
            Self::Shared(SharedCuda(stream)) => {
                return Ok(backend::Device::Cuda(Cuda::open_on(stream)?.into()));
            }
        };
        backend::Device::open(choice, launch::local_rank())
    }
}

/// A CUDA context and a stream in it, to which all of the engine's kernels and copies go.
#[derive(Clone, Copy, Debug)]
pub struct SharedCuda(HostStream);

impl SharedCuda {
    /// The context that is current on this thread, and its `CUstream` or `cudaStream_t`. Null is the default stream.
    ///
    /// # Safety
    ///
    /// The stream is of that context, and both outlive whatever is made with this value.
    pub unsafe fn current(stream: *mut c_void) -> Result<Self> {
        // SAFETY: by this function's contract.
        unsafe { HostStream::current(stream) }.map(Self)
    }
}

/// What the engine may use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resources {
    /// For the networks.
    pub device: Device,
    /// At most 4,096. Zero takes all that the process is allotted.
    pub threads: usize,
}

/// The engine's threads, which have ended once it is dropped.
pub(super) struct Pool {
    pool: Option<ThreadPool>,
    threads: Vec<JoinHandle<()>>,
    process: u32,
}

impl Pool {
    pub fn new(count: usize) -> Result<Self> {
        require!(count <= MAX_THREADS, "expected at most {MAX_THREADS} threads, found {count}");
        let (count, mut threads) = (if count == 0 { launch::threads(1, 1) } else { count }, Vec::new());
        let spawn = |thread: rayon::ThreadBuilder| {
            threads.push(std::thread::Builder::new().name("boltzjump".into()).spawn(|| thread.run())?);
            Ok(())
        };
        let pool = ThreadPoolBuilder::new().num_threads(count).spawn_handler(spawn).build();
        let pool = pool.map_err(|error| Error::Invalid(format!("cannot start {count} threads: {error}")))?;
        Ok(Self { pool: Some(pool), threads, process: std::process::id() })
    }

    /// A child of `fork` has none of the threads.
    pub fn get(&self) -> Result<&ThreadPool> {
        let pool = self.pool.as_ref().filter(|_| self.process == std::process::id());
        pool.ok_or_else(|| {
            Error::Invalid(
                "this sampler's device belongs to the process that forked this one; make another".into(),
            )
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let (is_here, parts) = (self.get().is_ok(), (self.pool.take(), std::mem::take(&mut self.threads)));
        if !is_here {
            return std::mem::forget(parts);
        }
        drop(parts.0);
        parts.1.into_iter().for_each(|thread| _ = thread.join());
    }
}

impl Sampler {
    /// As [`Self::propose`], into memory of the sampler's GPU. The numbers are there when it returns.
    ///
    /// # Safety
    ///
    /// `positions` has room for a frame for each of the `indices`, and `log_terms` for a number.
    pub unsafe fn propose_to_device<'a>(
        &self,
        seed: u64,
        indices: std::ops::Range<u64>,
        [positions, log_terms]: [*mut f64; 2],
        callbacks: impl Into<Callbacks<'a>>,
    ) -> Result<()> {
        let backend::Device::Cuda(cuda) = self.device() else {
            return Err(Error::Invalid(
                "device buffers need a sampler on a GPU, and this one is on the CPU".into(),
            ));
        };
        let proposals = self.propose(seed, indices, callbacks)?;
        let copies = [(positions.addr(), &proposals.positions), (log_terms.addr(), &proposals.log_terms)];
        // SAFETY: by this function's contract.
        let fill = |(address, values): (usize, &Vec<f64>)| unsafe { cuda.fill(address as u64, values) };
        self.pool().get()?.install(|| copies.into_iter().try_for_each(fill))
    }
}
