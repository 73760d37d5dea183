//! Training: one short file for each loss, and one loop.

mod batch;
mod bidirectional;
mod consistency;
mod denoiser;
mod distillation;
mod finish;
mod idempotent;
mod levels;
mod paths;
mod run;
mod trajectory;

pub use batch::{Batch, Data, Place, Tally};
pub use bidirectional::Bidirectional;
pub use consistency::Consistency;
pub use denoiser::Denoising;
pub use distillation::Distillation;
pub use finish::Finish;
pub use idempotent::Idempotent;
pub use levels::{GridSettings, Levels};
pub use paths::Paths;
pub use run::{Report, Snapshot, Trainer, Training};
pub use trajectory::Trajectory;

use crate::backend::{Backend, Precision};
use crate::nets::Network;

/// A loss, as a mean over samples and degrees of freedom.
pub trait Objective<B: Backend>: Send + Sync {
    /// Adds the share of `batch` in the loss and its gradient to `tally`.
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>);

    /// That of the student. A loss on the difference between neighbouring times would drown in rounding.
    fn precision(&self) -> Precision {
        Precision::Fast
    }
}

/// The sum of two losses.
impl<B: Backend, First: Objective<B>, Second: Objective<B>> Objective<B> for (First, Second) {
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>) {
        self.0.add(student, batch, tally);
        self.1.add(student, batch, tally);
    }

    fn precision(&self) -> Precision {
        if self.0.precision() == Precision::Fast { self.1.precision() } else { self.0.precision() }
    }
}
