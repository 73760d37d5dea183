//! How long jobs tell their caller what they are doing.

/// Receives a job's progress, from any thread. `()` ignores it.
pub trait Progress: Sync {
    /// A stage of `total` units begins, and the one before it is over.
    fn begin(&self, _stage: &str, _total: u64) {}

    /// `units` more are done.
    fn advance(&self, _units: u64) {}

    /// A finding worth a line in a log.
    fn note(&self, _text: &str) {}
}

impl Progress for () {}
