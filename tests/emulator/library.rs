//! Builds the stand-in `libcuda.so` on demand, and again only when a source has changed.

use super::tools::{need, nvcc, probe, run};
use super::{Build, registry};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

const EMULATOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/emulator");
const KERNELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/kernels");
const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/emulator");

const COMMON_FLAGS: &str = "-std=c++17 -fPIC -fvisibility=hidden -mavx2 -mfma -mf16c -fno-strict-aliasing";
/// The driver is never instrumented: it is on the path of every barrier, and it inspects red zones.
const DRIVER_FLAGS: &str = "-O2 -Wall -Wextra -fcf-protection=none";
/// `-fwhole-program` makes a template's `__shared__` arrays ordinary statics, which ASan can guard, and
/// `-fdata-sections` lets `shared.ld` find them. Uninitialised local variables start at about −10³⁸.
const KERNEL_FLAGS: &str =
    "-fwhole-program -fdata-sections -ffp-contract=off -fno-math-errno -ftrivial-auto-var-init=pattern";
/// The checks left out are slow to compile, and ASan covers them.
const SANITIZER_FLAGS: &str = "-O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined \
    -fno-sanitize=object-size,pointer-overflow,null,vptr -fno-sanitize-recover=all";

pub struct Library {
    /// Holds `libcuda.so`.
    pub folder: PathBuf,
    /// The PTX of its kernels.
    pub ptx: PathBuf,
    /// ASan's runtime, which must be loaded before anything else.
    pub preload: Option<PathBuf>,
}

/// The library with the kernels of one `.cu` file in this folder, or else with the crate's own.
pub fn build(source: Option<&str>, build: Build) -> Option<Library> {
    need("x86-64 Linux with AVX2 and FMA", host_is_supported().then_some(()))?;
    let nvcc = nvcc()?;
    let version = probe(Command::new("g++").arg("-dumpfullversion"));
    let is_recent =
        |version: &String| version.split('.').next().and_then(|major| major.parse().ok()) >= Some(12);
    let version = need("g++ 12 or later", version.filter(is_recent))?;
    let (preload, flags) = match build {
        Build::Plain => (None, "-O2"),
        Build::Sanitized => {
            need("g++'s UBSan runtime", runtime("libubsan.so"))?;
            (Some(need("g++'s ASan runtime", runtime("libasan.so"))?), SANITIZER_FLAGS)
        }
    };

    let driver_key = (&version, read_all(EMULATOR));
    let driver = cached("driver", &driver_key, |folder| {
        let sources = ["driver.cpp", "launch.cpp", "memory.cpp", "scheduler.cpp"];
        let sources = sources.map(|name| Path::new(EMULATOR).join(name));
        run(compiler(folder, &[DRIVER_FLAGS]).args(["-r", "-o", "driver.o"]).args(sources));
    });

    let key = (&driver_key, read_all(KERNELS), nvcc);
    let (unit, ptx) = match source {
        None => {
            (Path::new(env!("OUT_DIR")).join("kernels.cu"), Path::new(env!("OUT_DIR")).join("kernels.ptx"))
        }
        Some(name) => {
            let unit = Path::new(EMULATOR).join(name);
            let folder = cached(name, &key, |folder| {
                let flags = ["-ptx", "-std=c++17", "-arch=compute_80", "-I", KERNELS, "-o"];
                run(Command::new(nvcc).args(flags).arg(folder.join("kernels.ptx")).arg(&unit));
            });
            (unit, folder.join("kernels.ptx"))
        }
    };

    let text = fs::read_to_string(&ptx).unwrap();
    let folder = cached(&format!("{}-{build:?}", source.unwrap_or("kernels")), &(&key, &text), |folder| {
        fs::write(folder.join("kernels.cpp"), registry::translation_unit(&unit, &text)).unwrap();
        run(compiler(folder, &[KERNEL_FLAGS, flags]).args([
            "-iquote",
            EMULATOR,
            "-I",
            KERNELS,
            "-c",
            "kernels.cpp",
        ]));
        // cudarc opens and closes the library once to see that it is there; `nodelete` keeps it loaded.
        run(compiler(folder, &[flags, "-shared -Wl,-z,nodelete,-z,defs -o libcuda.so kernels.o -T"])
            .arg(Path::new(EMULATOR).join("shared.ld"))
            .arg(driver.join("driver.o")));
    });
    Some(Library { folder, ptx, preload })
}

fn host_is_supported() -> bool {
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
    false
}

/// The shared object behind one of g++'s libraries. Some systems put a linker script in its place.
fn runtime(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(probe(Command::new("g++").arg(format!("-print-file-name={name}")))?);
    fs::read(&path).ok()?.starts_with(b"\x7fELF").then_some(path)
}

fn compiler(folder: &Path, flags: &[&str]) -> Command {
    let mut command = Command::new("g++");
    command
        .current_dir(folder)
        .args(COMMON_FLAGS.split(' '))
        .args(flags.iter().flat_map(|group| group.split(' ')));
    command
}

/// The names and contents of a folder's files.
fn read_all(folder: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let paths =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let mut files: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    files.sort();
    files
}

/// A folder that `fill` has filled for this `key`. A file lock makes other threads and processes wait.
fn cached(name: &str, key: &impl Hash, fill: impl FnOnce(&Path)) -> PathBuf {
    let folder = Path::new(CACHE).join(name);
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let (stamp, hash) = (folder.join("hash"), hasher.finish().to_string());
    if !fs::read_to_string(&stamp).is_ok_and(|found| found == hash) {
        fs::write(&stamp, "").unwrap();
        fill(&folder);
        fs::write(&stamp, hash).unwrap();
    }
    folder
}
