//! Forward mode: the tape read forwards, with many tangents at once.

use super::tape::{Step, Tape, Value};
use crate::backend::{Activation, Addend, Backend, Dense, EdgeTangents, Recast, Tensor};

impl<B: Backend> Step<'_, B> {
    fn for_each_input(&self, visit: impl FnMut(usize)) {
        match self {
            Step::Given => {}
            Step::Dense(layer, _) => [layer.input.id, layer.added_id()].into_iter().flatten().for_each(visit),
            Step::Edges(layer, _) => layer.input_ids().into_iter().flatten().for_each(visit),
            Step::Combine(terms) => terms.iter().map(|term| term.1).for_each(visit),
            Step::Centre { input, .. } | Step::Recast(input, _) | Step::Host(input, _) => {
                [*input].into_iter().for_each(visit)
            }
        }
    }
}

impl<B: Backend> Tape<'_, B> {
    /// The tangents of `output`, given those of the frames `input`, laid out as [`EdgeTangents`] says.
    ///
    /// # Panics
    /// Unless `input` is the only thing tracked, all weights are frozen, and `output` depends on it.
    pub fn tangents(&self, input: &Value<B>, tangents: &Value<B>, output: &Value<B>) -> Value<B> {
        const UNTRACKED: &str = "tangents need one tracked input and frozen weights";
        let backend = self.backend;
        let (last, copies) = (output.id.expect(UNTRACKED), tangents.cols / input.cols);
        // Each tangent is dropped after its last use, so that the next one reuses its cache lines.
        let mut last_use = vec![last; last + 1];
        for (id, step) in self.steps[..=last].iter().enumerate() {
            step.for_each_input(|input| last_use[input] = id);
        }
        let mut slots: Vec<Option<Value<B>>> = vec![None; last + 1];
        slots[input.id.expect(UNTRACKED)] = Some(tangents.detached());

        for (id, step) in self.steps[..=last].iter().enumerate() {
            let of = |id: Option<usize>| slots[id?].as_deref();
            let needed = |id| of(id).expect(UNTRACKED);
            let tangent: Tensor<B> = match step {
                Step::Given => continue,
                Step::Dense(layer, slope) => {
                    let addend = of(layer.added_id()).map_or(Addend::None, Addend::Rows);
                    let activation = slope.as_ref().map_or(Activation::Identity, Activation::Slope);
                    backend
                        .dense(
                            &Dense { input: needed(layer.input.id), addend, ..layer.operands() },
                            activation,
                        )
                        .value
                }
                Step::Edges(layer, saved) => {
                    let [frames, update, projections] = layer.input_ids();
                    let given = EdgeTangents {
                        frames: needed(frames),
                        update: of(update),
                        projections: of(projections),
                    };
                    let found = backend.edges_tangents(&layer.operands(), saved, given);
                    if let Some(messages) = found.messages {
                        slots[id - 1] = Some(messages.into());
                    }
                    found.update
                }
                Step::Combine(terms) => {
                    let terms: Vec<_> =
                        terms.iter().map(|&(scale, input)| (scale, needed(Some(input)))).collect();
                    backend.combine(terms[0].1.rows, &terms)
                }
                Step::Recast(input, recast) => {
                    backend.recast(needed(Some(*input)), Recast { copies, ..*recast })
                }
                Step::Host(input, push) => {
                    let given = needed(Some(*input));
                    backend.upload(given.rows, given.cols, &push(&self.read(given)))
                }
                Step::Centre { input, atoms } => backend.centre(needed(Some(*input)), *atoms),
            };
            slots[id] = Some(tangent.into());
            step.for_each_input(|input| drop(slots[input].take_if(|_| last_use[input] == id)));
        }
        slots[last].take().expect(UNTRACKED)
    }
}
