//! The `boltzjump` command.

mod arguments;
mod bar;
mod commands;
mod doctor;
#[cfg(feature = "mpi")]
mod ranks;
mod report;
mod stop;

use crate::backend::{DeviceChoice, cuda::Cuda};
use crate::team::{ALONE, Team};
use crate::{Error, Result, launch};
use arguments::{Arguments, Command};
use clap::Parser;
use std::io::{ErrorKind, Write};
use stop::Stop;

const NOT_CERTIFIED: u8 = 3;
const UNSUPPORTED: u8 = 4;
/// `EX_TEMPFAIL`.
const STOPPED: u8 = 75;

/// What a command prints, and how it exits.
struct Outcome {
    text: String,
    status: u8,
}

impl Outcome {
    fn new(text: String, certified: bool) -> Self {
        Self { text, status: if certified { 0 } else { NOT_CERTIFIED } }
    }

    /// A lack of certification comes first.
    fn supported(self, is_supported: bool) -> Self {
        Self { status: if self.status == 0 && !is_supported { UNSUPPORTED } else { self.status }, ..self }
    }
}

/// A rank's place in the job.
#[derive(Clone, Copy)]
struct Seat<'a> {
    team: &'a Team,
    /// Its number on its node.
    local_rank: usize,
    threads: usize,
}

/// Runs the command as one rank. The leader prints the outcome of all, and has their exit status.
fn work(arguments: &Arguments, seat: Seat, stop: &Stop) -> u8 {
    let threads = arguments.threads.map_or(seat.threads, usize::from);
    let outcome = match rayon::ThreadPoolBuilder::new().num_threads(threads).build() {
        Ok(pool) => pool.install(|| commands::run(arguments.command.clone(), seat, stop)),
        Err(error) => Err(Error::Invalid(format!("cannot start {threads} threads: {error}"))),
    };
    let outcome = seat.team.conclude(outcome);
    if !seat.team.leads() {
        return 0;
    }
    let print = |Outcome { text, status }| match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::io("standard output".as_ref())(error))
        }
        _ => Ok(status),
    };
    outcome.and_then(print).unwrap_or_else(fail)
}

fn fail(error: Error) -> u8 {
    let (prefix, status) = if let Error::Stopped = error { ("", STOPPED) } else { ("error: ", 1) };
    // The log may be on the disk that is full.
    let _ = writeln!(std::io::stderr(), "{prefix}{error}");
    status
}

/// Makes each GPU a rank, with a share of the threads.
fn work_on_all_gpus(arguments: &Arguments, stop: &Stop) -> Result<u8> {
    let gpus = Cuda::count()?.max(1);
    // A GPU needs two streams to stay busy, and each takes a thread.
    let threads = (launch::threads(1, 1) / gpus).max(2);
    std::thread::scope(|scope| {
        let start = |team: Team| {
            scope.spawn(move || work(arguments, Seat { team: &team, local_rank: team.rank(), threads }, stop))
        };
        let ranks: Vec<_> = Team::of_threads(gpus).into_iter().map(start).collect();
        let statuses = ranks
            .into_iter()
            .map(|rank| rank.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok(statuses.collect::<Vec<_>>()[0])
    })
}

fn run(arguments: &Arguments) -> Result<u8> {
    let (command, stop) = (&arguments.command, &Stop::new(arguments.command.time_limit())?);
    let is_alone = arguments.alone || matches!(command, Command::Doctor { .. });
    let tasks = if is_alone { 1 } else { launch::tasks() };
    let all_gpus = matches!(command, Command::OnDevice(command) if command.device() == DeviceChoice::AllCuda);
    let refuse = |problem: &str| {
        Err(Error::Invalid(format!(
            "this is one of {tasks} tasks, and {problem}. If each task has a command of its own, add --alone"
        )))
    };
    match (tasks > 1, all_gpus, command.is_divisible()) {
        (false, false, _) => Ok(work(
            arguments,
            Seat { team: &ALONE, local_rank: launch::local_rank(), threads: launch::threads(1, 1) },
            stop,
        )),
        (false, true, true) => work_on_all_gpus(arguments, stop),
        (false, true, false) => {
            Err(Error::Invalid("only sample, generate, train and fit take --device cuda:all".into()))
        }
        (true, _, false) => refuse("only sample, generate, train and fit divide their work; start one task"),
        (true, true, true) => refuse("each would take all GPUs; use --device cuda, with a task for each GPU"),
        #[cfg(feature = "mpi")]
        (true, false, true) => ranks::run(tasks, |seat| work(arguments, seat, stop)),
        #[cfg(not(feature = "mpi"))]
        (true, false, true) => refuse(
            "this program was built without MPI, so each would do the whole job; build it with `--features mpi`, or start one task",
        ),
    }
}

/// Runs the `boltzjump` command, and returns its exit status. The first argument is the program's name.
///
/// Unlike all else here, it is for a process of its own: it prints, handles signals and may initialise MPI.
pub fn run_command(arguments: impl IntoIterator<Item: Into<std::ffi::OsString> + Clone>) -> u8 {
    match Arguments::try_parse_from(arguments) {
        Ok(arguments) => run(&arguments).unwrap_or_else(fail),
        Err(usage) => {
            let _ = usage.print();
            usage.exit_code() as u8
        }
    }
}
