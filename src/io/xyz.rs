//! Plain and extended XYZ. A frame is a line with the number of atoms, a comment, and a line for each atom.

use crate::{Error, Space};
use std::path::Path;

const ANGSTROMS_PER_NANOMETRE: f64 = 10.0;

/// In order of atomic number.
const SYMBOLS: &str = "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge \
    As Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er \
    Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr";

/// A value, or what is wrong with the text.
type Parsed<T> = Result<T, String>;

pub(super) fn read(path: &Path, space: Space, elements: &[String]) -> crate::Result<Vec<f64>> {
    let bytes = std::fs::read(path).map_err(Error::io(path))?;
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    parse(text.trim_start_matches('\u{feff}'), space, elements).map_err(|problem| Error::file(path, problem))
}

fn parse(text: &str, space: Space, elements: &[String]) -> Parsed<Vec<f64>> {
    let at = |number: usize| move |problem: String| format!("line {number}: {problem}");
    let mut lines = (1..).zip(text.lines());
    let mut frames = Vec::new();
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
        let (number, comment) = next()?;
        let columns = Columns::from_comment(comment).map_err(at(number))?;
        for atom in 0..space.atoms {
            let (number, line) = next()?;
            let position = columns.position(line, elements.get(atom), space.dim).map_err(at(number))?;
            frames.extend(position.iter().take(space.dim).map(|value| value / ANGSTROMS_PER_NANOMETRE));
        }
    }
    Ok(frames)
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

/// Where an atom's line holds its element and its position.
struct Columns {
    element: Option<usize>,
    position: usize,
}

impl Columns {
    /// Extended XYZ lists its columns in the comment, as `Properties=name:type:width:name:type:width…`.
    fn from_comment(comment: &str) -> Parsed<Self> {
        let comment = comment.to_ascii_lowercase();
        let value = comment.match_indices("properties").find_map(|(start, key)| {
            let opens_word = !comment[..start].ends_with(|c: char| c.is_alphanumeric() || c == '_');
            let value = comment[start + key.len()..].trim_start().strip_prefix('=').filter(|_| opens_word)?;
            value.split([' ', '\t', '"']).find(|word| !word.is_empty())
        });
        let Some(value) = value else { return Ok(Self { element: Some(0), position: 1 }) };

        let problem =
            || format!("expected Properties as name:type:width triples with pos:R:3, found {}", quote(value));
        let (mut element, mut position, mut column) = (None, None, 0);
        for property in value.split(':').collect::<Vec<_>>().chunks(3) {
            let [name, _, width] = *property else { return Err(problem()) };
            match (name, width) {
                ("species" | "z", "1") => element = element.or(Some(column)),
                ("pos" | "positions", "3") => position = Some(column),
                _ => {}
            }
            column += usize::from(width.parse::<u16>().map_err(|_| problem())?);
        }
        Ok(Self { element, position: position.ok_or_else(problem)? })
    }

    fn position(&self, line: &str, element: Option<&String>, dim: usize) -> Parsed<[f64; 3]> {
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
        Ok(position)
    }
}

/// Fortran programs write the exponent with a D.
fn coordinate(field: &str) -> Parsed<f64> {
    let value = field.parse().or_else(|_| field.replace(['D', 'd'], "e").parse()).ok();
    value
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

/// The start of `text`, safe to show on a terminal.
fn quote(text: &str) -> String {
    format!("{:?}", text.trim().chars().take(60).collect::<String>())
}
