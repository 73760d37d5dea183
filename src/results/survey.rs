//! The charts and the pictures of a run, from its first samples.

use super::chart::{Chart, Line};
use super::{Finished, Measures, picture};
use crate::Result;
use crate::sample::Quantity;
use crate::stats::{Histogram, Moments, Summand};
use maud::Html;

/// The most samples in the histograms, and in the charts of convergence.
pub(super) const HISTOGRAM_SAMPLES: u64 = 100_000;
pub(super) const CONVERGENCE_SAMPLES: u64 = 1_000_000;
/// Resampled frames that choose the histograms' bins.
const SPANNING_FRAMES: u64 = 1000;
const PICTURES: usize = 6;

#[derive(Default)]
pub(super) struct Survey {
    pub distributions: Vec<Chart>,
    pub weights: Vec<Chart>,
    pub pictures: Vec<Html>,
}

impl Finished {
    pub(super) fn survey(&self, measures: &Measures) -> Result<Survey> {
        let mut typical = Vec::new();
        self.resample(HISTOGRAM_SAMPLES, SPANNING_FRAMES, |_, row| {
            typical.push((row.frame.to_vec(), row.energy, row.number));
            Ok(())
        })?;
        typical.dedup_by_key(|(.., number)| *number);
        let frames = || typical.iter().map(|(frame, energy, _)| (&frame[..], *energy));
        let (quantities, own) = (Quantity::all(&self.system), &measures.measures);
        let reference = |title: &str| self.reference.iter().find(|histogram| histogram.title == title);
        let usual = |quantity: &Quantity| {
            reference(&quantity.title).map_or_else(|| quantity.histogram(frames()), Histogram::emptied)
        };
        let empty = own
            .iter()
            .map(|measure| measure.histogram(frames().map(|(frame, _)| frame)))
            .chain(quantities.iter().map(usual));
        let mut histograms = Vec::from_iter(empty.map(|histogram| [histogram.clone(), histogram]));

        let (log_z, mut log_weights) = (self.weights(HISTOGRAM_SAMPLES)?.log_z().value, Vec::new());
        self.each(HISTOGRAM_SAMPLES, true, |row| {
            let (weight, (of_measures, of_quantities)) =
                ((row.log_weight - log_z).exp(), histograms.split_at_mut(own.len()));
            let add = |[raw, weighted]: &mut [Histogram; 2], value| {
                raw.add(value, 1.0);
                weighted.add(value, weight);
            };
            own.iter().zip(of_measures).for_each(|(measure, both)| add(both, measure.of(row.frame)));
            quantities
                .iter()
                .zip(of_quantities)
                .for_each(|(quantity, both)| quantity.each(row.frame, row.energy, |value| add(both, value)));
            log_weights.push(row.log_weight - log_z);
            Ok(())
        })?;
        let chart = |[raw, weighted]: [Histogram; 2]| {
            let all = [
                ("raw", Some(&raw)),
                ("weighted", self.is_weighted().then_some(&weighted)),
                ("reference", reference(&raw.title)),
            ];
            let lines = all
                .into_iter()
                .filter_map(|(class, histogram)| Some(Line { class, points: histogram?.densities() }));
            Chart::new(&raw.title, lines.collect())
        };
        let unit = if self.system.molecules().is_ok() { " kJ/mol" } else { "" };
        let draw = |(frame, energy, number): &(Vec<f64>, f64, u64)| {
            let energy = if energy.is_finite() { format!(", {energy:.1}{unit}") } else { String::new() };
            picture::draw(&self.system, frame, &format!("No. {number}{energy}"))
        };
        let shown = if self.has_positions() && !self.system.space().is_point() { PICTURES } else { 0 };
        Ok(Survey {
            distributions: histograms.into_iter().map(chart).collect(),
            weights: if self.is_weighted() { self.weight_charts(log_weights)? } else { Vec::new() },
            pictures: typical.iter().take(shown).map(draw).collect(),
        })
    }

    /// `log_weights` are relative to the mean weight.
    fn weight_charts(&self, log_weights: Vec<f64>) -> Result<Vec<Chart>> {
        // The largest weights matter most, and the smallest not at all.
        let highest = log_weights.iter().copied().fold(0.0, f64::max);
        let spanning = Histogram::spanning("log(weight / mean weight)".into(), log_weights.clone());
        let mut histogram = Histogram::new(spanning.title, spanning.low.max(-10.0), 1.05 * highest + 0.2);
        log_weights.into_iter().for_each(|log_weight| histogram.add(log_weight, 1.0));

        let (mut sums, mut stops, mut next) =
            (Moments::new(0), Vec::new(), (self.samples.min(CONVERGENCE_SAMPLES) / 1000).max(30));
        self.each(CONVERGENCE_SAMPLES, false, |row| {
            sums.add(&Moments::of(row.log_weight, &[]));
            if [next, self.samples.min(CONVERGENCE_SAMPLES)].contains(&sums.count()) {
                stops.push((sums.count() as f64, sums.log_z(), sums.ess_fraction()));
                next += next / 10;
            }
            Ok(())
        })?;
        let log_z = |class, errors: f64| Line {
            class,
            points: stops
                .iter()
                .map(|(count, log_z, _)| [*count, log_z.value + errors * log_z.stderr])
                .collect(),
        };
        let ess = Line {
            class: "weighted",
            points: stops.iter().map(|(count, _, ess)| [*count, 100.0 * ess]).collect(),
        };
        let over_samples = |title: &str, is_grounded, lines| Chart {
            is_logarithmic: [true, false],
            is_grounded,
            ..Chart::new(title, lines)
        };
        Ok(vec![
            Chart::new(&histogram.title, vec![Line { class: "weighted", points: histogram.densities() }]),
            over_samples(
                "log Z ± 2 errors, against the samples",
                false,
                vec![log_z("error", -2.0), log_z("error", 2.0), log_z("weighted", 0.0)],
            ),
            over_samples("ESS in %, against the samples", true, vec![ess]),
        ])
    }
}
