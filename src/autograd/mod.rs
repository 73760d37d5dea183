//! Derivatives of compositions of backend operations, and the optimiser that follows them.

mod backward;
mod optimiser;
mod soap;
mod tangents;
mod tape;

pub use optimiser::{Algorithm, Course, Optimiser, OptimiserSettings, Schedule};
pub use tape::{Added, EdgeLayer, Tape, Value, Weights};
