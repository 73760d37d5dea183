//! SOAP (Vyas et al., 2024): Adam on each block of weights, in the eigenbases of `G·Gᵀ` and `Gᵀ·G`.
//!
//! A network's features are strongly correlated, which Adam's factor for each weight cannot undo. The blocks
//! are small, so this runs on the host, whatever the device.

use crate::backend::Block;
use nalgebra::DMatrix;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// Steps between updates of a block's bases, after as many in which they are updated each time.
const REFRESH_STEPS: u64 = 20;
/// Eigenvalues below this share of the trace are rounding, and their vectors stay as they are.
const RIDGE: f32 = 1e-7;
/// Above the rounding that reaches a direction without any gradient.
const EPSILON: f32 = 1e-9;

/// A taller block is cut up. A large molecule has thousands of classes of edges, each with a row.
const MOST_ROWS: usize = 256;

type Matrix = DMatrix<f32>;

/// The rows or the columns of a block.
#[derive(Clone, Serialize, Deserialize)]
struct Side {
    covariance: Matrix,
    basis: Matrix,
}

impl Side {
    fn new(size: usize) -> Self {
        Self { covariance: Matrix::zeros(size, size), basis: Matrix::identity(size, size) }
    }

    /// One step of orthogonal iteration. Returns the new basis in terms of the old.
    fn refresh(&mut self) -> Matrix {
        let (old, trace) = (self.basis.transpose(), self.covariance.trace());
        if trace.is_normal() {
            self.basis = (&self.covariance / trace * &self.basis + RIDGE * &self.basis).qr().q();
        }
        old * &self.basis
    }
}

/// The moments are in the two bases.
#[derive(Clone, Serialize, Deserialize)]
struct Rotated {
    sides: [Side; 2],
    first_moment: Matrix,
    second_moment: Matrix,
}

impl Rotated {
    /// Replaces a gradient by the direction of its step.
    fn precondition(&mut self, values: &mut [f32], [beta1, beta2]: [f32; 2], count: f32, refreshes: bool) {
        let Self { sides: [left, right], first_moment, second_moment } = self;
        let gradient = Matrix::from_column_slice(left.basis.nrows(), right.basis.nrows(), values);
        let transposed = gradient.transpose();
        left.covariance.gemm(1.0 - beta2, &gradient, &transposed, beta2);
        right.covariance.gemm(1.0 - beta2, &transposed, &gradient, beta2);
        if refreshes {
            let (rows, cols) = (left.refresh().transpose(), right.refresh());
            *first_moment = &rows * &*first_moment * &cols;
            *second_moment = rows.map(|x| x * x) * &*second_moment * cols.map(|x| x * x);
        }
        let mut rotated = left.basis.transpose() * gradient * &right.basis;
        let correction = (1.0 - beta2.powf(count)).sqrt() / (1.0 - beta1.powf(count));
        let moments = first_moment.as_mut_slice().iter_mut().zip(second_moment.as_mut_slice());
        for (value, (first, second)) in rotated.as_mut_slice().iter_mut().zip(moments) {
            *first = beta1 * *first + (1.0 - beta1) * *value;
            *second = beta2 * *second + (1.0 - beta2) * *value * *value;
            *value = correction * *first / (second.sqrt() + EPSILON);
        }
        values.copy_from_slice((&left.basis * rotated * right.basis.transpose()).as_slice());
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Soap(Vec<Rotated>);

impl Soap {
    /// `blocks` tile the parameters, in order.
    pub fn new(blocks: &[Block]) -> Self {
        // Read by columns, a block is its transpose, which the method treats alike.
        let rotated = |(rows, cols): (usize, usize)| Rotated {
            sides: [cols, rows].map(Side::new),
            first_moment: Matrix::zeros(cols, rows),
            second_moment: Matrix::zeros(cols, rows),
        };
        let parts = |&Block { rows, cols, .. }| {
            (0..rows).step_by(MOST_ROWS).map(move |first| (MOST_ROWS.min(rows - first), cols))
        };
        Self(blocks.iter().flat_map(parts).map(rotated).collect())
    }

    /// Replaces the gradient of step `done + 1` by the direction to descend along.
    pub fn precondition(&mut self, mut gradient: &mut [f32], betas: [f64; 2], done: u64) {
        let cut = |block: &Rotated| gradient.split_off_mut(..block.first_moment.len());
        let parts: Vec<_> = self.0.iter().map_while(cut).collect();
        self.0.par_iter_mut().zip(parts).enumerate().for_each(|(index, (block, values))| {
            // Blocks take turns, so that all steps cost the same.
            let refreshes = done < REFRESH_STEPS || (done + index as u64).is_multiple_of(REFRESH_STEPS);
            block.precondition(values, betas.map(|beta| beta as f32), done as f32 + 1.0, refreshes);
        });
    }
}
