//! The matrix product behind every layer: `out (+)= left·right`.
//!
//! A register block is up to six rows by up to four vectors. Each element is one chain of fused
//! multiply-adds in the order of the inner index, so it does not depend on the block that holds it.

use super::vector::{lanes, splat, vectors, vectors_mut};
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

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

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Replace,
    Add,
}

/// `right` and `out` are row-major and `cols` wide.
#[simd]
pub fn product<S: Simd>(simd: S, left: Left, right: &[f32], cols: usize, out: &mut [f32], write: Write) {
    assert!(left.rows > 0 && left.inner > 0 && cols.is_multiple_of(lanes::<S>()));
    assert!((left.rows - 1) * left.row_stride + (left.inner - 1) * left.inner_stride < left.values.len());
    let stride = cols / lanes::<S>();
    let right = vectors(simd, &right[..left.inner * cols]).as_ptr();
    let out = vectors_mut(simd, &mut out[..left.rows * cols]).as_mut_ptr();
    // Four vectors a row need 32 registers.
    let wide = lanes::<S>() == 16 || cfg!(target_arch = "aarch64");
    let mut column = 0;
    while column < stride {
        let remaining = stride - column;
        // SAFETY: the checks above cover all rows, and no panel is wider than `remaining`.
        column += unsafe {
            let panel = Panel::<S> { left, right: right.add(column), out: out.add(column), stride, write };
            match remaining {
                4 | 7.. if wide => panel.run::<4>(simd),
                3.. if wide => panel.run::<3>(simd),
                2.. => panel.run::<2>(simd),
                _ => panel.run::<1>(simd),
            }
        };
    }
}

/// A few vectors' width of `right` and `out`, whose rows are `stride` vectors apart.
struct Panel<'a, S: Simd> {
    left: Left<'a>,
    right: *const S::f32s,
    out: *mut S::f32s,
    stride: usize,
    write: Write,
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
                    // Seven or eight rows go as two blocks that each fill the pipelines.
                    4 | 7 | 8 => self.block::<4, V>(simd, first),
                    5 => self.block::<5, V>(simd, first),
                    _ => self.block::<BLOCK_ROWS, V>(simd, first),
                }
            };
        }
        V
    }

    /// Computes `R` rows from `first` on, and returns `R`.
    #[inline(always)]
    unsafe fn block<const R: usize, const V: usize>(&self, simd: S, first: usize) -> usize {
        // SAFETY: the callers keep the block within the three matrices.
        unsafe {
            let out = self.out.add(first * self.stride);
            let mut sums = [[splat(simd, 0.0); V]; R];
            if self.write == Write::Add {
                for (r, sums) in sums.iter_mut().enumerate() {
                    *sums = out.add(r * self.stride).cast::<[S::f32s; V]>().read();
                }
            }
            let mut left = self.left.values.as_ptr().add(first * self.left.row_stride);
            let mut right = self.right;
            for _ in 0..self.left.inner {
                let factors = right.cast::<[S::f32s; V]>().read();
                for (r, sums) in sums.iter_mut().enumerate() {
                    let x = splat(simd, *left.add(r * self.left.row_stride));
                    for v in 0..V {
                        sums[v] = x.mul_add(factors[v], sums[v]);
                    }
                }
                left = left.wrapping_add(self.left.inner_stride);
                right = right.wrapping_add(self.stride);
            }
            for (r, sums) in sums.iter().enumerate() {
                out.add(r * self.stride).cast::<[S::f32s; V]>().write(*sums);
            }
        }
        R
    }
}
