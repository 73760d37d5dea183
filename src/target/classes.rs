//! Classes of atoms and of pairs of atoms, from the bond graph and the parameters.

use super::Molecules;
use super::force_field::coarse;
use std::collections::BTreeMap;

/// Labels that every symmetry of a system's energy preserves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Classes {
    /// Each atom's class, numbered in order of first appearance.
    pub atoms: Vec<u32>,
    /// The class of the ordered pair `(i, j)` at `i·atoms + j`, which stands for the two atoms' classes
    /// and their relation. Pairs within a molecule come first, by the bonds between them, and then those
    /// between molecules. The diagonal is zero and unused.
    pub edges: Vec<u32>,
    /// The number of classes of atoms.
    pub atom_count: usize,
    /// The number of classes of pairs.
    pub edge_count: usize,
}

const FAR: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Relation {
    /// So many bonds apart, up to [`FAR`].
    SameMolecule(usize),
    DifferentMolecules,
}

/// Of two atoms, with the parameters of their non-bonded term.
type Relations<'a> = dyn Fn(usize, usize) -> (Relation, Option<[u64; 3]>) + 'a;

impl Classes {
    /// Of atoms that are all alike.
    pub(super) fn alike(atoms: usize) -> Self {
        Self { atoms: vec![0; atoms], edges: vec![0; atoms * atoms], atom_count: 1, edge_count: 1 }
    }

    pub(super) fn of(system: &Molecules) -> Self {
        let (separations, mut parameters) = (system.bonding().separations(), BTreeMap::new());
        for ([i, j], key) in system.force_field.pair_keys() {
            parameters.extend([([i, j], key), ([j, i], key)]);
        }
        let relation = |i: usize, j: usize| {
            let apart = separations[i][j].map(|bonds| Relation::SameMolecule(bonds.min(FAR)));
            (apart.unwrap_or(Relation::DifferentMolecules), parameters.get(&[i, j]).copied())
        };
        Self::with_edges(atom_classes(system, &relation), &relation)
    }

    /// From each atom's kind and molecule.
    pub(super) fn of_labels(kinds: &[u32], molecules: &[u32]) -> Self {
        let relation = |i: usize, j: usize| match molecules[i] == molecules[j] {
            true => (Relation::SameMolecule(FAR), None),
            false => (Relation::DifferentMolecules, None),
        };
        Self::with_edges(number(kinds.iter()), &relation)
    }

    fn with_edges(atoms: Vec<u32>, relation: &Relations) -> Self {
        let key = |i: usize, j: usize| (relation(i, j).0, atoms[i], atoms[j], relation(i, j).1);
        let pairs = (0..atoms.len()).flat_map(|i| (0..atoms.len()).map(move |j| (i, j)));
        let keys: Vec<_> = pairs.map(|(i, j)| (i != j).then(|| key(i, j))).collect();
        let mut kinds: Vec<_> = keys.iter().flatten().copied().collect();
        kinds.sort_unstable();
        kinds.dedup();
        let class = |key| kinds.partition_point(|&kind| kind < key) as u32;
        Self {
            edges: keys.into_iter().map(|key| key.map_or(0, class)).collect(),
            atom_count: atoms.iter().max().map_or(0, |&last| last as usize + 1),
            edge_count: kinds.len(),
            atoms,
        }
    }
}

/// Starts from each atom's own parameters, and splits classes by their terms until none splits.
fn atom_classes(system: &Molecules, relation: &Relations) -> Vec<u32> {
    let terms = system.force_field.terms();
    let walled = |atom| system.wall.as_ref().is_some_and(|wall| wall.atoms.contains(&atom));
    let own = system.elements.iter().zip(&terms.particles).enumerate();
    let mut classes = number(own.map(|(atom, (element, particle))| (element, particle, walled(atom))));
    let bonds = terms.bonds.iter().map(|bond| (&bond.atoms[..], [bond.length, bond.stiffness, 0.0]));
    let angles = terms.angles.iter().map(|angle| (&angle.atoms[..], [angle.angle, angle.stiffness, 0.0]));
    let torsions = terms
        .torsions
        .iter()
        .map(|term| (&term.atoms[..], [term.phase, term.stiffness, term.periodicity.into()]));
    let bonded: Vec<_> = bonds.chain(angles).chain(torsions).collect();
    loop {
        // A term as one of its atoms sees it, read from either end: the atom's place, the classes and the parameters.
        let mut views = vec![Vec::new(); classes.len()];
        for &(atoms, parameters) in &bonded {
            let forwards = Vec::from_iter(atoms.iter().map(|&atom| classes[atom]));
            let backwards = Vec::from_iter(forwards.iter().rev().copied());
            for (place, &atom) in atoms.iter().enumerate() {
                let view = (place, forwards.clone()).min((atoms.len() - 1 - place, backwards.clone()));
                views[atom].push((view, parameters.map(coarse)));
            }
        }
        let refined = number(views.into_iter().enumerate().map(|(atom, mut view)| {
            let mut others =
                Vec::from_iter((0..classes.len()).map(|other| (relation(atom, other), classes[other])));
            view.sort_unstable();
            others.sort_unstable();
            (classes[atom], view, others)
        }));
        if refined == classes {
            return classes;
        }
        classes = refined;
    }
}

/// Gives equal keys the same number, in order of first appearance.
fn number<K: PartialEq>(keys: impl Iterator<Item = K>) -> Vec<u32> {
    let mut seen = Vec::new();
    let place = |key| {
        seen.iter().position(|known| *known == key).unwrap_or_else(|| {
            seen.push(key);
            seen.len() - 1
        })
    };
    keys.map(place).map(|class| class as u32).collect()
}
