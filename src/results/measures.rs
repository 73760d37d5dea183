//! A user's own observables, and the states that their ranges define.

use super::Finished;
use crate::error::require;
use crate::io::text::{self, quote};
use crate::stats::{Estimate, Histogram, Moments, Summand};
use crate::target::{Molecules, System, dihedral};
use crate::{Error, Result};
use nalgebra::Vector3;
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;

/// A population with a larger relative error rests on under ten effective samples, and gives no free energy.
const VAGUEST_POPULATION: f64 = 0.32;
const UNKNOWN: Estimate = Estimate { value: f64::NAN, stderr: f64::NAN };

/// A distance in nm, or an angle or a dihedral in degrees.
pub(super) struct Measure {
    name: String,
    atoms: Vec<usize>,
}

/// The frames with each of some measures in a range. That of a dihedral passes ±180° if it ends below its start.
struct State {
    name: String,
    ranges: Vec<(usize, f64, f64)>,
}

#[derive(Default)]
pub struct Measures {
    pub(super) measures: Vec<Measure>,
    states: Vec<State>,
}

#[derive(Serialize)]
pub struct Mean {
    pub atoms: Vec<usize>,
    pub unit: &'static str,
    #[serde(flatten)]
    pub estimate: Estimate,
}

#[derive(Serialize)]
pub struct Occupancy {
    pub ranges: BTreeMap<String, [f64; 2]>,
    pub population: Estimate,
    /// `−kT·ln(population)`, in kJ/mol.
    pub free_energy: Estimate,
}

#[derive(Default, Serialize)]
pub struct Findings {
    pub measures: BTreeMap<String, Mean>,
    pub states: BTreeMap<String, Occupancy>,
}

/// By its number from 0, its name, or `RESIDUE_NUMBER:NAME`.
fn atom(system: &Molecules, text: &str) -> Result<usize> {
    let count = system.elements.len();
    if let Ok(number) = text.parse() {
        require!(number < count, "there is no atom {number}; they are numbered from 0 to {}", count - 1);
        return Ok(number);
    }
    let (residue, name) = text.split_once(':').map_or((None, text), |(residue, name)| (Some(residue), name));
    let fits = |&atom: &usize| {
        let label = &system.labels[atom];
        label.name.eq_ignore_ascii_case(name)
            && residue.is_none_or(|residue| residue == label.residue_number.to_string())
    };
    match Vec::from_iter((0..system.labels.len()).filter(fits))[..] {
        [only] => Ok(only),
        ref all => Err(Error::Invalid(format!(
            "{} atoms are named {}; give an atom's number from 0, or its residue's too, as in 2:CA",
            all.len(),
            quote(text)
        ))),
    }
}

/// Splits `NAME=REST` or `NAME:REST`.
fn named(text: &str) -> Option<(String, &str)> {
    let (name, rest) = text.split_once(['=', ':']).map(|(name, rest)| (name.trim(), rest))?;
    (!name.is_empty() && !name.contains(|c: char| c.is_control() || c == ',')).then(|| (name.into(), rest))
}

impl Measure {
    fn parse(system: &Molecules, text: &str) -> Result<Self> {
        let expected =
            || Error::Invalid("expected a name and 2, 3 or 4 different atoms, such as phi=4,6,8,14".into());
        let (name, list) = named(text).ok_or_else(expected)?;
        let atoms: Vec<usize> =
            list.split(',').map(|text| atom(system, text.trim())).collect::<Result<_>>()?;
        let are_distinct = (0..atoms.len()).all(|place| !atoms[..place].contains(&atoms[place]));
        if (2..=4).contains(&atoms.len()) && are_distinct {
            Ok(Self { name, atoms })
        } else {
            Err(expected())
        }
    }

    fn unit(&self) -> &'static str {
        if self.atoms.len() == 2 { "nm" } else { "degrees" }
    }

    pub(super) fn of(&self, frame: &[f64]) -> f64 {
        let at = |atom: usize| Vector3::from_column_slice(&frame[3 * atom..][..3]);
        match self.atoms[..] {
            [a, b] => (at(a) - at(b)).norm(),
            [a, b, c] => (at(a) - at(b)).angle(&(at(c) - at(b))).to_degrees(),
            [a, b, c, d] => dihedral(frame, [a, b, c, d]).to_degrees(),
            _ => unreachable!("a measure has 2 to 4 atoms"),
        }
    }

    /// An empty one, for frames like these.
    pub(super) fn histogram<'a>(&self, frames: impl Iterator<Item = &'a [f64]>) -> Histogram {
        let title = format!("{}, {}", self.name, self.unit());
        match self.atoms.len() {
            4 => Histogram::new(title, -180.0, 180.0),
            _ => Histogram::spanning(title, frames.map(|frame| self.of(frame)).collect()),
        }
    }

    /// What is averaged. A dihedral has its sine, its cosine and, for their covariance, their sum.
    fn terms(&self, value: f64) -> [f64; 3] {
        let (sin, cos) = value.to_radians().sin_cos();
        if self.atoms.len() == 4 { [sin, cos, sin + cos] } else { [value, 0.0, 0.0] }
    }

    /// A dihedral's is the direction of its mean point on the circle, which an even spread does not have.
    fn mean(&self, [sin, cos, sum]: [Estimate; 3]) -> Estimate {
        if self.atoms.len() < 4 {
            return sin;
        }
        let ([of_sin, of_cos, of_sum], square) =
            ([sin, cos, sum].map(|mean| mean.stderr.powi(2)), sin.value.hypot(cos.value).powi(2));
        let variance = cos.value.powi(2) * of_sin + sin.value.powi(2) * of_cos
            - sin.value * cos.value * (of_sum - of_sin - of_cos);
        let direction = Estimate { value: sin.value.atan2(cos.value), stderr: variance.sqrt() / square };
        if square > 9.0 * (of_sin + of_cos) { direction.times(1f64.to_degrees()) } else { UNKNOWN }
    }
}

impl State {
    fn parse(measures: &[Measure], text: &str) -> Result<Self> {
        let expected = || {
            Error::Invalid("expected a name and ranges, such as extended:phi=-180..-110,psi=110..180".into())
        };
        let range = |part: &str| {
            let (name, range) = named(part).ok_or_else(expected)?;
            let unknown = || Error::Invalid(format!("no --observe defines {}", quote(&name)));
            let index = measures.iter().position(|measure| measure.name == name).ok_or_else(unknown)?;
            let bound =
                |text: &str| text::number(text.trim()).filter(|bound| bound.is_finite()).ok_or_else(expected);
            let (low, high) = range.split_once("..").ok_or_else(expected)?;
            let (low, high, is_periodic) = (bound(low)?, bound(high)?, measures[index].atoms.len() == 4);
            require!(low < high || (is_periodic && low != high), "the range of {name} is empty");
            Ok((index, low, high))
        };
        let (name, parts) = named(text).ok_or_else(expected)?;
        let ranges: Vec<_> = parts.split(',').map(range).collect::<Result<_>>()?;
        let is_first = |place: usize| ranges[..place].iter().all(|earlier| earlier.0 != ranges[place].0);
        require!((0..ranges.len()).all(is_first), "an observable takes one range");
        Ok(Self { name, ranges })
    }

    fn holds(&self, measures: &[Measure], values: &[f64]) -> bool {
        self.ranges.iter().all(|&(index, low, high)| match measures[index].atoms.len() {
            4 => {
                (values[index] - low).rem_euclid(360.0)
                    < if high > low { high - low } else { (high - low).rem_euclid(360.0) }
            }
            _ => (low..high).contains(&values[index]),
        })
    }
}

impl Measures {
    /// From the texts of `--observe` and `--state`.
    pub fn parse(system: &System, measures: &[String], states: &[String]) -> Result<Self> {
        let about = |option: &'static str, text: &str| {
            let text = quote(text);
            move |problem: Error| Error::Invalid(format!("{option} {text}: {problem}"))
        };
        let measure = |text: &String| {
            system.molecules().and_then(|own| Measure::parse(own, text)).map_err(about("--observe", text))
        };
        let measures: Vec<_> = measures.iter().map(measure).collect::<Result<_>>()?;
        let states: Vec<_> = states
            .iter()
            .map(|text| State::parse(&measures, text).map_err(about("--state", text)))
            .collect::<Result<_>>()?;
        let mut names =
            Vec::from_iter(measures.iter().map(|own| &own.name).chain(states.iter().map(|own| &own.name)));
        names.sort();
        if let Some([name, _]) = names.array_windows().find(|[a, b]| a == b) {
            return Err(Error::Invalid(format!("two observables or states are named {}", quote(name))));
        }
        Ok(Self { measures, states })
    }

    /// Those whose findings a run's summary has.
    pub fn of(run: &Finished) -> Result<Self> {
        let entries = |value: &'_ Value| {
            Vec::from_iter(
                value.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), value.clone())),
            )
        };
        let measure = |(name, mean): (String, Value)| {
            format!("{name}={}", mean["atoms"].to_string().trim_matches(['[', ']']))
        };
        let state = |(name, state): (String, Value)| {
            let ranges = entries(&state["ranges"])
                .into_iter()
                .map(|(name, range)| format!("{name}={}..{}", range[0], range[1]));
            format!("{name}:{}", Vec::from_iter(ranges).join(","))
        };
        let (measures, states) =
            (entries(&run.summary["measures"]).into_iter(), entries(&run.summary["states"]).into_iter());
        Self::parse(&run.system, &Vec::from_iter(measures.map(measure)), &Vec::from_iter(states.map(state)))
    }

    /// Their histograms on frames of the target.
    pub fn profile(&self, frames: std::slice::ChunksExact<f64>) -> impl Iterator<Item = Histogram> {
        self.measures.iter().map(move |measure| {
            let mut histogram = measure.histogram(frames.clone());
            frames.clone().for_each(|frame| histogram.add(measure.of(frame), 1.0));
            histogram
        })
    }

    pub fn is_empty(&self) -> bool {
        self.measures.is_empty()
    }

    /// Over all samples of a run.
    pub(super) fn find(&self, run: &Finished) -> Result<Findings> {
        run.require_positions()?;
        let (Self { measures, states }, first_state) = (self, 3 * self.measures.len());
        let mut sums = Moments::new(first_state + states.len());
        run.each(u64::MAX, true, |row| {
            let values = Vec::from_iter(measures.iter().map(|measure| measure.of(row.frame)));
            let terms = measures.iter().zip(&values).flat_map(|(measure, &value)| measure.terms(value));
            let terms = Vec::from_iter(
                terms.chain(states.iter().map(|state| f64::from(state.holds(measures, &values)))),
            );
            sums.add(&Moments::of(row.log_weight, &terms));
            Ok(())
        })?;
        let mean =
            |index: usize| if run.summary["unsupported"].is_null() { sums.mean(index) } else { UNKNOWN };
        let of_measure = |(index, measure): (usize, &Measure)| {
            let estimate = measure.mean([0, 1, 2].map(|term| mean(3 * index + term)));
            (measure.name.clone(), Mean { atoms: measure.atoms.clone(), unit: measure.unit(), estimate })
        };
        let of_state = |(index, state): (usize, &State)| {
            let population @ Estimate { value, stderr } = mean(first_state + index);
            let logarithm = Estimate { value: value.recip().ln(), stderr: stderr / value };
            let free_energy = if logarithm.stderr <= VAGUEST_POPULATION {
                logarithm.times(run.system.thermal_energy())
            } else {
                UNKNOWN
            };
            // No sample in a state shows no error either.
            let population = if value == 0.0 { Estimate { value, ..UNKNOWN } } else { population };
            let ranges = state
                .ranges
                .iter()
                .map(|&(index, low, high)| (measures[index].name.clone(), [low, high]))
                .collect();
            (state.name.clone(), Occupancy { ranges, population, free_energy })
        };
        Ok(Findings {
            measures: measures.iter().enumerate().map(of_measure).collect(),
            states: states.iter().enumerate().map(of_state).collect(),
        })
    }
}
