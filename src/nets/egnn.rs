//! An EGNN's shape: its parameters, their starting values and its cost.

use crate::Result;
use crate::backend::*;
use crate::error::require;
use rand_distr::{Distribution, StandardNormal};
use serde::{Deserialize, Serialize};

/// Numbers that describe a pair of times to the network.
pub const TIME_FEATURES: usize = 32;
const MAX_LAYERS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Architecture {
    pub width: usize,
    pub layers: usize,
    /// A sigmoid gate on each message.
    pub attention: bool,
}

impl Default for Architecture {
    fn default() -> Self {
        Self { width: 48, layers: 4, attention: false }
    }
}

impl Architecture {
    pub fn validate(self) -> Result<()> {
        let Self { width, layers, .. } = self;
        require!(
            (1..=MAX_WIDTH).contains(&width) && width.is_multiple_of(WIDTH_STEP),
            "`width` is {width}, but must be a multiple of {WIDTH_STEP} from {WIDTH_STEP} to {MAX_WIDTH}"
        );
        require!(
            (1..=MAX_LAYERS).contains(&layers),
            "`layers` is {layers}, but must be from 1 to {MAX_LAYERS}"
        );
        Ok(())
    }
}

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

/// A matrix and its bias.
#[derive(Clone, Copy, Debug)]
pub(super) struct Affine {
    pub matrix: Block,
    pub bias: Block,
}

/// A product with the atoms' features, whose bias depends on the times.
#[derive(Clone, Copy, Debug)]
pub(super) struct Timed {
    pub matrix: Block,
    pub time: Affine,
}

#[derive(Clone, Debug)]
pub(super) struct Layer {
    pub projections: Timed,
    pub edges: EdgeBlocks,
    /// The last layer has none.
    pub atoms: Option<AtomUpdate>,
}

/// `h += SiLU(h·own + M·messages)·output`.
#[derive(Clone, Debug)]
pub(super) struct AtomUpdate {
    pub own: Timed,
    pub messages: Block,
    pub output: Block,
}

#[derive(Clone, Debug)]
pub struct Egnn {
    pub architecture: Architecture,
    pub topology: Topology,
    pub(super) time: Affine,
    pub(super) embedding: Timed,
    pub(super) layers: Vec<Layer>,
    parameters: Parameters,
}

/// The blocks, with each one's name and the standard deviation that it starts with.
#[derive(Clone, Debug, Default)]
struct Parameters {
    layout: Layout,
    labels: Vec<(String, f32)>,
}

impl Parameters {
    fn matrix(&mut self, name: String, rows: usize, cols: usize, gain: f32) -> Block {
        self.labels.push((name, gain / (rows as f32).sqrt()));
        self.layout.add(rows, cols)
    }

    fn affine(&mut self, name: String, rows: usize, cols: usize, gain: f32) -> Affine {
        Affine {
            matrix: self.matrix(name.clone(), rows, cols, gain),
            bias: self.matrix(name + "_bias", 1, cols, 0.0),
        }
    }

    fn timed(&mut self, name: String, [rows, time_rows]: [usize; 2], cols: usize, gain: f32) -> Timed {
        Timed {
            matrix: self.matrix(name.clone(), rows, cols, gain),
            time: self.affine(name + "_time", time_rows, cols, 0.5),
        }
    }

    fn edges(
        &mut self,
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
        self.labels.extend(spreads.map(|(part, spread)| (format!("{name}.edge_{part}"), spread)));
        EdgeBlocks::new(&mut self.layout, width, classes, attention)
    }
}

impl Egnn {
    pub fn new(architecture: Architecture, topology: &Topology) -> Result<Self> {
        architecture.validate()?;
        topology.validate()?;
        let width = architecture.width;
        let classes =
            (topology.atom_classes.iter().max().map_or(0, |&c| c as usize) + 1).next_multiple_of(WIDTH_STEP);
        let mut p = Parameters::default();
        let time = p.affine("time".into(), TIME_FEATURES, width, 2.0);
        let embedding = p.timed("embedding".into(), [classes, width], width, 0.7 * (classes as f32).sqrt());
        let layer = |index| Layer {
            projections: p.timed(format!("{index}.projections"), [width; 2], 2 * width, 0.5),
            edges: p.edges(&format!("{index}"), architecture, topology.graph.lengths.len()),
            atoms: (index + 1 < architecture.layers).then(|| AtomUpdate {
                own: p.timed(format!("{index}.atom_own"), [width; 2], width, 0.7),
                messages: p.matrix(format!("{index}.atom_messages"), width, width, 0.7),
                output: p.matrix(format!("{index}.atom_output"), width, width, 0.7),
            }),
        };
        let layers = (0..architecture.layers).map(layer).collect();
        Ok(Self { architecture, topology: topology.clone(), time, embedding, layers, parameters: p })
    }

    pub fn layout(&self) -> &Layout {
        &self.parameters.layout
    }

    pub fn named_blocks(&self) -> impl Iterator<Item = (&str, Block)> {
        self.parameters
            .labels
            .iter()
            .zip(self.layout().blocks())
            .map(|((name, _), block)| (name.as_str(), *block))
    }

    pub fn initial_parameters(&self, seed: u64) -> Vec<f32> {
        let mut normals = StandardNormal.sample_iter(Noise { seed, draw: u64::MAX, first: 0 }.stream(0));
        let blocks = self.parameters.labels.iter().zip(self.layout().blocks());
        let spreads = blocks.flat_map(|((_, spread), block)| block.range().map(move |_| spread));
        spreads.zip(&mut normals).map(|(spread, normal): (_, f32)| spread * normal).collect()
    }

    pub fn work(&self, mode: Mode) -> Work {
        Work {
            space: self.topology.graph.space,
            width: self.architecture.width,
            layers: self.architecture.layers,
            mode,
        }
    }

    /// Floating-point operations in the matrix products on one sample's atoms and edges.
    pub fn flops(&self, mode: Mode) -> f64 {
        let Work { space, width, layers, .. } = self.work(mode);
        let (per_atom, per_edge) = (2 * space.atoms * width * width, 2 * space.edges() * width * width);
        // The first layer has one set of features. Outside training, all samples share its atoms' products.
        let features = (2 * layers - 1) * 2 * space.edges() * FEATURES * width;
        let shared = if mode == Mode::Training { 0 } else { 2 + usize::from(layers > 1) };
        let forward = layers * per_edge + features + (5 * layers - 3 - shared) * per_atom;
        // The first and last layers take no product an edge and tangent.
        let tangent =
            layers.saturating_sub(2) * (per_edge + 5 * per_atom) + (layers - 1).min(1) * 4 * per_atom;
        let flops = match mode {
            Mode::Forward => forward,
            Mode::Tangents(count) => forward + layers.min(2) * per_edge + count * tangent,
            Mode::Training => 3 * forward,
        };
        flops as f64
    }
}
