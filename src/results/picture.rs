//! A frame as balls and sticks, in SVG.

use crate::target::System;
use maud::{Html, html};
use nalgebra::{Matrix3, Vector3};

const COLOURS: [(&str, &str); 8] = [
    ("H", "#f4f4f4"),
    ("C", "#5b6068"),
    ("N", "#3b63d9"),
    ("O", "#e0402f"),
    ("S", "#e3c22b"),
    ("P", "#ee8a26"),
    ("F", "#6fcf73"),
    ("Cl", "#3cb44b"),
];

/// It is seen along its thinnest direction, and never mirrored.
pub(super) fn draw(system: &System, frame: &[f64], caption: &str) -> Html {
    let point = |atom: &[f64]| Vector3::from_fn(|axis, _| atom.get(axis).copied().unwrap_or(0.0));
    let points = Vec::from_iter(frame.chunks_exact(system.space().dim).map(point));
    let gyration: Matrix3<f64> = points.iter().map(|point| point * point.transpose()).sum();
    let Some(eigen) = gyration.try_symmetric_eigen(1e-12, 100).filter(|_| gyration.trace().is_normal())
    else {
        return html! {};
    };
    let mut order = [0, 1, 2];
    order.sort_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
    let [across, up] = [0, 1].map(|rank| eigen.eigenvectors.column(order[rank]).into_owned());
    let molecules = system.molecules().ok();
    let reach = points.iter().map(Vector3::norm).fold(0.0, f64::max);
    let ball = if molecules.is_some() { 0.036 } else { 0.15 * reach };
    let scale = 100.0 / (reach + 1.2 * ball);
    let seen = Vec::from_iter(
        points
            .iter()
            .map(|point| [across, -up, across.cross(&up)].map(|axis| (scale * axis.dot(point)).round())),
    );
    let mut atoms = Vec::from_iter(0..seen.len());
    atoms.sort_by(|&a, &b| seen[a][2].total_cmp(&seen[b][2]));
    let (bonding, element) =
        (molecules.map(|own| own.bonding()), |atom: usize| molecules.map_or("", |own| &own.elements[atom]));
    let colour = |atom| {
        COLOURS.iter().find(|(symbol, _)| *symbol == element(atom)).map_or("#a06cd5", |(_, colour)| colour)
    };
    html! {
        figure {
            svg viewBox="-100 -100 200 200" role="img" aria-label="A sample" {
                @for (rank, &atom) in atoms.iter().enumerate() {
                    @let [x, y, _] = seen[atom];
                    circle cx=(x) cy=(y) r=((scale * ball * if element(atom) == "H" { 0.65 } else { 1.0 }).round()) fill=(colour(atom)) {
                        title { (element(atom)) " " (atom) }
                    }
                    // A stick starts on the surface of the further ball.
                    @for &other in bonding.iter().flat_map(|all| &all.neighbours[atom]).filter(|other| atoms[rank..].contains(other)) {
                        @let [to_x, to_y, _] = seen[other];
                        line.bond x1=((0.82 * x + 0.18 * to_x).round()) y1=((0.82 * y + 0.18 * to_y).round()) x2=(to_x) y2=(to_y)
                            stroke-width=((0.4 * scale * ball).round()) {}
                    }
                }
            }
            figcaption { (caption) }
        }
    }
}
