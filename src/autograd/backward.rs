//! Reverse mode: the tape read backwards.

use super::tape::{Added, Step, Tape, Value};
use crate::backend::{Backend, DenseUpstream, EdgeUpstream, Recast, Scale, Tensor};

/// The gradient gathered so far for each value on a tape.
pub struct Gradients<'a, B: Backend> {
    backend: &'a B,
    slots: Vec<Option<Tensor<B>>>,
}

impl<B: Backend> Gradients<'_, B> {
    /// The gradient of a tracked input, if the output depends on it.
    pub fn of(&self, input: &Value<B>) -> Option<&Tensor<B>> {
        self.slots[input.id?].as_ref()
    }

    fn add(&mut self, id: Option<usize>, gradient: Option<Tensor<B>>) {
        if let (Some(id), Some(new)) = (id, gradient) {
            let one = Scale::Constant(1.0);
            self.slots[id] = Some(match self.slots[id].take() {
                Some(old) => self.backend.combine(old.rows, &[(one, &old), (one, &new)]),
                None => new,
            });
        }
    }
}

impl<'a, B: Backend> Tape<'a, B> {
    /// Carries each gradient back from its output, adding that of trainable weights to `parameters`.
    pub fn backward<'v>(
        mut self,
        outputs: impl IntoIterator<Item = (&'v Value<B>, Tensor<B>)>,
        parameters: &mut Tensor<B>,
    ) -> Gradients<'a, B>
    where
        B: 'v,
    {
        let backend = self.backend;
        let mut gradients = Gradients { backend, slots: self.steps.iter().map(|_| None).collect() };
        outputs.into_iter().for_each(|(output, gradient)| gradients.add(output.id, Some(gradient)));
        while let Some(step) = self.steps.pop() {
            let id = self.steps.len();
            let messages = match &step {
                Step::Given => continue,
                Step::Edges(layer, _) if layer.messages => gradients.slots[id - 1].take(),
                _ => None,
            };
            let gradient = match (gradients.slots[id].take(), &step) {
                (Some(gradient), _) => gradient,
                (None, Step::Edges(layer, _)) if messages.is_some() => {
                    backend.zeros(layer.frames.rows, layer.frames.cols)
                }
                (None, _) => continue,
            };
            match step {
                Step::Given => {}
                Step::Dense(layer, slope) => {
                    // A residual's gradient is the output's own.
                    let passes_on = slope.is_none()
                        && matches!(&layer.added, Added::Rows(added) if added.rows == gradient.rows);
                    let so_far = layer.input.id.and_then(|input| gradients.slots[input].take());
                    let upstream = DenseUpstream {
                        gradient: &gradient,
                        slope: slope.as_ref(),
                        wants_input: layer.input.id.is_some(),
                        input_so_far: so_far.as_ref(),
                        wants_addend: layer.added_id().is_some() && !passes_on,
                    };
                    let parameters = layer.weights.trainable.then_some(&mut *parameters);
                    let found = backend.dense_backward(&layer.operands(), upstream, parameters);
                    gradients.add(layer.input.id, found.input);
                    gradients.add(layer.added_id(), if passes_on { Some(gradient) } else { found.addend });
                }
                Step::Edges(layer, saved) => {
                    let unused = || backend.zeros(layer.projections.rows, layer.blocks.width());
                    let messages = messages.or_else(|| layer.messages.then(unused));
                    let upstream = EdgeUpstream {
                        update: &gradient,
                        messages: messages.as_ref(),
                        wants_frames: layer.frames.id.is_some(),
                    };
                    let parameters = layer.weights.trainable.then_some(&mut *parameters);
                    let found = backend.edges_backward(&layer.operands(), &saved, upstream, parameters);
                    for (id, found) in layer.input_ids().into_iter().zip([
                        found.frames,
                        found.update,
                        Some(found.projections),
                    ]) {
                        gradients.add(id, found);
                    }
                }
                Step::Combine(terms) => {
                    for (scale, input) in terms {
                        gradients
                            .add(Some(input), Some(backend.combine(gradient.rows, &[(scale, &gradient)])));
                    }
                }
                Step::Recast(input, recast) => {
                    let back = Recast { to_features: !recast.to_features, ..recast };
                    gradients.add(Some(input), Some(backend.recast(&gradient, back)));
                }
                Step::Host(..) => unreachable!("no loss has a gradient through the host"),
                Step::Centre { input, atoms } => {
                    gradients.add(Some(input), Some(backend.centre(&gradient, atoms)))
                }
            }
        }
        gradients
    }
}
