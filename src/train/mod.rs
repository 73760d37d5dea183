//! Training: one short file for each loss, and one loop.

mod batch;
mod bctm;
mod denoiser;
mod finish;
mod run;

pub use batch::{Batch, Data, Tally};
pub use bctm::Bctm;
pub use denoiser::Denoising;
pub use finish::Finish;
pub use run::{Report, Trainer};

use crate::backend::Backend;
use crate::nets::Network;

/// A loss, as a mean over samples and degrees of freedom.
pub trait Objective<B: Backend>: Sync {
    /// Adds the share of `batch` in the loss and its gradient to `tally`.
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>);
}
