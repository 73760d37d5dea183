//! The tests that every backend must pass. A test file declares `mod reference;` beside it.

use crate::reference::Reference;
use boltzjump::internals::Space;
use boltzjump::internals::backend::check::{self, Case};
use boltzjump::internals::backend::{Backend, Precision};

/// Sizes that leave remainders in every loop, and the smallest and largest of each kind.
pub fn cases() -> Vec<Case> {
    let case = |[atoms, dim, width, samples, tangents, edge_classes]: [usize; 6], attention| Case {
        samples,
        tangents,
        edge_classes,
        ..Case::small(Space { atoms, dim }, width, attention)
    };
    vec![
        case([2, 2, 16, 1, 1, 1], false),
        case([2, 3, 32, 5, 3, 2], true),
        case([3, 3, 32, 37, 3, 3], false),
        case([4, 2, 80, 7, 5, 1], true),
        case([9, 3, 48, 3, 21, 7], false),
        case([7, 3, 64, 6, 17, 11], true),
        case([13, 3, 128, 1, 2, 1], false),
        case([5, 3, 112, 2, 9, 4], false),
        case([3, 3, 256, 2, 33, 2], true),
        case([22, 3, 16, 2, 60, 150], true),
        case([64, 3, 16, 1, 2, 5], false),
        case([1, 1, 16, 9, 1, 1], false),
        case([1, 37, 64, 7, 5, 1], false),
        case([1, 256, 32, 1, 2, 1], false),
    ]
}

/// Every operation agrees with its f64 specification, in both precisions.
pub fn matches_specification<B: Backend>(backends: &[B], case: Case) {
    let expected = check::run(&Reference, case).unwrap();
    for (backend, precision) in backends.iter().flat_map(|b| [(b, Precision::Fast), (b, Precision::Full)]) {
        let found = check::run(backend, Case { precision, ..case }).unwrap();
        let mut failures = check::compare(&expected, &found, precision);
        failures.retain(|comparison| !comparison.passed());
        assert!(failures.is_empty(), "{}, {precision:?}, {case:?}: {failures:#?}", backend.description());
    }
}

/// The last sample gives the same bits alone as after others, and a repeated run the same bits throughout.
pub fn rows_are_independent<B: Backend>(backend: &B, case: Case) {
    let bits =
        |values: &[f64]| values.iter().map(|x| if x.is_nan() { 0 } else { x.to_bits() }).collect::<Vec<_>>();
    let [together, again, alone] = [case, case, Case { samples: 1, first_sample: case.samples - 1, ..case }]
        .map(|case| check::run(backend, case).unwrap());
    for ((together, again), alone) in together.iter().zip(again).zip(alone) {
        for ((all, repeated), last) in together.results.iter().zip(again.results).zip(alone.results) {
            let place = format!("{}: {}, {case:?}", together.name, all.name);
            assert!(bits(&all.values) == bits(&repeated.values), "differs between runs: {place}");
            let tail = &all.values[all.values.len() - last.values.len()..];
            assert!(!all.per_sample || bits(tail) == bits(&last.values), "depends on other rows: {place}");
        }
    }
}
