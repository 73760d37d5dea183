//! Results as text.

use crate::job::{
    Contents, Distances, Estimates, Evaluation, Generated, Reweighting, Sampled, Standing, Summary, fault,
};
use crate::results::{Exported, Findings};
use crate::sample::OBSERVABLES;
use crate::stats::{Estimate, doubt};
use crate::target::System;
use crate::target::hmc::Annealed;
use std::collections::BTreeMap;
use std::path::Path;

/// Further above 1 than chance takes an ESS from the target.
const IMPOSSIBLE_ESS: f64 = 1.05;

type Row = (&'static str, String);

fn table(title: String, rows: impl IntoIterator<Item = Row>) -> String {
    rows.into_iter().fold(title + "\n", |text, (name, value)| text + &format!("  {name:<14}{value}\n"))
}

fn saved(out: Option<&Path>) -> Option<Row> {
    out.map(|out| ("saved in", out.display().to_string()))
}

fn observables(system: &System, means: &BTreeMap<&str, Estimate>) -> Vec<Row> {
    let (names, units) = match system {
        System::Molecules(_) => {
            (["energy", "squared norm", "log L1 norm", "cos 100·norm"], [" kJ/mol", " nm²", "", ""])
        }
        _ => (["energy", "squared norm", "log L1 norm", "cos norm"], [""; 4]),
    };
    let row = |((key, name), unit)| Some((name, means.get(key)?.to_string() + unit));
    OBSERVABLES.into_iter().zip(names).zip(units).filter_map(row).collect()
}

/// The estimates and their diagnostics, and a warning if they call for one.
fn weighted(system: &System, estimates: &Estimates, samples: u64) -> (Vec<Row>, Option<Row>) {
    let Estimates { ess_fraction, rejected, non_finite, pareto_k, largest_weight_share, .. } = estimates;
    let (percent, effective) = (100.0 * ess_fraction, ess_fraction * samples as f64);
    let mut rows = Vec::new();
    if let Some(fault) = &estimates.unsupported {
        rows.push(("NO ESTIMATE", format!("{fault}; use more samples or steps")));
    } else {
        rows.push(("log Z", estimates.log_z.to_string()));
        rows.extend(estimates.free_energy.map(|found| ("−kT·log Z", format!("{found} kJ/mol"))));
        rows.extend(
            estimates.formation_free_energy.map(|found| ("formation ΔG°", found.to_string() + " kJ/mol")),
        );
        rows.extend(observables(system, &estimates.observables));
        rows.extend(estimates.heat_capacity.map(|found| ("heat capacity", found.to_string() + " k_B")));
        rows.extend(estimates.wall_share.map(|found| ("at the wall", found.times(100.0).to_string() + " %")));
    }
    let shape = pareto_k.map_or("too few weights to tell".into(), |k| format!("{k:.2}"));
    rows.extend([
        ("ESS", format!("{percent:.1}% ({effective:.0} effective samples)")),
        ("weight zero", format!("{rejected} rejected, {non_finite} not finite")),
        ("Pareto k", format!("{shape} (the largest weight has {largest_weight_share:.1e} of the sum)")),
    ]);
    let warn = |doubt| {
        ("warning", format!("{doubt}, so the errors above may be too small; use more samples or steps"))
    };
    (rows, doubt(effective, *pareto_k).filter(|_| estimates.unsupported.is_none()).map(warn))
}

pub fn sample(system: &System, summary: &Summary) -> String {
    let Summary { folder: out, shard, samples, sampler, device, seconds, bias_bound, estimates, .. } =
        summary;
    let (mut rows, warning) = weighted(system, estimates, *samples);
    let bias = match &summary.uncertified {
        Some(reason) => format!("{bias_bound:.1e} (NOT CERTIFIED: {reason})"),
        None if *bias_bound == 0.0 => "0 (the method is unbiased)".into(),
        None => format!("{bias_bound:.1e} (certified)"),
    };
    let (calls, effective) = (summary.energy_calls, *samples as f64 * estimates.ess_fraction);
    let [rate, effective_rate] = [*samples as f64, effective].map(|count| count / seconds);
    rows.push(("bias bound", bias));
    rows.push(match system.is_outside() {
        true => ("energy calls", format!("{calls}, or {:.2} an effective sample", calls as f64 / effective)),
        false => (
            "throughput",
            format!("{rate:.0} samples/s, {effective_rate:.0} effective samples/s ({seconds:.1} s)"),
        ),
    });
    rows.extend(saved(Some(out)).into_iter().chain(warning));
    let part = shard.map_or(String::new(), |shard| format!(" (shard {shard})"));
    table(format!("{system}: {samples} samples{part} by {sampler} on {device}"), rows)
}

/// What a run with outside energies still needs.
pub fn pending(Standing { system, folder, drawn, pending, summary }: &Standing) -> String {
    let (count, name) = (pending.len(), folder.display());
    let next = format!("`boltzjump reweight {name} FILE --unit UNIT` takes their energies");
    match (pending.first(), summary) {
        (None, _) => String::new(),
        (Some(_), None) => format!(
            "{system}: {count} of {drawn} samples have weight, and are in {name}/frames.xyz\n{next}\n"
        ),
        (Some(first), Some(_)) => {
            let some = Vec::from_iter(pending.iter().take(10).map(u64::to_string)).join(", ");
            let more = if count > 10 { ", …" } else { "" };
            format!(
                "INCOMPLETE: the estimates are from the first {first} of {drawn} samples, since skipping a frame would \
                 bias them\nframes to retry: {some}{more} ({count} in all, in {name}/retry.txt and retry.xyz)\n{next}\n"
            )
        }
    }
}

pub fn findings(findings: &Findings) -> String {
    findings.rows().into_iter().map(|(name, value)| format!("  {name:<13} {value}\n")).collect()
}

pub fn export(Exported { frames, distinct, topology }: Exported, out: &Path) -> String {
    let kind = distinct
        .map_or("with their weights".into(), |count| format!("of equal weight ({count} different ones)"));
    let topology =
        topology.map_or(String::new(), |path| format!(", with the topology in {}", path.display()));
    format!("{frames} frames {kind}, saved in {}{topology}\n", out.display())
}

pub fn contents(
    Contents { frames, atoms: [fewest, most], formula, cell, has_forces }: Contents,
    path: &Path,
) -> String {
    let rows = [
        ("frames", frames.to_string()),
        ("atoms", if fewest == most { most.to_string() } else { format!("{fewest} to {most}") }),
        ("elements", if formula.is_empty() { "not named".into() } else { formula }),
        ("box", cell.map_or("none".into(), |[a, b, c]| format!("{a:.4} × {b:.4} × {c:.4} nm"))),
        ("forces", if has_forces { "yes" } else { "no" }.into()),
    ];
    table(path.display().to_string(), rows)
}

pub fn generate(system: &System, summary: &Generated) -> String {
    let Generated { folder: out, samples, sampler, network, device, seconds, .. } = summary;
    let exact = if summary.exact { "exact " } else { "" };
    let mut rows = observables(system, &summary.observables);
    rows.push(("evaluations", format!("{} a sample", summary.network_evaluations / samples)));
    rows.push(("throughput", format!("{:.0} samples/s ({seconds:.1} s)", *samples as f64 / seconds)));
    rows.extend(saved(Some(out)));
    table(
        format!(
            "{system}: {samples} unweighted samples by {sampler} on the {exact}{network} network, on {device}"
        ),
        rows,
    )
}

pub fn weigh(system: &System, summary: &Reweighting, out: Option<&Path>) -> String {
    let (mut rows, warning) = weighted(system, &summary.estimates, summary.samples);
    rows.push(("bias bound", "unknown: the samples cannot show what their generator misses".into()));
    rows.extend(saved(out).into_iter().chain(warning));
    table(format!("{system}: {} samples weighed by their given log q", summary.samples), rows)
}

pub fn evaluate(system: &System, summary: &Evaluation, out: Option<&Path>) -> String {
    let Evaluation { frames, sampler, out_of_reach, .. } = summary;
    let remark = match (out_of_reach, summary.covered) {
        (0, _) => "",
        (_, true) => " (left out below)",
        (_, false) => " (left out below; too many, so these figures are NOT CERTIFIED)",
    };
    let mut rows = vec![
        ("out of reach", format!("{out_of_reach}{remark}")),
        ("mean log q", summary.log_likelihood.to_string()),
    ];
    rows.extend(
        summary.ess_target_fraction.map(|ess| ("ESS", format!("{:.1}%, from the target", 100.0 * ess))),
    );
    rows.extend(saved(out));
    if summary.ess_target_fraction.is_some_and(|ess| ess > IMPOSSIBLE_ESS) {
        rows.push((
            "warning",
            "an ESS above 100% suggests that these frames are not a fair sample of the target".into(),
        ));
    }
    table(format!("{system}: {frames} frames inverted through {sampler}"), rows)
}

pub fn wasserstein(system: &System, Distances { samples, squared, squared_floor }: Distances) -> String {
    let both = |squared: f64| format!("W2² = {squared:.6e}, W2 = {:.6e}", squared.sqrt());
    let rows = [("given, true", both(squared))]
        .into_iter()
        .chain(squared_floor.map(|floor| ("true, true", both(floor))));
    let what = if system.space().is_point() { "points" } else { "frames' sorted pair distances" };
    table(format!("{system}: the Wasserstein distance between sets of {samples} {what}"), rows)
}

fn annealed(system: &System, Annealed { stats, levels }: &Annealed) -> String {
    let mut rows = match fault(stats) {
        Some(fault) => vec![("NO ESTIMATE", format!("{fault}; use more paths"))],
        None => [
            vec![("log Z", stats.log_z().to_string())],
            observables(system, &[("energy", stats.mean(0))].into()),
        ]
        .concat(),
    };
    rows.push(("ESS", format!("{:.1}%", 100.0 * stats.ess_fraction())));
    table(format!("{} paths annealed through {levels} levels", stats.count()), rows)
}

/// A run that took several starts is not `timed`.
pub fn mcmc(system: &System, sampled: &Sampled, timed: bool, out: &Path) -> String {
    let (draws, seconds) = (&sampled.draws, timed.then_some(sampled.seconds));
    let frames = draws.energies.len();
    let means = OBSERVABLES.into_iter().zip([draws.mean_energy, draws.mean_squared_norm]).collect();
    let rows = [
        ("ESS", format!("{:.1}% ({:.0} effective samples)", 100.0 * draws.ess / frames as f64, draws.ess)),
        ("R-hat", format!("{:.4}", draws.r_hat)),
        ("acceptance", format!("{:.1}%", 100.0 * draws.acceptance)),
        match seconds {
            Some(seconds) => (
                "throughput",
                format!(
                    "{:.0} effective samples/s, {} force calls ({seconds:.1} s)",
                    draws.ess / seconds,
                    draws.energy_calls
                ),
            ),
            None => ("force calls", draws.energy_calls.to_string()),
        },
        ("saved in", out.display().to_string()),
    ];
    let replicas = if draws.replicas > 0 {
        format!(", each with {} hotter replicas", draws.replicas)
    } else {
        String::new()
    };
    table(
        format!("{system}: {frames} frames from {} HMC chains{replicas}", draws.chains),
        observables(system, &means).into_iter().chain(rows),
    ) + &sampled.annealed.as_ref().map_or(String::new(), |found| annealed(system, found))
}
