//! Runs the `boltzjump` command in a scratch folder.

// Each test crate uses a part of this module.
#![allow(dead_code)]

use boltzjump::internals::model::Model;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_boltzjump");

/// For Open MPI on one machine of any size, as any user, without a network.
pub const MPIRUN_OPTIONS: &str = "--allow-run-as-root --oversubscribe --bind-to none -H localhost:4 --mca pml ob1 \
    --mca btl self,vader --mca oob_tcp_if_include lo --mca odls_base_sigkill_timeout 0";

pub struct Scratch(tempfile::TempDir);

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    /// For runs that may be too small or too poor for an estimate.
    #[track_caller]
    pub fn finishes(self) -> Self {
        let status = if self.status == Some(4) { 4 } else { 0 };
        self.exits(status)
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

    pub fn run_as(&self, command: Command, arguments: &str) -> Finished {
        Finished::of(self.start_as(command, arguments))
    }

    pub fn start(&self, arguments: &str) -> Child {
        self.start_as(Command::new(PROGRAM), arguments)
    }

    pub fn start_as(&self, mut command: Command, arguments: &str) -> Child {
        command.current_dir(self.0.path()).args(arguments.split(' '));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Runs the program after some commands of a shell.
    pub fn run_after(&self, prelude: &str, arguments: &str) -> Finished {
        self.run_as(after(prelude), arguments)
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
        self.json(&format!("{folder}/summary.json"))
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    pub fn model(&self, name: &str) -> Model {
        Model::load(&self.path(name)).unwrap()
    }

    /// Waits until a file has contents.
    pub fn wait_for(&self, name: &str, child: &mut Child) {
        while !self.path(name).metadata().is_ok_and(|file| file.len() > 0) {
            assert!(child.try_wait().unwrap().is_none(), "the program ended without writing {name}");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// The same arrays, and the same summary apart from who drew it and for how long.
    #[track_caller]
    pub fn assert_same_run(&self, folder: &str, reference: &str) {
        assert!(
            self.arrays(folder) == self.arrays(reference),
            "the arrays of {folder} and {reference} differ"
        );
        let [found, expected] = [folder, reference].map(|folder| {
            let mut summary = self.summary(folder);
            summary.as_object_mut().unwrap().retain(|key, _| key != "seconds" && key != "device");
            summary
        });
        assert_eq!(found, expected);
    }

    /// The same weights, and the same log apart from its times.
    #[track_caller]
    pub fn assert_same_training(&self, folder: &str, reference: &str) {
        let [found, expected] =
            [folder, reference].map(|folder| self.model(&format!("{folder}/model.safetensors")));
        assert!(found.networks == expected.networks, "the weights of {folder} and {reference} differ");
        for column in ["step", "loss", "gradient_norm", "wasserstein"] {
            assert_eq!(self.logged(folder, column), self.logged(reference, column), "{column}");
        }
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

pub fn after(prelude: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{prelude}; exec \"$0\" \"$@\""), PROGRAM]);
    shell
}

/// Sends a signal, such as `TERM`.
pub fn signal(process: u32, name: &str) {
    assert!(
        Command::new("sh").args(["-c", &format!("kill -s {name} {process}")]).status().unwrap().success()
    );
}

/// A short recipe for water-1. `rest` gives at least the loss.
pub fn recipe(steps: u64, batch: usize, rest: &str) -> String {
    format!("system = \"water-1\"\nframes = 2000\nsteps = {steps}\nbatch = {batch}\n{rest}\n")
}
