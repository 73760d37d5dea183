//! The edge pass's directional derivatives, one atom's edges at a time.
//!
//! Lengths and gates have a tangent in each lane. Messages have a row for each tangent.

use super::geometry::{Positions, Quantity::*, STRETCH};
use super::tangent_rows::{EdgeRows, Summand};
use super::{Saved, length_slopes};
use crate::backend::cpu::product::{Left, Right, Write, product};
use crate::backend::cpu::vector::{
    add, dot, lane_sums, lanes, multiply, row, row_mut, splat, strip, vectors, vectors_mut,
};
use crate::backend::cpu::{Buffer, Cpu, copy, zeros};
use crate::backend::{EdgeOutput, EdgePass, EdgeTangents};
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use std::ops::Range;

const BOTH: [Positions; 2] = [Positions::Moved, Positions::Input];

#[simd]
pub fn tangents<S: Simd>(
    simd: S,
    pass: &EdgePass<Cpu>,
    saved: &Saved,
    given: EdgeTangents<Cpu>,
) -> EdgeOutput<Cpu> {
    let (space, cols) = (pass.graph.space, pass.blocks.width());
    let (count, others) = (given.frames.cols / space.coordinates(), space.atoms - 1);
    let padded = count.next_multiple_of(lanes::<S>());
    let mut update = given.update.map_or_else(|| zeros(pass.frames.rows, given.frames.cols), copy);
    let mut sums = pass.messages.then(|| zeros(pass.projections.rows * count, cols));
    let lengths_alone = pass.update.is_none() && given.projections.is_none();
    let no_projections = Buffer::zeros(if given.projections.is_none() && !lengths_alone {
        space.atoms * count * 2 * cols
    } else {
        0
    });
    let mut atom = Atom {
        pass,
        saved,
        count,
        padded,
        first_atom: 0,
        edges: 0..0,
        positions: BOTH.map(|_| Buffer::zeros(space.atoms * 3 * padded)),
        lengths: BOTH.map(|_| Buffer::dirty(others * padded)),
        slopes: BOTH.map(|_| Buffer::dirty(others * cols)),
        heads: Buffer::dirty(others * cols),
        gates: Buffer::zeros(others * padded),
        hidden: Buffer::dirty(count.max(others) * cols),
        message: Buffer::dirty(others * cols),
        gate_lanes: Buffer::zeros(count.next_multiple_of(4) * lanes::<S>()),
        attended: Buffer::dirty(if pass.blocks.attention() { count * cols } else { 0 }),
    };

    for sample in 0..pass.frames.rows {
        atom.load_sample(simd, sample, &given);
        let projections = match given.projections {
            Some(tensor) => row(&tensor.buffer, sample, space.atoms * count * 2 * cols),
            None => &no_projections,
        };
        for index in sample * space.atoms..(sample + 1) * space.atoms {
            atom.prepare(simd, index * others..(index + 1) * others);
            let sums = sums.as_mut().map(|sums| row_mut(&mut sums.buffer, index, count * cols));
            match lengths_alone {
                true => atom.through_lengths(simd, sums),
                false => atom.through_projections(simd, vectors(simd, projections), sums),
            }
            atom.add_update(simd, row_mut(&mut update.buffer, index, space.dim * count));
        }
    }
    EdgeOutput { update, messages: sums }
}

/// A vector from the start of `values`. Its lanes past the last tangent are never read back.
#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f32]) -> S::f32s {
    match values.get(..lanes::<S>()) {
        Some(values) => S::f32s::from_slice(simd, values),
        None => S::f32s::from_fn(simd, |lane| values.get(lane).copied().unwrap_or(0.0)),
    }
}

/// The tangents of `p_i − p_j`, from one vector of each atom's three axes.
#[inline(always)]
fn separation<S: Simd>(positions: &[S::f32s], i: usize, j: usize) -> [S::f32s; 3] {
    let (own, other) = (strip::<_, 3>(positions, 3 * i), strip::<_, 3>(positions, 3 * j));
    [own[0] - other[0], own[1] - other[1], own[2] - other[2]]
}

/// The work on one atom's edges. Pairs of buffers are indexed by [`Positions`].
struct Atom<'a> {
    pass: &'a EdgePass<'a, Cpu>,
    saved: &'a Saved,
    /// Tangents, and the same rounded up to whole vectors.
    count: usize,
    padded: usize,
    /// Of the current sample.
    first_atom: usize,
    edges: Range<usize>,
    /// The sample's tangents: for each vector of them, atoms × three axes.
    positions: [Buffer; 2],
    /// Tangents of the lengths: edges × padded.
    lengths: [Buffer; 2],
    /// Derivatives of the hidden layer's argument by the lengths: edges × width.
    slopes: [Buffer; 2],
    /// `heads[0] + u·heads[1]`: edges × width.
    heads: Buffer,
    /// Tangents of the gates' arguments through the messages: edges × padded.
    gates: Buffer,
    /// One edge's row of `gates`, with a vector of partial sums for each tangent.
    gate_lanes: Buffer,
    /// Both sides of a product with the hidden matrix.
    hidden: Buffer,
    message: Buffer,
    /// With attention, the tangents of one edge's message.
    attended: Buffer,
}

impl Atom<'_> {
    /// The numbers of edge `e`'s atoms within the sample.
    #[inline(always)]
    fn ends(&self, e: usize) -> (usize, usize) {
        let edge = self.saved.geometry.edges()[e];
        (edge.i as usize - self.first_atom, edge.j as usize - self.first_atom)
    }

    #[inline(always)]
    fn load_sample<S: Simd>(&mut self, simd: S, sample: usize, given: &EdgeTangents<Cpu>) {
        let (space, len) = (self.pass.graph.space, lanes::<S>());
        self.first_atom = sample * space.atoms;
        let [moved, input] = &mut self.positions;
        let (frames, reach) = (given.frames.broadcast_row(sample), self.pass.clock.broadcast_row(sample)[2]);
        let update = given.update.map(|update| update.broadcast_row(sample));
        let (moved, input) = (vectors_mut(simd, moved), vectors_mut(simd, input));
        for v in 0..self.padded / len {
            for atom in 0..space.atoms {
                for axis in 0..space.dim {
                    let from = (atom * space.dim + axis) * self.count + v * len;
                    let to = (v * space.atoms + atom) * 3 + axis;
                    input[to] = load(simd, &frames[from..]);
                    moved[to] = input[to];
                    if let Some(update) = update {
                        moved[to] = load(simd, &update[from..]).mul_add(reach, input[to]);
                    }
                }
            }
        }
    }

    /// Fills `lengths`, `slopes` and `heads`.
    #[inline(always)]
    fn prepare<S: Simd>(&mut self, simd: S, edges: Range<usize>) {
        self.edges = edges.clone();
        let (geometry, atoms) = (&self.saved.geometry, self.pass.graph.space.atoms);
        let (group, width) = (self.padded / lanes::<S>(), self.pass.blocks.width() / lanes::<S>());
        for of in BOTH {
            length_slopes(simd, self.pass, geometry, of, edges.clone(), &mut self.slopes[of as usize]);
            let ([x, y, z], inverse_lengths) = (geometry.difference(of), geometry.get(InverseLength(of)));
            for (k, e) in edges.clone().enumerate() {
                let ((i, j), inverse) = (self.ends(e), inverse_lengths[e]);
                let direction = [x[e] * inverse, y[e] * inverse, z[e] * inverse];
                let positions = vectors(simd, &self.positions[of as usize]).chunks_exact(3 * atoms);
                let out = row_mut(vectors_mut(simd, &mut self.lengths[of as usize]), k, group);
                for (out, positions) in out.iter_mut().zip(positions) {
                    let [x, y, z] = separation::<S>(positions, i, j);
                    *out = z.mul_add(direction[2], y.mul_add(direction[1], x * direction[0]));
                }
            }
        }
        let heads = vectors(simd, self.pass.weights.block(self.pass.blocks.heads));
        let rows = vectors_mut(simd, &mut self.heads).chunks_exact_mut(width);
        for (out, &stretch) in rows.zip(&geometry.get(STRETCH)[edges]) {
            for v in 0..width {
                out[v] = heads[width + v].mul_add(stretch, heads[v]);
            }
        }
    }

    /// The first layer: one product an edge gives its derivative by its length, which each
    /// tangent then scales.
    #[inline(always)]
    fn through_lengths<S: Simd>(&mut self, simd: S, sums: Option<&mut [f32]>) {
        let (blocks, others) = (self.pass.blocks, self.edges.len());
        let (cols, width, group) =
            (blocks.width(), blocks.width() / lanes::<S>(), self.padded / lanes::<S>());
        let place = self.edges.start * cols..self.edges.end * cols;
        let [hidden, input_slopes] = &mut self.slopes;
        add::<S>(vectors_mut(simd, hidden), vectors(simd, input_slopes));
        multiply::<S>(vectors_mut(simd, hidden), vectors(simd, &self.saved.hidden_slope[place.clone()]));
        let matrix = self.pass.weights.matrix(blocks.hidden);
        let sloped = Write { factor: &self.saved.message_slope[place], ..Write::REPLACE };
        product(simd, Left::new(hidden, others, cols), matrix, &mut self.message, sloped);

        self.hidden[..others * cols].fill(0.0);
        for (k, e) in self.edges.clone().enumerate() {
            let message = row(vectors(simd, &self.message), k, width);
            let gate = dot(simd, message, row(vectors(simd, &self.heads), k, width));
            let gates = row_mut(vectors_mut(simd, &mut self.gates), k, group);
            for (out, length) in gates.iter_mut().zip(row(vectors(simd, &self.lengths[0]), k, group)) {
                *out = *length * gate;
            }
            if sums.is_some() {
                let out = row_mut(vectors_mut(simd, &mut self.hidden), k, width);
                Summand::<S>::new(simd, self.pass, self.saved, e).add(simd, out, message);
            }
        }
        if let Some(sums) = sums {
            let lengths = Left::strided(&self.lengths[0], others, self.count, self.padded).transposed();
            product(simd, lengths, Right::new(&self.hidden, cols), sums, Write::REPLACE);
        }
    }

    /// Writes to `message` the gradients of `heads · message` by the first edge layer's argument, one for each edge.
    #[inline(always)]
    fn pull_back<S: Simd>(&mut self, simd: S) {
        let (blocks, cols) = (self.pass.blocks, self.pass.blocks.width());
        let place = self.edges.start * cols..self.edges.end * cols;
        multiply::<S>(
            vectors_mut(simd, &mut self.heads),
            vectors(simd, &self.saved.message_slope[place.clone()]),
        );
        let (left, matrix) =
            (Left::new(&self.heads, self.edges.len(), cols), self.pass.weights.transposed(blocks.hidden));
        let sloped = Write { factor: &self.saved.hidden_slope[place], ..Write::REPLACE };
        product(simd, left, matrix, &mut self.message, sloped);
    }

    /// The later layers. One backward product an edge gives its gate's gradient, and each tangent of the gate
    /// is a dot product with that. Only the messages' sums, if wanted, take a product for each tangent.
    #[inline(always)]
    fn through_projections<S: Simd>(
        &mut self,
        simd: S,
        projections: &[S::f32s],
        mut sums: Option<&mut [f32]>,
    ) {
        let (blocks, count) = (self.pass.blocks, self.count);
        let (cols, width) = (blocks.width(), blocks.width() / lanes::<S>());
        self.pull_back(simd);
        for (k, e) in self.edges.clone().enumerate() {
            let (i, j) = self.ends(e);
            let edge = EdgeRows::<S> {
                own: row(projections, i, count * 2 * width),
                other: row(projections, j, count * 2 * width),
                lengths: [row(&self.lengths[0], k, self.padded), row(&self.lengths[1], k, self.padded)],
                per_length: [
                    row(vectors(simd, &self.slopes[0]), k, width),
                    row(vectors(simd, &self.slopes[1]), k, width),
                ],
                slope: row(vectors(simd, &self.saved.hidden_slope), e, width),
                gradient: row(vectors(simd, &self.message), k, width),
            };
            let hidden = &mut self.hidden[..count * cols];
            let partial = vectors_mut(simd, &mut self.gate_lanes);
            edge.spread(simd, sums.is_some().then_some(vectors_mut(simd, hidden)), &mut partial[..count]);
            let gates = row_mut(&mut self.gates, k, self.padded).as_chunks_mut().0;
            for (gates, partial) in gates.iter_mut().zip(partial.as_chunks().0) {
                *gates = lane_sums(simd, *partial);
            }

            let Some(sums) = &mut sums else { continue };
            let (left, matrix) = (Left::new(hidden, count, cols), self.pass.weights.matrix(blocks.hidden));
            let (summand, slope) =
                (Summand::<S>::new(simd, self.pass, self.saved, e), row(&self.saved.message_slope, e, cols));
            if blocks.attention() {
                let messages = &mut self.attended[..count * cols];
                product(simd, left, matrix, messages, Write { factor: slope, ..Write::REPLACE });
                let messages = vectors(simd, messages).chunks_exact(width);
                for (sum, message) in vectors_mut(simd, sums).chunks_exact_mut(width).zip(messages) {
                    summand.add(simd, sum, message);
                }
            } else {
                // This edge's row of `heads` is spent.
                let factor = row_mut(&mut self.heads, k, cols);
                for (factor, slope) in vectors_mut(simd, factor).iter_mut().zip(vectors(simd, slope)) {
                    *factor = *slope * summand.share;
                }
                product(simd, left, matrix, sums, Write { factor, ..Write::ADD });
            }
        }
    }

    /// Adds the tangents of `Σ_j pull·(p_i − p_j)` to `out`, which is dim × count.
    #[inline(always)]
    fn add_update<S: Simd>(&self, simd: S, out: &mut [f32]) {
        let (geometry, group) = (&self.saved.geometry, self.padded / lanes::<S>());
        let own = |values| row(values, self.edges.start / self.edges.len(), self.edges.len());
        let [x, y, z] = geometry.difference(Positions::Moved);
        let (x, y, z, pulls) = (own(x), own(y), own(z), own(geometry.get(Pull)));
        let (per_gate, per_length) = (own(geometry.get(PullPerGate)), own(geometry.get(PullPerLength)));
        let (gates, lengths) = (vectors(simd, &self.gates), vectors(simd, &self.lengths[0]));
        let positions = vectors(simd, &self.positions[0]).chunks_exact(3 * self.pass.graph.space.atoms);
        let i = self.ends(self.edges.start).0;
        for (v, positions) in positions.enumerate() {
            let mut sums = [splat(simd, 0.0); 3];
            for k in 0..pulls.len() {
                let pull = gates[k * group + v].mul_add(per_gate[k], lengths[k * group + v] * per_length[k]);
                let moved = separation::<S>(positions, i, k + usize::from(k >= i));
                for (axis, difference) in [x[k], y[k], z[k]].into_iter().enumerate() {
                    sums[axis] += pull.mul_add(difference, moved[axis] * pulls[k]);
                }
            }
            for (out, sum) in out.chunks_exact_mut(self.count).zip(sums) {
                out[v * lanes::<S>()..].iter_mut().zip(sum.as_slice()).for_each(|(out, x)| *out += x);
            }
        }
    }
}
