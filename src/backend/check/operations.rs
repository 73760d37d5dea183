//! One call of every operation, in each form that the networks use.

use super::inputs::{Inputs, Parameters};
use super::{Case, Outcome, Values};
use crate::Result;
use crate::backend::*;
use nalgebra::DMatrix;
use std::time::Instant;

/// Runs every operation at the sizes of `case`.
pub fn run<B: Backend>(backend: &B, case: Case) -> Result<Vec<Outcome>> {
    let inputs = Inputs::new(backend, case);
    let parameters = inputs.parameters();
    let mut log = Log { backend, outcomes: Vec::new(), rounded: false };
    rows(&mut log, &inputs, case)?;
    determinants(&mut log, &inputs, case)?;
    optimiser(&mut log, &inputs, parameters.len)?;
    log.rounded = true;
    dense(&mut log, &inputs, &parameters, case)?;
    if !case.space.is_point() {
        edges(&mut log, &inputs, &parameters, case)?;
    }
    Ok(log.outcomes)
}

struct Log<'a, B: Backend> {
    backend: &'a B,
    outcomes: Vec<Outcome>,
    rounded: bool,
}

impl<B: Backend> Log<'_, B> {
    /// Times `call`. The results recorded next belong to it.
    fn call<T>(&mut self, name: &'static str, call: impl FnOnce(&B) -> T) -> Result<T> {
        self.backend.finish()?;
        let start = Instant::now();
        let output = call(self.backend);
        self.backend.finish()?;
        self.outcomes.push(Outcome {
            name,
            results: Vec::new(),
            seconds: start.elapsed().as_secs_f64(),
            rounded: self.rounded,
        });
        Ok(output)
    }

    fn record(&mut self, name: &'static str, values: Vec<f64>, per_sample: bool) {
        self.outcomes.last_mut().expect("a call comes first").results.push(Values {
            name,
            values,
            per_sample,
        });
    }

    fn download(&self, tensor: &Tensor<B>) -> Result<Vec<f64>> {
        Ok(self.backend.download(tensor)?.into_iter().map(f64::from).collect())
    }

    fn each<'t>(&mut self, name: &'static str, tensor: impl Into<Option<&'t Tensor<B>>>) -> Result<()>
    where
        B: 't,
    {
        if let Some(tensor) = tensor.into() {
            self.record(name, self.download(tensor)?, true);
        }
        Ok(())
    }

    /// Records each block of a parameter gradient by itself, since their sizes differ widely.
    fn blocks(&mut self, gradient: &Tensor<B>, blocks: &[(&'static str, Block)]) -> Result<()> {
        let mut values = self.download(gradient)?;
        for (name, block) in blocks {
            self.record(name, values[block.range()].to_vec(), false);
            values[block.range()].fill(0.0);
        }
        self.record("other parameters", values, false);
        Ok(())
    }

    fn sums(&mut self, name: &'static str, sums: &B::Sums, per_sample: bool) -> Result<()> {
        self.record(name, self.backend.download_sums(sums)?, per_sample);
        Ok(())
    }
}

fn rows<B: Backend>(log: &mut Log<B>, inputs: &Inputs<B>, case: Case) -> Result<()> {
    let Case { space, samples, .. } = case;
    let n = space.coordinates();
    let (a, b, factors) = (inputs.each(1, n), inputs.each(1, n), inputs.each(1, 1));
    let (common, factor) = (inputs.shared(n, |x| x), inputs.shared(1, |x| x));

    let table = log.backend.upload(5, n, &(0..5 * n).map(|x| x as f32).collect::<Vec<_>>());
    let picks: Vec<u32> = (case.first_sample..).take(samples).map(|sample| (3 * sample % 5) as u32).collect();
    let out = log.call("gather", |backend| backend.gather(&table, &picks))?;
    log.each("rows", &out)?;

    let (each, all) = (Scale::Rows(&factors), Scale::Rows(&factor));
    let terms = [
        (each, &a),
        (Scale::Constant(-0.7), &b),
        (each, &common),
        (all, &b),
        (Scale::Constant(2.0), &common),
        (all, &a),
    ];
    let out = log.call("combine", |backend| backend.combine(samples, &terms))?;
    log.each("six terms", &out)?;
    log.each("copies of a row", &log.backend.combine(samples, &terms[4..5]))?;

    let tangents = inputs.each(1, n * case.tangents);
    let out = log.call("centre", |backend| backend.centre(&tangents, space.atoms))?;
    log.each("tangents", &out)?;

    let recast = Recast { coordinates: n, copies: case.tangents, to_features: true };
    let out = log.call("recast", |backend| backend.recast(&tangents, recast))?;
    log.each("features", &out)?;
    let features = inputs.each(case.tangents, recast.width());
    log.each("frames", &log.backend.recast(&features, Recast { to_features: false, ..recast }))?;

    let noise = Noise { seed: u64::MAX - 7, draw: 3, first: (1 << 40) + case.first_sample as u64 };
    let out = log.call("normal", |backend| backend.normal(noise, samples, space))?;
    log.each("frames", &out)?;

    let mut sums = log.backend.sums(samples);
    log.call("add_quadratic", |backend| {
        backend.add_quadratic(&mut sums, &a, Some(&b), Quadratic::log_gaussian(space, 0.3))
    })?;
    log.backend.add_quadratic(&mut sums, &b, None, Quadratic::SQUARED_NORM);
    log.sums("sums", &sums, true)?;

    let mut total = log.backend.sums(1);
    for (name, weight, distance) in [
        ("loss, squared", Scale::Constant(3.0), Distance::Squared),
        ("loss, pseudo-Huber", each, Distance::PseudoHuber(0.2)),
    ] {
        let out = log.call(name, |backend| {
            backend.loss(&mut total, Loss { estimate: &a, target: &b, weight, distance })
        })?;
        log.each("gradient", &out)?;
        log.sums("total", &total, false)?;
    }
    Ok(())
}

fn determinants<B: Backend>(log: &mut Log<B>, inputs: &Inputs<B>, case: Case) -> Result<()> {
    let (space, n) = (case.space, case.space.coordinates());
    let forms = [
        (Basis::Centred, "tangent_basis, centred", "add_log_det, centred"),
        (Basis::Internal, "tangent_basis, internal", "add_log_det, internal"),
    ];
    for (basis, basis_name, determinant_name) in forms.into_iter().take(if space.atoms > 2 { 2 } else { 1 }) {
        let count = basis.tangents(space);
        let from = inputs.frames(|_, _| {});
        let columns = log.call(basis_name, |backend| backend.tangent_basis(&from, space, basis))?;
        // A basis is not unique, but its projector and its orientation are.
        let matrices = log.download(&columns)?;
        let projectors = matrices
            .chunks_exact(n * count)
            .map(|q| DMatrix::from_row_slice(n, count, q))
            .map(|q| &q * q.transpose());
        log.record("projector", projectors.flat_map(|projector| Vec::from(projector.data)).collect(), true);
        let mut sums = log.backend.sums(case.samples);
        log.backend.add_quadratic(&mut sums, &from, None, Quadratic { constant: 1.0, factor: 0.0 });
        log.backend.add_log_det(
            &mut sums,
            LinearisedMap { space, basis, from: &from, to: &from, tangents: &columns },
        );
        log.sums("1 + log det of the identity", &sums, true)?;

        let from = inputs.frames(|sample, frame| {
            let thickness = if sample % 7 == 3 { 1e-6 } else { 1.0 };
            frame
                .iter_mut()
                .enumerate()
                .filter(|(at, _)| at % space.dim > 0)
                .for_each(|(_, x)| *x *= thickness);
        });
        let to = inputs.frames(|sample, frame| frame[0] *= if sample % 7 == 5 { f64::NAN } else { 1.0 });
        let tangents = inputs.each(1, n * count);
        let mut sums = log.backend.sums(case.samples);
        log.call(determinant_name, |backend| {
            backend.add_log_det(
                &mut sums,
                LinearisedMap { space, basis, from: &from, to: &to, tangents: &tangents },
            )
        })?;
        log.sums("sums", &sums, true)?;
    }
    Ok(())
}

fn optimiser<B: Backend>(log: &mut Log<B>, inputs: &Inputs<B>, len: usize) -> Result<()> {
    let mut state = AdamState {
        parameters: inputs.shared(len, |x| x),
        first_moment: inputs.shared(len, |x| 0.1 * x),
        second_moment: inputs.shared(len, |x| 0.01 * x * x),
        average: inputs.shared(len, |x| x),
    };
    let step = AdamStep {
        clip: 5.0,
        beta1: 0.9,
        beta2: 0.99,
        epsilon: 1e-3,
        plain_rate: 0.3,
        adaptive_rate: 0.1,
        decay: 0.05,
        average_rate: 0.2,
    };
    let mut norm = log.backend.sums(1);
    for (name, size) in [("adam, clipped", 1.0), ("adam", 1e-3), ("adam, diverged", f32::NAN)] {
        let gradient = inputs.shared(len, |x| size * x);
        log.call(name, |backend| backend.adam(&mut state, &gradient, step, &mut norm))?;
        log.sums("norm", &norm, false)?;
        let AdamState { parameters, first_moment, second_moment, average } = &state;
        for (name, tensor) in [
            ("parameters", parameters),
            ("first moment", first_moment),
            ("second moment", second_moment),
            ("average", average),
        ] {
            log.record(name, log.download(tensor)?, false);
        }
    }
    Ok(())
}

fn dense<B: Backend>(
    log: &mut Log<B>,
    inputs: &Inputs<B>,
    parameters: &Parameters<B>,
    case: Case,
) -> Result<()> {
    let (atoms, width) = (case.space.atoms, case.width);
    let Parameters { weights, matrix, bias, .. } = parameters;
    let layer = |input, addend| Dense { input, weights, matrix: *matrix, addend };
    let (input, tangents) = (inputs.each(atoms, width), inputs.each(atoms * case.tangents, width));
    let (per_sample, per_row, slope) =
        (inputs.each(1, 2 * width), inputs.each(atoms, 2 * width), inputs.each(atoms, 2 * width));
    let (common, residual) = (inputs.shared(2 * width, |x| x), inputs.each(atoms * case.tangents, 2 * width));

    for (name, layer, activation) in [
        ("dense", layer(&input, Addend::None), Activation::Identity),
        ("dense, bias", layer(&input, Addend::Bias(*bias)), Activation::SiluWithSlope),
        ("dense, addend for each sample", layer(&input, Addend::Rows(&per_sample)), Activation::Silu),
        ("dense, one addend", layer(&input, Addend::Rows(&common)), Activation::Identity),
        ("dense, tangents", layer(&tangents, Addend::Rows(&residual)), Activation::Slope(&slope)),
    ] {
        let out = log.call(name, |backend| backend.dense(&layer, activation))?;
        log.each("value", &out.value)?;
        log.each("slope", &out.slope)?;
    }

    // The gradient is not cleared between the calls: they must add to it.
    let mut gradient = log.backend.zeros(1, parameters.len);
    let (at_output, so_far) = (inputs.each(atoms, 2 * width), inputs.each(atoms, width));
    for (name, addend, slope, wants_input, trained) in [
        ("dense_backward, bias", Addend::Bias(*bias), Some(&slope), false, true),
        ("dense_backward, addend for each sample", Addend::Rows(&per_sample), None, true, true),
        ("dense_backward, frozen", Addend::Rows(&per_row), Some(&slope), true, false),
    ] {
        let upstream = DenseUpstream {
            gradient: &at_output,
            slope,
            wants_input,
            input_so_far: (wants_input && trained).then_some(&so_far),
            wants_addend: matches!(addend, Addend::Rows(_)),
        };
        let out = log.call(name, |backend| {
            backend.dense_backward(&layer(&input, addend), upstream, trained.then_some(&mut gradient))
        })?;
        log.each("input", &out.input)?;
        log.each("addend", &out.addend)?;
        log.blocks(&gradient, &[("matrix", *matrix), ("bias", *bias)])?;
    }
    Ok(())
}

fn edges<B: Backend>(
    log: &mut Log<B>,
    inputs: &Inputs<B>,
    parameters: &Parameters<B>,
    case: Case,
) -> Result<()> {
    let Case { space, width, tangents, .. } = case;
    let (n, blocks) = (space.coordinates(), parameters.edge);
    let (graph, [own_clocks, one_clock]) = (inputs.graph(), inputs.clocks());
    let (frames, update, projections) =
        (inputs.frames(|_, _| {}), inputs.each(1, n), inputs.each(space.atoms, 2 * width));
    let (of_frames, of_update) = (inputs.each(1, n * tangents), inputs.each(1, n * tangents));
    let of_projections = inputs.each(space.atoms * tangents, 2 * width);
    let (at_update, at_messages) = (inputs.each(1, n), inputs.each(space.atoms, width));
    let (slope, mut of_features) = (inputs.each(space.atoms, width), None);
    let mut gradient = log.backend.zeros(1, parameters.len);
    let named = [
        ("features", blocks.features),
        ("classes", blocks.classes),
        ("hidden", blocks.hidden),
        ("bias", blocks.bias),
        ("heads", blocks.heads),
    ];

    // The names; whether layers come before and after; and whether the gradient is wanted by the
    // frames and by the weights.
    for (names, [before, after], [wants_frames, trained]) in [
        (
            ["edges, first layer", "edges_tangents, first layer", "edges_backward, first layer"],
            [false, true],
            [false, true],
        ),
        (["edges", "edges_tangents", "edges_backward"], [true, true], [true, true]),
        (
            ["edges, last layer", "edges_tangents, last layer", "edges_backward, last layer"],
            [true, false],
            [false, true],
        ),
        (
            ["edges, only layer", "edges_tangents, only layer", "edges_backward, only layer"],
            [false, false],
            [true, false],
        ),
    ] {
        let pass = EdgePass {
            graph: &graph,
            weights: &parameters.weights,
            blocks,
            clock: if after { &own_clocks } else { &one_clock },
            frames: &frames,
            update: before.then_some(&update),
            projections: &projections,
            messages: after,
        };
        let (out, _) = log.call(names[0], |backend| backend.edges(&pass, false))?;
        log.each("update", &out.update)?;
        log.each("messages", &out.messages)?;
        let (out, saved) = log.backend.edges(&pass, true);
        log.each("update when keeping", &out.update)?;
        log.each("messages when keeping", &out.messages)?;

        let given = EdgeTangents {
            frames: &of_frames,
            update: before.then_some(&of_update),
            projections: before.then_some(&of_projections),
        };
        let out = log.call(names[1], |backend| backend.edges_tangents(&pass, &saved, given))?;
        log.each("update", &out.update)?;
        log.each("messages", &out.messages)?;
        if let Some(input) = &out.messages {
            // A device may keep these tangents in a form of its own.
            let layer = Dense {
                input,
                weights: pass.weights,
                matrix: parameters.matrix,
                addend: Addend::Rows(&of_projections),
            };
            log.each(
                "a layer on the messages",
                &log.backend.dense(&layer, Activation::Slope(&projections)).value,
            )?;
            let [own, of_messages, output] = parameters.squares;
            let update = AtomTangents {
                features: of_features.as_ref().map(|features| (features, own)),
                messages: input,
                slope: &slope,
                weights: pass.weights,
                of_messages,
                output,
                projection: parameters.matrix,
            };
            let name = if before { "atom_tangents" } else { "atom_tangents, first layer" };
            let [features, projections] = log.call(name, |backend| backend.atom_tangents(&update))?;
            log.each("features", &features)?;
            log.each("projections", &projections)?;
            of_features = Some(features);
        }

        let upstream =
            EdgeUpstream { update: &at_update, messages: after.then_some(&at_messages), wants_frames };
        let out = log.call(names[2], |backend| {
            backend.edges_backward(&pass, &saved, upstream, trained.then_some(&mut gradient))
        })?;
        log.each("frames", &out.frames)?;
        log.each("update", &out.update)?;
        log.each("projections", &out.projections)?;
        log.blocks(&gradient, &named)?;
    }
    Ok(())
}
