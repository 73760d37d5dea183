//! The definition of the edge pass, and what it takes and gives.
//!
//! For each frame `y`, with the update `F` so far and each atom's projections `[P_i, Q_i]`:
//!
//! ```text
//! p    = y + reach·F
//! x_ij = [features(p_i − p_j), features(y_i − y_j)]
//! m_ij = SiLU(SiLU(P_i + Q_j + x_ij·features + classes[c_ij])·hidden + bias)
//! g_ij = clip(m_ij·heads[0] + u_ij·m_ij·heads[1], GATE_LIMIT)
//! F'_i = F_i + Σ_j g_ij·(p_i − p_j)/(r_ij + DIRECTION_OFFSET)
//! M_i  = Σ_j a_ij·m_ij/√(atoms − 1)        a_ij = sigmoid(m_ij·heads[2]) with attention, else 1
//! ```
//!
//! Sums run over `j ≠ i`, `clip(s, L) = s/√(1 + (s/L)²)`, and `r_ij` and `u_ij` are those of `p`.
//! The features of a difference `d`, on an edge whose class has lengths `mean ± spread`, are
//!
//! ```text
//! r = √(|d|² + SOFTENING)
//! u = clip((r − mean·cos φ)/√(spread²·cos²φ + 2·sin²φ), STRETCH_LIMIT)
//! [r/2, u, u²/STRETCH_LIMIT, 1/(r + ½), exp(−2(r − BUMPS[0])²), exp(−2(r − BUMPS[1])²)]
//! ```

use super::{Backend, Block, Layout, Tensor};
use crate::Space;
use serde::{Deserialize, Serialize};

/// Features of one distance. An edge has twice as many.
pub const FEATURES: usize = 6;
pub const SOFTENING: f32 = 1e-4;
pub const STRETCH_LIMIT: f32 = 6.0;
pub const GATE_LIMIT: f32 = 15.0;
pub const DIRECTION_OFFSET: f32 = 0.3;
pub const BUMPS: [f32; 2] = [1.5, 2.5];

/// The full graph on a system's atoms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Graph {
    pub space: Space,
    /// `c_ij` at `i·atoms + j`. The diagonal is zero and unused.
    pub edge_classes: Vec<u32>,
    /// For each class.
    pub lengths: Vec<Length>,
}

/// The usual length of a class of edges, in scaled units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Length {
    pub mean: f32,
    pub spread: f32,
}

/// One layer's weights. Each block is `width` wide, and they are adjacent in this order.
#[derive(Clone, Copy, Debug)]
pub struct EdgeBlocks {
    /// `2·FEATURES` rows.
    pub features: Block,
    /// A row for each class of edges.
    pub classes: Block,
    /// `width` rows.
    pub hidden: Block,
    /// One row.
    pub bias: Block,
    /// Two rows, or three with attention.
    pub heads: Block,
}

impl EdgeBlocks {
    pub fn new(layout: &mut Layout, width: usize, classes: usize, attention: bool) -> Self {
        let rows = [2 * FEATURES, classes, width, 1, 2 + usize::from(attention)];
        let [features, classes, hidden, bias, heads] = rows.map(|rows| layout.add(rows, width));
        Self { features, classes, hidden, bias, heads }
    }

    pub fn width(&self) -> usize {
        self.hidden.cols
    }

    pub fn attention(&self) -> bool {
        self.heads.rows == 3
    }
}

pub struct EdgePass<'a, B: Backend> {
    pub graph: &'a B::Graph,
    pub weights: &'a B::Weights,
    pub blocks: EdgeBlocks,
    /// `[cos φ, sin φ, reach]` for each sample, or one row for all.
    pub clock: &'a Tensor<B>,
    /// `y`: samples × coordinates.
    pub frames: &'a Tensor<B>,
    /// `F`, shaped as `frames`. The first layer has none, which means zero.
    pub update: Option<&'a Tensor<B>>,
    /// `[P, Q]`: (samples·atoms) × (2·width).
    pub projections: &'a Tensor<B>,
    /// Whether `M` is wanted. The last layer needs none.
    pub messages: bool,
}

pub struct EdgeOutput<B: Backend> {
    /// `F'`.
    pub update: Tensor<B>,
    /// `M`: (samples·atoms) × width.
    pub messages: Option<Tensor<B>>,
}

/// `T` tangents for each sample; a missing tensor is zero. Those of frames and updates are
/// samples × (coordinates·T) with the tangent's number last. Those of atoms' features have `T`
/// consecutive rows for each atom. A device may keep the latter rounded, in a form that only
/// `edges_tangents`, `download` and a linear `dense` take.
///
/// Two cases are much cheaper than `T` products an edge. With tangents of `frames` alone and no
/// `pass.update`, an edge depends on one number. Without `pass.messages`, it yields one number.
pub struct EdgeTangents<'a, B: Backend> {
    pub frames: &'a Tensor<B>,
    pub update: Option<&'a Tensor<B>>,
    pub projections: Option<&'a Tensor<B>>,
}

/// The gradients at the edge pass's outputs.
pub struct EdgeUpstream<'a, B: Backend> {
    pub update: &'a Tensor<B>,
    /// Present if and only if `pass.messages`.
    pub messages: Option<&'a Tensor<B>>,
    pub wants_frames: bool,
}

pub struct EdgeGradients<B: Backend> {
    pub frames: Option<Tensor<B>>,
    /// Present if and only if `pass.update` is.
    pub update: Option<Tensor<B>>,
    pub projections: Tensor<B>,
}
