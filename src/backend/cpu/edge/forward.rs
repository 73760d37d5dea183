//! The edge pass itself.

use super::geometry::{Geometry, Positions, Quantity::*};
use super::{Edge, Saved};
use crate::backend::cpu::product::{Left, Right, Write, product};
use crate::backend::cpu::vector::{
    add, add_scaled, in_strips, lanes, row, row_dots, silu, splat, strip, strip_mut, vectors, vectors_mut,
};
use crate::backend::cpu::{Buffer, Cpu, copy, dirty, zeros};
use crate::backend::{EdgeOutput, EdgePass, FEATURES};
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

/// About so many edges go through the layers together, within the first-level cache.
const CHUNK_EDGES: usize = 48;

#[simd]
pub fn forward<S: Simd>(simd: S, pass: &EdgePass<Cpu>, keep: bool) -> (EdgeOutput<Cpu>, Saved) {
    let (blocks, weights, cols) = (pass.blocks, pass.weights, pass.blocks.width());
    let (others, chunk_edges) = (pass.graph.others(), pass.graph.chunk_edges(CHUNK_EDGES));
    let mut geometry = Geometry::new(simd, pass, keep);
    let count = geometry.edges().len();
    let (stored, with_slope) = if keep { (count, count) } else { (chunk_edges, 0) };
    let (mut hidden, mut message) = (Buffer::dirty(stored * cols), Buffer::dirty(stored * cols));
    let (mut hidden_slope, mut message_slope) =
        (Buffer::dirty(with_slope * cols), Buffer::dirty(with_slope * cols));
    let mut sums = pass.messages.then(|| dirty(pass.projections.rows, cols));
    let with_bias = Write { addend: weights.block(blocks.bias), ..Write::REPLACE };
    let heads = weights.block(blocks.heads);
    // Before any update the two sets of features are equal, so their matrices are added.
    let merged = pass.update.is_none().then(|| {
        let (moved, input) = weights.block(blocks.features).split_at(FEATURES * cols);
        let mut sum = Buffer::copy(moved);
        add::<S>(vectors_mut(simd, &mut sum), vectors(simd, input));
        sum
    });
    let by_features = merged.as_deref().unwrap_or(weights.block(blocks.features));

    for first in (0..count).step_by(chunk_edges) {
        let chunk = first..count.min(first + chunk_edges);
        let start = if keep { first * cols } else { 0 };
        let place = start..start + chunk.len() * cols;
        let (hidden, message) = (&mut hidden[place.clone()], &mut message[place.clone()]);

        gather(simd, pass, &geometry.edges()[chunk.clone()], message);
        let features = geometry.matrix(Feature(Positions::Moved, 0), by_features.len() / cols, chunk.clone());
        let gathered = Write { addend: message, ..Write::REPLACE };
        product(simd, features, Right::new(by_features, cols), hidden, gathered);
        silu(simd, hidden, hidden_slope.get_mut(place.clone()));
        let left = Left::new(hidden, chunk.len(), cols);
        product(simd, left, weights.matrix(blocks.hidden), message, with_bias);
        silu(simd, message, message_slope.get_mut(place));

        let (_, [plain, stretched, attention]) = geometry.get_mut([Pull, PullPerLength, Attention]);
        row_dots(simd, message, row(heads, 0, cols), &mut plain[chunk.clone()]);
        row_dots(simd, message, row(heads, 1, cols), &mut stretched[chunk.clone()]);
        let Some(sums) = &mut sums else { continue };
        let attention = &mut attention[chunk];
        if blocks.attention() {
            row_dots(simd, message, row(heads, 2, cols), attention);
            attention.iter_mut().for_each(|x| *x = 1.0 / (1.0 + (-*x).exp()));
        } else {
            attention.fill(1.0);
        }
        sum_messages(simd, pass, message, attention, &mut sums.buffer[first / others * cols..]);
    }

    geometry.clip_gates(simd, keep);
    let mut update = pass.update.map_or_else(|| zeros(pass.frames.rows, pass.frames.cols), copy);
    let (pulls, [x, y, z]) = (geometry.get(Pull), geometry.difference(Positions::Moved));
    for (atom, update) in update.buffer.chunks_exact_mut(pass.graph.space.dim).enumerate() {
        let [pulls, x, y, z] =
            [row(pulls, atom, others), row(x, atom, others), row(y, atom, others), row(z, atom, others)];
        let mut sum = [0.0; 3];
        for e in 0..others {
            sum = [sum[0] + pulls[e] * x[e], sum[1] + pulls[e] * y[e], sum[2] + pulls[e] * z[e]];
        }
        update.iter_mut().zip(sum).for_each(|(update, sum)| *update += sum);
    }
    (EdgeOutput { update, messages: sums }, Saved { geometry, hidden, hidden_slope, message, message_slope })
}

/// Writes `P_i + Q_j + classes[c_ij]` for whole atoms' edges.
#[simd]
fn gather<S: Simd>(simd: S, pass: &EdgePass<Cpu>, edges: &[Edge], out: &mut [f32]) {
    let (width, others) = (pass.blocks.width() / lanes::<S>(), pass.graph.others());
    let projections = vectors(simd, &pass.projections.buffer);
    let classes = vectors(simd, pass.weights.block(pass.blocks.classes));
    in_strips!(width, |V, column| {
        let mut rows = vectors_mut(simd, out).chunks_exact_mut(width);
        for edges in edges.chunks_exact(others) {
            let own = strip::<_, V>(projections, 2 * edges[0].i as usize * width + column);
            for (edge, out) in edges.iter().zip(&mut rows) {
                let other = strip::<_, V>(projections, (2 * edge.j as usize + 1) * width + column);
                let class = strip::<_, V>(classes, edge.class as usize * width + column);
                for (v, out) in strip_mut::<_, V>(out, column).iter_mut().enumerate() {
                    *out = own[v] + other[v] + class[v];
                }
            }
        }
    });
}

/// Writes `M` for whole atoms' edges.
#[simd]
fn sum_messages<S: Simd>(
    simd: S,
    pass: &EdgePass<Cpu>,
    messages: &[f32],
    attention: &[f32],
    out: &mut [f32],
) {
    let (width, scale) = (pass.blocks.width() / lanes::<S>(), pass.graph.message_scale());
    in_strips!(width, |V, column| {
        let mut rows = vectors(simd, messages).chunks_exact(width);
        let atoms = vectors_mut(simd, out).chunks_exact_mut(width);
        for (attention, out) in attention.chunks_exact(pass.graph.others()).zip(atoms) {
            let mut sums = [splat(simd, 0.0); V];
            for (&attention, message) in attention.iter().zip(&mut rows) {
                add_scaled::<S>(&mut sums, attention, &strip::<_, V>(message, column));
            }
            for (out, sum) in strip_mut::<_, V>(out, column).iter_mut().zip(sums) {
                *out = sum * scale;
            }
        }
    });
}
