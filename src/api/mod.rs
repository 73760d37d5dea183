//! The public interface, on which those for C, Fortran and Python are built.

mod accumulator;
mod ahead;
mod callbacks;
mod drawing;
mod fit;
#[allow(unsafe_code)]
mod guest;
mod model;
mod relay;
#[allow(unsafe_code)]
mod resources;
mod sampler;

pub use accumulator::{Accumulator, Estimates};
pub use callbacks::{Callbacks, Listener, Target, TargetError, Update};
pub use fit::{Fit, Fitted, Source, fit};
pub use model::{Model, System, Wall};
pub use resources::{Device, Resources, SharedCuda};
pub use sampler::{Buffers, Options, Proposals, Sampler, Samples};
