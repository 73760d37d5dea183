//! Rows of native SIMD vectors, and the elementary functions on them.

use fearless_simd::{f32x4, prelude::*};
use fearless_simd_macros::simd;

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

/// Runs `$body` on strips of `$V` vectors from `$column` on, which together cover a row of `$width`. A loop
/// over rows inside it keeps what they share in registers.
macro_rules! in_strips {
    ($width:expr, |$V:ident, $column:ident| $body:block) => {
        let mut $column = 0;
        while $column < $width {
            $column += match $width - $column {
                4.. => in_strips!(@ $V = 4, $body),
                2.. => in_strips!(@ $V = 2, $body),
                _ => in_strips!(@ $V = 1, $body),
            };
        }
    };
    (@ $V:ident = $count:literal, $body:block) => {{
        const $V: usize = $count;
        $body
        $V
    }};
}
pub(super) use in_strips;

#[inline(always)]
pub fn strip<T: Copy, const V: usize>(values: &[T], start: usize) -> [T; V] {
    *values[start..start + V].as_array().expect("the length is V")
}

#[inline(always)]
pub fn strip_mut<T, const V: usize>(values: &mut [T], start: usize) -> &mut [T; V] {
    values[start..start + V].as_mut_array().expect("the length is V")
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

/// The sum of each vector's lanes, at a third of the shuffles that four separate sums take.
#[inline(always)]
pub fn lane_sums<S: Simd>(simd: S, vectors: [S::f32s; 4]) -> [f32; 4] {
    let mut quads = [f32x4::splat(simd, 0.0); 4];
    for (quad, vector) in quads.iter_mut().zip(vectors) {
        let parts = vector.as_slice().as_chunks::<4>().0;
        *quad = f32x4::load_array(simd, parts[0]);
        for part in &parts[1..] {
            *quad += f32x4::load_array(simd, *part);
        }
    }
    let [a, b, c, d] = quads;
    let (even, odd) = (a.zip_low(c) + a.zip_high(c), b.zip_low(d) + b.zip_high(d));
    (even.zip_low(odd) + even.zip_high(odd)).to_array()
}

/// `out[k] = a[k]·b[k]` for rows of `a` and `b`, of which `b` may have one for all.
#[simd]
pub fn row_dots<S: Simd>(simd: S, a: &[f32], b: &[f32], out: &mut [f32]) {
    #[inline(always)]
    fn run<S: Simd>(simd: S, a: &[S::f32s], b: &[S::f32s], [width, stride]: [usize; 2], out: &mut [f32]) {
        let (groups, rest) = out.as_chunks_mut::<4>();
        for (group, out) in groups.iter_mut().enumerate() {
            *out = dots(simd, &a[4 * group * width..], &b[4 * group * stride..], width, [width, stride]);
        }
        for (row, out) in (4 * groups.len()..).zip(rest) {
            *out = dots(simd, &a[row * width..], &b[row * stride..], width, [0, 0])[0];
        }
    }
    #[inline(always)]
    fn dots<S: Simd>(simd: S, a: &[S::f32s], b: &[S::f32s], width: usize, strides: [usize; 2]) -> [f32; 4] {
        let mut sums = [splat(simd, 0.0); 4];
        assert!(a.len() >= 3 * strides[0] + width && b.len() >= 3 * strides[1] + width);
        for v in 0..width {
            for (k, sum) in sums.iter_mut().enumerate() {
                // SAFETY: by the assertion.
                let [a, b] =
                    unsafe { [*a.get_unchecked(k * strides[0] + v), *b.get_unchecked(k * strides[1] + v)] };
                *sum = a.mul_add(b, *sum);
            }
        }
        lane_sums(simd, sums)
    }
    let (a, b) = (vectors(simd, a), vectors(simd, b));
    let width = a.len() / out.len();
    match b.len() == width {
        true => run(simd, a, b, [width, 0], out),
        false => run(simd, a, b, [width, width], out),
    }
}

/// `out += x`.
#[inline(always)]
pub fn add<S: Simd>(out: &mut [S::f32s], x: &[S::f32s]) {
    for (out, x) in out.iter_mut().zip(x) {
        *out += *x;
    }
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

/// `e^(rate·x)` as a numerator and a denominator, to 5·10⁻⁷. Holding the result within `2^±40` keeps later
/// products clear of slow subnormal numbers.
#[inline(always)]
fn exponential_ratio<S: Simd>(simd: S, rate: f32, x: S::f32s) -> [S::f32s; 2] {
    // Adding 1.5·2²³ leaves the nearest integer in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    // Minimax fit of 2^f ≈ (even + f)/(even − f) on [−½, ½], with even = FIT[0] + FIT[1]·f².
    const FIT: [f32; 2] = [2.885_408_2, 0.115_236_03];
    let rate = rate * std::f32::consts::LOG2_E;
    let x = x.max(-40.0 / rate.abs()).min(40.0 / rate.abs());
    let rounded = x.mul_add(splat(simd, rate), ROUNDER);
    let fraction = x.mul_sub(rate, rounded - ROUNDER);
    let even = (fraction * fraction).mul_add(FIT[1], FIT[0]);
    [S::f32s::from_bits((even + fraction).to_bits() + (rounded.to_bits() << 23)), even - fraction]
}

/// `e^(rate·x)`.
#[inline(always)]
pub fn exponential<S: Simd>(simd: S, rate: f32, x: S::f32s) -> S::f32s {
    let [numerator, denominator] = exponential_ratio(simd, rate, x);
    numerator / denominator
}

#[inline(always)]
fn sigmoid<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let [numerator, denominator] = exponential_ratio(simd, -1.0, x);
    denominator / (numerator + denominator)
}

/// Applies SiLU in place, and writes its derivative to `slopes` if given.
#[simd]
pub fn silu<S: Simd>(simd: S, values: &mut [f32], slopes: Option<&mut [f32]>) {
    let values = vectors_mut(simd, values);
    match slopes {
        None => {
            let (groups, rest) = values.as_chunks_mut::<4>();
            for group in groups {
                let [a, b, c, d] = *group;
                *group =
                    [a * sigmoid(simd, a), b * sigmoid(simd, b), c * sigmoid(simd, c), d * sigmoid(simd, d)];
            }
            for x in rest {
                *x *= sigmoid(simd, *x);
            }
        }
        Some(slopes) => {
            for (x, slope) in values.iter_mut().zip(vectors_mut(simd, slopes)) {
                let sigmoid = sigmoid(simd, *x);
                *x *= sigmoid;
                *slope = x.mul_add(splat(simd, 1.0) - sigmoid, sigmoid);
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
