//! The CPU's operations against their specification, on every instruction set that this processor has.

mod reference;
mod suite;

use boltzjump::internals::backend::Precision;
use boltzjump::internals::backend::check;
use boltzjump::internals::backend::cpu::Cpu;

#[test]
fn operations_match_the_specification() {
    suite::cases().into_iter().for_each(|case| suite::matches_specification(&Cpu::every_level(), case));
}

#[test]
fn rows_are_independent() {
    for cpu in Cpu::every_level() {
        suite::cases().into_iter().for_each(|case| suite::rows_are_independent(&cpu, case));
    }
}

#[test]
fn comparison_finds_one_wrong_element() {
    let run = || check::run(&Cpu::default(), suite::cases()[2]).unwrap();
    for fault in [|x: f64| x + 0.01, |_| f64::NAN] {
        let mut found = run();
        let edges = found.iter_mut().find(|outcome| outcome.name == "edges").unwrap();
        edges.results[0].values[5] = fault(edges.results[0].values[5]);
        let comparisons = check::compare(&run(), &found, Precision::Full);
        let failures: Vec<_> =
            comparisons.iter().filter(|c| !c.passed()).map(|c| (c.operation, &c.detail[..9])).collect();
        assert_eq!(failures, [("edges", "update[5]")]);
    }
}
