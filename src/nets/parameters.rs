//! A network's blocks of parameters, with their names and starting values.

use crate::autograd::{Added, Tape, Value, Weights};
use crate::backend::{Backend, Block, Layout};

/// A matrix and its bias.
#[derive(Clone, Copy, Debug)]
pub struct Affine {
    pub matrix: Block,
    pub bias: Block,
}

impl Affine {
    pub fn apply<'a, B: Backend>(
        self,
        tape: &mut Tape<'a, B>,
        weights: Weights<'a, B>,
        input: &Value<B>,
    ) -> Value<B> {
        tape.linear(input, weights, self.matrix, Added::Bias(self.bias))
    }
}

/// A product whose bias depends on the times.
#[derive(Clone, Copy, Debug)]
pub struct Timed {
    pub matrix: Block,
    pub time: Affine,
}

#[derive(Clone, Debug, Default)]
pub struct Parameters {
    pub layout: Layout,
    /// Each block's name, and the standard deviation that it starts with.
    pub labels: Vec<(String, f32)>,
}

impl Parameters {
    pub fn matrix(&mut self, name: String, rows: usize, cols: usize, gain: f32) -> Block {
        self.labels.push((name, gain / (rows as f32).sqrt()));
        self.layout.add(rows, cols)
    }

    pub fn affine(&mut self, name: String, rows: usize, cols: usize, gain: f32) -> Affine {
        Affine {
            matrix: self.matrix(name.clone(), rows, cols, gain),
            bias: self.matrix(name + "_bias", 1, cols, 0.0),
        }
    }

    pub fn timed(&mut self, name: String, [rows, time_rows]: [usize; 2], cols: usize, gain: f32) -> Timed {
        Timed {
            matrix: self.matrix(name.clone(), rows, cols, gain),
            time: self.affine(name + "_time", time_rows, cols, 0.5),
        }
    }
}
