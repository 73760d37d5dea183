//! Chemical elements, and what files call their atoms.

use serde::{Deserialize, Serialize};

/// In order of atomic number.
const SYMBOLS: &str = "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge \
    As Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er \
    Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr";
/// Of the elements that bond in small molecules, in nm.
const COVALENT_RADII: [(&str, f64); 14] = [
    ("H", 0.031),
    ("B", 0.084),
    ("C", 0.076),
    ("N", 0.071),
    ("O", 0.066),
    ("F", 0.057),
    ("Al", 0.121),
    ("Si", 0.111),
    ("P", 0.107),
    ("S", 0.105),
    ("Cl", 0.102),
    ("Se", 0.12),
    ("Br", 0.12),
    ("I", 0.139),
];

/// In its usual letter case, from any or from its atomic number.
pub fn symbol(text: &str) -> Option<&'static str> {
    let mut symbols = SYMBOLS.split(' ');
    match text.parse::<usize>() {
        Ok(number) => symbols.nth(number.checked_sub(1)?),
        Err(_) => symbols.find(|symbol| symbol.eq_ignore_ascii_case(text)),
    }
}

pub fn atomic_number(element: &str) -> usize {
    SYMBOLS.split(' ').position(|symbol| symbol == element).map_or(0, |index| index + 1)
}

pub fn covalent_radius(element: &str) -> Option<f64> {
    COVALENT_RADII.iter().find(|(symbol, _)| *symbol == element).map(|&(_, radius)| radius)
}

/// What a structure file says of an atom. Any part may be empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Label {
    pub name: String,
    pub element: String,
    pub residue: String,
    pub residue_number: i32,
}

impl Label {
    /// The elements that it may stand for. A name such as `CA` has two, the likelier first.
    pub fn elements(&self) -> Vec<&'static str> {
        let is_exact = |found: &&str| *found == self.name || self.name.parse::<usize>().is_ok();
        if let Some(sure) = symbol(&self.element).or(symbol(&self.name).filter(is_exact)) {
            return vec![sure];
        }
        let letters = self.name.trim_start_matches(|c: char| c.is_ascii_digit());
        let start =
            |length| letters.get(..length).filter(|start| start.bytes().all(|c| c.is_ascii_alphabetic()));
        let (short, long) = (start(1).and_then(symbol), start(2).and_then(symbol));
        // CHARMM's names of ions.
        let ion =
            [("SOD", "Na"), ("POT", "K"), ("CES", "Cs")].into_iter().find(|(name, _)| *name == self.name);
        let is_long =
            long.is_some_and(|long| letters.starts_with(long) || ["Cl", "Br", "Si"].contains(&long));
        let both = if is_long { [long, short] } else { [short, long] };
        ion.map(|(_, element)| element).into_iter().chain(both.into_iter().flatten()).collect()
    }
}

/// Such as `C1 H4 O1`.
pub fn formula<'a>(elements: impl Iterator<Item = &'a str>) -> String {
    let mut counts = std::collections::BTreeMap::<_, usize>::new();
    elements.for_each(|element| *counts.entry(element).or_default() += 1);
    Vec::from_iter(counts.into_iter().map(|(element, count)| format!("{element}{count}"))).join(" ")
}
