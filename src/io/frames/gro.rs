//! GROMACS's text, in fixed columns and nm. A frame is a title, the number of atoms, their lines, and the box.

use super::{Frame, Parsed, Take, coordinates};
use crate::io::text::{self, Lines, columns, quote};
use nalgebra::Matrix3;

/// Where an atom's numbers start.
const NUMBERS: usize = 20;

/// The number of atoms, unless the file has ended. A title may be blank, or come after blank lines.
fn open_frame(lines: &mut Lines) -> Parsed<Option<usize>> {
    lines.advance()?;
    let mut has_title = !lines.text.trim().is_empty();
    while lines.advance_to_text()? {
        match lines.text.trim().parse() {
            Ok(count) => return Ok(Some(count)),
            Err(_) if !has_title => has_title = true,
            Err(_) => {
                return Err(lines.at(format!(
                    "expected the number of atoms after a title, found {}",
                    quote(&lines.text)
                )));
            }
        }
    }
    if has_title {
        Err(lines.at("expected a frame after this title, but the file ends".into()))
    } else {
        Ok(None)
    }
}

fn read_atom(line: &str, frame: &mut Frame) -> Parsed<()> {
    // The distance between decimal points is the width of the numbers.
    let mut points = line.get(NUMBERS..).unwrap_or_default().match_indices('.').map(|(at, _)| at);
    let width = points.next().zip(points.next()).map(|(first, second)| second - first);
    let width = width.filter(|width| line.len() >= NUMBERS + 3 * width).ok_or_else(|| {
        format!(
            "expected an atom in GRO's fixed columns, with x, y and z from column 21, found {}",
            quote(line)
        )
    })?;
    let position =
        coordinates((0..3).map(|axis| columns(line, NUMBERS + axis * width..NUMBERS + (axis + 1) * width)))?;
    frame.push(
        position,
        [columns(line, 10..15), "", columns(line, 5..10)],
        columns(line, 0..5).parse().unwrap_or(0),
    )
}

fn read_box(line: &str) -> Parsed<Matrix3<f64>> {
    match line.split_whitespace().map(text::number).collect::<Option<Vec<_>>>().as_deref() {
        Some(&[a, b, c]) => Ok(Matrix3::from_diagonal(&[a, b, c].into())),
        Some(&[ax, by, cz, ay, az, bx, bz, cx, cy]) => Ok(Matrix3::new(ax, bx, cx, ay, by, cy, az, bz, cz)),
        _ => Err(format!("expected a box of 3 or 9 numbers after the atoms, found {}", quote(line))),
    }
}

pub(super) fn read(lines: &mut Lines, frame: &mut Frame, take: Take) -> Parsed<()> {
    while let Some(count) = open_frame(lines)? {
        let first = lines.number;
        frame.check_count(count).map_err(|problem| lines.at(problem))?;
        for _ in 0..count {
            if !lines.advance_to_text()? {
                return Err(format!(
                    "line {first}: expected {count} atoms after this, but the file ends first"
                ));
            }
            read_atom(&lines.text, frame).map_err(|problem| lines.at(problem))?;
        }
        // ASE writes no box for a molecule in vacuum.
        let cell = if lines.advance_to_text()? { read_box(&lines.text) } else { Ok(Matrix3::zeros()) };
        frame.set_cell(cell.map_err(|problem| lines.at(problem))?);
        frame.line = Some(first);
        frame.finish(take)?;
    }
    Ok(())
}
