//! Putting together what a periodic box has split.

use crate::target::Bonding;
use nalgebra::{Matrix3, Vector3};

/// Atoms this many nm apart are in contact.
const CONTACT: f64 = 0.35;

/// A periodic box.
#[derive(Clone, Copy)]
pub(super) struct Lattice {
    edges: Matrix3<f64>,
    inverse: Matrix3<f64>,
}

impl Lattice {
    pub fn of(edges: Matrix3<f64>) -> Option<Self> {
        Some(Self { edges, inverse: edges.try_inverse()? })
    }

    /// The sum of edges that is nearest to `offset`.
    pub fn nearest(self, offset: Vector3<f64>) -> Vector3<f64> {
        self.edges * (self.inverse * offset).map(f64::round)
    }

    /// Whether a whole frame is in contact with its own images.
    pub fn is_filled_by(self, frame: &[f64]) -> bool {
        let atoms = || (0..frame.len() / 3).map(|atom| position(frame, atom));
        let shifts = (0..13).map(|index| {
            self.edges * Vector3::from([1, 3, 9].map(|stride| f64::from(index / stride % 3 - 1)))
        });
        shifts.into_iter().any(|shift| atoms().any(|a| atoms().any(|b| (a + shift - b).norm() < CONTACT)))
    }
}

pub(super) fn position(frame: &[f64], atom: usize) -> Vector3<f64> {
    Vector3::from_column_slice(&frame[3 * atom..][..3])
}

pub struct Mender {
    /// Each molecule's atoms, each with one before it that it is bonded to.
    molecules: Vec<Vec<(usize, usize, usize)>>,
}

impl Mender {
    pub fn new(bonding: &Bonding) -> Self {
        Self { molecules: bonding.molecules().iter().map(|atoms| bonding.walk(atoms[0], None)).collect() }
    }

    /// Makes each molecule whole, and moves it to its image that is nearest to the others.
    pub fn mend(&self, frame: &mut [f64], cell: Option<Matrix3<f64>>) {
        let Some(lattice) = cell.and_then(Lattice::of) else { return };
        let shift = |frame: &mut [f64], atom: usize, by: Vector3<f64>| {
            (0..3).for_each(|axis| frame[3 * atom + axis] -= by[axis])
        };
        for &(atom, before, _) in self.molecules.iter().flatten() {
            shift(frame, atom, lattice.nearest(position(frame, atom) - position(frame, before)));
        }
        // The cluster grows by the nearest molecule, which each remembers its distance from and the way to.
        let mut left =
            Vec::from_iter(self.molecules[1..].iter().map(|atoms| (f64::INFINITY, Vector3::zeros(), atoms)));
        let mut latest = self.molecules[0][0].0;
        loop {
            for (distance, way, atoms) in &mut left {
                let offset = position(frame, atoms[0].0) - position(frame, latest);
                let nearest = lattice.nearest(offset);
                if (offset - nearest).norm_squared() < *distance {
                    (*distance, *way) = ((offset - nearest).norm_squared(), nearest);
                }
            }
            let Some(next) = (0..left.len()).min_by(|&a, &b| left[a].0.total_cmp(&left[b].0)) else { return };
            let (_, way, atoms) = left.swap_remove(next);
            atoms.iter().for_each(|&(atom, ..)| shift(frame, atom, way));
            latest = atoms[0].0;
        }
    }
}
