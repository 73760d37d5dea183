//! Plain and extended XYZ, in ångström and eV. A frame is a line with the number of atoms, a comment, and a line for
//! each atom.

use super::{Frame, Parsed, Take, coordinates};
use crate::io::text::{self, Lines, quote};
use crate::io::units::{ANGSTROMS, ELECTRONVOLT};
use nalgebra::Matrix3;
use std::io::{self, Write};

/// The key that marks the frames written here, which follow no Boltzmann distribution as they stand.
pub(super) const MARK: &str = "boltzjump";
/// One eV/Å.
const FORCE_UNIT: f64 = ELECTRONVOLT * ANGSTROMS;

/// A frame to write, in nm and kJ/mol.
#[derive(Default)]
pub struct XyzFrame<'a> {
    pub number: u64,
    pub positions: Vec<f64>,
    pub cell: Option<[f64; 3]>,
    pub energy: Option<f64>,
    /// Empty for none.
    pub forces: &'a [f32],
    /// The raw log-weight, and the share of all weight.
    pub weight: Option<[f64; 2]>,
}

impl XyzFrame<'_> {
    pub fn write(&self, file: &mut dyn Write, elements: &[String]) -> io::Result<()> {
        writeln!(file, "{}", elements.len())?;
        if let Some([a, b, c]) = self.cell.map(|cell| cell.map(|edge| edge * ANGSTROMS)) {
            write!(file, "Lattice=\"{a} 0 0 0 {b} 0 0 0 {c}\" ")?;
        }
        write!(
            file,
            "Properties=species:S:1:pos:R:3{}",
            if self.forces.is_empty() { "" } else { ":forces:R:3" }
        )?;
        self.energy.map_or(Ok(()), |energy| write!(file, " energy={:?}", energy / ELECTRONVOLT))?;
        self.weight.map_or(Ok(()), |[log, share]| write!(file, " weight={share:?} log_weight={log:?}"))?;
        writeln!(file, " frame={} {MARK}=sample pbc=\"F F F\"", self.number)?;
        for (atom, element) in elements.iter().enumerate() {
            write!(file, "{element}")?;
            let own = 3 * atom..3 * atom + 3;
            self.positions[own.clone()].iter().try_for_each(|x| write!(file, " {:.8}", x * ANGSTROMS))?;
            let forces = self.forces.get(own).unwrap_or_default();
            forces.iter().try_for_each(|&force| write!(file, " {:.6}", f64::from(force) / FORCE_UNIT))?;
            writeln!(file)?;
        }
        Ok(())
    }
}

pub(super) fn read(lines: &mut Lines, frame: &mut Frame, take: Take) -> Parsed<()> {
    while lines.advance_to_text()? {
        let first = lines.number;
        let count =
            lines.text.split_whitespace().next().and_then(|count| count.parse().ok()).ok_or_else(|| {
                lines.at(format!(
                    "expected the number of atoms that opens a frame of XYZ text (UTF-8), found {}",
                    quote(&lines.text)
                ))
            })?;
        frame.check_count(count).map_err(|problem| lines.at(problem))?;
        let ended = || {
            format!(
                "line {first}: expected a comment line and {count} atoms after this, but the file ends first; complete \
                 this frame or remove it"
            )
        };
        lines.advance()?.then_some(()).ok_or_else(ended)?;
        frame.comment.clone_from(&lines.text);
        frame.comment.make_ascii_lowercase();
        (frame.line, frame.cell) = (Some(lines.number), None);
        let columns = read_comment(frame).map_err(|problem| lines.at(problem))?;
        for _ in 0..count {
            lines.advance_to_text()?.then_some(()).ok_or_else(ended)?;
            columns.read(&lines.text, frame).map_err(|problem| lines.at(problem))?;
        }
        frame.finish(take)?;
    }
    Ok(())
}

/// Where an atom's line holds its element, its position and its force.
struct Columns {
    element: Option<usize>,
    position: usize,
    force: Option<usize>,
}

/// Extended XYZ lists its columns as `Properties=name:type:width:name:type:width…`.
fn read_comment(frame: &mut Frame) -> Parsed<Columns> {
    let plain = Columns { element: Some(0), position: 1, force: None };
    if !frame.comment.contains('=') {
        return Ok(plain);
    }
    if let Some(lattice) =
        frame.value("lattice").filter(|_| frame.value("pbc").is_none_or(|axes| axes.contains('t')))
    {
        let numbers: Option<Vec<f64>> =
            lattice.split_whitespace().map(|x| Some(text::number(x)? / ANGSTROMS)).collect();
        let problem = || format!("expected a Lattice of nine numbers, found {}", quote(lattice));
        frame
            .set_cell(Matrix3::from_column_slice(&numbers.filter(|all| all.len() == 9).ok_or_else(problem)?));
    }
    let Some(value) = frame.value("properties") else { return Ok(plain) };
    let problem =
        || format!("expected Properties as name:type:width triples with pos:R:3, found {}", quote(value));
    let (mut element, mut position, mut force, mut column) = (None, None, None, 0);
    for property in value.split(':').collect::<Vec<_>>().chunks(3) {
        let [name, _, width] = *property else { return Err(problem()) };
        match (name, width) {
            ("species" | "z", "1") => element = element.or(Some(column)),
            ("pos" | "positions", "3") => position = Some(column),
            ("forces" | "force", "3") => force = Some(column),
            _ => {}
        }
        column += usize::from(width.parse::<u16>().map_err(|_| problem())?);
    }
    Ok(Columns { element, position: position.ok_or_else(problem)?, force })
}

impl Columns {
    fn read(&self, line: &str, frame: &mut Frame) -> Parsed<()> {
        let fields: smallvec::SmallVec<&str, 8> = line.split_ascii_whitespace().collect();
        let needed = (self.position + 3).max(self.element.map_or(0, |column| column + 1));
        if fields.len() < needed {
            return Err(format!(
                "expected an atom with its x, y and z, in {needed} columns separated by spaces, found {}",
                quote(line)
            ));
        }
        let from = |column: usize| coordinates(fields.iter().skip(column).copied());
        frame.forces.extend(
            self.force.and_then(|column| from(column).ok()).into_iter().flatten().map(|x| x * FORCE_UNIT),
        );
        let name = self.element.map_or("", |column| fields[column]);
        frame
            .push(from(self.position)?.map(|x| x / ANGSTROMS), [name, "", ""], 0)
            .map_err(|problem| problem + ", after one comment line")
    }
}
