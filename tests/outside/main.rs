//! Energies from another program.

mod adapting;
mod client;
mod phases;
#[path = "../program/mod.rs"]
mod program;
mod sockets;

use serde_json::Value;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// The estimates of a run whose energies are those of `reference` plus `offset`, for the same samples.
#[track_caller]
fn assert_same_estimates(found: &Value, reference: &Value, offset: f64) {
    let thermal_energy = 200.0 * boltzjump::internals::target::BOLTZMANN;
    for (key, shift) in [
        ("/log_z/value", -offset / thermal_energy),
        ("/log_z/stderr", 0.0),
        ("/ess_fraction", 0.0),
        ("/observables/energy/value", offset),
        ("/observables/squared_norm/value", 0.0),
        ("/heat_capacity/value", 0.0),
        ("/heat_capacity/stderr", 0.0),
    ] {
        let [found, expected] = [found, reference].map(|summary| number(summary.pointer(key).unwrap()));
        assert!(
            (found - expected - shift).abs() < 1e-5,
            "{key}: expected {}, found {found}",
            expected + shift
        );
    }
}
