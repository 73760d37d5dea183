//! Dense layers, a few rows at a time so that the activation finds them in the first-level cache.

use super::product::{Left, Write, product};
use super::vector::{add_scaled, multiply, row, row_mut, silu, vectors, vectors_mut};
use super::{Buffer, Cpu, dirty, zeros};
use crate::backend::{Activation, Addend, Dense, DenseGradients, DenseOutput, DenseUpstream, Tensor};
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

const CHUNK_ROWS: usize = 48;

/// For rows `0, 1, …` of a tall matrix, the row of a shorter one that serves each.
fn serving(short: usize, tall: usize) -> impl Iterator<Item = usize> {
    assert!(tall.is_multiple_of(short));
    (0..short).flat_map(move |index| std::iter::repeat_n(index, tall / short))
}

#[simd]
pub fn forward<S: Simd>(simd: S, layer: &Dense<Cpu>, activation: Activation<Cpu>) -> DenseOutput<Cpu> {
    let (rows, inputs, cols) = (layer.input.rows, layer.input.cols, layer.matrix.cols);
    assert_eq!(inputs, layer.matrix.rows);
    let width = cols / S::f32s::LEN;
    let matrix = layer.weights.block(layer.matrix);
    let mut value = dirty(rows, cols);
    let mut slope = matches!(activation, Activation::SiluWithSlope).then(|| dirty(rows, cols));
    let addend = match layer.addend {
        Addend::None => &[],
        Addend::Bias(block) => layer.weights.block(block),
        Addend::Rows(tensor) => &tensor.buffer,
    };
    let mut addend_rows = serving((addend.len() / cols).max(1), rows);
    let mut slope_rows =
        serving(if let Activation::Slope(given) = activation { given.rows } else { 1 }, rows);

    for (chunk, out) in value.buffer.chunks_mut(CHUNK_ROWS * cols).enumerate() {
        let first = chunk * CHUNK_ROWS;
        let left = Left::new(&layer.input.buffer[first * inputs..], out.len() / cols, inputs);
        if !addend.is_empty() {
            for (out, index) in vectors_mut(simd, out).chunks_exact_mut(width).zip(&mut addend_rows) {
                out.copy_from_slice(row(vectors(simd, addend), index, width));
            }
        }
        product(simd, left, matrix, cols, out, if addend.is_empty() { Write::Replace } else { Write::Add });
        match activation {
            Activation::Identity => {}
            Activation::Silu | Activation::SiluWithSlope => {
                silu(simd, out, slope.as_mut().map(|slope| &mut slope.buffer[first * cols..]));
            }
            Activation::Slope(given) => {
                let given = vectors(simd, &given.buffer);
                for (out, index) in vectors_mut(simd, out).chunks_exact_mut(width).zip(&mut slope_rows) {
                    multiply::<S>(out, row(given, index, width));
                }
            }
        }
    }
    DenseOutput { value, slope }
}

#[simd]
pub fn backward<S: Simd>(
    simd: S,
    layer: &Dense<Cpu>,
    upstream: DenseUpstream<Cpu>,
    parameters: Option<&mut Tensor<Cpu>>,
) -> DenseGradients<Cpu> {
    let (rows, inputs, cols) = (layer.input.rows, layer.input.cols, layer.matrix.cols);
    let mut sloped;
    let gradient: &[f32] = match upstream.slope {
        None => &upstream.gradient.buffer,
        Some(slope) => {
            sloped = Buffer::copy(&upstream.gradient.buffer);
            multiply::<S>(vectors_mut(simd, &mut sloped), vectors(simd, &slope.buffer));
            &sloped
        }
    };
    if let Some(parameters) = parameters {
        let matrix = &mut parameters.buffer[layer.matrix.range()];
        for first in (0..rows).step_by(2 * CHUNK_ROWS) {
            let count = (rows - first).min(2 * CHUNK_ROWS);
            let left = Left::new(&layer.input.buffer[first * inputs..], count, inputs).transposed();
            product(simd, left, &gradient[first * cols..], cols, matrix, Write::Add);
        }
        if let Addend::Bias(block) = layer.addend {
            fold_rows(simd, &mut parameters.buffer[block.range()], gradient, cols);
        }
    }
    let mut gradients = DenseGradients { input: None, addend: None };
    if upstream.wants_input {
        let out = &mut gradients.input.insert(dirty(rows, inputs)).buffer;
        let transposed = layer.weights.transposed(layer.matrix);
        product(simd, Left::new(gradient, rows, cols), transposed, inputs, out, Write::Replace);
    }
    if let (Addend::Rows(addend), true) = (&layer.addend, upstream.wants_addend) {
        fold_rows(simd, &mut gradients.addend.insert(zeros(addend.rows, cols)).buffer, gradient, cols);
    }
    gradients
}

/// Adds each row of `tall` to the row of `short` that serves it.
#[inline(always)]
pub fn fold_rows<S: Simd>(simd: S, short: &mut [f32], tall: &[f32], cols: usize) {
    let width = cols / S::f32s::LEN;
    let indices = serving(short.len() / cols, tall.len() / cols);
    let short = vectors_mut(simd, short);
    for (values, index) in vectors(simd, tall).chunks_exact(width).zip(indices) {
        add_scaled::<S>(row_mut(short, index, width), 1.0, values);
    }
}
