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
        message: Buffer::dirty(others * cols),
        gate_lanes: Buffer::dirty(count * lanes::<S>()),
        attended: Buffer::dirty(if pass.blocks.attention() { count * cols } else { 0 }),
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
            match lengths_alone {
                true => atom.through_lengths(simd, sums),
                false => atom.through_projections(simd, vectors(simd, projections), sums),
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
        let sloped = Write { factor: &self.saved.message_slope[place], ..Write::REPLACE };
        product(simd, Left::new(hidden, others, cols), matrix, cols, &mut self.message, sloped);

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
            product(simd, lengths, &self.hidden, cols, sums, Write::REPLACE);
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
        product(simd, left, matrix, cols, &mut self.message, sloped);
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
            let gates = &mut vectors_mut(simd, &mut self.gate_lanes)[..count];
            edge.spread(simd, sums.is_some().then_some(vectors_mut(simd, hidden)), gates);
            for (gate, lanes) in row_mut(&mut self.gates, k, self.padded).iter_mut().zip(gates) {
                *gate = lanes.reduce_sum();
            }

            let Some(sums) = &mut sums else { continue };
            let (left, matrix) = (Left::new(hidden, count, cols), self.pass.weights.block(blocks.hidden));
            let (summand, slope) =
                (Summand::<S>::new(simd, self.pass, self.saved, e), row(&self.saved.message_slope, e, cols));
            if blocks.attention() {
                let messages = &mut self.attended[..count * cols];
                product(simd, left, matrix, cols, messages, Write { factor: slope, ..Write::REPLACE });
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
                product(simd, left, matrix, cols, sums, Write { factor, ..Write::ADD });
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

/// What the tangents of one edge's hidden layer are made from.
struct EdgeRows<'a, S: Simd> {
    /// The tangents of both atoms' projections: tangents × 2·width.
    own: &'a [S::f32s],
    other: &'a [S::f32s],
    lengths: [&'a [f32]; 2],
    /// These have `width` vectors.
    per_length: [&'a [S::f32s]; 2],
    slope: &'a [S::f32s],
    gradient: &'a [S::f32s],
}

impl<S: Simd> EdgeRows<'_, S> {
    /// Writes the tangents of the hidden layer, and those of the gate as partial sums. It goes through the
    /// width in strips, so that all that the tangents share stays in registers.
    #[inline(always)]
    fn spread(&self, simd: S, mut hidden: Option<&mut [S::f32s]>, gates: &mut [S::f32s]) {
        gates.fill(splat(simd, 0.0));
        let width = self.slope.len();
        for column in (0..width - 1).step_by(2) {
            self.strip::<2>(column, hidden.as_deref_mut(), gates);
        }
        if width % 2 == 1 {
            self.strip::<1>(width - 1, hidden, gates);
        }
    }

    #[inline(always)]
    fn strip<const V: usize>(&self, column: usize, hidden: Option<&mut [S::f32s]>, gates: &mut [S::f32s]) {
        let (width, count) = (self.slope.len(), gates.len());
        let part =
            |values: &[S::f32s]| -> [S::f32s; V] { *values[column..].first_chunk().expect("a whole strip") };
        let (per_moved, per_input) = (part(self.per_length[0]), part(self.per_length[1]));
        let (slope, gradient) = (part(self.slope), part(self.gradient));
        assert!(self.own.len().min(self.other.len()) >= count * 2 * width);
        assert!(hidden.as_ref().is_none_or(|hidden| hidden.len() >= count * width));
        let (own, other) = (self.own[column..].as_ptr(), self.other[width + column..].as_ptr());
        let out = hidden.map(|hidden| hidden[column..].as_mut_ptr());
        let lengths = self.lengths[0].iter().zip(self.lengths[1]);
        for (t, (gate, (&moved, &input))) in gates.iter_mut().zip(lengths).enumerate() {
            let mut total = *gate;
            for v in 0..V {
                // SAFETY: the strip lies within the width, and the assertions cover all `count` rows.
                unsafe {
                    let projected = *own.add(t * 2 * width + v) + *other.add(t * 2 * width + v);
                    let argument = per_moved[v].mul_add(moved, per_input[v].mul_add(input, projected));
                    total = argument.mul_add(gradient[v], total);
                    if let Some(out) = out {
                        *out.add(t * width + v) = argument * slope[v];
                    }
                }
            }
            *gate = total;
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
        if let Some([head, message]) = self.attention {
            add_scaled::<S>(sum, self.attention_slope * dot(simd, tangent, head), message);
        }
    }
}
