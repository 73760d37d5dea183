//! Plain and extended XYZ. A frame is a line with the number of atoms, a comment, and a line for each atom.

use super::text::{self, quote};
use super::units::ELECTRONVOLT;
use crate::{Error, Space};
use std::io::{self, Write};
use std::path::Path;

const ANGSTROMS_PER_NANOMETRE: f64 = 10.0;
/// The key that marks the frames written here, which follow no Boltzmann distribution.
pub(super) const MARK: &str = "boltzjump";
/// One eV/Å.
const FORCE_UNIT: f64 = ELECTRONVOLT * ANGSTROMS_PER_NANOMETRE;

/// In order of atomic number.
const SYMBOLS: &str = "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge \
    As Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er \
    Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr";

/// A value, or what is wrong with the text.
type Parsed<T> = Result<T, String>;

/// A frame to write, in nm and kJ/mol. The file has ångström and eV.
pub struct XyzFrame<'a> {
    pub number: u64,
    pub positions: Vec<f64>,
    pub cell: Option<[f64; 3]>,
    /// The energy and the forces.
    pub result: Option<(f64, &'a [f32])>,
}

impl XyzFrame<'_> {
    pub fn write(&self, file: &mut dyn Write, elements: &[String]) -> io::Result<()> {
        writeln!(file, "{}", elements.len())?;
        if let Some([a, b, c]) = self.cell.map(|cell| cell.map(|edge| edge * ANGSTROMS_PER_NANOMETRE)) {
            write!(file, "Lattice=\"{a} 0 0 0 {b} 0 0 0 {c}\" ")?;
        }
        write!(file, "Properties=species:S:1:pos:R:3")?;
        if let Some((energy, _)) = self.result {
            write!(file, ":forces:R:3 energy={:?}", energy / ELECTRONVOLT)?;
        }
        writeln!(file, " frame={} {MARK}=unweighted pbc=\"F F F\"", self.number)?;
        for (atom, element) in elements.iter().enumerate() {
            write!(file, "{element}")?;
            let own = 3 * atom..3 * atom + 3;
            self.positions[own.clone()]
                .iter()
                .try_for_each(|x| write!(file, " {:.8}", x * ANGSTROMS_PER_NANOMETRE))?;
            let forces = self.result.map_or(&[][..], |(_, forces)| &forces[own]);
            forces.iter().try_for_each(|&force| write!(file, " {:.6}", f64::from(force) / FORCE_UNIT))?;
            writeln!(file)?;
        }
        Ok(())
    }
}

/// A frame that was read, in nm and kJ/mol.
pub(super) struct Frame<'a> {
    /// That of its comment.
    pub line: usize,
    comment: &'a str,
    pub positions: Vec<f64>,
    /// Empty if it has none.
    pub forces: Vec<f64>,
}

impl Frame<'_> {
    /// Of `key=value` in the comment, in lower case.
    pub fn value(&self, key: &str) -> Option<String> {
        let comment = self.comment.to_ascii_lowercase();
        comment.match_indices(key).find_map(|(start, key)| {
            let opens_word = !comment[..start].ends_with(|c: char| c.is_alphanumeric() || c == '_');
            let value = comment[start + key.len()..].trim_start().strip_prefix('=').filter(|_| opens_word)?;
            value.split([' ', '\t', '"']).find(|word| !word.is_empty()).map(String::from)
        })
    }
}

pub(super) fn read_each(
    path: &Path,
    space: Space,
    elements: &[String],
    take: impl FnMut(Frame) -> Parsed<()>,
) -> crate::Result<()> {
    parse(&text::read(path)?, space, elements, take).map_err(|problem| Error::file(path, problem))
}

fn parse(
    text: &str,
    space: Space,
    elements: &[String],
    mut take: impl FnMut(Frame) -> Parsed<()>,
) -> Parsed<()> {
    let at = |number: usize| move |problem: String| format!("line {number}: {problem}");
    let mut lines = (1..).zip(text.lines());
    while let Some((first, count)) = lines.find(|(_, line)| !line.trim().is_empty()) {
        check_count(count, space.atoms).map_err(at(first))?;
        let mut next = || {
            lines.next().ok_or_else(|| {
                format!(
                    "line {first}: expected a comment line and {} atoms after this, but the file ends first; \
                     complete this frame or remove it",
                    space.atoms
                )
            })
        };
        let (line, comment) = next()?;
        let mut frame = Frame { line, comment, positions: Vec::new(), forces: Vec::new() };
        let columns = Columns::from_properties(frame.value("properties")).map_err(at(line))?;
        for atom in 0..space.atoms {
            let (number, line) = next()?;
            let (position, force) = columns.read(line, elements.get(atom), space.dim).map_err(at(number))?;
            frame
                .positions
                .extend(position.iter().take(space.dim).map(|value| value / ANGSTROMS_PER_NANOMETRE));
            frame.forces.extend(force.iter().flatten().take(space.dim).map(|value| value * FORCE_UNIT));
        }
        take(frame).map_err(at(line))?;
    }
    Ok(())
}

fn check_count(line: &str, atoms: usize) -> Parsed<()> {
    match line.split_whitespace().next().and_then(|count| count.parse::<usize>().ok()) {
        Some(count) if count == atoms => Ok(()),
        Some(count) => Err(format!("expected a frame of the system's {atoms} atoms, found one of {count}")),
        None => Err(format!(
            "expected the number of atoms that opens a frame of XYZ text (UTF-8), found {}",
            quote(line)
        )),
    }
}

/// Where an atom's line holds its element, its position and its force.
struct Columns {
    element: Option<usize>,
    position: usize,
    force: Option<usize>,
}

impl Columns {
    /// Extended XYZ lists its columns in the comment, as `Properties=name:type:width:name:type:width…`.
    fn from_properties(value: Option<String>) -> Parsed<Self> {
        let Some(value) = &value else { return Ok(Self { element: Some(0), position: 1, force: None }) };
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
        Ok(Self { element, position: position.ok_or_else(problem)?, force })
    }

    /// The position, and the force if it is there and finite.
    fn read(&self, line: &str, element: Option<&String>, dim: usize) -> Parsed<([f64; 3], Option<[f64; 3]>)> {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let needed = (self.position + 3).max(self.element.map_or(0, |column| column + 1));
        if fields.len() < needed {
            return Err(format!(
                "expected an atom with its x, y and z, in {needed} columns separated by spaces, found {}",
                quote(line)
            ));
        }
        if let (Some(column), Some(element)) = (self.element, element)
            && !names_element(fields[column], element)
        {
            return Err(format!(
                "expected element {element}, found {}; list the atoms in the system's order, after one \
                 comment line",
                quote(fields[column])
            ));
        }
        let [x, y, z] = [0, 1, 2].map(|axis| coordinate(fields[self.position + axis]));
        let position = [x?, y?, z?];
        if dim == 2 && position[2] != 0.0 {
            return Err(format!("expected z = 0 for a system in two dimensions, found {}", position[2]));
        }
        let force = self.force.and_then(|first| {
            let [x, y, z] = [0, 1, 2].map(|axis| coordinate(fields.get(first + axis)?).ok());
            Some([x?, y?, z?])
        });
        Ok((position, force))
    }
}

fn coordinate(field: &str) -> Parsed<f64> {
    text::number(field)
        .filter(|value: &f64| value.is_finite())
        .ok_or_else(|| format!("expected a finite coordinate such as -0.9572, found {}", quote(field)))
}

/// Whether `label` is the element's symbol, its atomic number, or an atom's name such as `OW` or `H2`.
fn names_element(label: &str, element: &str) -> bool {
    let letters = label.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
    let mut symbols = SYMBOLS.split(' ');
    let symbol = match label.parse::<usize>() {
        Ok(number) => number.checked_sub(1).and_then(|index| symbols.nth(index)),
        Err(_) => symbols.find(|symbol| symbol.eq_ignore_ascii_case(letters)).or(label.get(..element.len())),
    };
    symbol.is_some_and(|symbol| symbol.eq_ignore_ascii_case(element))
}
