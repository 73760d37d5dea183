//! What a run's weights say, and whether they can say it.

use crate::sample::{OBSERVABLES, WALL, energy_variance};
use crate::stats::{Estimate, HEAVY_TAIL, WeightedStats};
use crate::target::System;
use serde::Serialize;
use std::collections::BTreeMap;

/// With fewer, an error is itself too uncertain to stand for one.
const FEWEST_EFFECTIVE_SAMPLES: f64 = 30.0;
/// The k has no scale, and nearly equal weights may have a high one. A tail counts once its largest weight
/// makes up this share of `Σw²`.
const DOMINANT: f64 = 0.1;

const UNKNOWN: Estimate = Estimate { value: f64::NAN, stderr: f64::NAN };

/// A figure that the weights cannot give is NaN, and null in a file.
#[derive(Clone, Debug, Serialize)]
pub struct Estimates {
    /// Why the weights support no estimate, if so.
    pub unsupported: Option<String>,
    /// The sum of the next two.
    pub zero_weights: u64,
    pub rejected: u64,
    pub non_finite: u64,
    pub ess_fraction: f64,
    pub pareto_k: Option<f64>,
    pub largest_weight_share: f64,
    pub log_z: Estimate,
    /// `−kT·log Z`, of molecules.
    pub free_energy: Option<Estimate>,
    pub observables: BTreeMap<&'static str, Estimate>,
    /// `Var(E)/(kT)²`, of a system with a temperature.
    pub heat_capacity: Option<Estimate>,
    /// Of a water cluster from its monomers, at 1 bar.
    pub formation_free_energy: Option<Estimate>,
    /// The share of the weight that touches the wall, if there is one.
    pub wall_share: Option<Estimate>,
}

/// Why these weights support no estimate, if so.
pub fn fault(stats: &WeightedStats) -> Option<String> {
    let (effective, largest) = (stats.ess_fraction() * stats.count() as f64, stats.largest_share());
    if effective.is_nan() || effective < FEWEST_EFFECTIVE_SAMPLES {
        return Some(format!(
            "there are {effective:.1} effective samples, and an estimate needs {FEWEST_EFFECTIVE_SAMPLES}"
        ));
    }
    stats.pareto_k().filter(|&k| k > HEAVY_TAIL && largest * largest * effective > DOMINANT).map(|k| {
        format!(
            "a few weights dominate, with a Pareto k of {k:.2} and {:.2}% in the largest",
            100.0 * largest
        )
    })
}

pub(super) fn means(stats: &WeightedStats) -> BTreeMap<&'static str, Estimate> {
    OBSERVABLES.into_iter().enumerate().map(|(index, name)| (name, stats.mean(index))).collect()
}

impl Estimates {
    /// `stats` are of what `observe` gives.
    pub fn of(system: &System, stats: &WeightedStats) -> Self {
        let unsupported = fault(stats);
        let shown = |estimate| if unsupported.is_some() { UNKNOWN } else { estimate };
        let formation = match system {
            System::Molecules(molecules) => molecules.formation_free_energy(stats.log_z()),
            _ => None,
        };
        let heat_capacity = energy_variance(stats).times(system.thermal_energy().powi(-2));
        Self {
            zero_weights: stats.zero_weights(),
            rejected: stats.zero_weights() - stats.non_finite(),
            non_finite: stats.non_finite(),
            ess_fraction: stats.ess_fraction(),
            pareto_k: stats.pareto_k(),
            largest_weight_share: stats.largest_share(),
            log_z: shown(stats.log_z()),
            free_energy: system
                .molecules()
                .ok()
                .map(|_| shown(stats.log_z().times(-system.thermal_energy()))),
            observables: means(stats).into_iter().map(|(name, mean)| (name, shown(mean))).collect(),
            heat_capacity: system.temperature().map(|_| shown(heat_capacity)),
            formation_free_energy: formation.map(shown),
            wall_share: system.wall().filter(|wall| wall.atoms.len() > 1).map(|_| shown(stats.mean(WALL))),
            unsupported,
        }
    }
}
