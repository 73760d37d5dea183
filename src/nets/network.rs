//! A network on a device.

use super::design::{Body, Design};
use super::egnn::Placed;
use super::exact;
use crate::Space;
use crate::autograd::{Tape, Value, Weights};
use crate::backend::{Backend, Precision, Tensor};

/// Numbers that describe a pair of times to a network.
pub const TIME_FEATURES: usize = 32;

/// The times as a network takes them: a row for each sample, or one for all.
pub struct Conditioning<B: Backend> {
    /// `(from, to)`, as angles.
    pub jumps: Vec<(f64, f64)>,
    /// [`TIME_FEATURES`] columns.
    pub features: Value<B>,
    /// See [`EdgePass::clock`](crate::backend::EdgePass::clock).
    pub clock: Tensor<B>,
}

impl<B: Backend> Conditioning<B> {
    pub fn gather(&self, backend: &B, rows: &[u32]) -> Self {
        Self {
            jumps: rows.iter().map(|&row| self.jumps[row as usize]).collect(),
            features: backend.gather(&self.features, rows).into(),
            clock: backend.gather(&self.clock, rows),
        }
    }
}

pub struct Network<B: Backend> {
    pub design: Design,
    /// An EGNN has one.
    topology: Option<Placed<B>>,
    weights: B::Weights,
    precision: Precision,
}

impl<B: Backend> Network<B> {
    pub fn new(backend: &B, design: Design, parameters: &Tensor<B>, precision: Precision) -> Self {
        Self {
            topology: if let Body::Egnn(egnn) = &design.body { Some(egnn.place(backend)) } else { None },
            weights: backend.pack(parameters, design.layout().blocks(), precision),
            design,
            precision,
        }
    }

    pub fn with_parameters(self, backend: &B, parameters: &Tensor<B>) -> Self {
        // The new weights then take the old ones' memory.
        drop(self.weights);
        Self { weights: backend.pack(parameters, self.design.layout().blocks(), self.precision), ..self }
    }

    pub fn space(&self) -> Space {
        self.design.space
    }

    pub fn frozen(&self) -> Field<'_, B> {
        Field { network: self, weights: Weights { packed: &self.weights, trainable: false } }
    }

    pub fn trainable(&self) -> Field<'_, B> {
        Field { network: self, weights: Weights { packed: &self.weights, trainable: true } }
    }
}

/// The function `F(y, times)` of a network whose weights are frozen or trainable.
pub struct Field<'a, B: Backend> {
    network: &'a Network<B>,
    weights: Weights<'a, B>,
}

impl<'a, B: Backend> Field<'a, B> {
    pub fn at(&self, tape: &mut Tape<'a, B>, frames: &Value<B>, times: &'a Conditioning<B>) -> Value<B> {
        let (Network { design, topology, .. }, weights) = (self.network, self.weights);
        match &design.body {
            Body::Egnn(egnn) => {
                egnn.field(tape, (topology.as_ref().expect("`new` placed it"), weights), frames, times)
            }
            Body::Mlp(mlp) => mlp.field(tape, weights, frames, times),
            Body::Exact(mixture) => exact::field(mixture, tape, frames, times),
        }
    }
}
