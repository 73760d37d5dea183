//! The specification of every operation: plain loops in f64, with no thought for speed.

mod edge;
mod jacobian;
mod scalar;

use boltzjump::Result;
use boltzjump::internals::Space;
use boltzjump::internals::backend::*;
use nalgebra::DMatrix;
use rand_xoshiro::rand_core::Rng;
use scalar::{derivative, silu};

pub struct Reference;

pub fn tensor(cols: usize, buffer: Vec<f64>) -> Tensor<Reference> {
    Tensor { rows: buffer.len() / cols, cols, buffer }
}

fn from_fn(rows: usize, cols: usize, element: impl Fn(usize, usize) -> f64) -> Tensor<Reference> {
    tensor(cols, (0..rows * cols).map(|at| element(at / cols, at % cols)).collect())
}

/// Row `index`, or the only row.
fn row(tensor: &Tensor<Reference>, index: usize) -> &[f64] {
    &tensor.buffer[if tensor.rows == 1 { 0 } else { index * tensor.cols }..][..tensor.cols]
}

fn factor(scale: Scale<Reference>, index: usize) -> f64 {
    match scale {
        Scale::Constant(factor) => factor.into(),
        Scale::Rows(factors) => row(factors, index)[0],
    }
}

fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum()
}

fn matrix(cols: usize, values: &[f64]) -> DMatrix<f64> {
    DMatrix::from_row_slice(values.len() / cols, cols, values)
}

impl Backend for Reference {
    type Buffer = Vec<f64>;
    type Sums = Vec<f64>;
    type Weights = Vec<f64>;
    type Graph = Graph;
    type Saved = ();

    const SINGLE_CORE: bool = true;

    fn name(&self) -> String {
        "the specification".into()
    }

    fn description(&self) -> String {
        "plain loops in f64".into()
    }

    fn tile(&self, _: Work) -> usize {
        3
    }

    fn upload(&self, rows: usize, cols: usize, values: &[f32]) -> Tensor<Self> {
        from_fn(rows, cols, |r, c| values[r * cols + c].into())
    }

    fn download(&self, tensor: &Tensor<Self>) -> Result<Vec<f32>> {
        Ok(tensor.buffer.iter().map(|&x| x as f32).collect())
    }

    fn zeros(&self, rows: usize, cols: usize) -> Tensor<Self> {
        from_fn(rows, cols, |_, _| 0.0)
    }

    fn sums(&self, len: usize) -> Vec<f64> {
        vec![0.0; len]
    }

    fn download_sums(&self, sums: &Vec<f64>) -> Result<Vec<f64>> {
        Ok(sums.clone())
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }

    fn pack(&self, parameters: &Tensor<Self>, _: &[Block], _: Precision) -> Vec<f64> {
        parameters.buffer.clone()
    }

    fn graph(&self, graph: &Graph) -> Graph {
        graph.clone()
    }

    fn gather(&self, table: &Tensor<Self>, rows: &[u32]) -> Tensor<Self> {
        from_fn(rows.len(), table.cols, |r, c| row(table, rows[r] as usize)[c])
    }

    fn combine(&self, rows: usize, terms: &[(Scale<Self>, &Tensor<Self>)]) -> Tensor<Self> {
        from_fn(rows, terms[0].1.cols, |r, c| {
            terms.iter().map(|(scale, x)| factor(*scale, r) * row(x, r)[c]).sum()
        })
    }

    fn centre(&self, x: &Tensor<Self>, atoms: usize) -> Tensor<Self> {
        let part = x.cols / atoms;
        from_fn(x.rows, x.cols, |r, c| {
            row(x, r)[c] - row(x, r)[c % part..].iter().step_by(part).sum::<f64>() / atoms as f64
        })
    }

    fn recast(&self, x: &Tensor<Self>, recast: Recast) -> Tensor<Self> {
        let (Recast { coordinates, copies, to_features }, (rows, cols)) = (recast, recast.shape(x.rows));
        from_fn(rows, cols, |r, c| match to_features {
            true if c < coordinates => row(x, r / copies)[c * copies + r % copies],
            true => 0.0,
            false => row(x, r * copies + c % copies)[c / copies],
        })
    }

    fn normal(&self, noise: Noise, rows: usize, space: Space) -> Tensor<Self> {
        let element = |r, c: usize| {
            let mut stream = noise.stream(r);
            let word = std::iter::repeat_with(|| stream.next_u64()).nth(c / 2).unwrap();
            let radius = (-2.0 * (((word >> 32) as f64 + 0.5) / 2f64.powi(32)).ln()).sqrt();
            let angle = std::f64::consts::TAU * (word & 0xffff_ffff) as f64 / 2f64.powi(32);
            radius * [angle.cos(), angle.sin()][c % 2]
        };
        let frames = from_fn(rows, space.coordinates(), element);
        if space.atoms == 1 { frames } else { self.centre(&frames, space.atoms) }
    }

    fn add_quadratic(
        &self,
        sums: &mut Vec<f64>,
        a: &Tensor<Self>,
        b: Option<&Tensor<Self>>,
        form: Quadratic,
    ) {
        let origin = self.zeros(1, a.cols);
        for (r, sum) in sums.iter_mut().enumerate() {
            *sum += form.constant + form.factor * squared_distance(row(a, r), row(b.unwrap_or(&origin), r));
        }
    }

    fn dense(&self, layer: &Dense<Self>, activation: Activation<Self>) -> DenseOutput<Self> {
        let (rows, cols) = (layer.input.rows, layer.matrix.cols);
        let product = matrix(layer.input.cols, &layer.input.buffer)
            * matrix(cols, &layer.weights[layer.matrix.range()]);
        let serving = |short: &Tensor<Self>, r: usize, c: usize| row(short, r / (rows / short.rows))[c];
        let argument = |r, c| match layer.addend {
            Addend::None => product[(r, c)],
            Addend::Bias(bias) => product[(r, c)] + layer.weights[bias.offset + c],
            Addend::Rows(addend) => product[(r, c)] + serving(addend, r, c),
        };
        let value = from_fn(rows, cols, |r, c| match activation {
            Activation::Identity => argument(r, c),
            Activation::Silu | Activation::SiluWithSlope => silu(argument(r, c)),
            Activation::Slope(slope) => argument(r, c) * serving(slope, r, c),
        });
        let slope = matches!(activation, Activation::SiluWithSlope)
            .then(|| from_fn(rows, cols, |r, c| derivative(silu, argument(r, c))));
        DenseOutput { value, slope }
    }

    fn dense_backward(
        &self,
        layer: &Dense<Self>,
        upstream: DenseUpstream<Self>,
        parameters: Option<&mut Tensor<Self>>,
    ) -> DenseGradients<Self> {
        let (rows, cols) = (layer.input.rows, layer.matrix.cols);
        let at_argument = DMatrix::from_fn(rows, cols, |r, c| {
            row(upstream.gradient, r)[c] * upstream.slope.map_or(1.0, |slope| row(slope, r)[c])
        });
        if let Some(parameters) = parameters {
            let at_matrix = matrix(layer.input.cols, &layer.input.buffer).transpose() * &at_argument;
            let mut add = |block: Block, values: &[f64]| {
                parameters.buffer[block.range()].iter_mut().zip(values).for_each(|(sum, x)| *sum += x)
            };
            add(layer.matrix, at_matrix.transpose().as_slice());
            if let Addend::Bias(bias) = layer.addend {
                add(bias, at_argument.row_sum().as_slice());
            }
        }
        let at_input = &at_argument * matrix(cols, &layer.weights[layer.matrix.range()]).transpose();
        let addend = match layer.addend {
            Addend::Rows(addend) if upstream.wants_addend => {
                let run = rows / addend.rows;
                Some(from_fn(addend.rows, cols, |r, c| {
                    (r * run..(r + 1) * run).map(|r| at_argument[(r, c)]).sum()
                }))
            }
            _ => None,
        };
        DenseGradients {
            input: upstream.wants_input.then(|| {
                let so_far = |r, c: usize| upstream.input_so_far.map_or(0.0, |so_far| row(so_far, r)[c]);
                from_fn(rows, layer.input.cols, |r, c| so_far(r, c) + at_input[(r, c)])
            }),
            addend,
        }
    }

    fn edges(&self, pass: &EdgePass<Self>, _: bool) -> (EdgeOutput<Self>, ()) {
        (edge::forward(pass), ())
    }

    fn edges_tangents(
        &self,
        pass: &EdgePass<Self>,
        _: &(),
        tangents: EdgeTangents<Self>,
    ) -> EdgeOutput<Self> {
        edge::tangents(pass, tangents)
    }

    fn edges_backward(
        &self,
        pass: &EdgePass<Self>,
        _: &(),
        upstream: EdgeUpstream<Self>,
        parameters: Option<&mut Tensor<Self>>,
    ) -> EdgeGradients<Self> {
        edge::backward(pass, upstream, parameters)
    }

    fn tangent_basis(&self, frames: &Tensor<Self>, space: Space, basis: Basis) -> Tensor<Self> {
        let values = (0..frames.rows).flat_map(|r| jacobian::tangent_basis(row(frames, r), space, basis));
        tensor(frames.cols * basis.tangents(space), values.collect())
    }

    fn add_log_det(&self, sums: &mut Vec<f64>, map: LinearisedMap<Self>) {
        for (r, sum) in sums.iter_mut().enumerate() {
            *sum += jacobian::log_det(
                row(map.from, r),
                row(map.to, r),
                row(map.tangents, r),
                map.space,
                map.basis,
            );
        }
    }

    fn loss(&self, total: &mut Vec<f64>, loss: Loss<Self>) -> Tensor<Self> {
        let distance = |squared: f64| match loss.distance {
            Distance::Squared => squared,
            Distance::PseudoHuber(c) => (squared + f64::from(c).powi(2)).sqrt() - f64::from(c),
        };
        let value = |r, estimate: &[f64]| {
            factor(loss.weight, r) * distance(squared_distance(estimate, row(loss.target, r)))
        };
        total[0] += (0..loss.estimate.rows).map(|r| value(r, row(loss.estimate, r))).sum::<f64>();
        from_fn(loss.estimate.rows, loss.estimate.cols, |r, c| {
            let estimate = row(loss.estimate, r);
            derivative(|x| value(r, &[&estimate[..c], &[x], &estimate[c + 1..]].concat()), estimate[c])
        })
    }

    fn adam(
        &self,
        state: &mut AdamState<Self>,
        gradient: &Tensor<Self>,
        step: AdamStep,
        norm: &mut Vec<f64>,
    ) {
        let length = gradient.buffer.iter().map(|g| g * g).sum::<f64>().sqrt();
        norm[0] += length;
        let [clip, beta1, beta2, epsilon, plain_rate, adaptive_rate, average_rate] = [
            step.clip,
            step.beta1,
            step.beta2,
            step.epsilon,
            step.plain_rate,
            step.adaptive_rate,
            step.average_rate,
        ]
        .map(f64::from);
        for (k, g) in gradient.buffer.iter().enumerate().filter(|_| length.is_finite()) {
            let g = g * (clip / length).min(1.0);
            let (m, v) = (&mut state.first_moment.buffer[k], &mut state.second_moment.buffer[k]);
            *m = beta1 * *m + (1.0 - beta1) * g;
            *v = beta2 * *v + (1.0 - beta2) * g * g;
            state.parameters.buffer[k] *= 1.0 - f64::from(step.decay);
            state.parameters.buffer[k] -= *m * (plain_rate + adaptive_rate / (v.sqrt() + epsilon));
            state.average.buffer[k] += average_rate * (state.parameters.buffer[k] - state.average.buffer[k]);
        }
    }
}
