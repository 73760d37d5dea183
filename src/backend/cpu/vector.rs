//! Rows of native SIMD vectors, and the elementary functions on them.

use fearless_simd::prelude::*;

/// Numbers in one vector.
#[inline(always)]
pub fn lanes<S: Simd>() -> usize {
    S::f32s::LEN
}

pub fn bits<S: Simd>(_: S) -> usize {
    32 * lanes::<S>()
}

/// `values`, which start and end on a vector boundary, as vectors.
#[inline(always)]
pub fn vectors<S: Simd>(_: S, values: &[f32]) -> &[S::f32s] {
    let start = values.as_ptr().cast::<S::f32s>();
    assert!(start.is_aligned() && size_of::<S::f32s>() == 4 * lanes::<S>());
    // SAFETY: a vector is its lanes and an empty token, which the caller holds; the address is aligned.
    unsafe { std::slice::from_raw_parts(start, values.len() / lanes::<S>()) }
}

#[inline(always)]
pub fn vectors_mut<S: Simd>(simd: S, values: &mut [f32]) -> &mut [S::f32s] {
    let len = vectors(simd, values).len();
    // SAFETY: as in `vectors`, which has checked the address.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), len) }
}

#[inline(always)]
pub fn row<T>(matrix: &[T], index: usize, len: usize) -> &[T] {
    &matrix[index * len..][..len]
}

#[inline(always)]
pub fn row_mut<T>(matrix: &mut [T], index: usize, len: usize) -> &mut [T] {
    &mut matrix[index * len..][..len]
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> S::f32s {
    S::f32s::splat(simd, value)
}

#[inline(always)]
pub fn dot<S: Simd>(simd: S, a: &[S::f32s], b: &[S::f32s]) -> f32 {
    let mut sum = splat(simd, 0.0);
    for (a, b) in a.iter().zip(b) {
        sum = a.mul_add(*b, sum);
    }
    sum.reduce_sum()
}

/// `out += factor·x`.
#[inline(always)]
pub fn add_scaled<S: Simd>(out: &mut [S::f32s], factor: f32, x: &[S::f32s]) {
    for (out, x) in out.iter_mut().zip(x) {
        *out = x.mul_add(factor, *out);
    }
}

/// `out ⊙= x`.
#[inline(always)]
pub fn multiply<S: Simd>(out: &mut [S::f32s], x: &[S::f32s]) {
    for (out, x) in out.iter_mut().zip(x) {
        *out *= *x;
    }
}

/// `2^x` to 2·10⁻⁷. Holding `|x|` below 40 keeps later products clear of slow subnormal numbers.
#[inline(always)]
pub fn exp2<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    // Adding 1.5·2²³ leaves the nearest integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // Minimax fit of (2^f − 1)/f on [−½, ½], highest power first.
    #[expect(clippy::approx_constant, reason = "the fit ends close to ln 2, but not on it")]
    const FIT: [f32; 5] = [0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_147];
    let x = x.max(-40.0).min(40.0);
    let rounded = x + ROUNDER;
    let fraction = x - (rounded - ROUNDER);
    let mut power = splat(simd, FIT[0]);
    for coefficient in [FIT[1], FIT[2], FIT[3], FIT[4], 1.0] {
        power = power.mul_add(fraction, coefficient);
    }
    S::f32s::from_bits(power.to_bits() + (rounded.to_bits() << 23))
}

/// Applies SiLU in place, and writes its derivative to `slopes` if given.
#[inline(always)]
pub fn silu<S: Simd>(simd: S, values: &mut [f32], slopes: Option<&mut [f32]>) {
    let one = splat(simd, 1.0);
    let values = vectors_mut(simd, values);
    match slopes {
        None => {
            for x in values {
                *x *= one / (exp2(simd, *x * -std::f32::consts::LOG2_E) + one);
            }
        }
        Some(slopes) => {
            for (x, slope) in values.iter_mut().zip(vectors_mut(simd, slopes)) {
                let sigmoid = one / (exp2(simd, *x * -std::f32::consts::LOG2_E) + one);
                *x *= sigmoid;
                *slope = x.mul_add(one - sigmoid, sigmoid);
            }
        }
    }
}

/// `x/√(1 + (x/limit)²)` and its derivative.
#[inline(always)]
pub fn soft_clip<S: Simd>(simd: S, x: S::f32s, limit: f32) -> (S::f32s, S::f32s) {
    let relative = x * (1.0 / limit);
    let shrink = splat(simd, 1.0) / relative.mul_add(relative, 1.0).sqrt();
    (x * shrink, shrink * shrink * shrink)
}
