//! The graph of a system's chemical bonds.

use super::Terms;
use std::collections::VecDeque;

#[derive(Clone, Debug)]
pub struct Bonding {
    /// Of each atom, in rising order.
    pub neighbours: Vec<Vec<usize>>,
}

impl Bonding {
    pub fn new(atoms: usize, bonds: impl IntoIterator<Item = [usize; 2]>) -> Self {
        let mut neighbours = vec![Vec::new(); atoms];
        for [a, b] in bonds {
            neighbours[a].push(b);
            neighbours[b].push(a);
        }
        for own in &mut neighbours {
            own.sort_unstable();
            own.dedup();
        }
        Self { neighbours }
    }

    /// A spring across an angle, and much longer than its arms, is a Urey–Bradley term and no bond.
    pub fn of(terms: &Terms) -> Self {
        let sorted = |[a, b]: [usize; 2]| [a.min(b), a.max(b)];
        let mut lengths: std::collections::BTreeMap<_, _> =
            terms.bonds.iter().map(|bond| (sorted(bond.atoms), bond.length)).collect();
        for &[a, middle, b] in terms.angles.iter().map(|angle| &angle.atoms) {
            if let [Some(&across), Some(&left), Some(&right)] =
                [[a, b], [a, middle], [middle, b]].map(|pair| lengths.get(&sorted(pair)))
                && across > 1.2 * left.max(right)
            {
                lengths.remove(&sorted([a, b]));
            }
        }
        Self::new(terms.particles.len(), lengths.into_keys())
    }

    /// Each once, with the lower atom first.
    pub fn bonds(&self) -> impl Iterator<Item = [usize; 2]> {
        let own =
            |(a, all): (usize, &Vec<usize>)| Vec::from_iter(all.iter().filter(|&&b| a < b).map(|&b| [a, b]));
        self.neighbours.iter().enumerate().flat_map(own)
    }

    /// The atoms that `start` reaches without passing `barred`, nearest first. Each has the one before it and the
    /// number of bonds from `start`.
    pub fn walk(&self, start: usize, barred: Option<usize>) -> Vec<(usize, usize, usize)> {
        let (mut seen, mut found) = (vec![false; self.neighbours.len()], Vec::new());
        barred.into_iter().chain([start]).for_each(|atom| seen[atom] = true);
        let mut queue = VecDeque::from([(start, start, 0)]);
        while let Some(step @ (atom, _, depth)) = queue.pop_front() {
            let new = self.neighbours[atom].iter().filter(|&&next| !std::mem::replace(&mut seen[next], true));
            queue.extend(new.map(|&next| (next, atom, depth + 1)));
            found.push(step);
        }
        found
    }

    /// The bonds between each two atoms of one molecule.
    pub fn separations(&self) -> Vec<Vec<Option<usize>>> {
        let row = |start| {
            let mut row = vec![None; self.neighbours.len()];
            self.walk(start, None).into_iter().for_each(|(atom, _, depth)| row[atom] = Some(depth));
            row
        };
        (0..self.neighbours.len()).map(row).collect()
    }

    /// The atoms of each molecule, in rising order.
    pub fn molecules(&self) -> Vec<Vec<usize>> {
        let atoms =
            |row: &Vec<Option<usize>>| Vec::from_iter((0..row.len()).filter(|&atom| row[atom].is_some()));
        let all = self.separations().iter().map(atoms).collect::<std::collections::BTreeSet<_>>();
        all.into_iter().collect()
    }
}
