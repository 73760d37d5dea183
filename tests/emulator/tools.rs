//! Outside programs, and what a test does without them.

use std::cell::Cell;
use std::io::Write;
use std::path::Path;
use std::process::Command;

/// The running test's path, which the test harness gives to its thread.
pub fn test_path() -> String {
    std::thread::current().name().expect("this must run on the test's own thread").to_owned()
}

/// Passes `found` on. If it is `None`, says once that the running test is skipped for lack of `what`, or fails
/// the test under `BOLTZJUMP_REQUIRE_CUDA=1`.
pub fn need<T>(what: &str, found: Option<T>) -> Option<T> {
    thread_local!(static SKIPPED: Cell<bool> = const { Cell::new(false) });
    if found.is_none() && !SKIPPED.replace(true) {
        let required = std::env::var_os("BOLTZJUMP_REQUIRE_CUDA").is_some_and(|value| value == "1");
        assert!(!required, "BOLTZJUMP_REQUIRE_CUDA is 1, but this test lacks {what}");
        // The test harness would swallow `eprintln!`.
        let line = format!("SKIPPED {}: it needs {what}\n", test_path());
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    found
}

/// The nvcc that compiled the crate's kernels.
pub fn nvcc() -> Option<&'static Path> {
    let nvcc = env!("BOLTZJUMP_NVCC");
    need("a build with nvcc", (!nvcc.is_empty()).then(|| Path::new(nvcc)))
}

/// What a command prints, if it can be started and succeeds.
pub fn probe(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// What a command prints. It must succeed.
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
