//! Compiles `kernels/*.cu` into one module, `$OUT_DIR/kernels.fatbin`, which is empty in a CPU-only build.
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `NVCC`, `CUDA_HOME`, `CUDA_PATH`, `PATH` | Where nvcc is looked for, in this order; then `/usr/local/cuda` |
//! | `BOLTZJUMP_CUDA_ARCHS` | Compute capabilities, such as `80,86,90`, or `none` for a CPU-only build |
//! | `BOLTZJUMP_REQUIRE_CUDA=1` | Makes a CPU-only build an error |
//!
//! The crate is given `BOLTZJUMP_BUILT_ARCHS`, in words, and its tests `BOLTZJUMP_NVCC`. Both are empty in a
//! CPU-only build. The emulator reads `kernels.cu` and `kernels.ptx`, which lie beside the fatbin.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const DEFAULT_ARCHS: &str = "80,90";
/// The first architecture with `mma.sync` of 16 × 8 × 16.
const OLDEST_ARCH: u32 = 80;
const OLDEST_NVCC: u32 = 12;
/// The kernels fuse products with sums themselves: see `kernels/vector.cuh`.
const NO_CONTRACTION: &str = "-fmad=false";
const WAYS_OUT: &str =
    "Set NVCC to the nvcc of CUDA 12 or 13, or build CPU-only with BOLTZJUMP_CUDA_ARCHS=none.";

fn main() {
    if let Err(error) = build() {
        for line in error.to_string().lines() {
            println!("cargo::error={line}");
        }
    }
}

fn build() -> Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let archs = setting("BOLTZJUMP_CUDA_ARCHS").unwrap_or_else(|| DEFAULT_ARCHS.into());
    if archs == "none" {
        return build_cpu_only(&out, "BOLTZJUMP_CUDA_ARCHS is `none`");
    }
    let archs = parse_archs(&archs)?;
    let Some(nvcc) = find_nvcc() else {
        return build_cpu_only(&out, "nvcc was not found (for GPUs, set NVCC to that of CUDA 12 or 13)");
    };
    check_version(&nvcc)?;
    compile(&nvcc, &archs, &out)
}

/// An environment variable that is set and not empty. A change to it reruns this script.
fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn build_cpu_only(out: &Path, reason: &str) -> Result<()> {
    if setting("BOLTZJUMP_REQUIRE_CUDA").is_some_and(|value| value == "1") {
        return Err(format!("BOLTZJUMP_REQUIRE_CUDA is 1, but {reason}").into());
    }
    println!("cargo::warning=this build is CPU-only: {reason}");
    println!("cargo::rustc-env=BOLTZJUMP_BUILT_ARCHS=");
    println!("cargo::rustc-env=BOLTZJUMP_NVCC=");
    Ok(fs::write(out.join("kernels.fatbin"), [])?)
}

/// The architectures in rising order; there is at least one.
fn parse_archs(list: &str) -> Result<Vec<u32>> {
    let parse = |arch: &str| arch.trim().parse().ok().filter(|&arch| arch >= OLDEST_ARCH);
    let mut archs: Vec<u32> = list.split(',').map(parse).collect::<Option<_>>().ok_or_else(|| {
        format!(
            "BOLTZJUMP_CUDA_ARCHS is `{list}`; expected compute capabilities from {OLDEST_ARCH} up, such as \
             `80,86,90`, or `none`"
        )
    })?;
    archs.sort_unstable();
    archs.dedup();
    Ok(archs)
}

/// Reads no variable beyond the one that finds nvcc, so that a change to a later one rebuilds nothing.
fn find_nvcc() -> Option<PathBuf> {
    let in_folder = |folder: PathBuf| {
        Some(folder.join("nvcc").with_extension(env::consts::EXE_EXTENSION)).filter(|path| path.is_file())
    };
    let in_toolkit = |root: &str| in_folder(Path::new(root).join("bin"));
    setting("NVCC")
        .map(PathBuf::from)
        .or_else(|| in_toolkit(&setting("CUDA_HOME")?))
        .or_else(|| in_toolkit(&setting("CUDA_PATH")?))
        .or_else(|| env::split_paths(&setting("PATH")?).find_map(in_folder))
        .or_else(|| in_toolkit("/usr/local/cuda"))
}

fn check_version(nvcc: &Path) -> Result<()> {
    let banner = run(Command::new(nvcc).arg("--version"))?;
    let major =
        banner.split_once("release ").and_then(|(_, rest)| rest.split('.').next()?.parse::<u32>().ok());
    match major {
        Some(OLDEST_NVCC..) => Ok(()),
        Some(major) => {
            Err(format!("{} is of CUDA {major}, which is too old. {WAYS_OUT}", nvcc.display()).into())
        }
        None => Err(format!("`{} --version` names no CUDA release. {WAYS_OUT}", nvcc.display()).into()),
    }
}

/// One PTX, for the oldest architecture, is assembled for each and embedded for newer GPUs. So the C++ is
/// compiled once, and every GPU runs the code that the emulator tests.
fn compile(nvcc: &Path, archs: &[u32], out: &Path) -> Result<()> {
    let (unit, ptx) = (out.join("kernels.cu"), out.join("kernels.ptx"));
    fs::write(&unit, translation_unit()?)?;
    let portable = format!("compute_{}", archs[0]);
    let native: Vec<String> = archs.iter().map(|arch| format!("sm_{arch}")).collect();
    run(Command::new(nvcc)
        .args(["-ptx", "-std=c++17", "-lineinfo", NO_CONTRACTION, "-Ikernels", "-arch", &portable])
        .arg(&unit)
        .arg("-o")
        .arg(&ptx))?;
    run(Command::new(nvcc)
        .args(["-fatbin", "-lineinfo", NO_CONTRACTION, "-Xfatbin=-compress-all", "-arch", &portable, "-code"])
        .arg(format!("{},{portable}", native.join(",")))
        .arg(&ptx)
        .arg("-o")
        .arg(out.join("kernels.fatbin")))?;
    println!("cargo::rerun-if-changed=kernels");
    if nvcc.is_file() {
        println!("cargo::rerun-if-changed={}", nvcc.display());
    }
    println!("cargo::rustc-env=BOLTZJUMP_BUILT_ARCHS={} and PTX for {portable}", native.join(", "));
    println!("cargo::rustc-env=BOLTZJUMP_NVCC={}", nvcc.display());
    Ok(())
}

/// An `#include` for every `.cu` file, in a fixed order.
fn translation_unit() -> Result<String> {
    let mut lines = Vec::new();
    for entry in fs::read_dir("kernels")? {
        let name = PathBuf::from(entry?.file_name());
        if name.extension().is_some_and(|extension| extension == "cu") {
            lines.push(format!("#include <{}>\n", name.display()));
        }
    }
    lines.sort();
    Ok(lines.concat())
}

/// Returns what the command printed, and passes its warnings on.
fn run(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| format!("cannot run {command:?}: {error}. {WAYS_OUT}"))?;
    let messages = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        return Err(format!("{command:?} failed:\n{messages}{WAYS_OUT}").into());
    }
    for line in messages.lines().filter(|line| !line.is_empty()) {
        println!("cargo::warning={line}");
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
