//! Forward mode: the tape read forwards, with many tangents at once.

use super::tape::{DenseLayer, Step, Tape, Value};
use crate::backend::{Activation, Addend, AtomTangents, Backend, Dense, EdgeTangents, Recast, Tensor};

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

/// The steps from `first` on as one operation, and their number, if they are wired as [`AtomTangents`] says and
/// later steps need only the last two.
fn atom_update<'a, B: Backend>(
    (steps, first): (&'a [Step<B>], usize),
    last_use: &[usize],
    slots: &'a [Option<Value<B>>],
) -> Option<(AtomTangents<'a, B>, usize)> {
    let linear = |id: usize| match steps.get(id)? {
        Step::Dense(layer, None) => Some(layer),
        _ => None,
    };
    let own = linear(first);
    let id = first + usize::from(own.is_some());
    let Step::Dense(hidden, Some(slope)) = steps.get(id)? else { return None };
    let (output, projection) = (linear(id + 1)?, linear(id + 2)?);
    let wired = |layer: &DenseLayer<B>, input, added| {
        (layer.input.id, layer.added_id()) == (input, added)
            && std::ptr::eq(layer.weights.packed, hidden.weights.packed)
    };
    let (features, width) = (output.added_id(), hidden.matrix.cols);
    let matches = own.map_or(features.is_none(), |own| wired(own, features, None) && last_use[first] == id)
        && hidden.added_id() == own.map(|_| first)
        && wired(output, Some(id), features)
        && wired(projection, Some(id + 1), None)
        && last_use[id] == id + 1
        && [hidden.matrix.rows, output.matrix.cols, projection.matrix.cols] == [width, width, 2 * width];
    let of = |id: Option<usize>| slots[id?].as_deref();
    let update = AtomTangents {
        features: of(features).zip(own.map(|own| own.matrix)),
        messages: of(hidden.input.id)?,
        slope,
        weights: hidden.weights.packed,
        of_messages: hidden.matrix,
        output: output.matrix,
        projection: projection.matrix,
    };
    matches.then_some((update, id + 3 - first))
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

        // A device that streams each operation through its memory gains by taking several at once.
        let (steps, mut done) = (&self.steps[..=last], 0);
        for (id, step) in steps.iter().enumerate() {
            if id >= done
                && !B::SINGLE_CORE
                && let Some((update, count)) = atom_update((steps, id), &last_use, &slots)
            {
                let found = backend.atom_tangents(&update);
                done = id + count;
                slots.splice(done - 2..done, found.map(|tangent| Some(tangent.into())));
            }
            let release = |slots: &mut [Option<Value<B>>]| {
                step.for_each_input(|input| drop(slots[input].take_if(|_| last_use[input] == id)));
            };
            if id < done {
                release(&mut slots);
                continue;
            }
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
            release(&mut slots);
        }
        slots[last].take().expect(UNTRACKED)
    }
}
