//! Tangent bases and log-determinants, one sample at a time in f64.

use super::vector::{row, row_mut};
use super::{Cpu, dirty};
use crate::Space;
use crate::backend::{Basis, COLLINEAR, LinearisedMap, Tensor};
use nalgebra::{Matrix3, Vector3};

/// Writes `G(frame)` into the first columns of a matrix whose rows are `stride` apart.
#[inline(always)]
fn rigid_motions(frame: &[f32], space: Space, basis: Basis, matrix: &mut [f64], stride: usize) {
    let rigid = space.coordinates() - basis.tangents(space);
    for (atom, position) in frame.chunks_exact(space.dim).enumerate().filter(|_| rigid > 0) {
        let [x, y, z] = padded(position).into();
        let rotations = [[0.0, z, -y], [-z, 0.0, x], [y, -x, 0.0]];
        for (axis, rotations) in rotations[..space.dim].iter().enumerate() {
            let out = &mut row_mut(matrix, atom * space.dim + axis, stride)[..rigid];
            out.fill(0.0);
            out[axis] = 1.0;
            out[space.dim..].iter_mut().rev().zip(rotations.iter().rev()).for_each(|(out, r)| *out = *r);
        }
    }
}

#[inline(always)]
fn padded(position: &[f32]) -> Vector3<f64> {
    Vector3::from_fn(|axis, _| position.get(axis).map_or(0.0, |&x| x.into()))
}

/// `det(GᵀG)`, or NaN for a collinear frame. The rotations' part is the inertia tensor's determinant.
fn gram_determinant(frame: &[f32], space: Space, basis: Basis) -> f64 {
    let translations = (space.atoms as f64).powi(space.dim as i32);
    if basis == Basis::Centred {
        return translations;
    }
    let positions = frame.chunks_exact(space.dim).map(padded);
    let mean = positions.clone().sum::<Vector3<f64>>() / space.atoms as f64;
    let spread: Matrix3<f64> = positions.map(|y| (y - mean) * (y - mean).transpose()).sum();
    let size = spread.trace();
    let inertia =
        if space.dim == 2 { size } else { (Matrix3::from_diagonal_element(size) - spread).determinant() };
    if inertia > COLLINEAR * size.powi(space.rotations() as i32) { translations * inertia } else { f64::NAN }
}

/// The last columns of the product of the Householder reflections that make `G` triangular.
#[inline(always)]
pub fn tangent_basis(frames: &Tensor<Cpu>, space: Space, basis: Basis) -> Tensor<Cpu> {
    let (n, count) = (space.coordinates(), basis.tangents(space));
    let rigid = n - count;
    let mut out = dirty(frames.rows, n * count);
    let (mut motions, mut mirrors) = (vec![0.0; n * rigid], vec![0.0; rigid * n]);
    let (mut columns, mut scratch) = (vec![0.0; n * count], vec![0.0; n]);
    for (frame, out) in frames.buffer.chunks_exact(n).zip(out.buffer.chunks_exact_mut(n * count)) {
        rigid_motions(frame, space, basis, &mut motions, rigid);
        let mut orientation = 1.0;
        for (k, mirror) in mirrors.chunks_exact_mut(n).enumerate() {
            let mirror = &mut mirror[k..];
            mirror.iter_mut().zip(motions[k * rigid + k..].iter().step_by(rigid)).for_each(|(m, g)| *m = *g);
            let norm = mirror.iter().map(|m| m * m).sum::<f64>().sqrt().max(1e-100).copysign(mirror[0]);
            // The reflection's determinant is −1, and it leaves −norm on the diagonal.
            orientation *= norm.signum();
            mirror[0] += norm;
            let scale = (2.0 / mirror.iter().map(|m| m * m).sum::<f64>()).sqrt();
            mirror.iter_mut().for_each(|m| *m *= scale);
            reflect(mirror, &mut motions[k * rigid..], &mut scratch[..rigid]);
        }
        columns.fill(0.0);
        for t in 0..count {
            columns[(rigid + t) * count + t] = if t == 0 { orientation } else { 1.0 };
        }
        for k in (0..rigid).rev() {
            reflect(&row(&mirrors, k, n)[k..], &mut columns[k * count..], &mut scratch[..count]);
        }
        out.iter_mut().zip(&columns).for_each(|(out, q)| *out = *q as f32);
    }
    out
}

/// `matrix −= mirror·(mirrorᵀ·matrix)`, where `along` is as long as a row.
#[inline(always)]
fn reflect(mirror: &[f64], matrix: &mut [f64], along: &mut [f64]) {
    along.fill(0.0);
    for (m, values) in mirror.iter().zip(matrix.chunks_exact(along.len())) {
        along.iter_mut().zip(values).for_each(|(sum, x)| *sum += m * x);
    }
    for (m, values) in mirror.iter().zip(matrix.chunks_exact_mut(along.len())) {
        values.iter_mut().zip(&*along).for_each(|(x, sum)| *x -= m * sum);
    }
}

#[inline(always)]
pub fn add_log_det(sums: &mut [f64], map: LinearisedMap<Cpu>) {
    let LinearisedMap { space, basis, .. } = map;
    let (n, count) = (space.coordinates(), basis.tangents(space));
    let stride = n.next_multiple_of(GROUP);
    let mut matrix = vec![0.0; n * stride];
    for (sample, sum) in sums.iter_mut().enumerate() {
        let (from, to) = (map.from.broadcast_row(sample), map.to.broadcast_row(sample));
        let tangents = map.tangents.broadcast_row(sample);
        matrix.fill(0.0);
        rigid_motions(to, space, basis, &mut matrix, stride);
        for (out, tangents) in matrix.chunks_exact_mut(stride).zip(tangents.chunks_exact(count)) {
            out[n - count..].iter_mut().zip(tangents).for_each(|(out, x)| *out = (*x).into());
        }
        let finite =
            [from, to, tangents].iter().all(|values| values.iter().fold(true, |all, x| all & x.is_finite()));
        *sum += match finite {
            true => log_determinant(&mut matrix, n, stride) - 0.5 * gram_determinant(from, space, basis).ln(),
            false => f64::NAN,
        };
    }
}

/// Columns that the elimination updates at once, so that its loops are whole vectors.
const GROUP: usize = 8;

/// By elimination with partial pivoting; −∞ unless the determinant is positive.
#[inline(always)]
fn log_determinant(matrix: &mut [f64], n: usize, stride: usize) -> f64 {
    let (mut log, mut product) = (0.0, 1.0_f64);
    for k in 0..n {
        let size = |r: usize| matrix[r * stride + k].abs();
        let best = (k + 1..n).fold(k, |best, r| if size(r) > size(best) { r } else { best });
        let (pivot_row, below) = matrix[k * stride..].split_at_mut(stride);
        if best != k {
            pivot_row.swap_with_slice(row_mut(below, best - k - 1, stride));
            product = -product;
        }
        let pivot = pivot_row[k];
        if pivot == 0.0 {
            return f64::NEG_INFINITY;
        }
        product *= pivot;
        if !(1e-100..1e100).contains(&product.abs()) {
            (log, product) = (log + product.abs().ln(), product.signum());
        }
        let (inverse, first) = (pivot.recip(), (k + 1) / GROUP);
        for values in below.chunks_exact_mut(stride) {
            let factor = values[k] * inverse;
            let groups = values.as_chunks_mut::<GROUP>().0[first..].iter_mut();
            for (values, pivots) in groups.zip(&pivot_row.as_chunks::<GROUP>().0[first..]) {
                *values = std::array::from_fn(|c| values[c] - factor * pivots[c]);
            }
        }
    }
    if product > 0.0 { log + product.ln() } else { f64::NEG_INFINITY }
}
