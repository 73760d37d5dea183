//! How long jobs tell their caller what they are doing, and learn that they are to stop.

use std::time::{Duration, Instant};

/// Receives a job's progress, from any thread. `()` ignores it.
pub trait Progress: Sync {
    /// A stage of `total` units begins, and the one before it is over.
    fn begin(&self, _stage: &str, _total: u64) {}

    /// `units` more are done.
    fn advance(&self, _units: u64) {}

    /// `units` more were done by an earlier start of the job.
    fn skip(&self, _units: u64) {}

    /// Whether the job should store its work and end with [`Error::Stopped`](crate::Error::Stopped).
    fn stopping(&self) -> bool {
        false
    }

    /// A finding worth a line in a log.
    fn note(&self, _text: &str) {}
}

impl Progress for () {}

/// Moments whose spacing doubles up to a limit, so that a short job has some and a long job few.
#[derive(Clone, Copy, Debug)]
pub struct Cadence {
    last: Instant,
    interval: Duration,
    longest: Duration,
}

impl Cadence {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { last: Instant::now(), interval: first, longest }
    }

    /// For storing work, which bounds what a crash loses.
    pub(crate) fn of_saving(first_seconds: f64) -> Self {
        Self::new(Duration::from_secs_f64(first_seconds), Duration::from_secs(20))
    }

    /// True once for each moment that has come.
    pub fn is_due(&mut self) -> bool {
        let is_due = self.last.elapsed() >= self.interval;
        if is_due {
            (self.last, self.interval) = (Instant::now(), self.longest.min(2 * self.interval));
        }
        is_due
    }
}
