//! The edge pass itself.

use super::geometry::{Geometry, Positions, Quantity::*, STRETCH};
use super::{CHUNK_EDGES, Saved};
use crate::backend::cpu::product::{Left, Write, product};
use crate::backend::cpu::vector::{add_scaled, dot, lanes, row, row_mut, silu, splat, vectors, vectors_mut};
use crate::backend::cpu::{Buffer, Cpu, copy, zeros};
use crate::backend::{EdgeOutput, EdgePass, FEATURES};
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

#[simd]
pub fn forward<S: Simd>(simd: S, pass: &EdgePass<Cpu>, keep: bool) -> (EdgeOutput<Cpu>, Saved) {
    let (blocks, weights, space) = (pass.blocks, pass.weights, pass.graph.space);
    let (cols, width) = (blocks.width(), blocks.width() / lanes::<S>());
    let mut geometry = Geometry::new(simd, pass, keep);
    let count = geometry.edges().len();
    let (stored, with_slope) = if keep { (count, count) } else { (CHUNK_EDGES, 0) };
    let (mut hidden, mut message) = (Buffer::dirty(stored * cols), Buffer::dirty(stored * cols));
    let (mut hidden_slope, mut message_slope) =
        (Buffer::dirty(with_slope * cols), Buffer::dirty(with_slope * cols));
    let mut sums = pass.messages.then(|| zeros(pass.projections.rows, cols));

    let projections = vectors(simd, &pass.projections.buffer);
    let classes = vectors(simd, weights.block(blocks.classes));
    let with_bias = Write { addend: weights.block(blocks.bias), ..Write::REPLACE };
    let heads = vectors(simd, weights.block(blocks.heads));
    let (plain_head, stretch_head) = (row(heads, 0, width), row(heads, 1, width));
    let message_scale = pass.graph.message_scale();

    for first in (0..count).step_by(CHUNK_EDGES) {
        let chunk = first..count.min(first + CHUNK_EDGES);
        let start = if keep { first * cols } else { 0 };
        let place = start..start + chunk.len() * cols;
        let (hidden, message) = (&mut hidden[place.clone()], &mut message[place.clone()]);

        let rows = vectors_mut(simd, hidden).chunks_exact_mut(width);
        for (hidden, edge) in rows.zip(&geometry.edges()[chunk.clone()]) {
            let own = row(projections, 2 * edge.i as usize, width);
            let other = row(projections, 2 * edge.j as usize + 1, width);
            let class = row(classes, edge.class as usize, width);
            for (hidden, ((own, other), class)) in hidden.iter_mut().zip(own.iter().zip(other).zip(class)) {
                *hidden = *own + *other + *class;
            }
        }
        let features = geometry.matrix(Feature(Positions::Moved, 0), 2 * FEATURES, chunk.clone());
        product(simd, features, weights.block(blocks.features), cols, hidden, Write::ADD);
        silu(simd, hidden, hidden_slope.get_mut(place.clone()));
        product(
            simd,
            Left::new(hidden, chunk.len(), cols),
            weights.block(blocks.hidden),
            cols,
            message,
            with_bias,
        );
        silu(simd, message, message_slope.get_mut(place));

        let (edges, [stretch, gate, per_stretch, attention]) =
            geometry.get_mut([STRETCH, Pull, PullPerLength, Attention]);
        let mut sums = sums.as_mut().map(|sums| vectors_mut(simd, &mut sums.buffer));
        for (e, message) in chunk.zip(vectors(simd, message).chunks_exact(width)) {
            let (mut plain, mut stretched) = (splat(simd, 0.0), splat(simd, 0.0));
            for v in 0..width {
                plain = message[v].mul_add(plain_head[v], plain);
                stretched = message[v].mul_add(stretch_head[v], stretched);
            }
            gate[e] = stretched.mul_add(stretch[e], plain).reduce_sum();
            if keep {
                per_stretch[e] = stretched.reduce_sum();
            }
            if let Some(sums) = &mut sums {
                attention[e] = match blocks.attention() {
                    true => 1.0 / (1.0 + (-dot(simd, message, row(heads, 2, width))).exp()),
                    false => 1.0,
                };
                add_scaled::<S>(
                    row_mut(sums, edges[e].i as usize, width),
                    attention[e] * message_scale,
                    message,
                );
            }
        }
    }

    geometry.clip_gates(simd, keep);
    let mut update = pass.update.map_or_else(|| zeros(pass.frames.rows, pass.frames.cols), copy);
    let (pulls, differences) = (geometry.get(Pull), geometry.difference(Positions::Moved));
    for (atom, update) in update.buffer.chunks_exact_mut(space.dim).enumerate() {
        let pulls = row(pulls, atom, space.atoms - 1);
        for (update, difference) in update.iter_mut().zip(differences) {
            *update += pulls.iter().zip(row(difference, atom, pulls.len())).map(|(g, d)| g * d).sum::<f32>();
        }
    }
    (EdgeOutput { update, messages: sums }, Saved { geometry, hidden, hidden_slope, message, message_slope })
}
