//! A residual perceptron on a frame's coordinates, with `e` the sinusoidal embedding of its times:
//!
//! ```text
//! h  = SiLU(y·input + e·input_time + bias)
//! h += SiLU(h·hidden + e·hidden_time + bias)·output        for each block
//! F  = h·output + bias                                     centred, for particles
//! ```

use super::parameters::{Affine, Parameters, Timed};
use super::{Architecture, Conditioning, TIME_FEATURES};
use crate::Space;
use crate::autograd::{Added, Tape, Value, Weights};
use crate::backend::{Backend, Block, Mode, WIDTH_STEP};

#[derive(Clone, Debug)]
pub struct Mlp {
    space: Space,
    input: Timed,
    blocks: Vec<(Timed, Block)>,
    output: Affine,
}

impl Mlp {
    pub fn new(p: &mut Parameters, Architecture { width, layers, .. }: Architecture, space: Space) -> Self {
        let padded = space.coordinates().next_multiple_of(WIDTH_STEP);
        let gain = 1.5 * (padded as f32 / space.coordinates() as f32).sqrt();
        let input = p.timed("input".into(), [padded, TIME_FEATURES], width, gain);
        let block = |index| {
            let hidden = p.timed(format!("{index}.hidden"), [width, TIME_FEATURES], width, 1.4);
            (hidden, p.matrix(format!("{index}.output"), width, width, 0.7))
        };
        let blocks = (0..layers).map(block).collect();
        // With this at zero, the network starts as F = 0.
        Self { space, input, blocks, output: p.affine("output".into(), width, padded, 0.0) }
    }

    pub fn field<'a, B: Backend>(
        &self,
        tape: &mut Tape<'a, B>,
        weights: Weights<'a, B>,
        frames: &Value<B>,
        times: &Conditioning<B>,
    ) -> Value<B> {
        let activated = |tape: &mut Tape<'a, B>, input: &Value<B>, layer: Timed| {
            let bias = layer.time.apply(tape, weights, &times.features);
            tape.silu(input, weights, layer.matrix, Added::Rows(bias))
        };
        let padded = tape.recast(frames, frames.cols, true);
        let mut features = activated(tape, &padded, self.input);
        for &(hidden, output) in &self.blocks {
            let hidden = activated(tape, &features, hidden);
            features = tape.linear(&hidden, weights, output, Added::Rows(features));
        }
        let padded = self.output.apply(tape, weights, &features);
        let field = tape.recast(&padded, frames.cols, false);
        if self.space.is_point() { field } else { tape.centre(&field, self.space.atoms) }
    }

    /// Without the padding. Outside training, all samples share the products with the times.
    pub fn flops(Architecture { width, layers, .. }: Architecture, space: Space, mode: Mode) -> usize {
        let forward = 4 * width * (space.coordinates() + layers * width);
        match mode {
            Mode::Forward => forward,
            Mode::Tangents(count) => (1 + count) * forward,
            Mode::Training => 3 * forward + 4 * (1 + layers) * TIME_FEATURES * width,
        }
    }
}
