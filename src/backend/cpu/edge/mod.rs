//! The edge pass. Geometry runs with an edge in each lane, and the layers with a feature in each.
//!
//! Edges are numbered by sample, then `i`, then `j`. Atoms are numbered through all samples.

mod backward;
mod forward;
mod geometry;
mod tangent_rows;
mod tangents;

pub use backward::backward;
pub use forward::forward;
pub use tangents::tangents;

use super::product::{Right, Write, product};
use super::vector::row;
use super::{Buffer, Cpu};
use crate::Space;
use crate::backend::{EdgePass, FEATURES, Graph};
use fearless_simd::Simd;
use geometry::{Geometry, Positions, Quantity};
use std::ops::Range;

/// One sample's edges, in order.
pub struct EdgeList {
    space: Space,
    edges: Vec<Edge>,
    means: Vec<f32>,
    spreads: Vec<f32>,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Edge {
    i: u32,
    j: u32,
    class: u32,
}

impl EdgeList {
    pub fn new(graph: &Graph) -> Self {
        let atoms = graph.space.atoms as u32;
        let edges: Vec<Edge> = (0..atoms * atoms)
            .zip(&graph.edge_classes)
            .map(|(pair, &class)| Edge { i: pair / atoms, j: pair % atoms, class })
            .filter(|edge| edge.i != edge.j)
            .collect();
        let lengths = edges.iter().map(|edge| graph.lengths[edge.class as usize]);
        let (means, spreads) = lengths.map(|length| (length.mean, length.spread)).unzip();
        Self { space: graph.space, edges, means, spreads }
    }

    /// The edges of one atom.
    fn others(&self) -> usize {
        self.space.atoms - 1
    }

    /// A chunk holds whole atoms.
    fn chunk_edges(&self, least: usize) -> usize {
        least.next_multiple_of(self.others())
    }

    fn message_scale(&self) -> f32 {
        (self.others() as f32).sqrt().recip()
    }
}

/// A tile's edges as the forward pass left them. Derivatives need it to have kept them all.
pub struct Saved {
    geometry: Geometry,
    /// The four are edges × width.
    hidden: Buffer,
    hidden_slope: Buffer,
    message: Buffer,
    message_slope: Buffer,
}

/// Writes, for each of `edges`, the derivative of the first edge layer's argument by one length.
#[inline(always)]
fn length_slopes<S: Simd>(
    simd: S,
    pass: &EdgePass<Cpu>,
    geometry: &Geometry,
    of: Positions,
    edges: Range<usize>,
    out: &mut [f32],
) {
    let cols = pass.blocks.width();
    let matrix =
        Right::new(row(pass.weights.block(pass.blocks.features), of as usize, FEATURES * cols), cols);
    product(
        simd,
        geometry.matrix(Quantity::FeatureSlope(of, 0), FEATURES, edges),
        matrix,
        out,
        Write::REPLACE,
    );
}
