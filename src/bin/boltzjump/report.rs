//! Results as text.

use boltzjump::job::Summary;
use boltzjump::model::BIAS_LIMIT;
use boltzjump::stats::Estimate;
use boltzjump::target::hmc::Draws;
use std::path::Path;

/// Past these, the weights' own error estimate cannot be trusted.
const HEAVY_TAIL: f64 = 0.7;
const FEW_EFFECTIVE_SAMPLES: f64 = 100.0;

/// With two significant digits of the error.
fn estimate(Estimate { value, stderr }: Estimate) -> String {
    let decimals =
        if stderr.is_normal() { (1.0 - stderr.log10().floor()).clamp(0.0, 12.0) as usize } else { 3 };
    format!("{value:.decimals$} ± {stderr:.decimals$}")
}

fn table(title: String, rows: &[(&str, String)]) -> String {
    rows.iter().fold(title + "\n", |text, (name, value)| text + &format!("  {name:<14}{value}\n"))
}

fn observables(energy: Estimate, squared_norm: Estimate) -> [(&'static str, String); 2] {
    [("energy", estimate(energy) + " kJ/mol"), ("squared norm", estimate(squared_norm) + " nm²")]
}

pub fn sample(summary: &Summary, out: &Path) -> String {
    let Summary { system, temperature, samples, sampler, device, seconds, bias_bound, .. } = summary;
    let effective = summary.ess_fraction * *samples as f64;
    let [energy, squared_norm] =
        observables(summary.observables["energy"], summary.observables["squared_norm"]);
    let verdict = match summary.certified {
        true => "certified".into(),
        false => format!("above {BIAS_LIMIT:e}, so these estimates are NOT CERTIFIED"),
    };
    let mut rows = vec![
        ("log Z", estimate(summary.log_z)),
        energy,
        squared_norm,
        (
            "ESS",
            format!(
                "{:.1}% ({effective:.0} effective samples; {} of weight zero)",
                100.0 * summary.ess_fraction,
                summary.zero_weights
            ),
        ),
        ("Pareto k", summary.pareto_k.map_or("too few weights to tell".into(), |k| format!("{k:.2}"))),
        (
            "bias bound",
            if *bias_bound == 0.0 {
                "0 (the method is unbiased)".into()
            } else {
                format!("{bias_bound:.1e} ({verdict})")
            },
        ),
        (
            "throughput",
            format!(
                "{:.0} samples/s, {:.0} effective samples/s ({seconds:.1} s)",
                *samples as f64 / seconds,
                effective / seconds
            ),
        ),
        ("saved in", out.display().to_string()),
    ];
    let advice = "so the errors above may be too small; use more samples or steps";
    if effective < FEW_EFFECTIVE_SAMPLES {
        rows.push(("warning", format!("there are few effective samples, {advice}")));
    } else if summary.pareto_k.is_some_and(|k| k > HEAVY_TAIL) {
        rows.push(("warning", format!("a few weights dominate, {advice}")));
    }
    table(format!("{system} at {temperature} K: {samples} samples by {sampler} on {device}"), &rows)
}

pub fn mcmc(system: &str, draws: &Draws, seconds: f64, out: &Path) -> String {
    let frames = draws.energies.len();
    let [energy, squared_norm] = observables(draws.mean_energy, draws.mean_squared_norm);
    let rows = [
        energy,
        squared_norm,
        ("ESS", format!("{:.1}% ({:.0} effective samples)", 100.0 * draws.ess / frames as f64, draws.ess)),
        ("R-hat", format!("{:.4}", draws.r_hat)),
        ("acceptance", format!("{:.1}%", 100.0 * draws.acceptance)),
        (
            "throughput",
            format!(
                "{:.0} effective samples/s, {} force calls ({seconds:.1} s)",
                draws.ess / seconds,
                draws.energy_calls
            ),
        ),
        ("saved in", out.display().to_string()),
    ];
    table(format!("{system}: {frames} frames from {} HMC chains", draws.chains), &rows)
}
