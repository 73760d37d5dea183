//! The edge pass's gradients, from the activations that it kept.

use super::geometry::{Geometry, Positions, Quantity::*, STRETCH};
use super::{CHUNK_EDGES, Saved};
use crate::backend::cpu::dense::fold_rows;
use crate::backend::cpu::product::{Left, Write, product};
use crate::backend::cpu::vector::{add_scaled, dot, lanes, multiply, row, row_mut, vectors, vectors_mut};
use crate::backend::cpu::{Buffer, Cpu, copy, zeros};
use crate::backend::{EdgeGradients, EdgePass, EdgeUpstream, FEATURES, Tensor};
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

#[simd]
pub fn backward<S: Simd>(
    simd: S,
    pass: &EdgePass<Cpu>,
    saved: &Saved,
    upstream: EdgeUpstream<Cpu>,
    mut parameters: Option<&mut Tensor<Cpu>>,
) -> EdgeGradients<Cpu> {
    let (blocks, weights, dim) = (pass.blocks, pass.weights, pass.graph.space.dim);
    let (cols, width) = (blocks.width(), blocks.width() / lanes::<S>());
    let geometry = &saved.geometry;
    let (edges, count) = (geometry.edges(), geometry.edges().len());
    let heads = vectors(simd, weights.block(blocks.heads));
    let (plain_head, stretch_head) = (row(heads, 0, width), row(heads, 1, width));
    let (stretch, attention) = (geometry.get(STRETCH), geometry.get(Attention));
    let (per_gate, per_length) = (geometry.get(PullPerGate), geometry.get(PullPerLength));
    let differences = geometry.difference(Positions::Moved);
    let at_sums = upstream.messages.map(|tensor| vectors(simd, &tensor.buffer));
    let at_update: &[f32] = &upstream.update.buffer;
    let message_scale = pass.graph.message_scale();

    let mut at_projections = zeros(pass.projections.rows, 2 * cols);
    let (mut at_message, mut at_hidden) =
        (Buffer::dirty(CHUNK_EDGES * cols), Buffer::dirty(CHUNK_EDGES * cols));
    let mut at_heads = [[0.0; 3]; CHUNK_EDGES];
    let mut at_lengths = [Buffer::zeros(count), Buffer::zeros(count)];
    let wanted = [
        (Positions::Moved, pass.update.is_some() || upstream.wants_frames),
        (Positions::Input, upstream.wants_frames),
    ];

    for first in (0..count).step_by(CHUNK_EDGES) {
        let chunk = first..count.min(first + CHUNK_EDGES);
        let place = first * cols..chunk.end * cols;
        let (at_message, at_hidden) = (&mut at_message[..place.len()], &mut at_hidden[..place.len()]);

        for (e, out) in chunk.clone().zip(vectors_mut(simd, at_message).chunks_exact_mut(width)) {
            let atom = edges[e].i as usize;
            let at_pull: f32 = row(at_update, atom, dim).iter().zip(differences).map(|(g, d)| g * d[e]).sum();
            at_lengths[Positions::Moved as usize][e] = at_pull * per_length[e];
            let at_gate = at_pull * per_gate[e];
            at_heads[e - first] = [at_gate, at_gate * stretch[e], 0.0];
            for v in 0..width {
                out[v] = stretch_head[v].mul_add(stretch[e], plain_head[v]) * at_gate;
            }
            if let Some(at_sums) = at_sums {
                let (at_sum, share) = (row(at_sums, atom, width), attention[e] * message_scale);
                add_scaled::<S>(out, share, at_sum);
                if blocks.attention() {
                    let message = row(vectors(simd, &saved.message), e, width);
                    at_heads[e - first][2] = dot(simd, at_sum, message) * share * (1.0 - attention[e]);
                    add_scaled::<S>(out, at_heads[e - first][2], row(heads, 2, width));
                }
            }
        }
        multiply::<S>(vectors_mut(simd, at_message), vectors(simd, &saved.message_slope[place.clone()]));
        let left = Left::new(at_message, chunk.len(), cols);
        let sloped = Write { factor: &saved.hidden_slope[place.clone()], ..Write::REPLACE };
        product(simd, left, weights.transposed(blocks.hidden), cols, at_hidden, sloped);
        let hidden_rows = vectors(simd, at_hidden).chunks_exact(width);

        let out = vectors_mut(simd, &mut at_projections.buffer);
        for (edge, gradient) in edges[chunk.clone()].iter().zip(hidden_rows.clone()) {
            add_scaled::<S>(row_mut(out, 2 * edge.i as usize, width), 1.0, gradient);
            add_scaled::<S>(row_mut(out, 2 * edge.j as usize + 1, width), 1.0, gradient);
        }

        if let Some(parameters) = &mut parameters {
            let out: &mut [f32] = &mut parameters.buffer;
            let left = Left::strided(at_heads.as_flattened(), chunk.len(), blocks.heads.rows, 3).transposed();
            product(
                simd,
                left,
                &saved.message[place.clone()],
                cols,
                &mut out[blocks.heads.range()],
                Write::ADD,
            );
            fold_rows(simd, &mut out[blocks.bias.range()], at_message, cols);
            let left = Left::new(&saved.hidden[place], chunk.len(), cols).transposed();
            product(simd, left, at_message, cols, &mut out[blocks.hidden.range()], Write::ADD);
            let left =
                geometry.matrix(Feature(Positions::Moved, 0), 2 * FEATURES, chunk.clone()).transposed();
            product(simd, left, at_hidden, cols, &mut out[blocks.features.range()], Write::ADD);
            let classes = vectors_mut(simd, &mut out[blocks.classes.range()]);
            for (edge, gradient) in edges[chunk.clone()].iter().zip(hidden_rows.clone()) {
                add_scaled::<S>(row_mut(classes, edge.class as usize, width), 1.0, gradient);
            }
        }

        for (of, _) in wanted.into_iter().filter(|(_, wanted)| *wanted) {
            // The message's gradient is spent, so its buffer takes the hidden layer's slopes by r.
            let slopes = &mut *at_message;
            super::length_slopes(simd, pass, geometry, of, chunk.clone(), slopes);
            let rows = hidden_rows.clone().zip(vectors(simd, slopes).chunks_exact(width));
            for (at_length, (gradient, slope)) in at_lengths[of as usize][chunk.clone()].iter_mut().zip(rows)
            {
                *at_length += dot(simd, gradient, slope);
            }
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
