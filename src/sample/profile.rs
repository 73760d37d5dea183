//! The distributions by which a run is compared with frames of its target.

use crate::stats::Histogram;
use crate::target::{System, energies};
use std::collections::BTreeMap;

const MOST_PAIR_KINDS: usize = 8;
/// Values that choose a histogram's bins.
const SPANNING_VALUES: usize = 20_000;

pub struct Quantity {
    pub title: String,
    kind: Kind,
}

enum Kind {
    Energy,
    Coordinate(usize),
    /// In so many dimensions.
    Distances(Vec<[usize; 2]>, usize),
}

impl Quantity {
    /// The energy, and the distances of each kind of pair or else the first coordinates.
    pub fn all(system: &System) -> Vec<Self> {
        let (space, molecules) = (system.space(), system.molecules().ok());
        let (bonding, mut kinds) = (molecules.map(|own| own.bonding()), BTreeMap::<_, Vec<_>>::new());
        for [i, j] in (0..space.atoms).flat_map(|i| (0..i).map(move |j| [i, j])) {
            let is_bond = bonding.as_ref().is_some_and(|bonding| bonding.neighbours[i].contains(&j));
            let mut ends =
                [i, j].map(|atom| molecules.map(|own| (own.elements[atom] == "H", &own.elements[atom])));
            ends.sort();
            kinds.entry((is_bond, ends)).or_default().push([i, j]);
        }
        let distances = kinds.into_iter().take(MOST_PAIR_KINDS).map(|((is_bond, ends), pairs)| {
            let title = match ends {
                [Some((_, a)), Some((_, b))] => {
                    format!("{a}–{b} {}, nm", if is_bond { "bonds" } else { "distances" })
                }
                _ => "Pair distances".into(),
            };
            Self { title, kind: Kind::Distances(pairs, space.dim) }
        });
        let coordinates = (0..if space.is_point() { space.dim.min(2) } else { 0 })
            .map(|axis| Self { title: format!("Coordinate {axis}"), kind: Kind::Coordinate(axis) });
        let energy = Self {
            title: if molecules.is_some() { "Energy, kJ/mol" } else { "Energy" }.into(),
            kind: Kind::Energy,
        };
        [energy].into_iter().chain(distances).chain(coordinates).collect()
    }

    /// Passes on its values in a frame. There are none if the frame is empty, or the energy NaN.
    pub fn each(&self, frame: &[f64], energy: f64, mut take: impl FnMut(f64)) {
        match &self.kind {
            Kind::Energy if !energy.is_nan() => take(energy),
            &Kind::Coordinate(axis) if !frame.is_empty() => take(frame[axis]),
            Kind::Distances(pairs, dim) if !frame.is_empty() => pairs.iter().for_each(|[i, j]| {
                take(
                    (0..*dim)
                        .map(|axis| (frame[dim * i + axis] - frame[dim * j + axis]).powi(2))
                        .sum::<f64>()
                        .sqrt(),
                )
            }),
            _ => {}
        }
    }

    /// An empty histogram for frames like these, each with its energy.
    pub fn histogram<'a>(&self, frames: impl Iterator<Item = (&'a [f64], f64)>) -> Histogram {
        let mut values = Vec::new();
        for (frame, energy) in frames {
            self.each(frame, energy, |value| values.push(value));
            if values.len() >= SPANNING_VALUES {
                break;
            }
        }
        Histogram::spanning(self.title.clone(), values)
    }
}

/// Of frames of the target.
pub fn profile(system: &System, frames: &[f64]) -> Vec<Histogram> {
    let energies = system.target().map(|target| energies(target, frames)).unwrap_or_default();
    let all = || {
        frames
            .chunks_exact(system.space().coordinates())
            .zip(energies.iter().copied().chain(std::iter::repeat(f64::NAN)))
    };
    let fill = |quantity: Quantity| {
        let mut histogram = quantity.histogram(all());
        all().for_each(|(frame, energy)| quantity.each(frame, energy, |value| histogram.add(value, 1.0)));
        histogram
    };
    Quantity::all(system).into_iter().map(fill).filter(|histogram| histogram.total > 0.0).collect()
}
