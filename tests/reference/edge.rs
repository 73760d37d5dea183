//! The edge pass, one sample at a time, as its documentation defines it.

use super::scalar::{Number, Trace, sigmoid, silu};
use super::{Reference, row, tensor};
use boltzjump::internals::backend::*;

/// One sample's pass, with everything that went in and came out.
struct Traced {
    trace: Trace,
    parameters: Vec<Number>,
    frame: Vec<Number>,
    update: Vec<Number>,
    projections: Vec<Number>,
    new_update: Vec<Number>,
    messages: Vec<Number>,
}

fn clip(s: f64, limit: f32) -> f64 {
    s / (1.0 + (s / f64::from(limit)).powi(2)).sqrt()
}

/// The difference of two atoms, its length and its features.
fn geometry(
    t: &mut Trace,
    a: &[Number],
    b: &[Number],
    length: Length,
    clock: &[f64],
) -> (Vec<Number>, Number, [Number; FEATURES]) {
    let d: Vec<Number> = a.iter().zip(b).map(|(&a, &b)| t.linear(&[(1.0, a), (-1.0, b)])).collect();
    let squared = t.dot(d.iter().map(|&x| (x, x)));
    let softened = t.apply(squared, |s| s + f64::from(SOFTENING));
    let r = t.sqrt(softened);
    let (cos, sin) = (clock[0], clock[1]);
    let deviation = ((f64::from(length.spread) * cos).powi(2) + 2.0 * sin * sin).sqrt();
    let u = t.apply(r, |r| clip((r - f64::from(length.mean) * cos) / deviation, STRETCH_LIMIT));
    let [first, second] = BUMPS.map(|centre| t.apply(r, |r| (-2.0 * (r - f64::from(centre)).powi(2)).exp()));
    let features = [
        t.apply(r, |r| r / 2.0),
        u,
        t.apply(u, |u| u * u / f64::from(STRETCH_LIMIT)),
        t.apply(r, |r| 1.0 / (r + 0.5)),
        first,
        second,
    ];
    (d, r, features)
}

fn trace(pass: &EdgePass<Reference>, sample: usize) -> Traced {
    let (atoms, dim, width) = (pass.graph.space.atoms, pass.graph.space.dim, pass.blocks.width());
    let (blocks, clock) = (pass.blocks, row(pass.clock, sample));
    let mut t = Trace::default();
    let parameters = t.inputs(&pass.weights[..blocks.heads.range().end]);
    let weight = |block: Block, r: usize, c: usize| parameters[block.offset + r * width + c];
    let frame = t.inputs(row(pass.frames, sample));
    let update = t.inputs(pass.update.map_or(&vec![0.0; atoms * dim], |update| row(update, sample)));
    let projections = t.inputs(&pass.projections.buffer[sample * atoms * 2 * width..][..atoms * 2 * width]);
    let moved: Vec<Number> =
        frame.iter().zip(&update).map(|(&y, &f)| t.linear(&[(1.0, y), (clock[2], f)])).collect();

    let (mut new_update, mut messages) = (update.clone(), t.inputs(&vec![0.0; atoms * width]));
    for (i, j) in (0..atoms).flat_map(|i| (0..atoms).map(move |j| (i, j))).filter(|(i, j)| i != j) {
        let class = pass.graph.edge_classes[i * atoms + j] as usize;
        let mut between = |x: &[Number]| {
            geometry(&mut t, &x[i * dim..][..dim], &x[j * dim..][..dim], pass.graph.lengths[class], clock)
        };
        let ((d, r, of_moved), (_, _, of_frame)) = (between(&moved), between(&frame));
        let features = [of_moved, of_frame].concat();

        let mut layer =
            |input: &[Number], matrix: Block, addends: &dyn Fn(usize) -> Vec<Number>| -> Vec<Number> {
                let unit = |c| {
                    let product = t.dot(input.iter().enumerate().map(|(k, &x)| (x, weight(matrix, k, c))));
                    let argument = t.sum(&[vec![product], addends(c)].concat());
                    t.apply(argument, silu)
                };
                (0..width).map(unit).collect()
            };
        let addends = |c| {
            vec![
                projections[2 * i * width + c],
                projections[(2 * j + 1) * width + c],
                weight(blocks.classes, class, c),
            ]
        };
        let hidden = layer(&features, blocks.features, &addends);
        let message = layer(&hidden, blocks.hidden, &|c| vec![weight(blocks.bias, 0, c)]);
        let heads: Vec<Number> = (0..blocks.heads.rows)
            .map(|h| t.dot((0..width).map(|c| (message[c], weight(blocks.heads, h, c)))))
            .collect();

        let stretched = t.dot([(of_moved[1], heads[1])]);
        let argument = t.sum(&[heads[0], stretched]);
        let gate = t.apply(argument, |s| clip(s, GATE_LIMIT));
        let damping = t.apply(r, |r| 1.0 / (r + f64::from(DIRECTION_OFFSET)));
        let pull = t.dot([(gate, damping)]);
        for (sum, &d) in new_update[i * dim..].iter_mut().zip(&d) {
            let term = t.dot([(pull, d)]);
            *sum = t.sum(&[*sum, term]);
        }
        let attention = heads.get(2).map(|&argument| t.apply(argument, sigmoid));
        for (sum, &m) in messages[i * width..].iter_mut().zip(&message) {
            let term = attention.map_or(m, |attention| t.dot([(attention, m)]));
            *sum = t.linear(&[(1.0, *sum), (1.0 / ((atoms - 1) as f64).sqrt(), term)]);
        }
    }
    Traced { trace: t, parameters, frame, update, projections, new_update, messages }
}

fn output(pass: &EdgePass<Reference>, update: Vec<f64>, messages: Vec<f64>) -> EdgeOutput<Reference> {
    EdgeOutput {
        update: tensor(update.len() / pass.frames.rows, update),
        messages: pass.messages.then(|| tensor(pass.blocks.width(), messages)),
    }
}

pub fn forward(pass: &EdgePass<Reference>) -> EdgeOutput<Reference> {
    let (mut update, mut messages) = (Vec::new(), Vec::new());
    for traced in (0..pass.frames.rows).map(|sample| trace(pass, sample)) {
        update.extend(traced.new_update.iter().map(|x| x.value));
        messages.extend(traced.messages.iter().map(|x| x.value));
    }
    output(pass, update, messages)
}

pub fn tangents(pass: &EdgePass<Reference>, given: EdgeTangents<Reference>) -> EdgeOutput<Reference> {
    let (count, width) = (given.frames.cols / pass.frames.cols, pass.blocks.width());
    let mut update = vec![0.0; given.frames.buffer.len()];
    let mut messages = vec![0.0; pass.projections.rows * count * width];
    for sample in 0..pass.frames.rows {
        let traced = trace(pass, sample);
        for t in 0..count {
            // Where tangent `t` of a sample's `k`th number is, if the numbers come in runs of `run`.
            let place = |k: usize, per_sample: usize, run: usize| {
                sample * per_sample * count + (k / run * count + t) * run + k % run
            };
            let mut seeds = Vec::new();
            for (numbers, given, run) in [
                (&traced.frame, Some(given.frames), 1),
                (&traced.update, given.update, 1),
                (&traced.projections, given.projections, 2 * width),
            ] {
                let seed = |(k, &x)| given.map(|given| (x, given.buffer[place(k, numbers.len(), run)]));
                seeds.extend(numbers.iter().enumerate().filter_map(seed));
            }
            let all = traced.trace.tangents(seeds);
            for (numbers, out, run) in
                [(&traced.new_update, &mut update, 1), (&traced.messages, &mut messages, width)]
            {
                all.of(numbers)
                    .into_iter()
                    .enumerate()
                    .for_each(|(k, x)| out[place(k, numbers.len(), run)] = x);
            }
        }
    }
    output(pass, update, messages)
}

pub fn backward(
    pass: &EdgePass<Reference>,
    upstream: EdgeUpstream<Reference>,
    mut parameters: Option<&mut Tensor<Reference>>,
) -> EdgeGradients<Reference> {
    let (mut frames, mut update, mut projections) = (Vec::new(), Vec::new(), Vec::new());
    for sample in 0..pass.frames.rows {
        let traced = trace(pass, sample);
        let at_messages =
            upstream.messages.map_or(&[][..], |at| &at.buffer[sample * traced.messages.len()..]);
        let seeds = traced
            .new_update
            .iter()
            .zip(row(upstream.update, sample))
            .chain(traced.messages.iter().zip(at_messages));
        let all = traced.trace.gradients(seeds.map(|(&x, &seed)| (x, seed)));
        frames.extend(all.of(&traced.frame));
        update.extend(all.of(&traced.update));
        projections.extend(all.of(&traced.projections));
        if let Some(parameters) = &mut parameters {
            parameters.buffer.iter_mut().zip(all.of(&traced.parameters)).for_each(|(sum, x)| *sum += x);
        }
    }
    EdgeGradients {
        frames: upstream.wants_frames.then(|| tensor(pass.frames.cols, frames)),
        update: pass.update.map(|_| tensor(pass.frames.cols, update)),
        projections: tensor(pass.projections.cols, projections),
    }
}
