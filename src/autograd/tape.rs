//! Runs operations and records those whose derivatives can be asked for.
//!
//! An operation is recorded only if it depends on a [tracked](Tape::track) value or on trainable
//! weights. Inference is the same code with nothing tracked: it keeps nothing alive.

use crate::backend::*;
use std::ops::Deref;
use std::sync::Arc;

/// A tensor, and its number on the tape if derivatives pass through it.
pub struct Value<B: Backend> {
    tensor: Arc<Tensor<B>>,
    pub(super) id: Option<usize>,
}

impl<B: Backend> Value<B> {
    /// The same numbers with the gradient stopped.
    pub fn detached(&self) -> Self {
        Self { tensor: self.tensor.clone(), id: None }
    }

    /// All its numbers in one row.
    ///
    /// # Panics
    /// If a tape or a clone holds it too.
    pub fn into_row(self) -> Tensor<B> {
        let tensor = Arc::into_inner(self.tensor).expect("the value is not shared");
        Tensor { rows: 1, cols: tensor.rows * tensor.cols, ..tensor }
    }
}

impl<B: Backend> From<Tensor<B>> for Value<B> {
    fn from(tensor: Tensor<B>) -> Self {
        Self { tensor: Arc::new(tensor), id: None }
    }
}

impl<B: Backend> Clone for Value<B> {
    fn clone(&self) -> Self {
        Self { tensor: self.tensor.clone(), id: self.id }
    }
}

impl<B: Backend> Deref for Value<B> {
    type Target = Tensor<B>;

    fn deref(&self) -> &Tensor<B> {
        &self.tensor
    }
}

/// Frozen weights get no gradient, but let it through to their layer's input.
pub struct Weights<'a, B: Backend> {
    pub packed: &'a B::Weights,
    pub trainable: bool,
}

impl<B: Backend> Clone for Weights<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend> Copy for Weights<'_, B> {}

/// What a dense layer adds to its product. See [`Addend`].
pub enum Added<B: Backend> {
    Bias(Block),
    Rows(Value<B>),
}

pub(super) struct DenseLayer<'a, B: Backend> {
    pub input: Value<B>,
    pub weights: Weights<'a, B>,
    pub matrix: Block,
    pub added: Added<B>,
}

impl<B: Backend> DenseLayer<'_, B> {
    pub fn operands(&self) -> Dense<'_, B> {
        let addend = match &self.added {
            Added::Bias(block) => Addend::Bias(*block),
            Added::Rows(value) => Addend::Rows(value),
        };
        Dense { input: &self.input, weights: self.weights.packed, matrix: self.matrix, addend }
    }

    pub fn added_id(&self) -> Option<usize> {
        match &self.added {
            Added::Bias(_) => None,
            Added::Rows(value) => value.id,
        }
    }
}

/// The inputs of an [`EdgePass`], as values.
pub struct EdgeLayer<'a, B: Backend> {
    pub graph: &'a B::Graph,
    pub weights: Weights<'a, B>,
    pub blocks: EdgeBlocks,
    pub clock: &'a Tensor<B>,
    pub frames: Value<B>,
    pub update: Option<Value<B>>,
    pub projections: Value<B>,
    pub messages: bool,
}

impl<B: Backend> EdgeLayer<'_, B> {
    pub(super) fn operands(&self) -> EdgePass<'_, B> {
        EdgePass {
            graph: self.graph,
            weights: self.weights.packed,
            blocks: self.blocks,
            clock: self.clock,
            frames: &self.frames,
            update: self.update.as_deref(),
            projections: &self.projections,
            messages: self.messages,
        }
    }

    /// Those of the frames, the update and the projections.
    pub(super) fn input_ids(&self) -> [Option<usize>; 3] {
        [self.frames.id, self.update.as_ref().and_then(|update| update.id), self.projections.id]
    }
}

/// The step that made the value whose number is the step's place on the tape.
pub(super) enum Step<'a, B: Backend> {
    /// A tracked input, or the messages of the edge pass that follows.
    Given,
    Dense(DenseLayer<'a, B>, Option<Tensor<B>>),
    Edges(EdgeLayer<'a, B>, B::Saved),
    /// The terms that are on the tape.
    Combine(Vec<(Scale<'a, B>, usize)>),
    Centre {
        input: usize,
        atoms: usize,
    },
    Recast(usize, Recast),
    /// A function that the host computes, with the map from its input's tangents to its own.
    Host(usize, Box<HostTangents<'a>>),
}

pub type HostTangents<'a> = dyn Fn(&[f32]) -> Vec<f32> + 'a;

pub struct Tape<'a, B: Backend> {
    pub backend: &'a B,
    pub(super) steps: Vec<Step<'a, B>>,
}

impl<'a, B: Backend> Tape<'a, B> {
    pub fn new(backend: &'a B) -> Self {
        Self { backend, steps: Vec::new() }
    }

    fn record(&mut self, value: impl Into<Value<B>>, step: Option<Step<'a, B>>) -> Value<B> {
        let id = step.map(|step| {
            self.steps.push(step);
            self.steps.len() - 1
        });
        Value { id, ..value.into() }
    }

    /// Makes `value` an input whose gradient or tangents can be asked for.
    pub fn track(&mut self, value: &Value<B>) -> Value<B> {
        self.record(value.clone(), Some(Step::Given))
    }

    /// `input·matrix + added`.
    pub fn linear(
        &mut self,
        input: &Value<B>,
        weights: Weights<'a, B>,
        matrix: Block,
        added: Added<B>,
    ) -> Value<B> {
        self.dense(DenseLayer { input: input.clone(), weights, matrix, added }, false)
    }

    /// `SiLU(input·matrix + added)`.
    pub fn silu(
        &mut self,
        input: &Value<B>,
        weights: Weights<'a, B>,
        matrix: Block,
        added: Added<B>,
    ) -> Value<B> {
        self.dense(DenseLayer { input: input.clone(), weights, matrix, added }, true)
    }

    fn dense(&mut self, layer: DenseLayer<'a, B>, silu: bool) -> Value<B> {
        let recorded = layer.weights.trainable || layer.input.id.or(layer.added_id()).is_some();
        let activation = match (silu, recorded) {
            (false, _) => Activation::Identity,
            (true, false) => Activation::Silu,
            (true, true) => Activation::SiluWithSlope,
        };
        let DenseOutput { value, slope } = self.backend.dense(&layer.operands(), activation);
        self.record(value, recorded.then_some(Step::Dense(layer, slope)))
    }

    /// The new update and, if asked for, the summed messages.
    pub fn edges(&mut self, layer: EdgeLayer<'a, B>) -> (Value<B>, Option<Value<B>>) {
        let recorded = layer.weights.trainable || layer.input_ids().iter().any(Option::is_some);
        let (output, saved) = self.backend.edges(&layer.operands(), recorded);
        let messages = output.messages.map(|messages| self.record(messages, recorded.then_some(Step::Given)));
        (self.record(output.update, recorded.then_some(Step::Edges(layer, saved))), messages)
    }

    /// `Σ scale·value`, over values of one shape.
    pub fn combine<const N: usize>(&mut self, terms: [(Scale<'a, B>, &Value<B>); N]) -> Value<B> {
        let sum = self.backend.combine(terms[0].1.rows, &terms.map(|(scale, value)| (scale, &**value)));
        let tracked: Vec<_> = terms.iter().filter_map(|(scale, value)| Some((*scale, value.id?))).collect();
        self.record(sum, (!tracked.is_empty()).then_some(Step::Combine(tracked)))
    }

    /// Pads frames for a dense layer or, without `to_features`, takes frames from one.
    pub fn recast(&mut self, value: &Value<B>, coordinates: usize, to_features: bool) -> Value<B> {
        let recast = Recast { coordinates, copies: 1, to_features };
        self.record(self.backend.recast(value, recast), value.id.map(|input| Step::Recast(input, recast)))
    }

    /// The `values` that the host computed from `frames`, and shaped as they are. They have tangents, but no
    /// gradient passes through them.
    pub fn host(&mut self, frames: &Value<B>, values: &[f32], tangents: Box<HostTangents<'a>>) -> Value<B> {
        let values = self.backend.upload(frames.rows, frames.cols, values);
        self.record(values, frames.id.map(|input| Step::Host(input, tangents)))
    }

    /// For work on the host. A device that has failed gives zeros here, and its error at the next download.
    pub fn read(&self, tensor: &Tensor<B>) -> Vec<f32> {
        self.backend.download(tensor).unwrap_or_else(|_| vec![0.0; tensor.rows * tensor.cols])
    }

    /// Removes each frame's mean position.
    pub fn centre(&mut self, frames: &Value<B>, atoms: usize) -> Value<B> {
        self.record(self.backend.centre(frames, atoms), frames.id.map(|input| Step::Centre { input, atoms }))
    }
}
