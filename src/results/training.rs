//! The report of a model's training, from its history.

use super::chart::{Chart, Line};
use super::page::{self, table};
use crate::Result;
use crate::model::{Model, Stage};
use maud::html;
use std::path::Path;

const CURVES: [(&str, &str); 4] = [
    ("loss", "loss"),
    ("gradient_norm", "gradient's norm"),
    ("wasserstein", "W₂ of the frames"),
    ("energy_wasserstein", "W₂ of the energies"),
];

fn name(number: usize, stage: &Stage) -> String {
    format!("{number}. {}", stage.network.map_or("certificate".into(), |role| role.to_string()))
}

pub fn write_training(model: &Model, path: &Path) -> Result<()> {
    let chart = |number: usize, stage: &Stage, (key, title): (&str, &str)| {
        let points = serde::Deserialize::deserialize(&stage.settings["curves"][key]).unwrap_or_default();
        let chart =
            Chart::new(format!("{}: {title}", name(number, stage)), vec![Line { class: "weighted", points }]);
        Chart { is_logarithmic: [false, true], is_grounded: false, ..chart }.draw()
    };
    let row = |(number, stage): (usize, &Stage)| {
        let recipe = &stage.settings["recipe"];
        let steps = match stage.network {
            Some(_) => format!("{} steps of {} samples, ", stage.settings["steps_done"], recipe["batch"]),
            None => String::new(),
        };
        (
            name(number, stage),
            format!("{steps}{:.0} s on {}, {} threads", stage.seconds, stage.device, stage.threads),
        )
    };
    let shapes = model.networks.iter().map(|(role, trained)| {
        let (shape, count) = (trained.architecture, trained.parameters.len());
        (role.to_string(), format!("{} layers of width {}, {count} weights", shape.layers, shape.width))
    });
    let stages = || (1..).zip(&model.history);
    let body = html! {
        @match model.certificate(None) {
            Some(found) => p.verdict.(if found.certified() { "good" } else { "bad" }) { (found) },
            None => p.verdict.doubtful { "Not tuned yet. " code { "boltzjump tune" } " measures the ESS and the bias." },
        }
        h2 { "Curves" }
        p.note { "Against the step, on a logarithmic scale." }
        div.charts { @for curve in CURVES { @for (number, stage) in stages() { (chart(number, stage, curve)) } } }
        div.beside {
            (table("Stages", stages().map(row).collect()))
            (table("Networks", shapes.collect()))
        }
    };
    page::write(path, &format!("Training for {}", model.system), body)
}
