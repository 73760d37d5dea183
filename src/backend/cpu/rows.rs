//! Operations that treat each row by itself and hold no matrix product. The compiler vectorises them.

use super::{Cpu, PARALLEL_RUN, dirty, zeros};
use crate::Space;
use crate::backend::{Distance, Loss, Noise, Quadratic, Recast, Scale, Tensor};
use fearless_simd::{Level, dispatch};
use rand_xoshiro::rand_core::Rng;
use rayon::prelude::*;

impl Scale<'_, Cpu> {
    #[inline(always)]
    fn of_row(self, row: usize) -> f32 {
        match self {
            Self::Constant(factor) => factor,
            Self::Rows(factors) => factors.broadcast_row(row)[0],
        }
    }
}

#[inline(always)]
pub fn combine(rows: usize, terms: &[(Scale<Cpu>, &Tensor<Cpu>)]) -> Tensor<Cpu> {
    let mut out = zeros(rows, terms[0].1.cols);
    for (scale, tensor) in terms {
        assert!(tensor.cols == out.cols && (tensor.rows == rows || tensor.rows == 1));
        let uniform = matches!(scale, Scale::Constant(_)) && tensor.rows == rows;
        let run = if uniform { rows * out.cols } else { out.cols };
        for (row, (out, values)) in
            out.buffer.chunks_exact_mut(run).zip(tensor.buffer.chunks_exact(run).cycle()).enumerate()
        {
            let factor = scale.of_row(row);
            out.iter_mut().zip(values).for_each(|(out, x)| *out += factor * x);
        }
    }
    out
}

/// On all threads, and in blocks whose partial sums stay in the first cache.
pub fn sum_pairwise(level: Level, terms: &[Tensor<Cpu>]) -> Tensor<Cpu> {
    const BLOCK: usize = 1024;
    fn sum(level: Level, terms: &[Tensor<Cpu>], start: usize, out: &mut [f32]) {
        match terms {
            [only] => out.copy_from_slice(&only.buffer[start..][..out.len()]),
            [a, b] => {
                let pairs = a.buffer[start..].iter().zip(&b.buffer[start..]);
                dispatch!(level, _ => out.iter_mut().zip(pairs).for_each(|(out, (a, b))| *out = a + b));
            }
            _ => {
                let (first, others) = terms.split_at(terms.len().next_power_of_two() / 2);
                let mut later = [0.0; BLOCK];
                sum(level, first, start, out);
                sum(level, others, start, &mut later[..out.len()]);
                dispatch!(level, _ => out.iter_mut().zip(&later).for_each(|(out, x)| *out += x));
            }
        }
    }
    let mut out = dirty(1, terms[0].cols);
    assert!(terms.iter().all(|tensor| tensor.buffer.len() == out.cols));
    let blocks = out.buffer.par_chunks_mut(BLOCK).with_min_len(PARALLEL_RUN / BLOCK);
    blocks.enumerate().for_each(|(block, out)| sum(level, terms, block * BLOCK, out));
    out
}

#[inline(always)]
pub fn centre(tensor: &mut Tensor<Cpu>, atoms: usize) {
    let part = tensor.cols / atoms;
    let mut sum = dirty(1, part).buffer;
    for row in tensor.buffer.chunks_exact_mut(tensor.cols) {
        sum.fill(0.0);
        for values in row.chunks_exact(part) {
            sum.iter_mut().zip(values).for_each(|(sum, x)| *sum += x);
        }
        sum.iter_mut().for_each(|sum| *sum /= atoms as f32);
        for values in row.chunks_exact_mut(part) {
            values.iter_mut().zip(sum.iter()).for_each(|(x, mean)| *x -= mean);
        }
    }
}

pub fn recast(tensor: &Tensor<Cpu>, recast: Recast) -> Tensor<Cpu> {
    let (Recast { coordinates, copies, to_features }, width) = (recast, recast.width());
    let (rows, cols) = recast.shape(tensor.rows);
    let mut out = zeros(rows, cols);
    let (frame, features) = (coordinates * copies, copies * width);
    if to_features {
        for (out, frame) in out.buffer.chunks_exact_mut(features).zip(tensor.buffer.chunks_exact(frame)) {
            for (copy, out) in out.chunks_exact_mut(width).enumerate() {
                (0..coordinates).for_each(|c| out[c] = frame[c * copies + copy]);
            }
        }
    } else {
        for (out, features) in out.buffer.chunks_exact_mut(frame).zip(tensor.buffer.chunks_exact(features)) {
            for (copy, row) in features.chunks_exact(width).enumerate() {
                (0..coordinates).for_each(|c| out[c * copies + copy] = row[c]);
            }
        }
    }
    out
}

pub fn normal(noise: Noise, rows: usize, space: Space) -> Tensor<Cpu> {
    const UNIT: f64 = 1.0 / (1u64 << 32) as f64;
    let mut out = dirty(rows, space.coordinates());
    for (row, frame) in out.buffer.chunks_exact_mut(space.coordinates()).enumerate() {
        let mut stream = noise.stream(row);
        for pair in frame.chunks_mut(2) {
            let word = stream.next_u64();
            let radius = (-2.0 * (((word >> 32) as f64 + 0.5) * UNIT).ln()).sqrt() as f32;
            let (sin, cos) = ((f64::from(word as i32) * UNIT * std::f64::consts::TAU) as f32).sin_cos();
            pair.iter_mut().zip([cos, sin]).for_each(|(out, x)| *out = radius * x);
        }
    }
    if !space.is_point() {
        centre(&mut out, space.atoms);
    }
    out
}

fn squared_distance(a: &[f32], b: impl Iterator<Item = f32>) -> f64 {
    a.iter().zip(b).map(|(&a, b)| (f64::from(a) - f64::from(b)).powi(2)).sum()
}

pub fn add_quadratic(sums: &mut [f64], a: &Tensor<Cpu>, b: Option<&Tensor<Cpu>>, form: Quadratic) {
    for (row, (sum, a)) in sums.iter_mut().zip(a.buffer.chunks_exact(a.cols)).enumerate() {
        let squared = match b {
            Some(b) => squared_distance(a, b.broadcast_row(row).iter().copied()),
            None => squared_distance(a, std::iter::repeat(0.0)),
        };
        *sum += form.constant + form.factor * squared;
    }
}

pub fn loss(total: &mut f64, loss: Loss<Cpu>) -> Tensor<Cpu> {
    let mut gradient = dirty(loss.estimate.rows, loss.estimate.cols);
    for (row, out) in gradient.buffer.chunks_exact_mut(loss.estimate.cols).enumerate() {
        let (estimate, target) = (loss.estimate.broadcast_row(row), loss.target.broadcast_row(row));
        let squared = squared_distance(estimate, target.iter().copied());
        let (value, slope) = match loss.distance {
            Distance::Squared => (squared, 2.0),
            Distance::PseudoHuber(c) => {
                let root = (squared + f64::from(c).powi(2)).sqrt();
                (root - f64::from(c), root.recip())
            }
        };
        let weight = f64::from(loss.weight.of_row(row));
        *total += weight * value;
        for ((out, estimate), target) in out.iter_mut().zip(estimate).zip(target) {
            *out = (weight * slope) as f32 * (estimate - target);
        }
    }
    gradient
}
