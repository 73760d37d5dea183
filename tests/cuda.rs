//! The GPU's operations against their specification: under the emulator, and on a real GPU if there is one.

mod emulator;
mod reference;
mod suite;

use boltzjump::backend::cuda::Cuda;
use emulator::{Build, Emulator, Switch};

#[test]
fn operations_match_the_specification() {
    Emulator::new(Build::Sanitized).with(Switch::Seed(1)).run_test(
        "operations_match_the_specification",
        || {
            let cuda = [Cuda::open(0).unwrap()];
            for case in suite::cases() {
                let start = std::time::Instant::now();
                suite::matches_specification(&cuda, case);
                println!("{case:?} {:?}", start.elapsed());
            }
        },
    );
}
