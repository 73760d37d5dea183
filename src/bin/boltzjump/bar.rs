//! Progress on the standard error stream: a bar on a terminal, and a line for each stage elsewhere.

use boltzjump::Progress;
use indicatif::{ProgressBar, ProgressStyle};
use std::io::Write;
use std::time::Duration;

pub struct Bar(ProgressBar);

impl Bar {
    pub fn new() -> Self {
        let template = "{msg} [{wide_bar}] {human_pos}/{human_len}, {eta} left";
        let style =
            ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
        Self(ProgressBar::no_length().with_style(style))
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

impl Progress for Bar {
    fn begin(&self, stage: &str, total: u64) {
        if self.0.is_hidden() && self.0.message() != stage {
            self.note(stage);
        }
        self.0.set_message(stage.to_owned());
        self.0.set_length(total);
        self.0.reset();
        self.0.enable_steady_tick(Duration::from_millis(200));
    }

    fn advance(&self, units: u64) {
        self.0.inc(units);
    }

    fn note(&self, text: &str) {
        // A closed log must not stop the job.
        let _ = self.0.suspend(|| writeln!(std::io::stderr(), "{text}"));
    }
}
