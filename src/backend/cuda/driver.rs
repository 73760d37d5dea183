//! Finding a GPU and loading the kernels onto it, with errors that say what to do.

use super::stream::{HostStream, Stream};
use super::weights::FRAGMENT;
use crate::{Error, Result};
use cudarc::driver::sys::{self, CUdevice_attribute::*, CUfunction_attribute::*, CUresult};
use cudarc::driver::{CudaContext, CudaFunction, DriverError, result};
use cudarc::nvrtc::Ptx;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

const FATBIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"));
const OLDEST_CAPABILITY: i32 = 80;
/// CUDA 12.0, as the driver counts.
const OLDEST_DRIVER: i32 = 12_000;

/// These have a twin for full precision.
const PRODUCT_KERNELS: [&str; 6] = [
    "dense_backward",
    "dense_product",
    "edges_backward",
    "edges_forward",
    "edges_forward_narrow",
    "edges_tangents",
];
const OTHER_KERNELS: [&str; 25] = [
    "adam_norm",
    "adam_step",
    "add_log_det",
    "add_partials",
    "add_quadratic",
    "add_total",
    "addend_gradient",
    "centre",
    "combine",
    "convert",
    "copy",
    "dense_product_compact",
    "dense_tangents",
    "dense_tangents_narrow",
    "dense_tangents_wide",
    "edges_backward_narrow",
    "edges_tangents_narrow",
    "edges_tangents_wide",
    "gather",
    "loss",
    "normal",
    "pack",
    "recast",
    "saturate",
    "tangent_basis",
];

/// Names a kernel, or its twin for full precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KernelName {
    pub stem: &'static str,
    pub full: bool,
}

impl KernelName {
    /// The size of a sheet (kernels/sheet.cuh) of so many columns in this kernel.
    pub fn sheet_bytes(self, cols: usize) -> usize {
        (1 + usize::from(self.full)) * FRAGMENT * cols * size_of::<half::f16>()
    }
}

impl From<&'static str> for KernelName {
    fn from(stem: &'static str) -> Self {
        Self { stem, full: false }
    }
}

impl fmt::Display for KernelName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}", self.stem, if self.full { "_full" } else { "" })
    }
}

/// What launches are sized by. Memory is in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub multiprocessors: usize,
    pub memory: usize,
    pub block_shared: usize,
    pub multiprocessor_shared: usize,
    /// The shared memory that the driver keeps for itself in each block.
    pub reserved_shared: usize,
}

impl Limits {
    /// How many blocks with this much shared memory a multiprocessor has room for.
    pub fn blocks_that_fit(self, bytes: usize) -> usize {
        if bytes > self.block_shared {
            0
        } else {
            self.multiprocessor_shared / (bytes + self.reserved_shared)
        }
    }
}

/// A GPU with the kernels loaded.
#[derive(Clone)]
pub struct Device {
    pub stream: Arc<Stream>,
    pub kernels: HashMap<KernelName, CudaFunction>,
    pub limits: Limits,
    pub description: String,
}

impl Device {
    pub fn with_new_stream(&self) -> Result<Self> {
        let stream = Stream::new(self.stream.context(), None).map_err(|error| {
            Error::Device(format!("cannot open a second stream on {}: {}", self.description, describe(error)))
        })?;
        Ok(Self { stream, ..self.clone() })
    }
}

/// The driver's words for an error. cudarc's own panic when the driver cannot supply them.
pub fn describe(error: DriverError) -> String {
    let words = error.error_string().map_or("an error".into(), |words| words.to_string_lossy());
    format!("{words} (CUDA error {})", error.0 as u32)
}

pub fn built_for() -> Option<&'static str> {
    Some(env!("BOLTZJUMP_BUILT_ARCHS")).filter(|architectures| !architectures.is_empty())
}

/// The number of GPUs, or `None` without a driver.
pub fn count() -> Result<Option<usize>> {
    // SAFETY: loading NVIDIA's library runs no more than its initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Ok(None);
    }
    match result::init().and_then(|()| result::device::get_count()) {
        Ok(count) => Ok(Some(count as usize)),
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(Some(0)),
        // The toolkit's library for linking on machines that have no driver.
        Err(DriverError(CUresult::CUDA_ERROR_STUB_LIBRARY)) => Ok(None),
        Err(error) => Err(Error::Device(format!(
            "the NVIDIA driver is installed but does not start: {}. See whether `nvidia-smi` works, or use \
             --device cpu",
            describe(error)
        ))),
    }
}

pub fn open(ordinal: usize, host: Option<HostStream>) -> Result<Device> {
    let refuse =
        |problem: String| Error::Device(format!("cannot use cuda:{ordinal}: {problem}, or use --device cpu"));
    let failed = |error| refuse(format!("{}. See whether `nvidia-smi` shows it free", describe(error)));
    let problem = match count()? {
        None => Some("no NVIDIA driver (libcuda) was found. Run on a machine with a GPU".into()),
        Some(0) => Some("the driver sees no GPU. Check CUDA_VISIBLE_DEVICES and the job's request".into()),
        Some(count) => (ordinal >= count)
            .then(|| format!("there is no such GPU. The driver sees {count}; choose one, counting from 0")),
    };
    if let Some(problem) = problem {
        return Err(refuse(problem));
    }
    let architectures = built_for().ok_or_else(|| {
        refuse(
            "this build has no CUDA kernels. Build again with NVCC set to the nvcc of CUDA 12 or 13".into(),
        )
    })?;

    let mut version = 0;
    // SAFETY: the driver writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failed)?;
    let driver = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    if version < OLDEST_DRIVER {
        return Err(refuse(format!(
            "the driver is for {driver}, and CUDA 12 is the oldest supported. Update it"
        )));
    }

    let context = host.map_or_else(|| CudaContext::new(ordinal), HostStream::context).map_err(failed)?;
    let name = context.name().map_err(failed)?;
    let (major, minor) = context.compute_capability().map_err(failed)?;
    let capability = 10 * major + minor;
    if capability < OLDEST_CAPABILITY {
        return Err(refuse(format!(
            "{name} is sm_{capability}, and the kernels need sm_{OLDEST_CAPABILITY} or later. Choose a newer GPU"
        )));
    }
    let limits = limits(&context).map_err(failed)?;
    let kernels = load_kernels(&context, limits).map_err(|error| match error.0 {
        CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU => refuse(format!(
            "{name} is sm_{capability}, and this build is for {architectures}. Build again with \
             BOLTZJUMP_CUDA_ARCHS={capability}"
        )),
        CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION | CUresult::CUDA_ERROR_INVALID_IMAGE => refuse(format!(
            "the driver, which is for {driver}, cannot load this build's kernels: {}. Update it, build again \
             with an nvcc no newer than it",
            describe(error)
        )),
        _ => failed(error),
    })?;
    // SAFETY: all work goes to one stream, which orders it without events.
    unsafe { context.disable_event_tracking() };
    let description = format!(
        "{name} (sm_{capability}, {} multiprocessors, {:.0} GiB, driver for {driver})",
        limits.multiprocessors,
        limits.memory as f64 / f64::from(1 << 30)
    );
    Ok(Device { stream: Stream::new(&context, host).map_err(failed)?, kernels, limits, description })
}

fn limits(context: &CudaContext) -> std::result::Result<Limits, DriverError> {
    let attribute = |which| context.attribute(which).map(|value| value as usize);
    Ok(Limits {
        multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        memory: context.total_mem()?,
        block_shared: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        multiprocessor_shared: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
        reserved_shared: attribute(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK)?,
    })
}

fn load_kernels(
    context: &Arc<CudaContext>,
    limits: Limits,
) -> std::result::Result<HashMap<KernelName, CudaFunction>, DriverError> {
    let module = context.load_module(Ptx::from_binary(FATBIN.to_vec()))?;
    let load = |name: KernelName| {
        let kernel = module.load_function(&name.to_string())?;
        // Without asking, a block gets 48 KiB of shared memory at most.
        let room = limits.block_shared as i32 - kernel.shared_size_bytes()?;
        kernel.set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, room)?;
        Ok((name, kernel))
    };
    let twins = PRODUCT_KERNELS.map(|stem| KernelName { stem, full: true });
    PRODUCT_KERNELS.into_iter().chain(OTHER_KERNELS).map(KernelName::from).chain(twins).map(load).collect()
}
