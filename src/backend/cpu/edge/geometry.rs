//! The numbers that belong to an edge, each kind in one array over all edges of a tile.

use super::Edge;
use crate::backend::cpu::product::Left;
use crate::backend::cpu::vector::{exponential, lanes, row, row_mut, soft_clip, splat, strip, vectors_mut};
use crate::backend::cpu::{Buffer, Cpu};
use crate::backend::{BUMPS, DIRECTION_OFFSET, EdgePass, FEATURES, GATE_LIMIT, SOFTENING, STRETCH_LIMIT};
use fearless_simd::prelude::*;
use std::ops::Range;

/// Which positions: `p`, which the layers so far have moved, or the input `y`.
#[derive(Clone, Copy)]
pub enum Positions {
    Moved,
    Input,
}

#[derive(Clone, Copy)]
pub enum Quantity {
    Feature(Positions, usize),
    /// A feature's derivative by `r`.
    FeatureSlope(Positions, usize),
    /// One of three axes; the third is zero in two dimensions.
    Difference(Positions, usize),
    InverseLength(Positions),
    /// `mean·cos φ`.
    UsualLength,
    /// `1/√(spread²·cos²φ + 2·sin²φ)`.
    Precision,
    /// `1/(r + DIRECTION_OFFSET)`.
    Damping,
    /// `m·heads[0]`, and after [`Geometry::clip_gates`] `g·Damping`.
    Pull,
    /// The derivative of the finished pull by the gate's argument.
    PullPerGate,
    /// `m·heads[1]`, and then the pull's derivative by `r` at a fixed message.
    PullPerLength,
    Attention,
}

use Quantity::*;

/// `u` of the moved positions.
pub const STRETCH: Quantity = Feature(Positions::Moved, 1);
const QUANTITIES: usize = 4 * FEATURES + 15;

impl Quantity {
    #[inline(always)]
    fn index(self) -> usize {
        let rest = 4 * FEATURES;
        match self {
            Feature(of, k) => of as usize * FEATURES + k,
            FeatureSlope(of, k) => (2 + of as usize) * FEATURES + k,
            Difference(of, axis) => rest + 3 * of as usize + axis,
            InverseLength(of) => rest + 6 + of as usize,
            UsualLength => rest + 8,
            Precision => rest + 9,
            Damping => rest + 10,
            Pull => rest + 11,
            PullPerGate => rest + 12,
            PullPerLength => rest + 13,
            Attention => rest + 14,
        }
    }
}

pub struct Geometry {
    edges: Buffer,
    values: Buffer,
    /// An odd number of cache lines, so that the arrays fall in different cache sets.
    stride: usize,
}

impl Geometry {
    #[inline(always)]
    pub fn new<S: Simd>(simd: S, pass: &EdgePass<Cpu>, slopes: bool) -> Self {
        let count = pass.frames.rows * pass.graph.edges.len();
        // An atom's last vector may reach a whole line past its edges.
        let stride = ((count.div_ceil(16) + 1) | 1) * 16;
        let mut geometry =
            Self { edges: Buffer::dirty(3 * count), values: Buffer::dirty(QUANTITIES * stride), stride };
        // The lanes past the last edge must not hold slow subnormal leftovers.
        for values in vectors_mut(simd, &mut geometry.values).chunks_exact_mut(stride / lanes::<S>()) {
            values[(count - 1) / lanes::<S>()] = splat(simd, 1.0);
        }
        geometry.number_edges(pass);
        geometry.usual_lengths(simd, pass);
        geometry.differences(simd, pass);
        geometry.features(simd, Positions::Moved, slopes);
        // Before any update, only derivatives look at these.
        if slopes || pass.update.is_some() {
            geometry.features(simd, Positions::Input, slopes);
        }
        geometry
    }

    #[inline(always)]
    pub fn edges(&self) -> &[Edge] {
        bytemuck::cast_slice(&self.edges)
    }

    #[inline(always)]
    pub fn get(&self, quantity: Quantity) -> &[f32] {
        row(&self.values, quantity.index(), self.stride)
    }

    /// The edges, and the arrays of several quantities to write to.
    #[inline(always)]
    pub fn get_mut<const N: usize>(&mut self, quantities: [Quantity; N]) -> (&[Edge], [&mut [f32]; N]) {
        let ranges = quantities.map(|q| q.index() * self.stride..(q.index() + 1) * self.stride);
        (
            bytemuck::cast_slice(&self.edges),
            self.values.get_disjoint_mut(ranges).expect("distinct quantities"),
        )
    }

    #[inline(always)]
    pub fn difference(&self, of: Positions) -> [&[f32]; 3] {
        [self.get(Difference(of, 0)), self.get(Difference(of, 1)), self.get(Difference(of, 2))]
    }

    /// `count` quantities from `first` on, as the columns of a matrix with a row for each edge.
    #[inline(always)]
    pub fn matrix(&self, first: Quantity, count: usize, edges: Range<usize>) -> Left<'_> {
        let values = &self.values[first.index() * self.stride + edges.start..];
        Left::strided(values, count, edges.len(), self.stride).transposed()
    }

    #[inline(always)]
    fn number_edges(&mut self, pass: &EdgePass<Cpu>) {
        let (list, space) = (pass.graph, pass.graph.space);
        let per_sample = list.edges.len();
        let numbered: &mut [Edge] = bytemuck::cast_slice_mut(&mut self.edges);
        for (sample, numbered) in numbered.chunks_exact_mut(per_sample).enumerate() {
            let first = (sample * space.atoms) as u32;
            for (numbered, edge) in numbered.iter_mut().zip(&list.edges) {
                *numbered = Edge { i: first + edge.i, j: first + edge.j, class: edge.class };
            }
        }
    }

    #[inline(always)]
    fn usual_lengths<S: Simd>(&mut self, simd: S, pass: &EdgePass<Cpu>) {
        let (list, per_sample) = (pass.graph, pass.graph.edges.len());
        let (edges, [usual, precision]) = self.get_mut([UsualLength, Precision]);
        for sample in 0..pass.frames.rows {
            let [cos, sin] = strip(pass.clock.broadcast_row(sample), 0);
            for (usual, mean) in row_mut(usual, sample, per_sample).iter_mut().zip(&list.means) {
                *usual = mean * cos;
            }
            for (variance, spread) in row_mut(precision, sample, per_sample).iter_mut().zip(&list.spreads) {
                *variance = (spread * cos).powi(2) + 2.0 * sin * sin;
            }
        }
        for variance in &mut vectors_mut(simd, precision)[..edges.len().div_ceil(lanes::<S>())] {
            *variance = splat(simd, 1.0) / variance.sqrt();
        }
    }

    /// Each atom writes whole vectors, and the next overwrites what reaches past its edges.
    #[inline(always)]
    fn differences<S: Simd>(&mut self, simd: S, pass: &EdgePass<Cpu>) {
        let (space, others, len) = (pass.graph.space, pass.graph.others(), lanes::<S>());
        // An array over all atoms for each axis of p, and then of y.
        let stride = pass.frames.rows * space.atoms + len;
        let mut axes = Buffer::zeros(6 * stride);
        let (moved, input) = axes.split_at_mut(3 * stride);
        for sample in 0..pass.frames.rows {
            let reach = pass.clock.broadcast_row(sample)[2];
            let frame = pass.frames.broadcast_row(sample);
            let update = pass.update.map(|update| update.broadcast_row(sample));
            for axis in 0..space.dim {
                let moved = row_mut(&mut moved[axis * stride..], sample, space.atoms);
                let input = row_mut(&mut input[axis * stride..], sample, space.atoms);
                for (index, (moved, input)) in moved.iter_mut().zip(input).enumerate() {
                    let at = index * space.dim + axis;
                    *input = frame[at];
                    *moved = frame[at] + update.map_or(0.0, |update| reach * update[at]);
                }
            }
        }
        let lane_numbers = S::f32s::from_fn(simd, |lane| lane as f32);
        let (_, outputs) = self.get_mut::<6>(std::array::from_fn(|k| Difference(Positions::Moved, k)));
        for (out, axis) in outputs.into_iter().zip(axes.chunks_exact(stride)) {
            for sample in 0..pass.frames.rows {
                let (out, axis) = (&mut out[sample * space.edges()..], &axis[sample * space.atoms..]);
                for (i, &own) in axis[..space.atoms].iter().enumerate() {
                    let mut k = 0;
                    while k < others {
                        let window = &axis[k..k + len + 1];
                        let other = lane_numbers.simd_lt((i as i32 - k as i32) as f32).select(
                            S::f32s::from_slice(simd, &window[..len]),
                            S::f32s::from_slice(simd, &window[1..]),
                        );
                        (splat(simd, own) - other).store_slice(&mut out[i * others + k..][..len]);
                        k += len;
                    }
                }
            }
        }
    }

    /// All arrays as vectors, the distance between two arrays, and the vectors in use in each.
    #[inline(always)]
    fn as_vectors<S: Simd>(&mut self, simd: S) -> (&mut [S::f32s], usize, usize) {
        let used = self.edges().len().div_ceil(lanes::<S>());
        (vectors_mut(simd, &mut self.values), self.stride / lanes::<S>(), used)
    }

    #[inline(always)]
    fn features<S: Simd>(&mut self, simd: S, of: Positions, with_slopes: bool) {
        let (values, stride, used) = self.as_vectors(simd);
        let one = splat(simd, 1.0);
        for v in 0..used {
            let at = |quantity: Quantity| quantity.index() * stride + v;
            let mut squared = splat(simd, SOFTENING);
            for axis in 0..3 {
                let d = values[at(Difference(of, axis))];
                squared = d.mul_add(d, squared);
            }
            values[at(Feature(of, 0))] = squared.sqrt() * 0.5;
        }
        // In one loop with the root, the chains would be too long for the processor to overlap them.
        for v in 0..used {
            let at = |quantity: Quantity| quantity.index() * stride + v;
            let (r, precision) = (values[at(Feature(of, 0))] * 2.0, values[at(Precision)]);
            let (u, clip_slope) = soft_clip(simd, (r - values[at(UsualLength)]) * precision, STRETCH_LIMIT);
            let near = one / (r + 0.5);
            let (first, second) = (r - BUMPS[0], r - BUMPS[1]);
            let bumps = [exponential(simd, -2.0, first * first), exponential(simd, -2.0, second * second)];
            let features = [r * 0.5, u, u * u * (1.0 / STRETCH_LIMIT), near, bumps[0], bumps[1]];
            for (k, feature) in features.into_iter().enumerate() {
                values[at(Feature(of, k))] = feature;
            }
            if let Positions::Moved = of {
                values[at(Damping)] = one / (r + DIRECTION_OFFSET);
            }
            if with_slopes {
                let u_slope = clip_slope * precision;
                let slopes = [
                    splat(simd, 0.5),
                    u_slope,
                    u * u_slope * (2.0 / STRETCH_LIMIT),
                    -near * near,
                    first * bumps[0] * -4.0,
                    second * bumps[1] * -4.0,
                ];
                for (k, slope) in slopes.into_iter().enumerate() {
                    values[at(FeatureSlope(of, k))] = slope;
                }
                values[at(InverseLength(of))] = one / r;
            }
        }
    }

    /// Turns the gates' arguments into pulls, the factors on `p_i − p_j` in the update.
    #[inline(always)]
    pub fn clip_gates<S: Simd>(&mut self, simd: S, with_slopes: bool) {
        let (values, stride, used) = self.as_vectors(simd);
        for v in 0..used {
            let at = |quantity: Quantity| quantity.index() * stride + v;
            let damping = values[at(Damping)];
            let argument = values[at(PullPerLength)].mul_add(values[at(STRETCH)], values[at(Pull)]);
            let (gate, slope) = soft_clip(simd, argument, GATE_LIMIT);
            values[at(Pull)] = gate * damping;
            if with_slopes {
                let through_stretch =
                    values[at(PullPerLength)] * values[at(FeatureSlope(Positions::Moved, 1))];
                values[at(PullPerGate)] = slope * damping;
                values[at(PullPerLength)] = (slope * through_stretch - gate * damping) * damping;
            }
        }
    }
}
