//! The edge pass's directional derivatives, one atom's edges at a time.
//!
//! Lengths and gates have a tangent in each lane. Messages have a row for each tangent.

use super::geometry::{Positions, Quantity::*, STRETCH};
use super::{Saved, length_slopes};
use crate::backend::cpu::product::{Left, Write, product};
use crate::backend::cpu::vector::{
    add_scaled, dot, lanes, multiply, row, row_mut, splat, vectors, vectors_mut,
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
        positions: BOTH.map(|_| Buffer::zeros(space.coordinates() * padded)),
        lengths: BOTH.map(|_| Buffer::dirty(others * padded)),
        slopes: BOTH.map(|_| Buffer::dirty(others * cols)),
        heads: Buffer::dirty(others * cols),
        gates: Buffer::zeros(others * padded),
        hidden: Buffer::dirty(count.max(others) * cols),
        message: Buffer::dirty(count.max(others) * cols),
    };

    for sample in 0..pass.frames.rows {
        atom.load_sample(sample, &given);
        let projections = match given.projections {
            Some(tensor) => row(&tensor.buffer, sample, space.atoms * count * 2 * cols),
            None => &no_projections,
        };
        for index in sample * space.atoms..(sample + 1) * space.atoms {
            atom.prepare(simd, index * others..(index + 1) * others);
            let sums = sums.as_mut().map(|sums| row_mut(&mut sums.buffer, index, count * cols));
            match sums {
                sums if lengths_alone => atom.through_lengths(simd, sums),
                Some(sums) => atom.through_messages(simd, vectors(simd, projections), sums),
                None => atom.gates_alone(simd, vectors(simd, projections)),
            }
            atom.add_update(simd, row_mut(&mut update.buffer, index, space.dim * count));
        }
    }
    EdgeOutput { update, messages: sums }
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
    /// The sample's tangents: coordinates × padded.
    positions: [Buffer; 2],
    /// Tangents of the lengths: edges × padded.
    lengths: [Buffer; 2],
    /// Derivatives of the hidden layer's argument by the lengths: edges × width.
    slopes: [Buffer; 2],
    /// `heads[0] + u·heads[1]`: edges × width.
    heads: Buffer,
    /// Tangents of the gates' arguments through the messages: edges × padded.
    gates: Buffer,
    /// Both sides of a product with the hidden matrix.
    hidden: Buffer,
    message: Buffer,
}

impl Atom<'_> {
    /// The numbers of edge `e`'s atoms within the sample.
    #[inline(always)]
    fn ends(&self, e: usize) -> (usize, usize) {
        let edge = self.saved.geometry.edges()[e];
        (edge.i as usize - self.first_atom, edge.j as usize - self.first_atom)
    }

    #[inline(always)]
    fn load_sample(&mut self, sample: usize, given: &EdgeTangents<Cpu>) {
        self.first_atom = sample * self.pass.graph.space.atoms;
        let [moved, input] = &mut self.positions;
        let frames = given.frames.broadcast_row(sample).chunks_exact(self.count);
        for (input, frame) in input.chunks_exact_mut(self.padded).zip(frames) {
            input[..self.count].copy_from_slice(frame);
        }
        moved.copy_from_slice(input);
        if let Some(update) = given.update {
            let reach = self.pass.clock.broadcast_row(sample)[2];
            let updates = update.broadcast_row(sample).chunks_exact(self.count);
            for (moved, update) in moved.chunks_exact_mut(self.padded).zip(updates) {
                moved.iter_mut().zip(update).for_each(|(p, f)| *p += reach * f);
            }
        }
    }

    /// Fills `lengths`, `slopes` and `heads`.
    #[inline(always)]
    fn prepare<S: Simd>(&mut self, simd: S, edges: Range<usize>) {
        self.edges = edges.clone();
        let (geometry, dim) = (&self.saved.geometry, self.pass.graph.space.dim);
        let (group, width) = (self.padded / lanes::<S>(), self.pass.blocks.width() / lanes::<S>());
        for of in BOTH {
            length_slopes(simd, self.pass, geometry, of, edges.clone(), &mut self.slopes[of as usize]);
            let (differences, inverse_lengths) = (geometry.difference(of), geometry.get(InverseLength(of)));
            for (k, e) in edges.clone().enumerate() {
                let (i, j) = self.ends(e);
                let positions = vectors(simd, &self.positions[of as usize]);
                let (own, other) = (row(positions, i, dim * group), row(positions, j, dim * group));
                for (v, out) in row_mut(vectors_mut(simd, &mut self.lengths[of as usize]), k, group)
                    .iter_mut()
                    .enumerate()
                {
                    let mut sum = splat(simd, 0.0);
                    for (axis, difference) in differences[..dim].iter().enumerate() {
                        sum = (own[axis * group + v] - other[axis * group + v]).mul_add(difference[e], sum);
                    }
                    *out = sum * inverse_lengths[e];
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
        add_scaled::<S>(vectors_mut(simd, hidden), 1.0, vectors(simd, input_slopes));
        multiply::<S>(vectors_mut(simd, hidden), vectors(simd, &self.saved.hidden_slope[place.clone()]));
        let matrix = self.pass.weights.block(blocks.hidden);
        product(simd, Left::new(hidden, others, cols), matrix, cols, &mut self.message, Write::Replace);
        multiply::<S>(vectors_mut(simd, &mut self.message), vectors(simd, &self.saved.message_slope[place]));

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
            product(simd, lengths, &self.hidden, cols, sums, Write::Replace);
        }
    }

    /// The general case: a product for each edge and tangent.
    #[inline(always)]
    fn through_messages<S: Simd>(&mut self, simd: S, projections: &[S::f32s], sums: &mut [f32]) {
        let (blocks, count) = (self.pass.blocks, self.count);
        let (cols, width) = (blocks.width(), blocks.width() / lanes::<S>());
        for (k, e) in self.edges.clone().enumerate() {
            let (i, j) = self.ends(e);
            let own = row(projections, i, count * 2 * width).chunks_exact(2 * width);
            let other = row(projections, j, count * 2 * width).chunks_exact(2 * width);
            let (per_moved, per_input) = (
                row(vectors(simd, &self.slopes[0]), k, width),
                row(vectors(simd, &self.slopes[1]), k, width),
            );
            let lengths =
                row(&self.lengths[0], k, self.padded).iter().zip(row(&self.lengths[1], k, self.padded));
            let slope = row(vectors(simd, &self.saved.hidden_slope), e, width);
            let rows = vectors_mut(simd, &mut self.hidden).chunks_exact_mut(width);
            for ((out, (own, other)), (&moved, &input)) in rows.zip(own.zip(other)).zip(lengths) {
                let (own, other) = (&own[..width], &other[width..][..width]);
                for v in 0..width {
                    out[v] = per_moved[v].mul_add(moved, per_input[v].mul_add(input, own[v] + other[v]))
                        * slope[v];
                }
            }
            let matrix = self.pass.weights.block(blocks.hidden);
            product(
                simd,
                Left::new(&self.hidden, count, cols),
                matrix,
                cols,
                &mut self.message,
                Write::Replace,
            );

            let slope = row(vectors(simd, &self.saved.message_slope), e, width);
            let head = row(vectors(simd, &self.heads), k, width);
            let summand = Summand::<S>::new(simd, self.pass, self.saved, e);
            let rows = vectors_mut(simd, &mut self.message).chunks_exact_mut(width);
            let outputs =
                vectors_mut(simd, sums).chunks_exact_mut(width).zip(row_mut(&mut self.gates, k, self.padded));
            for (message, (sum, gate)) in rows.zip(outputs) {
                let mut total = splat(simd, 0.0);
                for v in 0..width {
                    message[v] *= slope[v];
                    total = message[v].mul_add(head[v], total);
                    sum[v] = message[v].mul_add(summand.share, sum[v]);
                }
                *gate = total.reduce_sum();
                summand.add_attention(simd, sum, message);
            }
        }
    }

    /// The last layer: one backward product an edge gives its gate's gradient, and each tangent
    /// is a dot product with that.
    #[inline(always)]
    fn gates_alone<S: Simd>(&mut self, simd: S, projections: &[S::f32s]) {
        let (blocks, count) = (self.pass.blocks, self.count);
        let (cols, width, group) =
            (blocks.width(), blocks.width() / lanes::<S>(), self.padded / lanes::<S>());
        let place = self.edges.start * cols..self.edges.end * cols;
        multiply::<S>(
            vectors_mut(simd, &mut self.heads),
            vectors(simd, &self.saved.message_slope[place.clone()]),
        );
        let left = Left::new(&self.heads, self.edges.len(), cols);
        product(
            simd,
            left,
            self.pass.weights.transposed(blocks.hidden),
            cols,
            &mut self.hidden,
            Write::Replace,
        );
        multiply::<S>(vectors_mut(simd, &mut self.hidden), vectors(simd, &self.saved.hidden_slope[place]));

        for (k, e) in self.edges.clone().enumerate() {
            let (i, j) = self.ends(e);
            let gradient = row(vectors(simd, &self.hidden), k, width);
            let own = row(projections, i, count * 2 * width).chunks_exact(2 * width);
            let other = row(projections, j, count * 2 * width).chunks_exact(2 * width);
            let gates = row_mut(&mut self.gates, k, self.padded);
            for (gate, (own, other)) in gates.iter_mut().zip(own.zip(other)) {
                let (own, other) = (&own[..width], &other[width..][..width]);
                let mut total = splat(simd, 0.0);
                for v in 0..width {
                    total = (own[v] + other[v]).mul_add(gradient[v], total);
                }
                *gate = total.reduce_sum();
            }
            for (slopes, lengths) in self.slopes.iter().zip(&self.lengths) {
                let per_length = dot(simd, gradient, row(vectors(simd, slopes), k, width));
                add_scaled::<S>(vectors_mut(simd, gates), per_length, row(vectors(simd, lengths), k, group));
            }
        }
    }

    /// Adds the tangents of `Σ_j pull·(p_i − p_j)` to `out`, which is dim × count.
    #[inline(always)]
    fn add_update<S: Simd>(&self, simd: S, out: &mut [f32]) {
        let (geometry, dim, group) =
            (&self.saved.geometry, self.pass.graph.space.dim, self.padded / lanes::<S>());
        let (pulls, per_gate, per_length) =
            (geometry.get(Pull), geometry.get(PullPerGate), geometry.get(PullPerLength));
        let (positions, differences) =
            (vectors(simd, &self.positions[0]), geometry.difference(Positions::Moved));
        let (gates, lengths) = (vectors(simd, &self.gates), vectors(simd, &self.lengths[0]));
        for v in 0..group {
            let mut sums = [splat(simd, 0.0); 3];
            for (k, e) in self.edges.clone().enumerate() {
                let (i, j) = self.ends(e);
                let pull = gates[k * group + v].mul_add(per_gate[e], lengths[k * group + v] * per_length[e]);
                for (axis, sum) in sums.iter_mut().enumerate().take(dim) {
                    let difference =
                        positions[(i * dim + axis) * group + v] - positions[(j * dim + axis) * group + v];
                    *sum = pull.mul_add(differences[axis][e], difference.mul_add(pulls[e], *sum));
                }
            }
            for (out, sum) in out.chunks_exact_mut(self.count).zip(sums) {
                out[v * lanes::<S>()..].iter_mut().zip(sum.as_slice()).for_each(|(out, x)| *out += x);
            }
        }
    }
}

/// How a tangent of one edge's message enters the tangent of its atom's sum.
struct Summand<'a, S: Simd> {
    share: f32,
    /// The factor on the tangent of the attention's argument.
    attention_slope: f32,
    /// The attention's head and the message.
    attention: Option<[&'a [S::f32s]; 2]>,
}

impl<'a, S: Simd> Summand<'a, S> {
    #[inline(always)]
    fn new(simd: S, pass: &'a EdgePass<Cpu>, saved: &'a Saved, e: usize) -> Self {
        let width = pass.blocks.width() / lanes::<S>();
        let weight = saved.geometry.get(Attention)[e];
        let share = weight * pass.graph.message_scale();
        let attention = pass.blocks.attention().then(|| {
            let heads = vectors(simd, pass.weights.block(pass.blocks.heads));
            [row(heads, 2, width), row(vectors(simd, &saved.message), e, width)]
        });
        Self { share, attention_slope: share * (1.0 - weight), attention }
    }

    #[inline(always)]
    fn add(&self, simd: S, sum: &mut [S::f32s], tangent: &[S::f32s]) {
        add_scaled::<S>(sum, self.share, tangent);
        self.add_attention(simd, sum, tangent);
    }

    #[inline(always)]
    fn add_attention(&self, simd: S, sum: &mut [S::f32s], tangent: &[S::f32s]) {
        if let Some([head, message]) = self.attention {
            add_scaled::<S>(sum, self.attention_slope * dot(simd, tangent, head), message);
        }
    }
}
