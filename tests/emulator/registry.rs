//! Writes the emulator's list of kernels from nvcc's PTX, so that names and limits are those of the GPU.

use std::collections::HashSet;
use std::path::Path;

/// A C++ translation unit with the kernels of `source`, whose PTX is `ptx`, and their list.
pub fn translation_unit(source: &Path, ptx: &str) -> String {
    let capability = directive(ptx, ".target sm_").expect("the PTX names no target");
    let shared: Vec<Variable> = declarations(ptx, ".shared ").collect();
    let entries: String = ptx.split(".entry ").skip(1).map(|entry| describe(entry, &shared)).collect();
    format!(
        "#include \"registry.h\"\n#include \"ptx.h\"\n#include {source:?}\n\
         const int emulator::oldest_capability = {capability};\n\
         const emulator::Kernel emulator::kernels[] = {{\n{entries}    {{}}}};\n"
    )
}

/// One line of the list. `entry` starts at the kernel's name.
fn describe(entry: &str, shared: &[Variable]) -> String {
    let (name, rest) = entry.split_once('(').unwrap();
    let (header, rest) = rest.split_once('{').unwrap();
    let body = rest.split(".func ").next().unwrap();
    let sizes: String = declarations(header, ".param ").map(|each| format!(", {}", each.bytes)).collect();
    let bound = directive(header, ".maxntid ").unwrap_or("0").replace(',', " *");
    let words: HashSet<&str> = body.split(|c: char| !c.is_alphanumeric() && !"_$".contains(c)).collect();
    let used = shared.iter().filter(|variable| words.contains(variable.name));
    // Dynamic shared memory starts at the next multiple of 16.
    let shared_bytes = used.map(|variable| variable.bytes).sum::<usize>().next_multiple_of(16);
    format!("    emulator::describe_kernel<&::{name}{sizes}>(\"{name}\", {bound}, {shared_bytes}),\n")
}

/// The rest of the first line that starts with `start`.
fn directive<'a>(ptx: &'a str, start: &str) -> Option<&'a str> {
    ptx.lines().find_map(|line| line.strip_prefix(start))
}

struct Variable<'a> {
    name: &'a str,
    bytes: usize,
}

/// Reads lines such as `.param .u64 .ptr .align 1 name,` and `.shared .align 4 .b8 name[256];`.
fn declarations<'a>(ptx: &'a str, space: &'a str) -> impl Iterator<Item = Variable<'a>> {
    ptx.lines().filter_map(move |line| line.trim().strip_prefix(space)).map(|declaration| {
        let mut words = declaration.trim_end_matches([',', ';', ']']).split_whitespace();
        let last = words.next_back().unwrap();
        let (name, count) = last.split_once('[').unwrap_or((last, "1"));
        let bits = words.find_map(|word| word.strip_prefix('.')?.get(1..)?.parse::<usize>().ok());
        let bits = bits.unwrap_or_else(|| panic!("no type in the PTX declaration `{declaration}`"));
        Variable { name, bytes: bits / 8 * count.parse::<usize>().unwrap() }
    })
}
