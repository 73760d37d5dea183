//! The space in which frames live: positions whose unweighted mean is zero.

use serde::{Deserialize, Serialize};

/// `atoms` points in `dim` (2 or 3) dimensions. A frame is stored atom by atom.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Space {
    pub atoms: usize,
    pub dim: usize,
}

impl Space {
    /// Numbers stored per frame.
    pub fn coordinates(self) -> usize {
        self.atoms * self.dim
    }

    /// Dimension of the centred subspace, on which all densities are defined.
    pub fn freedoms(self) -> usize {
        (self.atoms - 1) * self.dim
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
        for frame in frames.chunks_exact_mut(self.coordinates()) {
            for axis in 0..self.dim {
                let sum: f64 = frame[axis..].iter().step_by(self.dim).sum();
                let mean = sum / self.atoms as f64;
                frame[axis..].iter_mut().step_by(self.dim).for_each(|x| *x -= mean);
            }
        }
    }
}
