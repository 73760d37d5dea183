//! Users' own molecules: system files, trajectories, and what comes out of a run.

mod data;
mod formats;
#[path = "../program/mod.rs"]
mod program;
mod results;
mod systems;

use boltzjump::internals::import::{self, Overrides};
use boltzjump::internals::target::Molecules;
use std::path::{Path, PathBuf};

/// Written by OpenMM.
fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/molecules").join(name)
}

fn example_text(name: &str) -> String {
    std::fs::read_to_string(example(name)).unwrap()
}

fn example_system(name: &str) -> Molecules {
    import::read(&example(name), Overrides::default()).unwrap()
}

/// A folder with the XML and the PDB file of an example.
fn scratch_with(name: &str) -> program::Scratch {
    let scratch = program::Scratch::new();
    for file in ["xml", "pdb"].map(|kind| format!("{name}.{kind}")) {
        scratch.write(&file, example_text(&file));
    }
    scratch
}

#[track_caller]
fn assert_fails<T>(result: boltzjump::Result<T>, words: &[&str]) {
    let message = result.err().unwrap_or_else(|| panic!("expected an error with {words:?}")).to_string();
    assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in: {message}");
}
