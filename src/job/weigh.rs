//! Estimates from another generator's samples.

use super::Estimates;
use super::data::read_centred;
use super::run::{FORMAT_VERSION, save};
use crate::sample::{Samples, observe};
use crate::target::System;
use crate::{Error, Result, io};
use serde::Serialize;
use std::path::Path;

/// The contents of `summary.json`.
#[derive(Clone, Debug, Serialize)]
pub struct Reweighting {
    pub format_version: u32,
    pub system: String,
    pub temperature: Option<f64>,
    pub samples: u64,
    #[serde(flatten)]
    pub estimates: Estimates,
}

/// Weighs the samples of `path` by the densities of `log_q_path`. The new or empty folder `out` gets their
/// log-weights, their energies and the summary.
pub fn weigh(system: &System, path: &Path, log_q_path: &Path, out: Option<&Path>) -> Result<Reweighting> {
    let thermal_energy = system.target()?.thermal_energy();
    let (observed, log_q) = (observe(system, &read_centred(system, path)?), io::read_numbers(log_q_path)?);
    if log_q.len() != observed.len() {
        let (expected, found) = (observed.len(), log_q.len());
        return Err(Error::file(
            log_q_path,
            format!("expected {expected} numbers, one for each frame, found {found}"),
        ));
    }
    if let Some(index) = log_q.iter().position(|&x| x.is_nan() || x == f64::NEG_INFINITY) {
        let problem = format!(
            "log q of frame {index} (from 0) is {}, which no sample has; +inf gives weight zero",
            log_q[index]
        );
        return Err(Error::file(log_q_path, problem));
    }
    out.map(io::check_empty).transpose()?;
    // An energy is NaN only where particles coincide.
    let log_weights = observed
        .iter()
        .zip(log_q)
        .map(|([energy, ..], log_q)| (-energy / thermal_energy - log_q).max(f64::NEG_INFINITY));
    let samples = Samples { log_weights: log_weights.collect(), observed, ..Samples::default() };
    let summary = Reweighting {
        format_version: FORMAT_VERSION,
        system: system.name().into(),
        temperature: system.temperature(),
        samples: samples.observed.len() as u64,
        estimates: Estimates::of(system, &samples.stats()),
    };
    let arrays = [("log_weights.npy", &samples.log_weights[..]), ("energies.npy", &samples.energies())];
    out.map(|out| save(out, &arrays, &summary)).transpose()?;
    Ok(summary)
}
