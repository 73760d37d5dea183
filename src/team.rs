//! The ranks that share a job, as processes or as threads.
//!
//! They form a binomial tree, so that no rank talks to more than log₂ of their number. Every rank makes the same
//! collective calls in the same order. One that fails goes straight to [`Team::conclude`], which makes the others'
//! next call fail with its message.

use crate::{Error, Progress, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

/// Between two exchanges of progress.
const TICK: Duration = Duration::from_millis(100);

/// Messages to and from one other rank, each way in order.
pub trait Link: Send + Sync {
    fn send(&self, message: Vec<u8>);

    /// Waits for the next message. There is none if the other rank is gone.
    fn receive(&self) -> Option<Vec<u8>>;
}

#[derive(Serialize, Deserialize)]
enum Message<T> {
    Value(T),
    /// A rank's last message, with its error if it has one.
    End(Option<String>),
}

struct Neighbour {
    link: Box<dyn Link>,
    ended: OnceLock<Option<String>>,
}

impl Neighbour {
    fn send(&self, message: &Message<impl Serialize>) {
        self.link.send(postcard::to_vec(message).expect("the value's lengths are known"));
    }

    fn receive<T: DeserializeOwned>(&self) -> Result<T> {
        let failure = match self.ended.get() {
            Some(failure) => failure.clone(),
            None => match self.link.receive().map(|bytes| postcard::from_bytes(&bytes)) {
                Some(Ok(Message::Value(value))) => return Ok(value),
                Some(Ok(Message::End(failure))) => self.ended.get_or_init(|| failure).clone(),
                Some(Err(_)) => None,
                None => self.ended.get_or_init(|| Some("a rank was lost".into())).clone(),
            },
        };
        Err(Error::Team(failure.unwrap_or("the ranks are out of step; give all the same command".into())))
    }

    /// Skips to the last message, and returns its error.
    fn drain(&self) -> Option<String> {
        while self.ended.get().is_none() {
            let _ = self.receive::<()>();
        }
        self.ended.get().cloned().flatten()
    }
}

pub struct Team {
    rank: usize,
    size: usize,
    parent: Option<Neighbour>,
    children: Vec<Neighbour>,
}

/// The team of one.
pub static ALONE: Team = Team { rank: 0, size: 1, parent: None, children: Vec::new() };

impl Team {
    /// `connect` gives the link to the rank of a number.
    pub fn new(rank: usize, size: usize, mut connect: impl FnMut(usize) -> Box<dyn Link>) -> Self {
        let mut neighbour = |other| Neighbour { link: connect(other), ended: OnceLock::new() };
        let children =
            (0..rank.trailing_zeros()).map(|level| rank + (1 << level)).take_while(|&child| child < size);
        let children = children.map(&mut neighbour).collect();
        Self { rank, size, parent: (rank > 0).then(|| neighbour(rank & (rank - 1))), children }
    }

    /// The ranks of a team in one process, each for a thread.
    pub fn of_threads(size: usize) -> Vec<Self> {
        let mut far_ends: Vec<Option<Channel>> = (0..size).map(|_| None).collect();
        let rank = |rank: usize| {
            Self::new(rank, size, |other| {
                if other < rank {
                    return Box::new(far_ends[rank].take().expect("a parent comes before its children"));
                }
                let ((down, from_above), (up, from_below)) = (mpsc::channel(), mpsc::channel());
                far_ends[other] = Some(Channel(up, from_above.into()));
                Box::new(Channel(down, from_below.into()))
            })
        };
        (0..size).map(rank).collect()
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn leads(&self) -> bool {
        self.rank == 0
    }

    /// This rank's share of `count` items.
    pub fn share(&self, count: u64) -> std::ops::Range<u64> {
        let bound = |rank: usize| (u128::from(count) * rank as u128).div_ceil(self.size as u128) as u64;
        bound(self.rank)..bound(self.rank + 1)
    }

    /// Runs `work` on the leader, and gives all ranks its result.
    pub fn lead<T: Serialize + DeserializeOwned>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let value = self.parent.as_ref().map_or_else(work, Neighbour::receive)?;
        self.children.iter().rev().for_each(|child| child.send(&Message::Value(&value)));
        Ok(value)
    }

    /// Adds all ranks' values in their order, and gives all of them what the leader's `finish` makes of the sum.
    pub fn gather<T: Serialize + DeserializeOwned, R: Serialize + DeserializeOwned>(
        &self,
        mut value: T,
        add: impl Fn(&mut T, T) -> Result<()>,
        finish: impl FnOnce(T) -> Result<R>,
    ) -> Result<R> {
        self.children.iter().try_for_each(|child| add(&mut value, child.receive()?))?;
        self.parent.iter().for_each(|parent| parent.send(&Message::Value(&value)));
        self.lead(|| finish(value))
    }

    /// Runs `work` on every rank. The leader's `progress` gets the units of all, and all are told to stop once one
    /// is asked to or fails.
    pub fn alongside<R>(&self, progress: &dyn Progress, work: impl FnOnce(&Watch) -> Result<R>) -> Result<R> {
        let watch = &Watch { progress, units: 0.into(), stopping: false.into() };
        let (working, ended) = mpsc::channel::<()>();
        let exchange = move || loop {
            let done = ended.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout);
            let add = |sum: &mut (u64, bool, bool), (units, stopping, done): (u64, bool, bool)| {
                *sum = (sum.0 + units, sum.1 | stopping, sum.2 & done);
                Ok(())
            };
            let all = self.gather((watch.units.swap(0, Relaxed), watch.stopping(), done), add, Ok);
            watch.stopping.fetch_or(all.as_ref().map_or(true, |all| all.1), Relaxed);
            let (units, _, done) = all?;
            progress.advance(units);
            if done {
                return Ok(());
            }
        };
        std::thread::scope(|scope| {
            let exchanging = scope.spawn(exchange);
            let outcome = work(watch);
            watch.stopping.fetch_or(outcome.is_err(), Relaxed);
            drop(working);
            let exchanged: Result<()> =
                exchanging.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            outcome.and_then(|value| exchanged.map(|()| value))
        })
    }

    /// Every rank's last call. The leader's outcome is an error if any rank's is.
    pub fn conclude<T>(&self, outcome: Result<T>) -> Result<T> {
        let own = outcome.as_ref().err().map(|error| match error {
            Error::Team(message) => message.clone(),
            error => format!("rank {}: {error}", self.rank),
        });
        self.children.iter().for_each(|child| child.send(&Message::<()>::End(own.clone())));
        let below = self.children.iter().map(Neighbour::drain).fold(None, Option::or);
        if let Some(parent) = &self.parent {
            parent.send(&Message::<()>::End(own.or(below.clone())));
            parent.drain();
        }
        outcome.and_then(|value| below.map_or(Ok(value), |message| Err(Error::Team(message))))
    }
}

/// What a rank's workers report to.
pub struct Watch<'a> {
    progress: &'a dyn Progress,
    units: AtomicU64,
    stopping: AtomicBool,
}

impl Watch<'_> {
    /// Tells all ranks to stop.
    pub fn halt(&self) {
        self.stopping.store(true, Relaxed);
    }
}

impl Progress for Watch<'_> {
    fn advance(&self, units: u64) {
        self.units.fetch_add(units, Relaxed);
    }

    fn stopping(&self) -> bool {
        self.stopping.load(Relaxed) || self.progress.stopping()
    }
}

struct Channel(Sender<Vec<u8>>, Mutex<Receiver<Vec<u8>>>);

impl Link for Channel {
    fn send(&self, message: Vec<u8>) {
        // The next call of `receive` reports a rank that is gone.
        let _ = self.0.send(message);
    }

    fn receive(&self) -> Option<Vec<u8>> {
        self.1.lock().unwrap_or_else(PoisonError::into_inner).recv().ok()
    }
}
