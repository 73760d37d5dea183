//! Classes of atoms and of pairs of atoms, from the bond graph and the parameters.

use super::{Bond, Molecules};

/// Labels that every symmetry of a system's energy preserves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Classes {
    /// Each atom's class, numbered in order of first appearance.
    pub atoms: Vec<u32>,
    /// The class of the ordered pair `(i, j)` at `i·atoms + j`, which stands for the two atoms' classes
    /// and their relation. Bonded pairs come first, then others within a molecule, then those between
    /// molecules. The diagonal is zero and unused.
    pub edges: Vec<u32>,
    /// The number of classes of atoms.
    pub atom_count: usize,
    /// The number of classes of pairs.
    pub edge_count: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Relation {
    Bonded,
    SameMolecule,
    DifferentMolecules,
}

impl Classes {
    /// Of atoms that are all alike.
    pub(super) fn alike(atoms: usize) -> Self {
        Self { atoms: vec![0; atoms], edges: vec![0; atoms * atoms], atom_count: 1, edge_count: 1 }
    }

    pub(super) fn of(system: &Molecules) -> Self {
        Self::with_edges(
            atom_classes(system),
            &system.force_field.terms().bonds,
            system.force_field.molecules(),
        )
    }

    /// From each atom's kind and molecule.
    pub(super) fn of_labels(kinds: &[u32], molecules: &[u32]) -> Self {
        Self::with_edges(number(kinds.iter()), &[], molecules)
    }

    fn with_edges(atoms: Vec<u32>, bonds: &[Bond], molecules: &[impl PartialEq]) -> Self {
        let relation = |i: usize, j: usize| {
            if bonds.iter().any(|bond| bond.atoms == [i, j] || bond.atoms == [j, i]) {
                Relation::Bonded
            } else if molecules[i] == molecules[j] {
                Relation::SameMolecule
            } else {
                Relation::DifferentMolecules
            }
        };
        let pairs = (0..atoms.len()).flat_map(|i| (0..atoms.len()).map(move |j| (i, j)));
        let keys: Vec<_> =
            pairs.map(|(i, j)| (i != j).then(|| (relation(i, j), atoms[i], atoms[j]))).collect();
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

/// Starts from each atom's own parameters, and splits classes by their bonds and angles until none splits.
fn atom_classes(system: &Molecules) -> Vec<u32> {
    let terms = system.force_field.terms();
    let walled = |atom| system.wall.as_ref().is_some_and(|wall| wall.atoms.contains(&atom));
    let own = system.elements.iter().zip(&terms.particles).enumerate();
    let mut classes = number(own.map(|(atom, (element, particle))| (element, particle, walled(atom))));
    loop {
        // A term as one of its atoms sees it: the atom's role, the parameters and the others' classes.
        let mut views = vec![Vec::new(); classes.len()];
        for bond in &terms.bonds {
            let ([i, j], parameters) = (bond.atoms, [bond.length, bond.stiffness].map(f64::to_bits));
            views[i].push(("bond", parameters, [classes[j]; 2]));
            views[j].push(("bond", parameters, [classes[i]; 2]));
        }
        for angle in &terms.angles {
            let ([i, middle, j], parameters) =
                (angle.atoms, [angle.angle, angle.stiffness].map(f64::to_bits));
            let [a, b, c] = angle.atoms.map(|atom| classes[atom]);
            views[i].push(("end", parameters, [b, c]));
            views[j].push(("end", parameters, [b, a]));
            views[middle].push(("middle", parameters, [a.min(c), a.max(c)]));
        }
        views.iter_mut().for_each(|view| view.sort_unstable());
        let refined = number(classes.iter().zip(views));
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
