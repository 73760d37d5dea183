//! The requests to store the work and stop: signals, and a time limit.

use crate::{Error, Result};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use signal_hook::flag;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Stop {
    signalled: Arc<AtomicBool>,
    deadline: Option<Instant>,
}

impl Stop {
    /// `limit` is absent for a command that cannot resume, which signals then end as they do any program.
    pub fn new(limit: Option<&super::arguments::TimeLimit>) -> Result<Self> {
        let Some(limit) = limit else { return Ok(Self::default()) };
        let (signalled, interrupted) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        let listen = || {
            // A second Ctrl-C does not wait.
            flag::register_conditional_default(SIGINT, interrupted.clone())?;
            flag::register(SIGINT, interrupted)?;
            // Past a limit on the size of files, a write then fails with a message.
            flag::register(SIGXFSZ, Arc::default())?;
            [SIGINT, SIGTERM, SIGUSR1]
                .into_iter()
                .try_for_each(|signal| flag::register(signal, signalled.clone()).map(drop))
        };
        listen().map_err(|error| Error::Invalid(format!("cannot listen for signals: {error}")))?;
        Ok(Self { signalled, deadline: limit.time_limit.and_then(|limit| Instant::now().checked_add(limit)) })
    }

    pub fn is_asked(&self) -> bool {
        self.signalled.load(Relaxed) || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

/// With units, or as Slurm writes it. Fewer than three fields could be minutes, seconds or hours.
pub fn duration(text: &str) -> std::result::Result<Duration, String> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let worded = match clock.split(':').collect::<Vec<_>>()[..] {
        [hours, minutes, seconds] => format!("{days}d {hours}h {minutes}m {seconds}s"),
        _ => text.into(),
    };
    humantime::parse_duration(&worded)
        .ok()
        // `1M` is a month.
        .filter(|_| !text.contains('M'))
        .ok_or_else(|| "expected a time such as 90s, 30m, 1h30m, 11:50:00 or 1-23:50:00".into())
}
