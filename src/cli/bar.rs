//! Progress on the standard error stream: a bar on a terminal, and plain lines at intervals elsewhere.

use super::stop::Stop;
use crate::{Cadence, Progress};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const LINE_INTERVALS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];

pub struct Bar<'a> {
    bar: ProgressBar,
    log: Mutex<Log>,
    speaks: bool,
    stop: &'a Stop,
}

struct Log {
    lines: Cadence,
    /// When this start took up the stage's work, and at which unit.
    began: (Instant, u64),
    has_skipped: bool,
}

impl<'a> Bar<'a> {
    /// Of a team's ranks, one `speaks`.
    pub fn new(stop: &'a Stop, speaks: bool) -> Self {
        let template = "{msg} [{wide_bar}] {human_pos}/{human_len}, {eta} left";
        let style =
            ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
        let target = if speaks { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        let log = Log {
            lines: Cadence::new(LINE_INTERVALS[0], LINE_INTERVALS[1]),
            began: (Instant::now(), 0),
            has_skipped: false,
        };
        Self {
            bar: ProgressBar::with_draw_target(None, target).with_style(style),
            log: log.into(),
            speaks,
            stop,
        }
    }

    /// Whether an earlier start did some of the work.
    pub fn has_skipped(&self) -> bool {
        self.log().has_skipped
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn line(&self, (began, first): (Instant, u64)) -> String {
        let (done, total) = (self.bar.position(), self.bar.length().unwrap_or(0));
        let head =
            format!("{}: {done} of {total} ({:.1}%)", self.bar.message(), 100.0 * done as f64 / total as f64);
        let rate = done.saturating_sub(first) as f64 / began.elapsed().as_secs_f64();
        if rate == 0.0 {
            return head;
        }
        let (left, decimals) =
            ((total.saturating_sub(done) as f64 / rate).ceil() as u64, if rate < 100.0 { 2 } else { 0 });
        format!("{head}, {rate:.decimals$}/s, {}:{:02}:{:02} left", left / 3600, left / 60 % 60, left % 60)
    }
}

impl Drop for Bar<'_> {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl Progress for Bar<'_> {
    fn begin(&self, stage: &str, total: u64) {
        if self.bar.is_hidden() && self.bar.message() != stage {
            self.note(stage);
        }
        self.bar.set_message(stage.to_owned());
        self.bar.set_length(total);
        self.bar.reset();
        self.log().began = (Instant::now(), 0);
        if !self.bar.is_hidden() {
            self.bar.enable_steady_tick(Duration::from_millis(200));
        }
    }

    fn advance(&self, units: u64) {
        self.bar.inc(units);
        let mut log = self.log();
        if self.bar.is_hidden() && log.lines.is_due() {
            self.note(&self.line(log.began));
        }
    }

    fn skip(&self, units: u64) {
        self.bar.inc(units);
        self.bar.reset_eta();
        let mut log = self.log();
        (log.began, log.has_skipped) = ((Instant::now(), self.bar.position()), log.has_skipped || units > 0);
    }

    fn stopping(&self) -> bool {
        self.stop.is_asked()
    }

    fn note(&self, text: &str) {
        if self.speaks {
            // A closed log must not stop the job.
            let _ = self.bar.suspend(|| writeln!(std::io::stderr(), "{text}"));
        }
    }
}
