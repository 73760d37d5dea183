//! A run's `report.html`.

use super::page::{self, Rows, table};
use super::survey::{CONVERGENCE_SAMPLES, HISTOGRAM_SAMPLES, Survey};
use super::{Findings, Finished, Measures, REPORT};
use crate::run::SUMMARY;
use crate::stats::{Estimate, doubt};
use crate::{Result, io};
use maud::html;
use serde_json::Value;

/// Of a `value` and its `stderr`, unless the value is null.
fn estimate(found: &Value) -> Option<Estimate> {
    Some(Estimate { value: found["value"].as_f64()?, stderr: found["stderr"].as_f64().unwrap_or(f64::NAN) })
}

/// Without the quotes of JSON.
fn plain(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), String::from))
}

fn rows<const N: usize>(all: [(&str, Option<String>); N]) -> Rows {
    all.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

impl Findings {
    /// As text, each with its name.
    pub fn rows(&self) -> Rows {
        let known =
            |estimate: Estimate, unit: &str| estimate.value.is_finite().then(|| format!("{estimate} {unit}"));
        let measures = self
            .measures
            .iter()
            .map(|(name, mean)| (name.clone(), known(mean.estimate, mean.unit).unwrap_or("no mean".into())));
        let states = self.states.iter().map(|(name, state)| {
            let both = known(state.population.times(100.0), "%").zip(known(state.free_energy, "kJ/mol"));
            (
                name.clone(),
                both.map_or("too few samples for an estimate".into(), |(share, energy)| {
                    format!("{share}, free energy {energy}")
                }),
            )
        });
        measures.chain(states).collect()
    }
}

impl Finished {
    fn number(&self, key: &str) -> Option<f64> {
        self.summary[key].as_f64()
    }

    /// Its class on the page, its word and its reason.
    fn verdict(&self) -> (&'static str, &'static str, String) {
        let (text, effective) = (
            |key| plain(&self.summary[key]),
            self.number("ess_fraction").unwrap_or(0.0) * self.samples as f64,
        );
        if !self.is_weighted() {
            (
                "doubtful",
                "Unweighted",
                "These samples have no weights, so their means carry the model's bias.".into(),
            )
        } else if let Some(fault) = text("unsupported") {
            ("bad", "No estimate", format!("The weights support none: {fault}. Use more samples or steps."))
        } else if let Some(reason) = text("uncertified") {
            ("bad", "Not certified", format!("The estimates may be biased beyond their errors: {reason}."))
        } else if let Some(pending) = self.number("pending").filter(|&pending| pending > 0.0) {
            (
                "doubtful",
                "Incomplete",
                format!(
                    "{pending} frames lack an energy. The estimates are from the samples before the first of them."
                ),
            )
        } else if let Some(doubt) = doubt(effective, self.number("pareto_k")) {
            (
                "doubtful",
                "Use with care",
                format!("The errors may be too small, since {doubt}. Use more samples or steps."),
            )
        } else {
            let bias = self.number("bias_bound").unwrap_or(0.0);
            let reach = if bias > 0.0 {
                format!("at most {bias:.1e} of the probability is out of reach")
            } else {
                "the method is unbiased".into()
            };
            (
                "good",
                "Certified",
                format!(
                    "There are {effective:.0} effective samples, and {reach}. Errors are one standard error."
                ),
            )
        }
    }

    fn estimates(&self) -> Rows {
        let is_molecular = self.system.molecules().is_ok();
        let at = |pointer| self.summary.pointer(pointer).and_then(estimate);
        let shown = |found: Option<Estimate>, unit: &str| {
            found.map(|found| format!("{found} {}", if is_molecular { unit } else { "" }))
        };
        rows([
            ("log Z", shown(at("/log_z"), "")),
            ("Free energy, −kT·log Z", shown(at("/free_energy"), "kJ/mol")),
            ("Formation ΔG°", shown(at("/formation_free_energy"), "kJ/mol")),
            ("Mean energy", shown(at("/observables/energy"), "kJ/mol")),
            ("Heat capacity, in k_B", shown(at("/heat_capacity"), "")),
            ("Mean ‖x‖²", shown(at("/observables/squared_norm"), "nm²")),
            ("At the wall, in %", shown(at("/wall_share").map(|share| share.times(100.0)), "")),
        ])
    }

    fn diagnostics(&self) -> Rows {
        rows([
            (
                "ESS",
                self.number("ess_fraction")
                    .map(|ess| format!("{:.1}% of {} samples", 100.0 * ess, self.samples)),
            ),
            ("Samples of weight zero", plain(&self.summary["zero_weights"])),
            ("Pareto k", self.number("pareto_k").map(|k| format!("{k:.2}"))),
            (
                "Share of the largest weight",
                self.number("largest_weight_share").map(|share| format!("{share:.1e}")),
            ),
            ("Bias bound", self.number("bias_bound").map(|bound| format!("{bound:.1e}"))),
        ])
    }

    fn making(&self) -> Rows {
        let text = |key| plain(&self.summary[key]);
        let workers = self.ledger.workers.iter().map(|worker| {
            format!(
                "boltzjump {} on {}, {} × {} threads",
                worker.version, worker.hardware, worker.ranks, worker.threads
            )
        });
        rows([
            ("System", self.system.molecules().ok().map(|system| system.outline())),
            ("Command", Some(self.ledger.plan.command.clone())),
            ("Model's checksum", plain(&self.ledger.plan.settings["model_checksum"])),
            ("Method", text("method")),
            ("Sampler", text("sampler")),
            ("Precision", text("precision")),
            ("Samples", text("samples")),
            ("Shard", text("shard")),
            ("Seed", text("seed")),
            ("Network evaluations", text("network_evaluations")),
            ("Energy calls", text("energy_calls")),
            ("Seconds", self.number("seconds").map(|seconds| format!("{seconds:.1}"))),
            ("Made by", Some(Vec::from_iter(workers).join("; "))),
        ])
    }

    /// Writes the report. What any `measures` give goes into the summary too.
    pub fn report(&self, measures: &Measures) -> Result<Findings> {
        let findings = if measures.is_empty() { Findings::default() } else { measures.find(self)? };
        let Survey { distributions, weights, pictures } =
            if self.samples > 0 { self.survey(measures)? } else { Survey::default() };
        let (class, word, reason) = self.verdict();
        let part = |most: u64| {
            if self.samples > most { format!(" From the first {most} samples.") } else { String::new() }
        };
        let body = html! {
            p.verdict.(class) { strong { (word) ". " } (reason) }
            div.beside {
                (table("Estimates", self.estimates()))
                (table("Weights", self.diagnostics()))
            }
            (table("Observables and states", findings.rows()))
            @if !distributions.is_empty() {
                h2 { "Distributions" }
                p.note {
                    "Probability densities: " b.raw { "— raw" }
                    @if self.is_weighted() { ", " b.weighted { "— reweighted" } }
                    @if !self.reference.is_empty() { ", " b.reference { "- - reference frames" } }
                    "." (part(HISTOGRAM_SAMPLES))
                }
                div.charts { @for chart in distributions { (chart.draw()) } }
            }
            @if !weights.is_empty() {
                h2 { "Weights and convergence" }
                p.note { (part(CONVERGENCE_SAMPLES)) }
                div.charts { @for chart in weights { (chart.draw()) } }
            }
            @if !pictures.is_empty() {
                h2 { "Typical structures" }
                div.structures { @for picture in pictures { (picture) } }
            }
            (table("How the run was made", self.making()))
        };
        page::write(&self.folder.join(REPORT), &self.system.to_string(), body)?;
        if !measures.is_empty() {
            let mut summary = self.summary.clone();
            (summary["measures"], summary["states"]) =
                (serde_json::json!(findings.measures), serde_json::json!(findings.states));
            io::replace(&self.folder.join(SUMMARY), |file| writeln!(file, "{summary:#}"))?;
        }
        Ok(findings)
    }
}
