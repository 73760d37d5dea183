//! Networks, written once on the tape.

mod egnn;
mod network;

pub use egnn::{Architecture, Egnn, TIME_FEATURES, Topology};
pub use network::{Conditioning, Field, Network};
