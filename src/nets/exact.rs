//! The exact field of a Gaussian mixture, computed on the host in f64.
//!
//! At the time φ each component is `N(cos φ·μ_k, v)` with `v = σ²·cos²φ + sin²φ`. With `m` the mean of the `μ_k`
//! given `y`, the velocity is
//!
//! ```text
//! F = a·y + (sin φ − a·cos φ)·m        a = sin φ·cos φ·(σ² − 1)/v
//! ```
//!
//! For a jump, it is the `F` that makes `cos Δ·y + sin Δ·F` the solution of the ODE, by fourth-order steps.

use super::Conditioning;
use crate::autograd::{Tape, Value};
use crate::backend::Backend;
use crate::target::Mixture;

/// The longest step of the solver, in units of σ.
const STEP: f64 = 0.5;

pub fn field<'a, B: Backend>(
    mixture: &'a Mixture,
    tape: &mut Tape<'a, B>,
    frames: &Value<B>,
    times: &'a Conditioning<B>,
) -> Value<B> {
    let points = tape.read(frames);
    let (values, _) = solve(mixture, &times.jumps, &points, &[]);
    tape.host(frames, &values, Box::new(move |tangents| solve(mixture, &times.jumps, &points, tangents).1))
}

/// The field at `points`, and the images of any `tangents`.
fn solve(mixture: &Mixture, jumps: &[(f64, f64)], points: &[f32], tangents: &[f32]) -> (Vec<f32>, Vec<f32>) {
    let (dim, copies) = (mixture.means[0].len(), tangents.len() / points.len());
    let (mut values, mut images) = (Vec::new(), Vec::new());
    let rows = points.len() / dim / jumps.len();
    for (run, &jump) in jumps.iter().enumerate() {
        // Lines of `rows` numbers: the points' coordinates, and then those of each tangent.
        let mut state = Vec::with_capacity((1 + copies) * dim * rows);
        let places = |axis: usize| (run * rows..(run + 1) * rows).map(move |row| row * dim + axis);
        state.extend((0..dim).flat_map(places).map(|place| f64::from(points[place])));
        for copy in 0..copies {
            state.extend((0..dim).flat_map(places).map(|place| f64::from(tangents[place * copies + copy])));
        }
        let found = mean_velocity(mixture, jump, &state, rows);
        for (row, axis) in (0..rows).flat_map(|row| (0..dim).map(move |axis| (row, axis))) {
            values.push(found[axis * rows + row] as f32);
            images.extend((1..=copies).map(|copy| found[(copy * dim + axis) * rows + row] as f32));
        }
    }
    (values, images)
}

fn add(sum: &mut [f64], factor: f64, values: &[f64]) {
    sum.iter_mut().zip(values).for_each(|(sum, x)| *sum += factor * x);
}

fn mean_velocity(mixture: &Mixture, (from, to): (f64, f64), start: &[f64], rows: usize) -> Vec<f64> {
    if from == to {
        return velocity(mixture, from, start, rows);
    }
    let steps = ((from - to).abs() / (STEP * mixture.variance.sqrt())).ceil();
    let (size, mut state) = ((from - to) / steps, start.to_vec());
    for step in 0..steps as usize {
        let (origin, mut slope) = (state.clone(), Vec::new());
        for (ahead, share) in [(0.0, 1.0), (0.5, 2.0), (0.5, 2.0), (1.0, 1.0)] {
            let mut probe = origin.clone();
            add(&mut probe, ahead * size, &slope);
            slope = velocity(mixture, from - size * (step as f64 + ahead), &probe, rows);
            add(&mut state, share / 6.0 * size, &slope);
        }
    }
    let (sin, cos) = (from - to).sin_cos();
    state.iter().zip(start).map(|(end, start)| (end - cos * start) / sin).collect()
}

fn velocity(mixture: &Mixture, angle: f64, state: &[f64], rows: usize) -> Vec<f64> {
    let ((sin, cos), Mixture { weights, means, variance, .. }) = (angle.sin_cos(), mixture);
    let spread = variance * cos * cos + sin * sin;
    let (on_point, sharpness) = (sin * cos * (variance - 1.0) / spread, cos / spread);
    let frame = means[0].len() * rows;
    // `sharpness·μ_k·y`, in a line for each component.
    let overlaps = |y: &[f64]| {
        let mut lines = vec![0.0; means.len() * rows];
        for (line, mean) in lines.chunks_exact_mut(rows).zip(means) {
            y.chunks_exact(rows).zip(mean).for_each(|(y, mean)| add(line, sharpness * mean, y));
        }
        lines
    };
    let mut shares = overlaps(&state[..frame]);
    for ((line, mean), weight) in shares.chunks_exact_mut(rows).zip(means).zip(weights) {
        let offset = weight.ln() - 0.5 * sharpness * cos * mean.iter().map(|x| x * x).sum::<f64>();
        line.iter_mut().for_each(|x| *x += offset);
    }
    let largest = fold(&shares, rows, f64::max);
    update(&mut shares, &largest, |x, largest| (x - largest).exp());
    let total = fold(&shares, rows, |a, b| a + b);
    update(&mut shares, &total, |x, total| x / total);

    let mut result: Vec<f64> = state.iter().map(|y| on_point * y).collect();
    let add_means = |out: &mut [f64], shares: &[f64]| {
        for (line, mean) in shares.chunks_exact(rows).zip(means) {
            out.chunks_exact_mut(rows)
                .zip(mean)
                .for_each(|(out, mean)| add(out, (sin - on_point * cos) * mean, line));
        }
    };
    add_means(&mut result[..frame], &shares);
    for (out, tangent) in result.chunks_exact_mut(frame).zip(state.chunks_exact(frame)).skip(1) {
        let mut changes = overlaps(tangent);
        let weighted: Vec<f64> = changes.iter().zip(&shares).map(|(change, share)| change * share).collect();
        update(&mut changes, &fold(&weighted, rows, |a, b| a + b), |change, mean| change - mean);
        update(&mut changes, &shares, |change, share| change * share);
        add_means(out, &changes);
    }
    result
}

/// Merges all lines into one.
fn fold(lines: &[f64], rows: usize, merge: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    let mut result = lines[..rows].to_vec();
    lines.chunks_exact(rows).skip(1).for_each(|line| update(&mut result, line, &merge));
    result
}

/// Merges `other` into each stretch of its length.
fn update(lines: &mut [f64], other: &[f64], merge: impl Fn(f64, f64) -> f64) {
    for line in lines.chunks_exact_mut(other.len()) {
        line.iter_mut().zip(other).for_each(|(x, &other)| *x = merge(*x, other));
    }
}
