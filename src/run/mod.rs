//! A run's samples on disk.
//!
//! Each sample has its place in the arrays from the start, and whoever draws it writes it there. Once some are
//! synced, a [`Chunk`] records their checksums and their sums. A start of the run checks all chunks against the
//! arrays, and draws what none vouches for.

mod arrays;
mod chunk;
mod draw;
mod merge;
mod pages;
mod proposals;
mod shard;
mod store;
mod writer;

pub use arrays::Layout;
pub use draw::Drawing;
pub use proposals::{Proposal, Proposals};
pub use shard::Shard;
pub use store::{SUMMARY, Store, Totals};

use chunk::Chunk;
