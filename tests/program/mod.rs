//! Runs the `boltzjump` command in a scratch folder.

// Each test crate uses a part of this module.
#![allow(dead_code)]

use std::path::PathBuf;
use std::process::Command;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_boltzjump");

pub struct Scratch(tempfile::TempDir);

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    /// An error, not a panic, whose message holds all of `words`.
    #[track_caller]
    pub fn fails(self, words: &[&str]) {
        let message = self.exits(1).stderr;
        assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in: {message}");
    }
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `arguments` are split at spaces.
    pub fn run(&self, arguments: &str) -> Finished {
        self.run_as(Command::new(PROGRAM), arguments)
    }

    pub fn run_as(&self, mut command: Command, arguments: &str) -> Finished {
        let output = command.current_dir(self.0.path()).args(arguments.split(' ')).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Finished { status: output.status.code(), stdout, stderr }
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn array<T: npyz::Deserialize>(&self, name: &str) -> Vec<T> {
        npyz::NpyFile::new(&self.read(name)[..]).unwrap().into_vec().unwrap()
    }

    pub fn summary(&self, folder: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(&format!("{folder}/summary.json"))).unwrap()
    }

    /// The three arrays of a run, as bytes.
    pub fn arrays(&self, folder: &str) -> [Vec<u8>; 3] {
        ["positions", "log_weights", "energies"].map(|name| self.read(&format!("{folder}/{name}.npy")))
    }

    /// The filled cells in one column of a training run's log.
    pub fn logged(&self, folder: &str, column: &str) -> Vec<f64> {
        let text = String::from_utf8(self.read(&format!("{folder}/loss.csv"))).unwrap();
        let index = text.lines().next().unwrap().split(',').position(|name| name == column).unwrap();
        let cells = text.lines().skip(1).map(|line| line.split(',').nth(index).unwrap());
        cells.filter(|cell| !cell.is_empty()).map(|cell| cell.parse().unwrap()).collect()
    }
}

/// A short recipe for water-1. `rest` gives at least the loss.
pub fn recipe(steps: u64, batch: usize, rest: &str) -> String {
    format!("system = \"water-1\"\nframes = 2000\nsteps = {steps}\nbatch = {batch}\n{rest}\n")
}
