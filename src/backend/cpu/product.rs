//! The matrix product behind every layer: `out (+)= (addend + left·right) ⊙ factor`.
//!
//! A register block is up to six rows by up to four vectors. Each element is one chain of fused
//! multiply-adds in the order of the inner index, so it does not depend on the block that holds it.

use super::Buffer;
use super::vector::{lanes, splat, vectors, vectors_mut};
use crate::backend::WIDTH_STEP;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use std::hint::black_box;

const BLOCK_ROWS: usize = 6;

/// The left factor, with any strides: it is read one number at a time.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    values: &'a [f32],
    rows: usize,
    inner: usize,
    row_stride: usize,
    inner_stride: usize,
}

impl<'a> Left<'a> {
    /// A `rows` × `cols` matrix whose rows start `stride` apart.
    #[inline(always)]
    pub fn strided(values: &'a [f32], rows: usize, cols: usize, stride: usize) -> Self {
        Self { values, rows, inner: cols, row_stride: stride, inner_stride: 1 }
    }

    #[inline(always)]
    pub fn new(values: &'a [f32], rows: usize, cols: usize) -> Self {
        Self::strided(values, rows, cols, cols)
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self {
            values: self.values,
            rows: self.inner,
            inner: self.rows,
            row_stride: self.inner_stride,
            inner_stride: self.row_stride,
        }
    }
}

/// The right factor. Each strip of [`WIDTH_STEP`] columns has its rows `row_stride` apart.
#[derive(Clone, Copy)]
pub struct Right<'a> {
    values: &'a [f32],
    cols: usize,
    row_stride: usize,
    strip_stride: usize,
}

impl<'a> Right<'a> {
    /// Row-major. Rows past those that the left factor asks for are ignored.
    #[inline(always)]
    pub fn new(values: &'a [f32], cols: usize) -> Self {
        Self { values, cols, row_stride: cols, strip_stride: WIDTH_STEP }
    }

    /// One strip after another.
    #[inline(always)]
    pub fn in_strips(values: &'a [f32], cols: usize) -> Self {
        Self { values, cols, row_stride: WIDTH_STEP, strip_stride: values.len() / (cols / WIDTH_STEP) }
    }

    #[inline(always)]
    fn offset(self, row: usize, col: usize) -> usize {
        row * self.row_stride + col / WIDTH_STEP * self.strip_stride + col % WIDTH_STEP
    }
}

/// What happens to a product while it is in registers. An addend or a factor has one row for all, or as
/// many as the product; an empty one is left out.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub addend: &'a [f32],
    pub factor: &'a [f32],
    pub accumulate: bool,
}

impl Write<'_> {
    pub const REPLACE: Self = Self { addend: &[], factor: &[], accumulate: false };
    pub const ADD: Self = Self { accumulate: true, ..Self::REPLACE };
}

/// Rows of vectors that lie `stride` apart. Without any, `start` is null.
#[derive(Clone, Copy)]
struct Rows<S: Simd> {
    start: *const S::f32s,
    stride: usize,
}

impl<S: Simd> Rows<S> {
    #[inline(always)]
    fn new(simd: S, values: &[f32], rows: usize, cols: usize) -> Self {
        match values.len() {
            0 => Self { start: std::ptr::null(), stride: 0 },
            len if len == cols => Self { start: vectors(simd, values).as_ptr(), stride: 0 },
            _ => Self { start: vectors(simd, &values[..rows * cols]).as_ptr(), stride: cols / lanes::<S>() },
        }
    }

    #[inline(always)]
    unsafe fn read<const V: usize>(self, row: usize, column: usize) -> [S::f32s; V] {
        // SAFETY: the caller keeps within the rows.
        unsafe { self.start.add(row * self.stride + column).cast::<[S::f32s; V]>().read() }
    }
}

#[inline(always)]
fn has_32_registers<S: Simd>() -> bool {
    lanes::<S>() == 16 || cfg!(target_arch = "aarch64")
}

/// Multiply-adds with as many independent sums as the largest register block. Returns the operations done.
#[simd]
pub fn saturate<S: Simd>(simd: S, rounds: usize) -> f64 {
    #[inline(always)]
    fn run<S: Simd, const SUMS: usize>(simd: S, rounds: usize) -> f64 {
        let (mut sums, half) = (black_box([splat(simd, 1.0); SUMS]), black_box(splat(simd, 0.5)));
        for _ in 0..rounds {
            for sum in &mut sums {
                *sum = sum.mul_add(half, half);
            }
        }
        black_box(sums.map(|sum| sum.as_slice()[0]));
        (2 * SUMS * lanes::<S>()) as f64 * rounds as f64
    }
    match has_32_registers::<S>() {
        true => run::<S, { 4 * BLOCK_ROWS }>(simd, rounds),
        false => run::<S, { 2 * BLOCK_ROWS }>(simd, rounds),
    }
}

/// `out` is row-major.
#[simd]
pub fn product<S: Simd>(simd: S, left: Left, right: Right, out: &mut [f32], write: Write) {
    let cols = right.cols;
    assert!(left.rows > 0 && left.inner > 0 && cols.is_multiple_of(WIDTH_STEP));
    assert!(right.offset(left.inner - 1, cols - 1) < vectors(simd, right.values).len() * lanes::<S>());
    assert!((left.rows - 1) * left.row_stride + (left.inner - 1) * left.inner_stride < left.values.len());
    let stride = cols / lanes::<S>();
    let out = vectors_mut(simd, &mut out[..left.rows * cols]).as_mut_ptr();
    let (addend, factor) =
        (Rows::new(simd, write.addend, left.rows, cols), Rows::new(simd, write.factor, left.rows, cols));
    let wide = has_32_registers::<S>();
    // Where the compiler can see that these are evenly spaced, it chains one addition after another.
    let offsets = black_box(std::array::from_fn(|r| r * left.row_stride));
    let mut column = 0;
    while column < stride {
        let remaining = stride - column;
        // SAFETY: the checks above cover all rows, and no panel is wider than `remaining`.
        column += unsafe {
            let accumulate = write.accumulate;
            let panel = Panel::<S> { left, offsets, right, out, column, stride, addend, factor, accumulate };
            match remaining {
                // So few rows fill the pipelines only in a wider block.
                4.. if !wide && left.rows == 1 => panel.whole::<1, 4>(simd),
                4.. if !wide && left.rows == 2 => panel.whole::<2, 4>(simd),
                4 | 7.. if wide => panel.run::<4>(simd),
                3.. if wide => panel.run::<3>(simd),
                2.. => panel.run::<2>(simd),
                _ => panel.run::<1>(simd),
            }
        };
    }
}

/// `out += inputᵀ·delta`, the gradient of a matrix, where `delta` is `cols` wide.
#[inline(always)]
pub fn add_gradient<S: Simd>(simd: S, input: &[f32], delta: &[f32], cols: usize, out: &mut [f32]) {
    /// Rows this long evict each other from the first-level cache.
    const WIDE: usize = 256;
    let rows = delta.len() / cols;
    let left = Left::new(input, rows, input.len() / rows).transposed();
    if cols < WIDE {
        return product(simd, left, Right::new(delta, cols), out, Write::ADD);
    }
    let mut strips = Buffer::dirty(delta.len());
    let lines = strips.as_chunks_mut::<WIDTH_STEP>().0;
    for (row, values) in delta.chunks_exact(cols).enumerate() {
        for (strip, line) in values.as_chunks().0.iter().enumerate() {
            lines[strip * rows + row] = *line;
        }
    }
    product(simd, left, Right::in_strips(&strips, cols), out, Write::ADD);
}

/// A few vectors' width from `column` on. The rows of `out` are `stride` vectors apart.
struct Panel<'a, S: Simd> {
    left: Left<'a>,
    /// Of a block's rows in `left`, from its first.
    offsets: [usize; BLOCK_ROWS],
    right: Right<'a>,
    out: *mut S::f32s,
    column: usize,
    stride: usize,
    addend: Rows<S>,
    factor: Rows<S>,
    accumulate: bool,
}

impl<S: Simd> Panel<'_, S> {
    /// Computes `V` vectors of every row, and returns `V`.
    #[inline(always)]
    unsafe fn run<const V: usize>(&self, simd: S) -> usize {
        let mut first = 0;
        while first < self.left.rows {
            // SAFETY: no block is higher than the rows that remain.
            first += unsafe {
                match self.left.rows - first {
                    1 => self.block::<1, V>(simd, first),
                    2 => self.block::<2, V>(simd, first),
                    3 => self.block::<3, V>(simd, first),
                    // Seven to nine rows go as two blocks that each fill the pipelines.
                    4 | 7 | 8 => self.block::<4, V>(simd, first),
                    5 | 9 => self.block::<5, V>(simd, first),
                    _ => self.block::<BLOCK_ROWS, V>(simd, first),
                }
            };
        }
        V
    }

    /// The same in one block, where there are `R` rows.
    #[inline(always)]
    unsafe fn whole<const R: usize, const V: usize>(&self, simd: S) -> usize {
        // SAFETY: the caller has counted the rows.
        unsafe { self.block::<R, V>(simd, 0) };
        V
    }

    /// Computes `R` rows from `first` on, and returns `R`.
    #[inline(always)]
    unsafe fn block<const R: usize, const V: usize>(&self, simd: S, first: usize) -> usize {
        // SAFETY: the callers keep the block within the matrices.
        unsafe {
            let out = self.out.add(first * self.stride + self.column);
            // Fetches the output's cache lines while the sums are made.
            for r in 0..R {
                out.add(r * self.stride).cast::<u32>().read_volatile();
            }
            let mut sums = [[splat(simd, 0.0); V]; R];
            if !self.addend.start.is_null() {
                for (r, sums) in sums.iter_mut().enumerate() {
                    *sums = self.addend.read(first + r, self.column);
                }
            }
            let mut left = self.left.values.as_ptr().add(first * self.left.row_stride);
            // A block starts a strip, or else ends within it.
            let mut right = self.right.values.as_ptr().add(self.right.offset(0, self.column * lanes::<S>()));
            for _ in 0..self.left.inner {
                let factors: [S::f32s; V] = std::array::from_fn(|v| {
                    right.add(self.right.offset(0, v * lanes::<S>())).cast::<S::f32s>().read()
                });
                for (r, sums) in sums.iter_mut().enumerate() {
                    let x = splat(simd, *left.add(self.offsets[r]));
                    for v in 0..V {
                        sums[v] = x.mul_add(factors[v], sums[v]);
                    }
                }
                left = left.wrapping_add(self.left.inner_stride);
                right = right.wrapping_add(self.right.row_stride);
            }
            if !self.factor.start.is_null() {
                for (r, sums) in sums.iter_mut().enumerate() {
                    let factors = self.factor.read::<V>(first + r, self.column);
                    for v in 0..V {
                        sums[v] *= factors[v];
                    }
                }
            }
            if self.accumulate {
                for (r, sums) in sums.iter_mut().enumerate() {
                    for (v, sum) in sums.iter_mut().enumerate() {
                        *sum += *out.add(r * self.stride + v);
                    }
                }
            }
            for (r, sums) in sums.iter().enumerate() {
                out.add(r * self.stride).cast::<[S::f32s; V]>().write(*sums);
            }
        }
        R
    }
}
