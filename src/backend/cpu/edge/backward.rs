//! The edge pass's gradients, from the activations that it kept.

use super::geometry::{Geometry, Positions, Quantity::*, STRETCH};
use super::{Edge, Saved};
use crate::backend::cpu::dense::fold_rows;
use crate::backend::cpu::product::{Left, Right, Write, add_gradient, product};
use crate::backend::cpu::vector::{
    add, add_scaled, dot, in_strips, lanes, multiply, row, row_dots, splat, strip, strip_mut, vectors,
    vectors_mut,
};
use crate::backend::cpu::{Buffer, Cpu, copy, zeros};
use crate::backend::{EdgeGradients, EdgePass, EdgeUpstream, FEATURES, Tensor};
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use std::ops::Range;

/// At least so many edges go through the layers together. Each chunk rewrites the weights' gradients.
const CHUNK_EDGES: usize = 72;

#[simd]
pub fn backward<S: Simd>(
    simd: S,
    pass: &EdgePass<Cpu>,
    saved: &Saved,
    upstream: EdgeUpstream<Cpu>,
    mut parameters: Option<&mut Tensor<Cpu>>,
) -> EdgeGradients<Cpu> {
    let (blocks, weights, dim) = (pass.blocks, pass.weights, pass.graph.space.dim);
    let (cols, chunk_edges, geometry) =
        (blocks.width(), pass.graph.chunk_edges(CHUNK_EDGES.max(blocks.width())), &saved.geometry);
    let (edges, count) = (geometry.edges(), geometry.edges().len());
    let at_update: &[f32] = &upstream.update.buffer;

    let mut at_projections = zeros(pass.projections.rows, 2 * cols);
    let (mut at_message, mut at_hidden) =
        (Buffer::dirty(chunk_edges * cols), Buffer::dirty(chunk_edges * cols));
    let mut through_hidden = Buffer::dirty(chunk_edges);
    let mut at_lengths = [Buffer::dirty(count), Buffer::zeros(count)];
    let at_heads = head_gradients(simd, pass, saved, &upstream, &mut at_lengths[Positions::Moved as usize]);
    let wanted = [
        (Positions::Moved, pass.update.is_some() || upstream.wants_frames),
        (Positions::Input, upstream.wants_frames),
    ];

    for first in (0..count).step_by(chunk_edges) {
        let chunk = first..count.min(first + chunk_edges);
        let place = first * cols..chunk.end * cols;
        let (at_message, at_hidden) = (&mut at_message[..place.len()], &mut at_hidden[..place.len()]);
        let at_heads = &at_heads[3 * first..3 * chunk.end];

        message_gradients(simd, pass, saved, upstream.messages, chunk.clone(), at_heads, at_message);
        let left = Left::new(at_message, chunk.len(), cols);
        let sloped = Write { factor: &saved.hidden_slope[place.clone()], ..Write::REPLACE };
        product(simd, left, weights.transposed(blocks.hidden), at_hidden, sloped);
        let at_classes = parameters.as_mut().map(|out| &mut out.buffer[blocks.classes.range()]);
        scatter_hidden(simd, pass, &edges[chunk.clone()], at_hidden, &mut at_projections.buffer, at_classes);

        if let Some(parameters) = &mut parameters {
            let out: &mut [f32] = &mut parameters.buffer;
            let left = Left::strided(at_heads, chunk.len(), blocks.heads.rows, 3).transposed();
            product(
                simd,
                left,
                Right::new(&saved.message[place.clone()], cols),
                &mut out[blocks.heads.range()],
                Write::ADD,
            );
            fold_rows(simd, &mut out[blocks.bias.range()], at_message, cols);
            add_gradient(simd, &saved.hidden[place], at_message, cols, &mut out[blocks.hidden.range()]);
            let left =
                geometry.matrix(Feature(Positions::Moved, 0), 2 * FEATURES, chunk.clone()).transposed();
            product(simd, left, Right::new(at_hidden, cols), &mut out[blocks.features.range()], Write::ADD);
        }

        for (of, _) in wanted.into_iter().filter(|(_, wanted)| *wanted) {
            // The message's gradient is spent, so its buffer takes the hidden layer's slopes by r.
            let (slopes, found) = (&mut *at_message, &mut through_hidden[..chunk.len()]);
            super::length_slopes(simd, pass, geometry, of, chunk.clone(), slopes);
            row_dots(simd, at_hidden, slopes, found);
            at_lengths[of as usize][chunk.clone()].iter_mut().zip(found).for_each(|(sum, x)| *sum += *x);
        }
    }

    let mut at_positions = zeros(pass.frames.rows, pass.frames.cols);
    if wanted[0].1 {
        scatter(geometry, Positions::Moved, &at_lengths[0], Some(at_update), dim, &mut at_positions.buffer);
    }
    let update = pass.update.map(|_| {
        let mut update = copy(upstream.update);
        for (sample, update) in update.buffer.chunks_exact_mut(pass.frames.cols).enumerate() {
            let reach = pass.clock.broadcast_row(sample)[2];
            update.iter_mut().zip(at_positions.broadcast_row(sample)).for_each(|(f, p)| *f += reach * p);
        }
        update
    });
    let frames = upstream.wants_frames.then(|| {
        scatter(geometry, Positions::Input, &at_lengths[1], None, dim, &mut at_positions.buffer);
        at_positions
    });
    EdgeGradients { frames, update, projections: at_projections }
}

/// Returns the gradients of each edge's three heads, and writes that of its moved length at a fixed message.
#[inline(always)]
fn head_gradients<S: Simd>(
    simd: S,
    pass: &EdgePass<Cpu>,
    saved: &Saved,
    upstream: &EdgeUpstream<Cpu>,
    at_lengths: &mut [f32],
) -> Buffer {
    let (geometry, others, count) = (&saved.geometry, pass.graph.others(), at_lengths.len());
    let [x, y, z] = geometry.difference(Positions::Moved);
    let (per_gate, per_length) = (geometry.get(PullPerGate), geometry.get(PullPerLength));
    let mut gradients = Buffer::dirty(3 * count);
    let at_heads = gradients.as_chunks_mut::<3>().0;
    for (atom, at_update) in upstream.update.buffer.chunks_exact(pass.graph.space.dim).enumerate() {
        let at = [at_update[0], at_update[1], at_update.get(2).copied().unwrap_or(0.0)];
        for e in atom * others..(atom + 1) * others {
            at_lengths[e] = at[0] * x[e] + at[1] * y[e] + at[2] * z[e];
        }
    }
    let factors = per_gate.iter().zip(per_length).zip(geometry.get(STRETCH));
    for ((at_heads, at_pull), ((per_gate, per_length), stretch)) in
        at_heads.iter_mut().zip(at_lengths).zip(factors)
    {
        *at_heads = [*at_pull * per_gate, *at_pull * per_gate * stretch, 0.0];
        *at_pull *= per_length;
    }
    if let Some(at_sums) = upstream.messages.filter(|_| pass.blocks.attention()) {
        let (width, scale) = (pass.blocks.width() / lanes::<S>(), pass.graph.message_scale());
        for (e, (at_heads, attention)) in at_heads.iter_mut().zip(geometry.get(Attention)).enumerate() {
            let at_sum = row(vectors(simd, &at_sums.buffer), e / others, width);
            let at_share = dot(simd, at_sum, row(vectors(simd, &saved.message), e, width));
            at_heads[2] = at_share * scale * attention * (1.0 - attention);
        }
    }
    gradients
}

/// Writes the gradients of the second edge layer's argument, for whole atoms' edges.
#[simd]
fn message_gradients<S: Simd>(
    simd: S,
    pass: &EdgePass<Cpu>,
    saved: &Saved,
    at_sums: Option<&Tensor<Cpu>>,
    edges: Range<usize>,
    at_heads: &[f32],
    out: &mut [f32],
) {
    let (width, others) = (pass.blocks.width() / lanes::<S>(), pass.graph.others());
    let (heads, scale) = (vectors(simd, pass.weights.block(pass.blocks.heads)), pass.graph.message_scale());
    let attention =
        at_sums.filter(|_| pass.blocks.attention()).map(|_| &saved.geometry.get(Attention)[edges.clone()]);
    let slopes = &vectors(simd, &saved.message_slope)[edges.start * width..];
    in_strips!(width, |V, column| {
        let (plain, stretched) = (strip::<_, V>(heads, column), strip::<_, V>(heads, width + column));
        let mut rows =
            vectors_mut(simd, out).chunks_exact_mut(width).zip(slopes.chunks_exact(width)).enumerate();
        for (atom, at_heads) in (edges.start / others..).zip(at_heads.as_chunks::<3>().0.chunks_exact(others))
        {
            let mut at_sum = [splat(simd, 0.0); V];
            if let Some(at_sums) = at_sums {
                at_sum = strip(vectors(simd, &at_sums.buffer), atom * width + column);
                at_sum.iter_mut().for_each(|x| *x *= scale);
            }
            for (at_heads, (e, (out, slope))) in at_heads.iter().zip(&mut rows) {
                let (mut total, slope) = (at_sum, strip::<_, V>(slope, column));
                if let Some(attention) = attention {
                    total.iter_mut().for_each(|x| *x *= attention[e]);
                    add_scaled::<S>(&mut total, at_heads[2], &strip::<_, V>(heads, 2 * width + column));
                }
                add_scaled::<S>(&mut total, at_heads[0], &plain);
                add_scaled::<S>(&mut total, at_heads[1], &stretched);
                multiply::<S>(&mut total, &slope);
                *strip_mut(out, column) = total;
            }
        }
    });
}

/// Adds the gradients of the first edge layer's argument to those of its three terms, for whole atoms' edges.
#[simd]
fn scatter_hidden<S: Simd>(
    simd: S,
    pass: &EdgePass<Cpu>,
    edges: &[Edge],
    at_hidden: &[f32],
    at_projections: &mut [f32],
    at_classes: Option<&mut [f32]>,
) {
    let (width, out) = (pass.blocks.width() / lanes::<S>(), vectors_mut(simd, at_projections));
    let mut at_classes = at_classes.map(|values| vectors_mut(simd, values));
    in_strips!(width, |V, column| {
        let mut rows = vectors(simd, at_hidden).chunks_exact(width);
        for edges in edges.chunks_exact(pass.graph.others()) {
            let mut own = [splat(simd, 0.0); V];
            for (edge, gradient) in edges.iter().zip(&mut rows) {
                let gradient = strip::<_, V>(gradient, column);
                add::<S>(&mut own, &gradient);
                add::<S>(strip_mut::<_, V>(out, (2 * edge.j as usize + 1) * width + column), &gradient);
                if let Some(out) = &mut at_classes {
                    add::<S>(strip_mut::<_, V>(out, edge.class as usize * width + column), &gradient);
                }
            }
            *strip_mut(out, 2 * edges[0].i as usize * width + column) = own;
        }
    });
}

/// Adds to both atoms of each edge the gradient through its length and, given the update's
/// gradient, through the difference that the pull multiplies.
fn scatter(
    geometry: &Geometry,
    of: Positions,
    at_lengths: &[f32],
    at_update: Option<&[f32]>,
    dim: usize,
    out: &mut [f32],
) {
    let (inverse_lengths, pulls) = (geometry.get(InverseLength(of)), geometry.get(Pull));
    let differences = geometry.difference(of);
    for (e, edge) in geometry.edges().iter().enumerate() {
        let (i, j) = (edge.i as usize * dim, edge.j as usize * dim);
        let along = at_lengths[e] * inverse_lengths[e];
        for (axis, difference) in differences[..dim].iter().enumerate() {
            let gradient = along * difference[e] + at_update.map_or(0.0, |at| pulls[e] * at[i + axis]);
            out[i + axis] += gradient;
            out[j + axis] -= gradient;
        }
    }
}
