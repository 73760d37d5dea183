//! A team of MPI ranks.
//!
//! No call blocks within MPI. A rank that waits so leaves its core to others, and its main thread stays free to
//! notice a rank that died, which not every launcher does.

use super::Seat;
use crate::launch;
use crate::team::{Link, Team};
use crate::{Error, Result};
use mpi::request::{Request, Scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use mpi::{Rank, Tag, Threading};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const DATA: Tag = 0;
const PULSE: Tag = 1;
/// MPI counts bytes in an `int`, so a message goes in parts of this size and a shorter one.
const PART: usize = 1 << 30;
/// A wait spins for this long, and then naps for longer and longer.
const SPIN: Duration = Duration::from_micros(500);
const LONGEST_NAP: Duration = Duration::from_millis(10);
const PULSE_INTERVAL: Duration = Duration::from_secs(1);
/// Summed over naps, so that a job that was suspended as a whole does not count as dead.
const PATIENCE: Duration = Duration::from_secs(60);

/// Makes an MPI call, one at a time.
fn call<T>(work: impl FnOnce(&SimpleCommunicator) -> T) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    work(&SimpleCommunicator::world())
}

fn abort(cause: &str) -> ! {
    let _ = writeln!(std::io::stderr(), "error: {cause}; the same command goes on from the stored work");
    call(|world| world.abort(1))
}

/// Messages of one tag, to and from one rank.
struct Peer(Rank, Tag);

impl Peer {
    fn wait<T>(&self, mut attempt: impl FnMut(&SimpleCommunicator) -> Option<T>) -> T {
        let (started, mut napped) = (Instant::now(), Duration::ZERO);
        loop {
            match (call(&mut attempt), started.elapsed()) {
                (Some(value), _) => return value,
                (None, waited) if waited < SPIN && self.1 == DATA => std::thread::yield_now(),
                (None, waited) => {
                    let nap = LONGEST_NAP.min(waited / 16);
                    std::thread::sleep(nap);
                    napped += nap;
                }
            }
            if self.1 == PULSE && napped > PATIENCE {
                abort(&format!("rank {} has been silent for {} s", self.0, PATIENCE.as_secs()));
            }
        }
    }

    fn complete<'a>(&self, request: Request<'a, [u8], impl Scope<'a>>) {
        let mut pending = Some(request);
        self.wait(|_| pending.take()?.test().map_err(|request| pending = Some(request)).ok());
    }
}

impl Link for Peer {
    fn send(&self, message: Vec<u8>) {
        for part in message.chunks(PART).chain(message.len().is_multiple_of(PART).then_some(&[][..])) {
            mpi::request::scope(|scope| {
                self.complete(call(|world| {
                    world.process_at_rank(self.0).immediate_send_with_tag(scope, part, self.1)
                }));
            });
        }
    }

    fn receive(&self) -> Option<Vec<u8>> {
        let mut message = Vec::new();
        loop {
            let (part, status) =
                self.wait(|world| world.process_at_rank(self.0).immediate_matched_probe_with_tag(self.1));
            let (start, length) = (
                message.len(),
                call(|_| status.count(<u8 as mpi::traits::Equivalence>::equivalent_datatype())) as usize,
            );
            message.resize(start + length, 0);
            mpi::request::scope(|scope| {
                self.complete(call(|_| part.immediate_matched_receive_into(scope, &mut message[start..])))
            });
            if length < PART {
                return Some(message);
            }
        }
    }
}

/// This rank's number on its node, and its threads.
fn place(world: &SimpleCommunicator) -> (usize, usize) {
    let node = world.split_shared(world.rank());
    let cores =
        BuildHasherDefault::<DefaultHasher>::default().hash_one(rustix::thread::sched_getaffinity(None).ok());
    let mut all = vec![0u64; node.size() as usize];
    node.all_gather_into(&cores, &mut all[..]);
    (node.rank() as usize, launch::threads(all.iter().filter(|&&other| other == cores).count(), all.len()))
}

/// Runs `work` as one of `tasks` ranks.
pub fn run(tasks: usize, work: impl FnOnce(Seat) -> u8 + Send) -> Result<u8> {
    let Some((universe, Threading::Serialized | Threading::Multiple)) =
        mpi::initialize_with_threading(Threading::Serialized)
    else {
        return Err(Error::Invalid(
            "this MPI library takes calls from one thread only; build with another".into(),
        ));
    };
    let world = universe.world();
    let (rank, size) = (world.rank(), world.size());
    if size as usize != tasks {
        return Err(Error::Invalid(format!(
            "{tasks} tasks were started, and MPI joins {size}; start them with the mpirun of the MPI that this program \
             was built with, or with `srun --mpi=pmix`"
        )));
    }
    let (local_rank, threads) = place(&world);
    let team = &Team::new(rank as usize, tasks, |other| Box::new(Peer(other as Rank, DATA)));
    let (next, previous) = (Peer((rank + 1) % size, PULSE), Peer((rank + size - 1) % size, PULSE));
    let (finished, outcome) = mpsc::channel();
    std::thread::scope(|scope| {
        scope.spawn(move || finished.send(work(Seat { team, local_rank, threads })));
        // Each pulse says whether more follow.
        let mut is_listening = true;
        let status = loop {
            let status = outcome.recv_timeout(PULSE_INTERVAL);
            next.send(vec![status.is_err().into()]);
            is_listening = is_listening && previous.receive() == Some(vec![1]);
            match status {
                Ok(status) => break status,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => abort(&format!("rank {rank} failed")),
            }
        };
        while is_listening && previous.receive() == Some(vec![1]) {}
        Ok(status)
    })
}
