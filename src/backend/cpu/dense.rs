//! Dense layers, a few rows at a time so that the activation finds them in the first-level cache.

use super::product::{Left, Write, add_gradient, product};
use super::vector::{add, in_strips, multiply, row, silu, strip, strip_mut, vectors, vectors_mut};
use super::{Buffer, Cpu, dirty, zeros};
use crate::backend::{Activation, Addend, Dense, DenseGradients, DenseOutput, DenseUpstream, Tensor};
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use std::ops::Range;

const CHUNK_ROWS: usize = 48;
const SHORTEST_CHUNK: usize = 8;

/// An addend or a factor whose rows each serve `repeat` rows of a layer's output.
struct Repeated<'a> {
    values: &'a [f32],
    cols: usize,
    repeat: usize,
    copies: Option<Buffer>,
}

impl<'a> Repeated<'a> {
    fn new(values: &'a [f32], rows: usize, cols: usize) -> Self {
        let count = (values.len() / cols).max(1);
        assert!(rows.is_multiple_of(count));
        Self { values, cols, repeat: rows / count, copies: None }
    }

    /// As a product on `rows` takes it. Rows are copied only where several each serve a few.
    #[inline(always)]
    fn serving<S: Simd>(&mut self, simd: S, rows: Range<usize>) -> &[f32] {
        let Self { values, cols, repeat, .. } = *self;
        if values.len() <= cols {
            return values;
        }
        let (first, last) = (rows.start / repeat, (rows.end - 1) / repeat);
        if first == last || repeat == 1 {
            return &values[first * cols..(last + 1) * cols];
        }
        let copies =
            &mut self.copies.get_or_insert_with(|| Buffer::dirty(CHUNK_ROWS * cols))[..rows.len() * cols];
        let width = cols / S::f32s::LEN;
        for (copy, index) in vectors_mut(simd, copies).chunks_exact_mut(width).zip(rows) {
            copy.copy_from_slice(row(vectors(simd, values), index / repeat, width));
        }
        copies
    }
}

#[simd]
pub fn forward<S: Simd>(simd: S, layer: &Dense<Cpu>, activation: Activation<Cpu>) -> DenseOutput<Cpu> {
    let (rows, inputs, cols) = (layer.input.rows, layer.input.cols, layer.matrix.cols);
    assert_eq!(inputs, layer.matrix.rows);
    let matrix = layer.weights.matrix(layer.matrix);
    let mut value = dirty(rows, cols);
    let mut slope = matches!(activation, Activation::SiluWithSlope).then(|| dirty(rows, cols));
    let addend = match layer.addend {
        Addend::None => &[],
        Addend::Bias(block) => layer.weights.block(block),
        Addend::Rows(tensor) => &tensor.buffer,
    };
    let factor: &[f32] = if let Activation::Slope(given) = activation { &given.buffer } else { &[] };
    let (mut addend, mut factor) = (Repeated::new(addend, rows, cols), Repeated::new(factor, rows, cols));
    // A chunk that one row serves needs no copies.
    let chunk_rows = [factor.repeat, addend.repeat]
        .into_iter()
        .find(|repeat| (SHORTEST_CHUNK..=CHUNK_ROWS).contains(repeat));
    let chunk_rows = chunk_rows.unwrap_or(CHUNK_ROWS);

    for (chunk, out) in value.buffer.chunks_mut(chunk_rows * cols).enumerate() {
        let first = chunk * chunk_rows;
        let chunk = first..rows.min(first + chunk_rows);
        let left = Left::new(&layer.input.buffer[first * inputs..], chunk.len(), inputs);
        let (addend, factor) = (addend.serving(simd, chunk.clone()), factor.serving(simd, chunk));
        product(simd, left, matrix, out, Write { addend, factor, accumulate: false });
        if matches!(activation, Activation::Silu | Activation::SiluWithSlope) {
            silu(simd, out, slope.as_mut().map(|slope| &mut slope.buffer[first * cols..]));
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
        let chunk_rows = (2 * CHUNK_ROWS).max(inputs);
        for (input, gradient) in
            layer.input.buffer.chunks(chunk_rows * inputs).zip(gradient.chunks(chunk_rows * cols))
        {
            add_gradient(simd, input, gradient, cols, matrix);
        }
        if let Addend::Bias(block) = layer.addend {
            fold_rows(simd, &mut parameters.buffer[block.range()], gradient, cols);
        }
    }
    let mut gradients = DenseGradients { input: None, addend: None };
    if upstream.wants_input {
        let out = &mut gradients.input.insert(dirty(rows, inputs)).buffer;
        let transposed = layer.weights.transposed(layer.matrix);
        let addend = upstream.input_so_far.map_or(&[][..], |so_far| &so_far.buffer);
        product(simd, Left::new(gradient, rows, cols), transposed, out, Write { addend, ..Write::REPLACE });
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
    let (short, tall) = (vectors_mut(simd, short), vectors(simd, tall));
    assert!(tall.len().is_multiple_of(short.len()));
    let served = tall.len() / short.len() * width;
    in_strips!(width, |V, column| {
        for (out, rows) in short.chunks_exact_mut(width).zip(tall.chunks_exact(served)) {
            let out = strip_mut::<_, V>(out, column);
            let mut sums = *out;
            for values in rows.chunks_exact(width) {
                add::<S>(&mut sums, &strip::<_, V>(values, column));
            }
            *out = sums;
        }
    });
}
