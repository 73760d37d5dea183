//! Numbered energies from another program: a table in text, an array, or extended XYZ.

use super::frames::{self, Expected, Parsed};
use super::npy;
use super::text::{self, quote};
use super::units::EnergyUnit;
use crate::{Error, Result, Space};
use std::path::Path;

/// What scripts write for a calculation that failed, besides NaN.
const FAILURES: [&str; 9] = ["", "-", "na", "n/a", "none", "null", "fail", "failed", "error"];
/// By precedence. A line without any is split at its spaces.
const DELIMITERS: [char; 3] = [';', '\t', ','];
const FRAME_TITLES: [&str; 5] = ["frame", "sample", "number", "index", "id"];

pub struct Entry {
    /// Its line, or its row of an array.
    pub line: usize,
    pub number: u64,
    /// In kJ/mol. NaN if it failed, and +∞ forbids the frame.
    pub energy: f64,
    /// If the file has them.
    pub positions: Vec<f64>,
}

impl Entry {
    fn new(line: usize, number: f64, energy: f64) -> Parsed<Self> {
        if !(number >= 0.0 && number.fract() == 0.0) {
            return Err(format!(
                "expected a frame's number and then its energy, and {number} is no frame's number"
            ));
        }
        if energy == f64::NEG_INFINITY {
            return Err(
                "expected an energy, found -inf; nan marks a failure, and inf forbids the frame".into()
            );
        }
        Ok(Self { line, number: number as u64, energy, positions: Vec::new() })
    }

    fn parse(line: usize, number: &str, energy: &str) -> Parsed<Self> {
        let number = text::number(number)
            .ok_or_else(|| format!("expected a frame's number, found {}", quote(number)))?;
        let has_failed = FAILURES.iter().any(|word| word.eq_ignore_ascii_case(energy));
        // A comma before three digits may stand for thousands.
        let with_comma = energy.split_once(',').filter(|(_, rest)| rest.len() != 3);
        let value = text::number(energy)
            .or_else(|| with_comma.and_then(|(whole, rest)| text::number(&format!("{whole}.{rest}"))))
            .or(has_failed.then_some(f64::NAN));
        let problem = || {
            format!("expected an energy with a decimal point, or nan for a failure, found {}", quote(energy))
        };
        Self::new(line, number, value.ok_or_else(problem)?)
    }
}

/// Any name but `*.npy`, `*.xyz` and `*.extxyz` is a table's.
pub fn read_energies(path: &Path, unit: EnergyUnit, space: Space, elements: &[String]) -> Result<Vec<Entry>> {
    let mut entries = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("npy") => {
            let entry = |(row, &[number, energy]): (usize, &[f64; 2])| {
                Entry::new(row, number, energy)
                    .map_err(|problem| Error::file(path, format!("row {row}: {problem}")))
            };
            npy::read_pairs(path)?.as_chunks().0.iter().enumerate().map(entry).collect::<Result<_>>()?
        }
        Some("xyz" | "extxyz") => {
            let mut entries = Vec::new();
            let expected = Expected { space: Some(space), elements: elements.into() };
            frames::read_each(path, expected, |frame| {
                let number = frame
                    .value("frame")
                    .ok_or("expected frame=NUMBER in the comment, as frames.xyz has it")?;
                let entry =
                    Entry::parse(frame.line.unwrap_or(0), number, frame.value("energy").unwrap_or_default())?;
                entries.push(Entry { positions: frame.positions.clone(), ..entry });
                Ok(())
            })?;
            entries
        }
        _ => table(&text::read(path, u64::MAX)?, unit).map_err(|problem| Error::file(path, problem))?,
    };
    if entries.iter().all(|entry| entry.energy.is_nan()) {
        return Err(Error::file(path, "expected frame numbers with their energies, found no energy"));
    }
    entries.iter_mut().for_each(|entry| entry.energy *= unit.size);
    Ok(entries)
}

fn fields(line: &str) -> Vec<&str> {
    match DELIMITERS.into_iter().find(|&mark| line.contains(mark)) {
        Some(mark) => line.split(mark).map(|field| field.trim().trim_matches(['"', ','])).collect(),
        None => line.split_whitespace().collect(),
    }
}

/// The columns of the numbers and of the energies, and how many there are, if these titles name both.
fn columns(titles: &[&str], unit: EnergyUnit) -> Parsed<Option<[usize; 3]>> {
    let words = |title: &str| -> Vec<String> {
        title.split(|c: char| !c.is_alphabetic()).map(str::to_lowercase).collect()
    };
    let named = |name: &str| -> Vec<usize> {
        (0..titles.len()).filter(|&column| words(titles[column]).iter().any(|word| word == name)).collect()
    };
    let energies = named("energy");
    let own =
        if titles.len() > 3 && !energies.is_empty() { &titles[energies[0]..=energies[0]] } else { titles };
    let units = own.iter().flat_map(|title| words(title)).filter_map(|word| word.parse::<EnergyUnit>().ok());
    if let Some(other) = units.clone().next().filter(|_| !units.clone().any(|found| found == unit)) {
        return Err(format!("this header says {other}, and --unit says {unit}"));
    }
    let frame = FRAME_TITLES.into_iter().find_map(|name| named(name).first().copied());
    Ok(frame.filter(|_| energies.len() == 1).map(|frame| [frame, energies[0], titles.len()]))
}

fn table(text: &str, unit: EnergyUnit) -> Parsed<Vec<Entry>> {
    let (mut entries, mut titled, mut lengths) = (Vec::new(), None::<[usize; 3]>, Vec::new());
    for (line, content) in (1..).zip(text.lines()) {
        let at = |problem: String| format!("line {line}: {problem}");
        let (data, comment) = content.split_once('#').unwrap_or((content, ""));
        let mut row = fields(data.trim_matches(' '));
        let is_header = !row.iter().any(|field| text::number(field).is_some())
            || (entries.is_empty()
                && titled.is_none()
                && !row[0].starts_with(|c: char| c.is_ascii_digit() || c == '-'));
        if is_header {
            // Files that were joined repeat their headers. A comment can be the first header only.
            if !row.is_empty() || (entries.is_empty() && titled.is_none()) {
                let titles = if row.is_empty() { fields(comment.trim()) } else { row };
                titled = columns(&titles, unit).map_err(at)?.or(titled);
            }
            continue;
        }
        // Between spaces, a title may have several words, and a missing value moves those after it.
        let is_spaced = !data.contains(DELIMITERS);
        titled.take_if(|&mut [.., count]| is_spaced && entries.is_empty() && count != row.len());
        while row.pop_if(|field| field.is_empty()).is_some() {}
        let refuse = |expected: &str| Err(at(format!("expected {expected}, found {}", quote(content))));
        let [frame, energy] = match titled {
            Some([.., count]) if row.len() > count => {
                return refuse(&format!("the header's {count} columns, and no comma within a number"));
            }
            Some([frame, energy, count])
                if is_spaced && row.len() < count && (row.len() > energy || frame > energy) =>
            {
                return refuse(&format!("the header's {count} columns, with nan for a missing value"));
            }
            Some([frame, energy, _]) => [frame, energy],
            None if row.len() <= 2 => [0, 1],
            None => {
                return refuse(
                    "a frame's number and its energy, or a header that names `frame` and `energy` among one-word titles",
                );
            }
        };
        let [frame, energy] = [frame, energy].map(|column| row.get(column).copied().unwrap_or_default());
        let entry = Entry::parse(line, frame, energy).map_err(at)?;
        lengths.extend(entry.energy.is_finite().then_some(energy.len()));
        entries.push(entry);
    }
    // A job that was killed leaves half a number.
    if let ([others @ .., last], Some(entry)) = (&lengths[..], entries.last())
        && !text.ends_with('\n')
        && entry.energy.is_finite()
        && others.len() >= 3
        && others.iter().all(|other| *other >= last + 3)
    {
        return Err(format!(
            "line {}: this last line seems cut short; remove it, or end it if it is whole",
            entry.line
        ));
    }
    Ok(entries)
}
