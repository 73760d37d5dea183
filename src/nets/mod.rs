//! Networks, written once on the tape.

mod design;
mod egnn;
mod exact;
mod mlp;
mod network;
mod parameters;

pub use design::{Architecture, Design, Kind};
pub use egnn::Topology;
pub use network::{Conditioning, Field, Network, TIME_FEATURES};
