//! What users get from a finished run: their own observables, trajectories, and a report.

mod chart;
mod export;
mod finished;
mod measures;
mod page;
mod picture;
mod report;
mod survey;
mod training;

pub use export::{Exported, export};
pub use finished::{Finished, REPORT};
pub use measures::{Findings, Measures};
pub use training::write_training;
