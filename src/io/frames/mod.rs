//! Files of frames, read and written one frame at a time.

mod dcd;
mod gro;
mod pdb;
mod xtc;
mod xyz;

pub use dcd::DcdWriter;
pub use pdb::PdbWriter;
pub use xtc::write_xtc;
pub use xyz::XyzFrame;

use super::text::{Lines, quote};
use super::{Label, npy};
use crate::backend::MAX_ATOMS;
use crate::{Error, Result, Space};
use nalgebra::Matrix3;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

/// In a frame of any file.
pub const MAX_FILE_ATOMS: usize = 1_000_000;
/// Programs write a box this small, in nm, where there is none.
const NO_BOX: f64 = 0.11;

/// A value, or what is wrong with a file.
pub type Parsed<T> = std::result::Result<T, String>;
type Take<'a> = &'a mut dyn FnMut(&mut Frame) -> Parsed<()>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Npy,
    Xyz,
    Pdb,
    Gro,
    Dcd,
    Xtc,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npy") => Self::Npy,
            Some("xyz" | "extxyz") => Self::Xyz,
            Some("pdb") => Self::Pdb,
            Some("gro") => Self::Gro,
            Some("dcd") => Self::Dcd,
            Some("xtc") => Self::Xtc,
            _ => {
                let names = "*.xyz, *.extxyz, *.pdb, *.gro, *.dcd, *.xtc or *.npy";
                return Err(Error::file(path, format!("expected frames in a file named {names}")));
            }
        })
    }
}

/// What the frames of a file must be.
#[derive(Clone, Default)]
pub struct Expected {
    pub space: Option<Space>,
    /// In order, unless it is empty.
    pub elements: Vec<String>,
}

/// The latest frame of a file, in nm and kJ/mol. A reader fills the same one again and again.
#[derive(Default)]
pub struct Frame {
    expected: Expected,
    /// From 0.
    pub number: u64,
    /// Where it starts, in a text.
    pub line: Option<usize>,
    /// Finite.
    pub positions: Vec<f64>,
    /// Empty unless each atom has one.
    pub forces: Vec<f64>,
    /// Empty unless the format has them.
    pub labels: Vec<Label>,
    /// The edges of a periodic box, as columns.
    pub cell: Option<Matrix3<f64>>,
    /// Of XYZ, in lower case.
    comment: String,
}

impl Frame {
    /// Refuses a frame of so many atoms, before it takes any memory.
    fn check_count(&self, atoms: usize) -> Parsed<()> {
        match self.expected.space.map(|space| space.atoms) {
            Some(expected) if atoms > MAX_ATOMS => Err(format!(
                "expected a frame of the system's {expected} atoms, found one of {atoms}; a bulk system is past the \
                 limit of {MAX_ATOMS}"
            )),
            Some(expected) if atoms != expected => {
                Err(format!("expected a frame of the system's {expected} atoms, found one of {atoms}"))
            }
            _ if !(1..=MAX_FILE_ATOMS).contains(&atoms) => {
                Err(format!("expected 1 to {MAX_FILE_ATOMS} atoms in a frame, found {atoms}"))
            }
            _ => Ok(()),
        }
    }

    /// Adds an atom of a text. Its label seldom differs from the last frame's, and is checked only if it does.
    fn push(
        &mut self,
        position: [f64; 3],
        [name, element, residue]: [&str; 3],
        residue_number: i32,
    ) -> Parsed<()> {
        let atom = self.positions.len() / 3;
        if self.expected.space.is_some_and(|space| space.dim == 2) && position[2] != 0.0 {
            return Err(format!("expected z = 0 for a system in two dimensions, found {}", position[2]));
        }
        self.positions.extend(position);
        if self.labels.get(atom).is_some_and(|known| known.name == name && known.element == element) {
            return Ok(());
        }
        let label =
            Label { name: name.into(), element: element.into(), residue: residue.into(), residue_number };
        if let Some(expected) =
            self.expected.elements.get(atom).filter(|_| !name.is_empty() || !element.is_empty())
            && !label.elements().contains(&&**expected)
        {
            return Err(format!(
                "expected element {expected} as atom {atom} (from 0), found {}; list the atoms in the system's order ({})",
                quote(if element.is_empty() { name } else { element }),
                self.expected.elements.join(" ")
            ));
        }
        self.labels.truncate(atom);
        self.labels.push(label);
        Ok(())
    }

    fn set_cell(&mut self, cell: Matrix3<f64>) {
        self.cell = Some(cell)
            .filter(|cell| cell.determinant().is_finite() && cell.determinant().abs() > NO_BOX.powi(3));
    }

    /// From the edges and the cosines of α, β and γ.
    fn set_box(&mut self, [a, b, c]: [f64; 3], [alpha, beta, gamma]: [f64; 3]) {
        let sine = (1.0 - gamma * gamma).sqrt();
        let y = (alpha - beta * gamma) / sine;
        let z = (1.0 - beta * beta - y * y).sqrt();
        self.set_cell(Matrix3::new(a, b * gamma, c * beta, 0.0, b * sine, c * y, 0.0, 0.0, c * z));
    }

    /// Passes the frame on, and makes room for the next.
    pub(super) fn finish(&mut self, take: Take) -> Parsed<()> {
        let dim = self.expected.space.map_or(3, |space| space.dim);
        let mut pass = |frame: &mut Self| match frame.positions.iter().position(|x| !x.is_finite()) {
            Some(at) => {
                Err(format!("atom {}: expected finite coordinates, found {}", at / dim, frame.positions[at]))
            }
            None => take(frame),
        };
        self.labels.truncate(self.positions.len() / 3);
        if self.forces.len() != self.positions.len() {
            self.forces.clear();
        }
        pass(self).map_err(|problem| match self.line {
            Some(line) => format!("line {line}: {problem}"),
            None => format!("frame {}, {problem}", self.number),
        })?;
        self.number += 1;
        self.positions.clear();
        self.forces.clear();
        Ok(())
    }

    /// Of `key=value` or `key="several words"` in the comment of XYZ, in lower case.
    pub fn value(&self, key: &str) -> Option<&str> {
        self.comment.match_indices(key).find_map(|(start, key)| {
            let opens_word = !self.comment[..start].ends_with(|c: char| c.is_alphanumeric() || c == '_');
            let value = self.comment[start + key.len()..]
                .trim_start()
                .strip_prefix('=')
                .filter(|_| opens_word)?
                .trim_start();
            value.strip_prefix('"').map_or(value.split_whitespace().next(), |rest| rest.split('"').next())
        })
    }

    /// Whether it is known to be a model's sample.
    pub fn is_drawn(&self) -> bool {
        self.value(xyz::MARK).is_some()
    }
}

/// Passes each frame of a file to `take`, and refuses a file without any.
pub fn read_each(
    path: &Path,
    expected: Expected,
    mut take: impl FnMut(&mut Frame) -> Parsed<()>,
) -> Result<u64> {
    let (format, space) = (Format::of(path)?, expected.space);
    let mut frame = Frame { expected, ..Frame::default() };
    let mut reader = BufReader::with_capacity(1 << 16, File::open(path).map_err(Error::io(path))?);
    let is_flat = format != Format::Npy && space.is_some_and(|space| space.dim == 2);
    let take: Take = &mut |frame| {
        if is_flat {
            frame.positions =
                frame.positions.as_chunks::<3>().0.iter().flat_map(|&[x, y, _]| [x, y]).collect();
        }
        take(frame)
    };
    match format {
        Format::Npy => npy::read_frames(reader.into_inner(), space, |values| {
            frame.positions.extend(values);
            frame.finish(take)
        }),
        Format::Xyz => xyz::read(&mut Lines::new(reader), &mut frame, take),
        Format::Pdb => pdb::read(&mut Lines::new(reader), &mut frame, take),
        Format::Gro => gro::read(&mut Lines::new(reader), &mut frame, take),
        Format::Dcd => dcd::read(&mut reader, &mut frame, take),
        Format::Xtc => xtc::read(&mut reader, &mut frame, take),
    }
    .map_err(|problem| Error::file(path, problem))?;
    if frame.number == 0 {
        return Err(Error::file(path, "expected one or more frames, found none"));
    }
    Ok(frame.number)
}

/// Three numbers of a text.
fn coordinates<'a>(mut fields: impl Iterator<Item = &'a str>) -> Parsed<[f64; 3]> {
    let mut next = || {
        let field = fields.next().unwrap_or_default().trim();
        super::text::number(field)
            .filter(|value| value.is_finite())
            .ok_or_else(|| format!("expected a finite coordinate such as -0.9572, found {}", quote(field)))
    };
    Ok([next()?, next()?, next()?])
}

/// What a read of a binary frame says when it fails.
fn cut_short(frame: u64) -> impl Fn(std::io::Error) -> String {
    move |error| match error.kind() {
        std::io::ErrorKind::UnexpectedEof => {
            format!(
                "the file ends within frame {frame} (from 0); copy it again, or keep only the frames before that"
            )
        }
        _ => error.to_string(),
    }
}
