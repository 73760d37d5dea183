//! Reads the machine code in the embedded fatbin: the hot kernels use tensor cores and stay in registers.

mod emulator;

use emulator::tools;
use std::collections::BTreeMap;
use std::process::Command;

const FATBIN: &str = concat!(env!("OUT_DIR"), "/kernels.fatbin");
const HOT_FAMILIES: [&str; 2] = ["edges_", "dense_"];

fn cuobjdump(option: &str) -> Option<String> {
    let candidates = [tools::nvcc()?.with_file_name("cuobjdump"), "cuobjdump".into()];
    let found =
        candidates.into_iter().find(|path| tools::probe(Command::new(path).arg("--version")).is_some());
    let program = tools::need("cuobjdump, beside nvcc or on PATH", found)?;
    Some(tools::run(Command::new(program).args([option, FATBIN])))
}

/// The architectures that the build was asked for, oldest first.
fn architectures() -> Vec<u32> {
    let list = option_env!("BOLTZJUMP_CUDA_ARCHS").filter(|list| !list.is_empty()).unwrap_or("80,90");
    let mut architectures: Vec<u32> = list.split(',').map(|number| number.trim().parse().unwrap()).collect();
    architectures.sort_unstable();
    architectures
}

/// What a listing says about each hot kernel on one architecture. Every family must be there.
fn hot_kernels(listing: &str, architecture: u32) -> BTreeMap<&str, &str> {
    let heading = format!("arch = sm_{architecture}");
    let mut images = listing.split("Fatbin ").filter(|image| image.starts_with("elf"));
    let image = images.find(|image| image.lines().any(|line| line == heading));
    let image = image.unwrap_or_else(|| panic!("no machine code for sm_{architecture}"));
    let kernels: BTreeMap<&str, &str> = image
        .split("Function ")
        .skip(1)
        .map(|section| section.split_once('\n').unwrap())
        .map(|(name, text)| (name.trim_matches([':', ' ']), text))
        .filter(|(name, _)| {
            HOT_FAMILIES.iter().any(|family| name.starts_with(family)) && !name.contains("reduce")
        })
        .collect();
    for family in HOT_FAMILIES {
        assert!(
            kernels.keys().any(|name| name.starts_with(family)),
            "no {family}* kernel for sm_{architecture}"
        );
    }
    kernels
}

/// Fails with a list of the hot kernels whose part of the listing is not `acceptable`.
fn check_hot_kernels(option: &str, problem: &str, acceptable: impl Fn(&str) -> bool) {
    let Some(listing) = cuobjdump(option) else { return };
    let mut failures = Vec::new();
    for architecture in architectures() {
        let failing = hot_kernels(&listing, architecture).into_iter().filter(|(_, text)| !acceptable(text));
        failures.extend(failing.map(|(name, _)| format!("{name} on sm_{architecture}")));
    }
    assert!(failures.is_empty(), "{problem}: {failures:#?}");
}

#[test]
fn the_fatbin_holds_every_architecture_and_ptx() {
    let Some(machine_code) = cuobjdump("--list-elf") else { return };
    let Some(ptx) = cuobjdump("--list-ptx") else { return };
    for architecture in architectures() {
        assert!(
            machine_code.contains(&format!(".sm_{architecture}.cubin")),
            "sm_{architecture}: {machine_code}"
        );
    }
    assert!(ptx.contains(&format!(".sm_{}.ptx", architectures()[0])), "{ptx}");
}

#[test]
fn hot_kernels_use_tensor_cores_and_no_local_memory() {
    check_hot_kernels("--dump-sass", "no HMMA, or an LDL or STL", |code| {
        let has = |opcode| code.split([' ', '.']).any(|word| word == opcode);
        has("HMMA") && !has("LDL") && !has("STL")
    });
}

#[test]
fn hot_kernels_have_no_stack_to_spill_to() {
    check_hot_kernels("--dump-resource-usage", "a stack frame or local memory", |usage| {
        usage.contains(" STACK:0 ") && usage.contains(" LOCAL:0 ")
    });
}
