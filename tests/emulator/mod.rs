//! Runs the shipped kernels without a GPU, through the real host code.
//!
//! g++ compiles `kernels/*.cu` into a stand-in `libcuda.so`, which a child process finds through
//! `LD_LIBRARY_PATH`. Kernels are listed from nvcc's PTX, so a new one needs no change here.
//!
//! ```ignore
//! #[test]
//! fn dense_layers_match() {
//!     emulator::run_test("dense_layers_match", Build::Sanitized, || { /* open the GPU as usual */ });
//! }
//!
//! #[test]
//! fn a_missing_gpu_is_an_error() {
//!     let emulator = Emulator::new(Build::Plain).with(Switch::Devices(0));
//!     let Some(mut command) = emulator.command(env!("CARGO_BIN_EXE_boltzjump")) else { return };
//!     // ...
//! }
//! ```
//!
//! | Mistake | What happens |
//! | --- | --- |
//! | A missing barrier, or blocks that depend on their order | Wrong values: the order is shuffled |
//! | Reading global or shared memory that was never written | NaN, or an integer with every bit set |
//! | A divergent barrier, shuffle or mma; a freed pointer | The process aborts and names the kernel |
//! | Memory, a stream or a kernel of another device | The process aborts, or the driver's error |
//! | Writing just outside an allocation or dynamic shared memory | The process aborts and names the kernel |
//! | Any other overrun, or a misaligned vector | [`Build::Sanitized`] aborts and names the line |
//! | A launch or copy over a limit; no current context | The driver's error, and the reason on stderr |
//! | The host reading through a device address | A segmentation fault |
//!
//! It cannot see races between streams, whether the host's arguments have the types that a kernel declares,
//! or a missing `__align__` on a `__shared__` array, which g++ aligns generously.

// Each test crate uses a part of this module.
#![allow(dead_code)]

mod library;
mod registry;
pub mod tools;

use std::cell::Cell;
use std::env;
use std::ffi::OsStr;
use std::process::{Command, Output};

/// Tells a child which of its test's calls to run the body of.
const CALL: &str = "BOLTZJUMP_EMULATOR_CALL";
const PTX: &str = "BOLTZJUMP_EMULATOR_PTX";
const FINISHED: &str = "emulator: the test's body finished";

#[derive(Clone, Copy, Debug)]
pub enum Build {
    Plain,
    /// With ASan and UBSan: slower to build and to run.
    Sanitized,
}

/// A departure from the default device: compute capability 8.6, three multiprocessors and 2 GiB.
#[derive(Clone, Copy, Debug)]
pub enum Switch<'a> {
    Devices(u32),
    /// Such as 70 for 7.0. A block may have 163 KiB of shared memory at 80, 227 at 90, and otherwise 99.
    Capability(u32),
    /// Such as 12020 for CUDA 12.2.
    DriverVersion(u32),
    MemoryBytes(usize),
    Multiprocessors(u32),
    /// Makes all that a kernel writes wrong, if its name starts with this.
    Spoil(&'a str),
    /// Of the order of blocks and threads.
    Seed(u64),
    /// A file to list the driver's calls in, a name a line.
    Trace(&'a str),
}

/// How to run a child process. Every method that returns `None` has said what it skipped, and why.
#[derive(Clone, Debug)]
pub struct Emulator {
    build: Build,
    source: Option<&'static str>,
    switches: Vec<(String, String)>,
}

impl Emulator {
    pub fn new(build: Build) -> Self {
        Self { build, source: None, switches: Vec::new() }
    }

    /// Takes the kernels from a file in `tests/emulator/` instead. The child loads them from [`ptx`].
    pub fn with_source(self, name: &'static str) -> Self {
        Self { source: Some(name), ..self }
    }

    pub fn with(mut self, switch: Switch) -> Self {
        let (name, value) = match switch {
            Switch::Devices(count) => ("DEVICES", count.to_string()),
            Switch::Capability(capability) => ("CAPABILITY", capability.to_string()),
            Switch::DriverVersion(version) => ("DRIVER", version.to_string()),
            Switch::MemoryBytes(bytes) => ("MEMORY", bytes.to_string()),
            Switch::Multiprocessors(count) => ("MULTIPROCESSORS", count.to_string()),
            Switch::Spoil(prefix) => ("SPOIL", prefix.to_owned()),
            Switch::Seed(seed) => ("SEED", seed.to_string()),
            Switch::Trace(path) => ("TRACE", path.to_owned()),
        };
        self.switches.push((format!("BOLTZJUMP_EMULATOR_{name}"), value));
        self
    }

    /// A command for `program` that finds the emulator in place of a GPU.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Option<Command> {
        let library = library::build(self.source, self.build)?;
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = [library.folder].into_iter().chain(env::split_paths(&inherited));
        let mut command = Command::new(program);
        command.env("LD_LIBRARY_PATH", env::join_paths(folders).unwrap());
        command.env(PTX, library.ptx).envs(self.switches.clone());
        if let Some(runtime) = library.preload {
            command.env("LD_PRELOAD", runtime).env("UBSAN_OPTIONS", "print_stacktrace=1");
            // ASan's fake stacks would have to follow every switch of fibers.
            command.env("ASAN_OPTIONS", "detect_leaks=0:detect_stack_use_after_return=0");
        }
        Some(command)
    }

    /// Runs `body` in a copy of the calling test, which is `name`, and fails unless it finishes there.
    /// The rest of the test runs in both processes. A test may make several such calls.
    pub fn run_test(&self, name: &str, body: impl FnOnce()) {
        let path = tools::test_path();
        assert!(
            path == name || path.ends_with(&format!("::{name}")),
            "the test `{path}` calls itself `{name}`"
        );
        let Some(output) = self.child_output(body) else { return };
        let stdout = String::from_utf8_lossy(&output.stdout);
        print!("{stdout}");
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        assert!(output.status.success(), "failed ({}) under {self:?}", output.status);
        assert!(stdout.contains(FINISHED), "the child process ran no test");
    }

    /// As [`Self::run_test`], but leaves the verdict to the caller. In the child it returns `None`.
    pub fn child_output(&self, body: impl FnOnce()) -> Option<Output> {
        thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
        let call = CALLS.replace(CALLS.get() + 1).to_string();
        if let Ok(chosen) = env::var(CALL) {
            if chosen == call {
                body();
                println!("{FINISHED}");
            }
            return None;
        }
        let mut child = self.command(env::current_exe().unwrap())?;
        child.args([&tools::test_path(), "--exact", "--include-ignored", "--nocapture"]).env(CALL, call);
        Some(child.output().unwrap())
    }
}

/// [`Emulator::run_test`] on the default device.
pub fn run_test(name: &str, build: Build, body: impl FnOnce()) {
    Emulator::new(build).run_test(name, body);
}

/// In a child, the PTX of the kernels that the emulator holds.
pub fn ptx() -> String {
    std::fs::read_to_string(env::var_os(PTX).expect("this must run under the emulator")).unwrap()
}
