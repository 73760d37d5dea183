//! The Protein Data Bank's format, in fixed columns and ångström.

use super::{Frame, MAX_FILE_ATOMS, Parsed, Take, coordinates};
use crate::io::Label;
use crate::io::text::{Lines, columns};
use crate::io::units::ANGSTROMS;
use std::io::{self, Write};

pub(super) fn read(lines: &mut Lines, frame: &mut Frame, take: Take) -> Parsed<()> {
    let mut finish = |frame: &mut Frame| match frame.positions.len() / 3 {
        0 => Ok(()),
        atoms => {
            frame
                .check_count(atoms)
                .map_err(|problem| format!("line {}: {problem}", frame.line.unwrap_or(0)))?;
            frame.finish(take)
        }
    };
    // Of an atom's several places, the first that the file names counts.
    let mut place = String::new();
    while lines.advance()? {
        let (line, at) = (&lines.text, |problem| lines.at(problem));
        let opens =
            |record: &str| line.get(..record.len()).is_some_and(|start| start.eq_ignore_ascii_case(record));
        if opens("ATOM") || opens("HETATM") {
            if place.is_empty() {
                place += columns(line, 16..17);
            }
            if !["", &place].contains(&columns(line, 16..17)) {
                continue;
            }
            if line.len() < 54 || line.contains('\t') {
                return Err(
                    at("expected an atom in PDB's fixed columns, with x, y and z in 31 to 54".into()),
                );
            }
            if frame.positions.len() >= 3 * MAX_FILE_ATOMS {
                frame.check_count(MAX_FILE_ATOMS + 1).map_err(at)?;
            }
            frame.line = frame.line.filter(|_| !frame.positions.is_empty()).or(Some(lines.number));
            let position = coordinates([30..38, 38..46, 46..54].into_iter().map(|span| columns(line, span)))
                .map_err(at)?;
            let names = [12..16, 76..78, 17..21].map(|span| columns(line, span));
            frame
                .push(position.map(|x| x / ANGSTROMS), names, columns(line, 22..26).parse().unwrap_or(0))
                .map_err(at)?;
        } else if opens("END") || opens("MODEL") {
            finish(frame)?;
        } else if opens("CRYST1") {
            let numbers = |spans: [std::ops::Range<usize>; 3]| {
                coordinates(spans.into_iter().map(|span| columns(line, span)))
            };
            let (edges, angles) = (
                numbers([6..15, 15..24, 24..33]).map_err(at)?,
                numbers([33..40, 40..47, 47..54]).map_err(at)?,
            );
            frame.set_box(edges.map(|x| x / ANGSTROMS), angles.map(|angle| angle.to_radians().cos()));
        }
    }
    finish(frame)
}

pub struct PdbWriter<'a> {
    /// With their elements.
    pub labels: &'a [Label],
    pub neighbours: &'a [Vec<usize>],
}

impl PdbWriter<'_> {
    /// `number` counts from 0.
    pub fn write(&self, file: &mut dyn Write, number: u64, positions: &[f64]) -> io::Result<()> {
        writeln!(file, "MODEL {:>8}", number + 1)?;
        for (serial, (label, position)) in (1..).zip(self.labels.iter().zip(positions.as_chunks::<3>().0)) {
            let Label { name, element, residue, residue_number } = label;
            // The element ends in the second column of a name.
            let name = if element.len() == 1 && name.len() < 4 { format!(" {name}") } else { name.clone() };
            let ([x, y, z], element) = (position.map(|x| x * ANGSTROMS), element.to_uppercase());
            writeln!(
                file,
                "HETATM{serial:>5} {name:<4.4} {residue:>3.3} A{:>4}    {x:8.3}{y:8.3}{z:8.3}  1.00  0.00          {element:>2}",
                residue_number % 10_000
            )?;
        }
        writeln!(file, "ENDMDL")
    }

    /// Writes the bonds. It leaves out `END`, which ASE would take for one more frame.
    pub fn finish(&self, file: &mut dyn Write) -> io::Result<()> {
        for (serial, others) in (1..).zip(self.neighbours) {
            for some in others.chunks(4) {
                write!(file, "CONECT{serial:>5}")?;
                some.iter().try_for_each(|other| write!(file, "{:>5}", other + 1))?;
                writeln!(file)?;
            }
        }
        Ok(())
    }
}
