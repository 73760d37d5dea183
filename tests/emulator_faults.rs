//! Shows that the emulator catches planted faults, and accepts the same kernels without them.

mod emulator;

use cudarc::driver::sys::{CUfunction_attribute, CUresult};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, DeviceRepr, DriverError, LaunchConfig,
    PushKernelArg, result,
};
use cudarc::nvrtc::Ptx;
use emulator::{Build, Emulator, Switch, tools};

use std::sync::Arc;

const THREADS: usize = 128;
/// One block, with a word of dynamic shared memory for each thread.
const BLOCK: LaunchConfig = LaunchConfig {
    grid_dim: (1, 1, 1),
    block_dim: (THREADS as u32, 1, 1),
    shared_mem_bytes: 4 * THREADS as u32,
};
const WARP: LaunchConfig = LaunchConfig { block_dim: (32, 1, 1), ..BLOCK };

fn faults(build: Build) -> Emulator {
    Emulator::new(build).with_source("faults.cu")
}

fn in_both_builds(body: impl Fn()) {
    for build in [Build::Plain, Build::Sanitized] {
        faults(build).run_test(&tools::test_path(), &body);
    }
}

fn assert_stops(build: Build, expected: &[&str], body: impl FnOnce()) {
    let Some(output) = faults(build).child_output(body) else { return };
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success(), "the fault went unseen; expected {expected:?}");
    assert!(expected.iter().all(|words| stderr.contains(words)), "expected {expected:?} in:\n{stderr}");
}

fn ramp(len: usize) -> Vec<f32> {
    (0..len).map(|i| i as f32).collect()
}

fn code<T>(result: Result<T, DriverError>) -> CUresult {
    result.map_or_else(|error| error.0, |_| CUresult::CUDA_SUCCESS)
}

struct Kernel {
    stream: Arc<CudaStream>,
    function: CudaFunction,
}

impl Kernel {
    fn load(name: &str) -> Self {
        let context = CudaContext::new(0).unwrap();
        let module = context.load_module(Ptx::from_src(emulator::ptx())).unwrap();
        Self { stream: context.new_stream().unwrap(), function: module.load_function(name).unwrap() }
    }

    fn launch(
        &self,
        shape: LaunchConfig,
        out: &[f32],
        input: &[f32],
        setting: i32,
    ) -> Result<Vec<f32>, DriverError> {
        let (mut out, input) = (self.stream.clone_htod(out)?, self.stream.clone_htod(input)?);
        // SAFETY: the arguments are those of `KERNEL`, and the emulator stops the planted faults.
        unsafe {
            self.stream.launch_builder(&self.function).arg(&mut out).arg(&input).arg(&setting).launch(shape)
        }?;
        self.stream.clone_dtoh(&out)
    }

    /// With a value for each thread of [`BLOCK`]: zeros for the output, and a ramp for the input.
    fn on_ramp(&self, shape: LaunchConfig, setting: i32) -> Result<Vec<f32>, DriverError> {
        self.launch(shape, &[0.0; THREADS], &ramp(THREADS), setting)
    }

    fn address(&self, slice: &CudaSlice<f32>) -> u64 {
        slice.device_ptr(&self.stream).0
    }

    /// Launches `fill`, which writes 2.5 through a pointer inside a structure.
    fn fill(&self, out: u64) {
        #[repr(C)]
        struct Fill {
            value: f32,
            out: u64,
        }
        // SAFETY: it is plain data, laid out as in faults.cu.
        unsafe impl DeviceRepr for Fill {}
        // SAFETY: as in `launch`.
        unsafe { self.stream.launch_builder(&self.function).arg(&Fill { value: 2.5, out }).launch(BLOCK) }
            .unwrap();
    }
}

fn run(name: &str, setting: i32) -> Vec<f32> {
    Kernel::load(name).on_ramp(BLOCK, setting).unwrap()
}

#[test]
fn a_missing_barrier_gives_wrong_values_every_time() {
    in_both_builds(|| {
        for (name, flipped) in [("reverse_block", 127), ("reverse_warps", 31)] {
            let expected: Vec<f32> = (0..THREADS).map(|i| (i ^ flipped) as f32).collect();
            for _ in 0..20 {
                assert_eq!(run(name, 1), expected);
                assert_ne!(run(name, 0), expected);
            }
        }
    });
}

#[test]
fn blocks_run_once_each_in_a_new_order() {
    in_both_builds(|| {
        let kernel = Kernel::load("rank_blocks");
        let ranks =
            || kernel.on_ramp(LaunchConfig { grid_dim: (20, 1, 1), ..BLOCK }, 0).unwrap()[1..21].to_vec();
        let mut first = ranks();
        assert_ne!(first, ranks());
        first.sort_by(f32::total_cmp);
        assert_eq!(first, ramp(20));
    });
}

#[test]
fn overruns_stop_the_process() {
    let kernels = ["write_shifted", "read_shifted", "shift_in_static", "shift_in_dynamic"];
    in_both_builds(|| kernels.iter().for_each(|name| assert_eq!(run(name, 0), ramp(THREADS))));
    for name in kernels {
        assert_stops(Build::Sanitized, &["AddressSanitizer", name, "faults.cu:"], || drop(run(name, 1)));
    }
    for name in ["write_shifted", "shift_in_dynamic"] {
        assert_stops(Build::Plain, &[name, "wrote outside"], || drop(run(name, 1)));
    }
}

#[test]
fn a_misaligned_vector_load_stops_the_process() {
    in_both_builds(|| assert_eq!(run("load_vector", 4), [4.0 + 7.0; THREADS]));
    assert_stops(Build::Sanitized, &["misaligned address", "faults.cu:"], || drop(run("load_vector", 2)));
}

#[test]
fn memory_that_was_never_written_is_nan() {
    in_both_builds(|| {
        let kernel = Kernel::load("read_stale");
        for setting in [0, 1] {
            let found = kernel.on_ramp(LaunchConfig { grid_dim: (4, 1, 1), ..BLOCK }, setting).unwrap();
            assert!(found[..4].iter().all(|value| value.is_nan()), "{found:?}");
        }
        // SAFETY: every bit pattern is an f32.
        let fresh = unsafe { kernel.stream.alloc::<f32>(100) }.unwrap();
        assert!(kernel.stream.clone_dtoh(&fresh).unwrap().iter().all(|value| value.is_nan()));
    });
}

#[test]
fn divergence_stops_the_process() {
    let problems = [
        "divergent barrier",
        "divergent barrier",
        "divergent warp",
        "leaves out the calling",
        "divergent mma",
    ];
    for (setting, problem) in (0..).zip(problems) {
        assert_stops(Build::Plain, &["kernel diverge", "faults.cu:", problem], || {
            drop(run("diverge", setting))
        });
    }
    in_both_builds(|| assert_eq!(run("diverge", 5), [0.0; THREADS]));
}

#[test]
fn launches_over_a_limit_are_refused() {
    use CUresult::{CUDA_ERROR_INVALID_VALUE as REFUSED, CUDA_SUCCESS as ACCEPTED};
    in_both_builds(|| {
        let kernel = Kernel::load("reverse_block");
        let launch = |shape| code(kernel.on_ramp(shape, 1));
        assert_eq!(launch(LaunchConfig { block_dim: (43, 3, 1), ..BLOCK }), REFUSED);
        assert_eq!(launch(LaunchConfig { grid_dim: (0, 1, 1), ..BLOCK }), REFUSED);
        assert_eq!(launch(LaunchConfig { grid_dim: (1, 65536, 1), ..BLOCK }), REFUSED);

        // The kernel's static array counts towards each limit.
        let (usual, most) = (48 * 1024 - 512, 99 * 1024 - 512);
        let with_shared = |shared_mem_bytes| launch(LaunchConfig { shared_mem_bytes, ..BLOCK });
        let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let raise = |bytes: u32| code(kernel.function.set_attribute(attribute, bytes as i32));
        assert_eq!([with_shared(usual), with_shared(usual + 1)], [ACCEPTED, REFUSED]);
        assert_eq!([raise(most + 1), raise(most)], [REFUSED, ACCEPTED]);
        assert_eq!([with_shared(most), with_shared(most + 1)], [ACCEPTED, REFUSED]);
    });
}

#[test]
fn device_addresses_work_only_in_kernels_and_until_freed() {
    let allocate = || {
        let kernel = Kernel::load("fill");
        let out = kernel.stream.alloc_zeros::<f32>(THREADS).unwrap();
        (kernel.address(&out), kernel, out)
    };
    in_both_builds(|| {
        let (address, kernel, out) = allocate();
        kernel.fill(address);
        assert_eq!(
            kernel.stream.clone_dtoh(&kernel.stream.clone_dtod(&out).unwrap()).unwrap(),
            [2.5; THREADS]
        );
    });
    assert_stops(Build::Plain, &["kernel fill", "freed"], || {
        let (address, kernel, out) = allocate();
        drop(out);
        kernel.fill(address);
    });
    assert_stops(Build::Sanitized, &["SEGV"], || {
        let (address, _kernel, _out) = allocate();
        // SAFETY: none; this is the planted fault, and it ends the child process.
        unsafe { (address as *const f32).read_volatile() };
    });
}

#[test]
fn a_thread_needs_a_current_context() {
    in_both_builds(|| {
        let context = CudaContext::new(0).unwrap();
        let on_new_thread = std::thread::spawn(move || {
            assert_eq!(code(result::ctx::synchronize()), CUresult::CUDA_ERROR_INVALID_CONTEXT);
            context.bind_to_thread().unwrap();
            result::ctx::synchronize().unwrap();
        });
        on_new_thread.join().unwrap();
    });
}

#[test]
fn shuffles_and_votes_reach_the_right_lanes() {
    in_both_builds(|| {
        let rows: [fn(u32) -> u32; 6] = [
            |lane| lane / 8 * 8 + 3,
            |lane| if lane % 16 < 3 { lane } else { lane - 3 },
            |lane| if lane < 27 { lane + 5 } else { lane },
            |lane| lane ^ 6,
            |_| 0b1000_0100_0010_0001,
            |_| 1,
        ];
        let expected: Vec<f32> = rows.iter().flat_map(|row| (0..32).map(|lane| row(lane) as f32)).collect();
        assert_eq!(Kernel::load("exchange").launch(WARP, &[0.0; 192], &ramp(32), 0).unwrap(), expected);
    });
}

#[test]
fn mma_multiplies_rounded_operands() {
    let round = |value| half::f16::from_f32(value).to_f32();
    in_both_builds(|| {
        let input: Vec<f32> = (1..=384).map(|i| ((i * i) as f32).sin()).collect();
        let (start, (a, b)) = (&input[100..228], input.split_at(256));
        for setting in 0..2 {
            let shape = LaunchConfig { shared_mem_bytes: 1024, ..WARP };
            let found = Kernel::load("product").launch(shape, start, &input, setting).unwrap();
            for (i, found) in found.into_iter().enumerate() {
                let term = |k| f64::from(round(a[i / 8 * 16 + k])) * f64::from(round(b[k * 8 + i % 8]));
                let expected = f64::from(start[i]) + (0..16).map(term).sum::<f64>();
                // Another rounding of the operands would be off by about 10⁻³.
                let error = (f64::from(found) - expected).abs();
                assert!(error < 3e-6, "setting {setting}, element {i}: {found}, expected {expected}");
            }
        }
    });
}

#[test]
fn switches_change_the_device() {
    let with =
        |switch, body: fn()| faults(Build::Plain).with(switch).run_test("switches_change_the_device", body);
    with(Switch::Devices(0), || assert_eq!(code(CudaContext::new(0)), CUresult::CUDA_ERROR_NO_DEVICE));
    with(Switch::Capability(70), || {
        let context = CudaContext::new(0).unwrap();
        assert_eq!(context.compute_capability().unwrap(), (7, 0));
        let loaded = context.load_module(Ptx::from_src(emulator::ptx()));
        assert_eq!(code(loaded), CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU);
    });
    with(Switch::MemoryBytes(1000), || {
        let stream = CudaContext::new(0).unwrap().default_stream();
        let first = stream.alloc_zeros::<u8>(600).unwrap();
        assert_eq!(code(stream.alloc_zeros::<u8>(600)), CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        drop(first);
        stream.alloc_zeros::<u8>(600).unwrap();
    });
    with(Switch::Multiprocessors(5), || {
        let attribute = cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        assert_eq!(CudaContext::new(0).unwrap().attribute(attribute).unwrap(), 5);
    });
    with(Switch::Spoil("write_"), || {
        assert_eq!(run("read_shifted", 0), ramp(THREADS));
        assert_eq!(run("write_shifted", 0)[..4], [0.0, 1.5, 3.0, 2.0]);
    });
}

#[test]
fn the_shipped_kernels_load() {
    emulator::run_test("the_shipped_kernels_load", Build::Plain, || {
        let fatbin = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"));
        let module = CudaContext::new(0).unwrap().load_module(Ptx::from_binary(fatbin.to_vec())).unwrap();
        assert_eq!(code(module.load_function("reverse_block")), CUresult::CUDA_ERROR_NOT_FOUND);
    });
}
