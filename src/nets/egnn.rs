//! The equivariant graph network. `backend::edge` defines its work on edges.

use super::parameters::{Affine, Parameters, Timed};
use super::{Architecture, Conditioning, TIME_FEATURES};
use crate::Result;
use crate::autograd::{Added, EdgeLayer, Tape, Value, Weights};
use crate::backend::*;
use crate::error::require;
use serde::{Deserialize, Serialize};

/// What the network knows of a system. It is equivariant under every permutation that keeps this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topology {
    pub atom_classes: Vec<u32>,
    pub graph: Graph,
}

impl Topology {
    pub fn validate(&self) -> Result<()> {
        let Graph { space, edge_classes, lengths } = &self.graph;
        require!(
            (2..=MAX_ATOMS).contains(&space.atoms) && (2..=3).contains(&space.dim),
            "the network takes 2 to {MAX_ATOMS} atoms in 2 or 3 dimensions, not {} in {}",
            space.atoms,
            space.dim
        );
        let fits = |classes: &[u32], len: usize, count: usize| {
            classes.len() == len && count <= len && classes.iter().all(|&c| (c as usize) < count)
        };
        require!(
            fits(&self.atom_classes, space.atoms, space.atoms)
                && fits(edge_classes, space.atoms.pow(2), lengths.len()),
            "the classes do not fit {} atoms",
            space.atoms
        );
        require!(
            lengths.iter().all(|l| l.mean.is_finite() && l.spread.is_normal()),
            "an edge class has no spread of lengths"
        );
        Ok(())
    }
}

/// A topology on a device.
pub struct Placed<B: Backend> {
    graph: B::Graph,
    /// The atoms' classes, one-hot, in one row.
    classes: Tensor<B>,
}

#[derive(Clone, Debug)]
struct Layer {
    projections: Timed,
    edges: EdgeBlocks,
    /// The last layer has none.
    atoms: Option<AtomUpdate>,
}

/// `h += SiLU(h·own + M·messages)·output`.
#[derive(Clone, Debug)]
struct AtomUpdate {
    own: Timed,
    messages: Block,
    output: Block,
}

#[derive(Clone, Debug)]
pub struct Egnn {
    topology: Topology,
    time: Affine,
    embedding: Timed,
    layers: Vec<Layer>,
}

fn edges(
    p: &mut Parameters,
    name: &str,
    Architecture { width, attention, .. }: Architecture,
    classes: usize,
) -> EdgeBlocks {
    // With the heads at zero, the network starts as F = 0.
    let spreads = [
        ("features", 0.3),
        ("classes", 0.5),
        ("hidden", 1.4 / (width as f32).sqrt()),
        ("bias", 0.0),
        ("heads", 0.0),
    ];
    p.labels.extend(spreads.map(|(part, spread)| (format!("{name}.edge_{part}"), spread)));
    EdgeBlocks::new(&mut p.layout, width, classes, attention)
}

impl Egnn {
    pub fn new(p: &mut Parameters, architecture: Architecture, topology: &Topology) -> Self {
        let width = architecture.width;
        let classes =
            (topology.atom_classes.iter().max().map_or(0, |&c| c as usize) + 1).next_multiple_of(WIDTH_STEP);
        let time = p.affine("time".into(), TIME_FEATURES, width, 2.0);
        let embedding = p.timed("embedding".into(), [classes, width], width, 0.7 * (classes as f32).sqrt());
        let layer = |index| Layer {
            projections: p.timed(format!("{index}.projections"), [width; 2], 2 * width, 0.5),
            edges: edges(p, &format!("{index}"), architecture, topology.graph.lengths.len()),
            atoms: (index + 1 < architecture.layers).then(|| AtomUpdate {
                own: p.timed(format!("{index}.atom_own"), [width; 2], width, 0.7),
                messages: p.matrix(format!("{index}.atom_messages"), width, width, 0.7),
                output: p.matrix(format!("{index}.atom_output"), width, width, 0.7),
            }),
        };
        let layers = (0..architecture.layers).map(layer).collect();
        Self { topology: topology.clone(), time, embedding, layers }
    }

    pub fn place<B: Backend>(&self, backend: &B) -> Placed<B> {
        let count = self.embedding.matrix.rows as u32;
        let one_hot = |&class: &u32| (0..count).map(move |k| f32::from(k == class));
        let classes: Vec<f32> = self.topology.atom_classes.iter().flat_map(one_hot).collect();
        Placed {
            graph: backend.graph(&self.topology.graph),
            classes: backend.upload(1, classes.len(), &classes),
        }
    }

    pub fn field<'a, B: Backend>(
        &self,
        tape: &mut Tape<'a, B>,
        (Placed { graph, classes }, weights): (&'a Placed<B>, Weights<'a, B>),
        frames: &Value<B>,
        times: &'a Conditioning<B>,
    ) -> Value<B> {
        let atoms = self.topology.graph.space.atoms;
        let time = tape.silu(&times.features, weights, self.time.matrix, Added::Bias(self.time.bias));
        let timed = |tape: &mut Tape<'a, B>, input: &Value<B>, layer: Timed| {
            let bias = layer.time.apply(tape, weights, &time);
            tape.linear(input, weights, layer.matrix, Added::Rows(bias))
        };

        // With one time for all samples, their features are the same until the first messages arrive.
        let alike = times.features.rows == 1 && !weights.trainable;
        let classes = repeat_atoms(tape.backend, classes, atoms, if alike { 1 } else { frames.rows });
        let mut features = timed(tape, &classes, self.embedding);
        let for_all = |tape: &Tape<'a, B>, value: Value<B>| match value.rows == frames.rows * atoms {
            true => value,
            false => repeat_atoms(tape.backend, &value.into_row(), atoms, frames.rows),
        };
        let mut update = None;
        for layer in &self.layers {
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

    pub fn flops(Work { space, width, layers, mode }: Work) -> usize {
        let (per_atom, per_edge) = (2 * space.atoms * width * width, 2 * space.edges() * width * width);
        // The first layer has one set of features. Outside training, all samples share its atoms' products.
        let features = (2 * layers - 1) * 2 * space.edges() * FEATURES * width;
        let shared = if mode == Mode::Training { 0 } else { 2 + usize::from(layers > 1) };
        let forward = layers * per_edge + features + (5 * layers - 3 - shared) * per_atom;
        // The first and last layers take no product an edge and tangent.
        let tangent =
            layers.saturating_sub(2) * (per_edge + 5 * per_atom) + (layers - 1).min(1) * 4 * per_atom;
        match mode {
            Mode::Forward => forward,
            Mode::Tangents(count) => forward + layers.min(2) * per_edge + count * tangent,
            Mode::Training => 3 * forward,
        }
    }
}

/// `one` has a sample's rows of `atoms` atoms side by side, and the result has them for each of `samples`.
fn repeat_atoms<B: Backend>(backend: &B, one: &Tensor<B>, atoms: usize, samples: usize) -> Value<B> {
    let copies = backend.combine(samples, &[(Scale::Constant(1.0), one)]);
    Tensor { rows: samples * atoms, cols: one.cols / atoms, ..copies }.into()
}
