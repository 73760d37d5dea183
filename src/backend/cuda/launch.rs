//! A kernel's launch, as a value that can be kept and compared.

use super::driver::{Device, KernelName};
use cudarc::driver::sys::{self, CUDA_KERNEL_NODE_PARAMS, CUresult};
use std::any::Any;
use std::ptr::null_mut;

pub const WARP: usize = 32;
/// `THREADS` in kernels/threads.cuh.
pub const THREADS: usize = 256;

/// A pointer in a kernel's arguments. The default is null.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct Address(pub u64);

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// The one structure that a kernel takes.
pub trait Arguments: Any + Send {
    fn equals(&self, other: &dyn Arguments) -> bool;
}

impl<T: Any + Send + PartialEq> Arguments for T {
    fn equals(&self, other: &dyn Arguments) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }
}

pub struct Launch {
    pub kernel: KernelName,
    pub grid: Grid,
    pub arguments: Box<dyn Arguments>,
}

impl Launch {
    /// Describes this launch to `call`, during which the driver must copy the arguments.
    pub fn describe(
        &self,
        device: &Device,
        call: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> CUresult,
    ) -> CUresult {
        let mut arguments = [(&raw const *self.arguments).cast_mut().cast()];
        call(&CUDA_KERNEL_NODE_PARAMS {
            func: device.kernels[&self.kernel].cu_function(),
            // The driver refuses a grid this large, where a cast would cut it short.
            gridDimX: self.grid.blocks.try_into().unwrap_or(u32::MAX),
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.grid.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.grid.shared_bytes as u32,
            kernelParams: arguments.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        })
    }

    /// # Safety
    ///
    /// As for [`Queue::launch`](super::queue::Queue::launch).
    pub unsafe fn start(&self, device: &Device) -> CUresult {
        self.describe(device, |launch| {
            let CUDA_KERNEL_NODE_PARAMS {
                func,
                gridDimX,
                blockDimX,
                sharedMemBytes,
                kernelParams,
                extra,
                ..
            } = *launch;
            let stream = device.stream.cu_stream();
            // SAFETY: by this function's contract.
            unsafe {
                sys::cuLaunchKernel(
                    func,
                    gridDimX,
                    1,
                    1,
                    blockDimX,
                    1,
                    1,
                    sharedMemBytes,
                    stream,
                    kernelParams,
                    extra,
                )
            }
        })
    }
}
