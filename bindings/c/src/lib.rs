//! The C interface. `cbindgen.toml` has the rules for all functions, and the doc comments go into the header.

// The names are C's. Every function has one contract, which the header states: a pointer is null or valid.
#![allow(non_camel_case_types, clippy::missing_safety_doc, clippy::too_many_arguments)]

mod accumulator;
mod callbacks;
mod fit;
mod model;
mod pointers;
mod sampler;
mod status;
