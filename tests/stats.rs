//! Weighted estimates, chain diagnostics and confidence limits.

use approx::{assert_abs_diff_eq, assert_relative_eq};
use boltzjump::internals::stats::{Forest, Mixing, Node, Overlap, WeightedStats, clopper_pearson_upper};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Deserialize;

/// Written by `oracles/statistics_reference.py`.
#[derive(Deserialize)]
struct Reference {
    pareto_k: Vec<(f64, usize, f64)>,
    mixing: Vec<[f64; 4]>,
    clopper_pearson: Vec<(u64, u64, f64)>,
}

fn reference() -> Reference {
    serde_json::from_str(include_str!("data/statistics.json")).unwrap()
}

/// The same sequence as in the oracle.
fn uniforms(count: usize) -> Vec<f64> {
    let states = std::iter::successors(Some(1_u64), |state| Some(state * 48271 % 2_147_483_647));
    states.skip(1).take(count).map(|state| state as f64 / 2_147_483_647.0).collect()
}

/// From pairs of a log weight and a value.
fn summarise(samples: &[(f64, f64)], planned: usize) -> WeightedStats {
    let mut stats = WeightedStats::new(1, planned as u64);
    samples.iter().for_each(|&(log_weight, value)| stats.push(log_weight, &[value]));
    stats
}

/// Standard normal draws weighted towards mean ½, so that Z = 1.
fn shifted_gaussian(count: usize, seed: u64) -> Vec<(f64, f64)> {
    let draws = Xoshiro256PlusPlus::seed_from_u64(seed).sample_iter(StandardNormal);
    draws.take(count).map(|x: f64| (0.5 * x - 0.125, x)).collect()
}

#[test]
fn estimates_follow_their_definitions_at_any_magnitude() {
    let mut samples = shifted_gaussian(500, 0);
    samples.extend([(f64::NEG_INFINITY, 0.0); 20]);
    let n = samples.len() as f64;
    let sum = |term: &dyn Fn(f64, f64) -> f64| samples.iter().map(|&(l, x)| term(l.exp(), x)).sum::<f64>();
    let total = sum(&|w, _| w);
    let mean = sum(&|w, x| w * x) / total;
    let mean_error = sum(&|w, x| (w * (x - mean)).powi(2)).sqrt() / total;
    let log_z_error = (sum(&|w, _| (w - total / n).powi(2)) / (n - 1.0) / n).sqrt() / (total / n);

    for (shift, offset) in [(0.0, 0.0), (1e5, 0.0), (-1e5, 1e7)] {
        let moved: Vec<_> = samples.iter().map(|(l, x)| (l + shift, x + offset)).collect();
        let stats = summarise(&moved, moved.len());
        assert_eq!((stats.count(), stats.zero_weights()), (520, 20));
        assert_relative_eq!(stats.ess_fraction(), total * total / n / sum(&|w, _| w * w), epsilon = 1e-10);
        assert_abs_diff_eq!(stats.log_z().value - shift, (total / n).ln(), epsilon = 1e-10);
        assert_abs_diff_eq!(stats.log_z().stderr, log_z_error, epsilon = 1e-10);
        assert_abs_diff_eq!(stats.mean(0).value - offset, mean, epsilon = 1e-7);
        assert_abs_diff_eq!(stats.mean(0).stderr, mean_error, epsilon = 1e-8);
    }
}

/// The mean of 400 squared z-scores has a standard deviation of 0.07; the bound is four of those.
#[test]
fn errors_match_the_scatter_of_repeated_runs() {
    let runs: Vec<_> = (0..400).map(|seed| summarise(&shifted_gaussian(1000, seed), 1000)).collect();
    let mean_square =
        |z: fn(&WeightedStats) -> f64| runs.iter().map(|run| z(run).powi(2)).sum::<f64>() / 400.0;
    assert_abs_diff_eq!(mean_square(|run| run.log_z().value / run.log_z().stderr), 1.0, epsilon = 0.28);
    assert_abs_diff_eq!(
        mean_square(|run| (run.mean(0).value - 0.5) / run.mean(0).stderr),
        1.0,
        epsilon = 0.28
    );
}

#[test]
fn merged_parts_equal_the_whole() {
    let mut samples = vec![(f64::NEG_INFINITY, f64::NAN); 10];
    samples.extend(shifted_gaussian(5000, 1));
    let whole = summarise(&samples, samples.len());
    for part in [1, 7, 2000] {
        let mut merged = summarise(&[], samples.len());
        samples.chunks(part).for_each(|chunk| merged.merge(&summarise(chunk, samples.len())));
        assert_eq!((merged.count(), merged.zero_weights()), (5010, 10));
        assert_eq!(merged.pareto_k().unwrap(), whole.pareto_k().unwrap());
        for (found, expected) in [(merged.log_z(), whole.log_z()), (merged.mean(0), whole.mean(0))] {
            assert_abs_diff_eq!(found.value, expected.value, epsilon = 1e-12);
            assert_abs_diff_eq!(found.stderr, expected.stderr, epsilon = 1e-12);
        }
    }
}

#[test]
fn huge_values_of_negligible_weight_leave_no_trace() {
    let good = [(0.0, 1.0), (0.0, 3.0)];
    for clash in [(-1e300, 1e300), (-200.0, 1e30), (-1e4, f64::INFINITY), (f64::NEG_INFINITY, f64::NAN)] {
        for samples in [[clash, good[0], good[1]], [good[0], good[1], clash]] {
            let mean = summarise(&samples, 3).mean(0);
            assert_relative_eq!(mean.value, 2.0);
            assert_relative_eq!(mean.stderr, 0.5_f64.sqrt());
        }
    }
}

#[test]
fn broken_or_missing_weights_give_no_plausible_numbers() {
    for broken in [f64::NAN, f64::INFINITY] {
        for place in [0, 50, 99] {
            let mut samples = shifted_gaussian(100, 2);
            samples[place].0 = broken;
            let stats = summarise(&samples, 100);
            assert!(
                stats.log_z().value.is_nan() && stats.mean(0).value.is_nan() && stats.ess_fraction().is_nan()
            );
            assert_eq!(stats.pareto_k(), None);
        }
    }
    let none = summarise(&[(f64::NEG_INFINITY, 1.0); 3], 3);
    assert_eq!((none.ess_fraction(), none.log_z().value, none.pareto_k()), (0.0, f64::NEG_INFINITY, None));
    assert!(none.mean(0).value.is_nan());
    assert!(summarise(&[(0.0, 1.0)], 1).mean(0).stderr.is_nan());
    let equal = summarise(&[(2.0, 1.0); 100], 100);
    assert_eq!((equal.ess_fraction(), equal.log_z().stderr, equal.pareto_k()), (1.0, 0.0, None));
}

#[test]
fn pareto_k_matches_arviz() {
    for (shape, count, expected) in reference().pareto_k {
        let samples: Vec<_> = uniforms(count).iter().map(|u| (-shape * u.ln(), 0.0)).collect();
        for planned in [count, 100 * count] {
            assert_abs_diff_eq!(summarise(&samples, planned).pareto_k().unwrap(), expected, epsilon = 1e-9);
        }
    }
}

#[test]
fn mixing_matches_arviz() {
    for [correlation, offset, r_hat, ess] in reference().mixing {
        let mut values: Vec<f64> = uniforms(8000).iter().map(|u| u - 0.5).collect();
        (4..8000).for_each(|index| values[index] += correlation * values[index - 4]);
        values.iter_mut().enumerate().for_each(|(index, value)| *value += offset * (index % 4) as f64);
        let mixing = Mixing::of(&values, 4);
        assert_abs_diff_eq!(mixing.r_hat, r_hat, epsilon = 1e-10);
        // ArviZ ends the sum of autocorrelations half a pair later.
        assert_relative_eq!(mixing.ess, ess, max_relative = 0.02);
    }
}

#[test]
fn mixing_sees_drift_and_stuck_chains() {
    let drifting: Vec<f64> = uniforms(400).iter().enumerate().map(|(i, u)| u + i as f64 / 200.0).collect();
    assert!(Mixing::of(&drifting, 4).r_hat > 1.3);
    let stuck = Mixing::of(&[1.0, 2.0].repeat(100), 2);
    assert!(stuck.r_hat > 10.0 && stuck.ess < 4.0, "{stuck:?}");
    assert_eq!(Mixing::of(&[0.1; 40], 2).ess, 40.0);
    assert!(Mixing::of(&[1.0; 6], 2).ess.is_nan() && Mixing::of(&[1.0; 6], 0).ess.is_nan());
}

#[test]
fn clopper_pearson_matches_scipy() {
    for (failures, trials, expected) in reference().clopper_pearson {
        assert_relative_eq!(clopper_pearson_upper(failures, trials), expected, max_relative = 1e-5);
    }
    assert_eq!((clopper_pearson_upper(0, 0), clopper_pearson_upper(5, 5)), (1.0, 1.0));
}

#[test]
fn a_forest_sums_to_the_same_bits_however_its_terms_are_divided() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for _ in 0..200 {
        let terms: Vec<f32> =
            (0..random.random_range(1..300)).map(|_| random.random::<f32>().powi(9)).collect();
        let (count, term) = (terms.len() as u64, |index: u64| vec![terms[index as usize]]);
        let forest = |range| {
            let mut forest = Forest::default();
            Node::cover(range).for_each(|node| forest.insert(node, node.sum(&term)).unwrap());
            forest
        };
        let mut cuts = [random.random_range(0..count), random.random_range(0..count)];
        cuts.sort_unstable();
        let mut all = forest(cuts[1]..count);
        all.merge(forest(0..cuts[0])).unwrap();
        assert!(all.gaps(0..count).into_iter().flatten().eq(cuts[0]..cuts[1]));
        all.merge(forest(cuts[0]..cuts[1])).unwrap();
        assert_eq!(all.clone().merge(forest(cuts[0]..cuts[0] + 1)), Err(Overlap(cuts[0])));
        assert_eq!(all.total(), forest(0..count).total());
    }
}
