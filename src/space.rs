//! The space in which frames live: positions whose unweighted mean is zero, or one free point.

use serde::{Deserialize, Serialize};

/// Two or more `atoms` in `dim` (2 or 3) dimensions, stored atom by atom, or a single point in any number of
/// dimensions. A single point has no symmetries, and is never centred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Space {
    pub atoms: usize,
    pub dim: usize,
}

impl Space {
    pub fn point(dim: usize) -> Self {
        Self { atoms: 1, dim }
    }

    pub fn is_point(self) -> bool {
        self.atoms == 1
    }

    /// That of an array of so many frames.
    pub fn shape(self, frames: usize) -> Vec<usize> {
        if self.is_point() { vec![frames, self.dim] } else { vec![frames, self.atoms, self.dim] }
    }

    /// Numbers stored per frame.
    pub fn coordinates(self) -> usize {
        self.atoms * self.dim
    }

    /// Dimension of the centred subspace, on which all densities are defined.
    pub fn freedoms(self) -> usize {
        if self.is_point() { self.dim } else { (self.atoms - 1) * self.dim }
    }

    /// Independent rotations of a frame that is not collinear.
    pub fn rotations(self) -> usize {
        self.dim * (self.dim - 1) / 2
    }

    /// Ordered pairs of different atoms.
    pub fn edges(self) -> usize {
        self.atoms * (self.atoms - 1)
    }

    /// Subtracts each frame's mean position.
    pub fn centre(self, frames: &mut [f64]) {
        for frame in frames.chunks_exact_mut(self.coordinates()).filter(|_| !self.is_point()) {
            for axis in 0..self.dim {
                let sum: f64 = frame[axis..].iter().step_by(self.dim).sum();
                let mean = sum / self.atoms as f64;
                frame[axis..].iter_mut().step_by(self.dim).for_each(|x| *x -= mean);
            }
        }
    }
}
