//! The `boltzjump` command.

mod arguments;
mod bar;
mod commands;
mod doctor;
mod report;

use clap::Parser;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

const NOT_CERTIFIED: u8 = 3;

/// What a command prints, and how it exits.
struct Outcome {
    text: String,
    status: ExitCode,
}

impl Outcome {
    fn new(text: String, certified: bool) -> Self {
        Self { text, status: if certified { ExitCode::SUCCESS } else { NOT_CERTIFIED.into() } }
    }
}

fn run(arguments: arguments::Arguments) -> Result<ExitCode, Box<dyn std::error::Error>> {
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(arguments.threads.map_or(0, usize::from)).build()?;
    let outcome = pool.install(|| commands::run(arguments.command))?;
    match std::io::stdout().write_all(outcome.text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(outcome.status),
    }
}

fn main() -> ExitCode {
    run(arguments::Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}
