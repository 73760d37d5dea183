//! An EGNN on a device, and its forward pass.

use super::egnn::{Egnn, Timed};
use crate::Space;
use crate::autograd::{Added, EdgeLayer, Tape, Value, Weights};
use crate::backend::{Backend, Precision, Scale, Tensor};

/// The times as the network takes them: a row for each sample, or one for all.
pub struct Conditioning<B: Backend> {
    /// [`TIME_FEATURES`](super::TIME_FEATURES) columns.
    pub features: Value<B>,
    /// See [`EdgePass::clock`](crate::backend::EdgePass::clock).
    pub clock: Tensor<B>,
}

impl<B: Backend> Conditioning<B> {
    pub fn gather(&self, backend: &B, rows: &[u32]) -> Self {
        Self {
            features: backend.gather(&self.features, rows).into(),
            clock: backend.gather(&self.clock, rows),
        }
    }
}

pub struct Network<B: Backend> {
    pub egnn: Egnn,
    graph: B::Graph,
    /// The atoms' classes, one-hot, in one row.
    classes: Tensor<B>,
    weights: B::Weights,
    precision: Precision,
}

impl<B: Backend> Network<B> {
    pub fn new(backend: &B, egnn: Egnn, parameters: &Tensor<B>, precision: Precision) -> Self {
        let count = egnn.embedding.matrix.rows as u32;
        let one_hot = |&class: &u32| (0..count).map(move |k| f32::from(k == class));
        let classes: Vec<f32> = egnn.topology.atom_classes.iter().flat_map(one_hot).collect();
        Self {
            graph: backend.graph(&egnn.topology.graph),
            classes: backend.upload(1, classes.len(), &classes),
            weights: backend.pack(parameters, egnn.layout().blocks(), precision),
            egnn,
            precision,
        }
    }

    pub fn with_parameters(self, backend: &B, parameters: &Tensor<B>) -> Self {
        // The new weights then take the old ones' memory.
        drop(self.weights);
        Self { weights: backend.pack(parameters, self.egnn.layout().blocks(), self.precision), ..self }
    }

    pub fn space(&self) -> Space {
        self.egnn.topology.graph.space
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
        let (Network { egnn, graph, classes, .. }, weights) = (self.network, self.weights);
        let atoms = self.network.space().atoms;
        let time = tape.silu(&times.features, weights, egnn.time.matrix, Added::Bias(egnn.time.bias));
        let timed = |tape: &mut Tape<'a, B>, input: &Value<B>, layer: Timed| {
            let bias = tape.linear(&time, weights, layer.time.matrix, Added::Bias(layer.time.bias));
            tape.linear(input, weights, layer.matrix, Added::Rows(bias))
        };

        // With one time for all samples, their features are the same until the first messages arrive.
        let alike = times.features.rows == 1 && !weights.trainable;
        let classes = repeat_atoms(tape.backend, classes, atoms, if alike { 1 } else { frames.rows });
        let mut features = timed(tape, &classes, egnn.embedding);
        let for_all = |tape: &Tape<'a, B>, value: Value<B>| match value.rows == frames.rows * atoms {
            true => value,
            false => repeat_atoms(tape.backend, &value.into_row(), atoms, frames.rows),
        };
        let mut update = None;
        for layer in &egnn.layers {
            let projections = timed(tape, &features, layer.projections);
            let projections = for_all(tape, projections);
            let (moved, messages) = tape.edges(EdgeLayer {
                graph,
                weights,
                blocks: layer.edges,
                clock: &times.clock,
                frames: frames.clone(),
                update,
                projections,
                messages: layer.atoms.is_some(),
            });
            update = Some(moved);
            if let (Some(blocks), Some(messages)) = (&layer.atoms, messages) {
                let own = timed(tape, &features, blocks.own);
                let (own, residual) = (for_all(tape, own), for_all(tape, features));
                let hidden = tape.silu(&messages, weights, blocks.messages, Added::Rows(own));
                features = tape.linear(&hidden, weights, blocks.output, Added::Rows(residual));
            }
        }
        tape.centre(&update.expect("there is at least one layer"), atoms)
    }
}

/// `one` has a sample's rows of `atoms` atoms side by side, and the result has them for each of `samples`.
fn repeat_atoms<B: Backend>(backend: &B, one: &Tensor<B>, atoms: usize, samples: usize) -> Value<B> {
    let copies = backend.combine(samples, &[(Scale::Constant(1.0), one)]);
    Tensor { rows: samples * atoms, cols: one.cols / atoms, ..copies }.into()
}
