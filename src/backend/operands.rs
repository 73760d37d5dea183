//! What the operations take and give, apart from the edge pass.

use super::Backend;
use crate::Space;
use rand_xoshiro::SplitMix64;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

/// A row-major f32 matrix on a device. Frames are one to a row, and atoms' features likewise.
pub struct Tensor<B: Backend> {
    pub rows: usize,
    pub cols: usize,
    pub buffer: B::Buffer,
}

/// A row-major matrix within a network's flat parameters. `offset` and `cols` are multiples of
/// [`WIDTH_STEP`](super::WIDTH_STEP), and so is `rows` for the matrix of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub offset: usize,
    pub rows: usize,
    pub cols: usize,
}

impl Block {
    pub fn range(self) -> std::ops::Range<usize> {
        self.offset..self.offset + self.rows * self.cols
    }
}

/// Places blocks one after another.
#[derive(Clone, Debug, Default)]
pub struct Layout(Vec<Block>);

impl Layout {
    pub fn add(&mut self, rows: usize, cols: usize) -> Block {
        let block = Block { offset: self.parameters(), rows, cols };
        self.0.push(block);
        block
    }

    pub fn blocks(&self) -> &[Block] {
        &self.0
    }

    pub fn parameters(&self) -> usize {
        self.0.last().map_or(0, |block| block.range().end)
    }
}

/// How exactly matrix products are formed. Sums are f32 either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// A GPU rounds operands to 11 significant bits for its tensor cores
    Fast,
    /// Nearly as good as f32 operands
    Full,
    /// Tangents as in `Fast`, and all else as in `Full`
    #[cfg_attr(feature = "cli", value(skip))]
    #[doc(hidden)]
    #[serde(skip)]
    FastTangents,
}

/// The kind of network call whose tile size is wanted.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub space: Space,
    pub width: usize,
    pub layers: usize,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Forward,
    /// A forward pass and this many tangents.
    Tangents(usize),
    Training,
}

/// A factor for each row.
pub enum Scale<'a, B: Backend> {
    Constant(f32),
    /// One column, with a row for each row that it scales or one row for all.
    Rows(&'a Tensor<B>),
}

impl<B: Backend> Clone for Scale<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend> Copy for Scale<'_, B> {}

/// Names random numbers: row `r` belongs to sample `first + r`, which draws from
/// [`Noise::stream`]. Each 64-bit word gives two coordinates by the Box–Muller transform,
/// `ρ·cos θ` then `ρ·sin θ`, with `ρ² = −2·ln((high 32 bits + ½)/2³²)` and `θ = 2π·(low 32 bits)/2³²`.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    pub seed: u64,
    /// Tells apart the draws that one sample makes.
    pub draw: u64,
    pub first: u64,
}

impl Noise {
    /// Row `r` seeds its generator with `key() + r`.
    pub fn key(self) -> u64 {
        let mix = |x| SplitMix64::seed_from_u64(x).next_u64();
        mix(mix(self.seed) ^ self.draw).wrapping_add(self.first)
    }

    pub fn stream(self, row: usize) -> Xoshiro256PlusPlus {
        Xoshiro256PlusPlus::seed_from_u64(self.key().wrapping_add(row as u64))
    }
}

/// `constant + factor·|x|²`.
#[derive(Clone, Copy, Debug)]
pub struct Quadratic {
    pub constant: f64,
    pub factor: f64,
}

impl Quadratic {
    pub const SQUARED_NORM: Self = Self { constant: 0.0, factor: 1.0 };

    /// The log-density of a Gaussian on the centred subspace.
    pub fn log_gaussian(space: Space, variance: f64) -> Self {
        Self {
            constant: -0.5 * space.freedoms() as f64 * (std::f64::consts::TAU * variance).ln(),
            factor: -0.5 / variance,
        }
    }

    pub fn negated(self) -> Self {
        Self { constant: -self.constant, factor: -self.factor }
    }
}

/// Two forms of the same numbers. As frames they are samples × (coordinates·copies), with the copy's number
/// last. As features they are (samples·copies) × [`Self::width`], with zeros after the coordinates.
#[derive(Clone, Copy, Debug)]
pub struct Recast {
    pub coordinates: usize,
    /// One for values, and otherwise the number of tangents.
    pub copies: usize,
    pub to_features: bool,
}

impl Recast {
    pub fn width(self) -> usize {
        self.coordinates.next_multiple_of(super::WIDTH_STEP)
    }

    /// The rows and columns of the result, for an input of `rows` rows.
    pub fn shape(self, rows: usize) -> (usize, usize) {
        match self.to_features {
            true => (rows * self.copies, self.width()),
            false => (rows / self.copies, self.coordinates * self.copies),
        }
    }
}

/// The affine part of a dense layer: `input·matrix + addend`.
pub struct Dense<'a, B: Backend> {
    pub input: &'a Tensor<B>,
    pub weights: &'a B::Weights,
    /// `input.cols` × outputs, each at most twice [`MAX_WIDTH`](super::MAX_WIDTH).
    pub matrix: Block,
    pub addend: Addend<'a, B>,
}

pub enum Addend<'a, B: Backend> {
    None,
    /// One row of the weights.
    Bias(Block),
    /// Each row serves `input.rows / rows` consecutive rows of the output.
    Rows(&'a Tensor<B>),
}

pub enum Activation<'a, B: Backend> {
    Identity,
    Silu,
    /// SiLU, also returning its derivative.
    SiluWithSlope,
    /// Multiplies by a slope, each row of which serves `input.rows / rows` consecutive rows.
    /// This carries tangents through a layer.
    Slope(&'a Tensor<B>),
}

pub struct DenseOutput<B: Backend> {
    pub value: Tensor<B>,
    pub slope: Option<Tensor<B>>,
}

/// The gradient at a dense layer's output, and which gradients are wanted.
pub struct DenseUpstream<'a, B: Backend> {
    pub gradient: &'a Tensor<B>,
    /// The activation's derivative, if there is an activation.
    pub slope: Option<&'a Tensor<B>>,
    pub wants_input: bool,
    /// What the input's gradient has gathered elsewhere, which the result includes.
    pub input_so_far: Option<&'a Tensor<B>>,
    /// Only with [`Addend::Rows`].
    pub wants_addend: bool,
}

pub struct DenseGradients<B: Backend> {
    pub input: Option<Tensor<B>>,
    pub addend: Option<Tensor<B>>,
}

/// Which directions need no tangent: the columns of `G(y)`. The translations come first, one for
/// each axis with entries 0 or 1. The rotations move each atom by `e_x × y`, `e_y × y` and `e_z × y`,
/// or by the last alone in two dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// Translations and rotations. It needs three atoms or more.
    Internal,
    /// Translations, of which a single point has none.
    Centred,
}

impl Basis {
    pub fn tangents(self, space: Space) -> usize {
        match self {
            Self::Internal => space.freedoms() - space.rotations(),
            Self::Centred => space.freedoms(),
        }
    }
}

/// With [`Basis::Internal`], a centred frame `y` counts as collinear unless
/// `det(RᵀR) > COLLINEAR·|y|^(2·rotations)`, where `R` holds the rotation columns of `G(y)`.
pub const COLLINEAR: f64 = 1e-7;

/// Frames before and after a map, and the images of the tangents of `basis`.
pub struct LinearisedMap<'a, B: Backend> {
    pub space: Space,
    pub basis: Basis,
    pub from: &'a Tensor<B>,
    pub to: &'a Tensor<B>,
    pub tangents: &'a Tensor<B>,
}

pub struct Loss<'a, B: Backend> {
    pub estimate: &'a Tensor<B>,
    pub target: &'a Tensor<B>,
    pub weight: Scale<'a, B>,
    pub distance: Distance,
}

/// A function of a row's squared error `s`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distance {
    /// `s`.
    Squared,
    /// `√(s + c²) − c`.
    PseudoHuber(f32),
}

/// Four tensors of one row each.
pub struct AdamState<B: Backend> {
    pub parameters: Tensor<B>,
    pub first_moment: Tensor<B>,
    pub second_moment: Tensor<B>,
    pub average: Tensor<B>,
}

/// With `g = gradient·min(1, clip/|gradient|)`:
///
/// ```text
/// m ← β₁·m + (1 − β₁)·g
/// v ← β₂·v + (1 − β₂)·g²
/// θ ← (1 − decay)·θ − m·(plain_rate + adaptive_rate/(√v + ε))
/// θ̄ ← θ̄ + average_rate·(θ − θ̄)
/// ```
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    pub clip: f32,
    pub beta1: f32,
    pub beta2: f32,
    pub epsilon: f32,
    pub plain_rate: f32,
    pub adaptive_rate: f32,
    pub decay: f32,
    pub average_rate: f32,
}

impl std::str::FromStr for Precision {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Self> {
        crate::error::by_name("precision", name)
    }
}

/// Tangents through the dense layers between two edge passes:
///
/// ```text
/// new features = features + ((features·own + messages·of_messages) ⊙ slope)·output
/// projections  = new features·projection
/// ```
pub struct AtomTangents<'a, B: Backend> {
    /// With their matrix `own`. The first layer's features have no tangents.
    pub features: Option<(&'a Tensor<B>, Block)>,
    pub messages: &'a Tensor<B>,
    /// As in [`Activation::Slope`].
    pub slope: &'a Tensor<B>,
    pub weights: &'a B::Weights,
    pub of_messages: Block,
    pub output: Block,
    pub projection: Block,
}

impl<B: Backend> AtomTangents<'_, B> {
    pub fn layer_by_layer(&self, backend: &B) -> [Tensor<B>; 2] {
        let layer = |input: &Tensor<B>, matrix, addend: Option<&Tensor<B>>, activation| {
            let addend = addend.map_or(Addend::None, Addend::Rows);
            backend.dense(&Dense { input, weights: self.weights, matrix, addend }, activation).value
        };
        let own = self.features.map(|(features, own)| layer(features, own, None, Activation::Identity));
        let hidden = layer(self.messages, self.of_messages, own.as_ref(), Activation::Slope(self.slope));
        drop(own);
        let features = layer(&hidden, self.output, self.features.map(|given| given.0), Activation::Identity);
        drop(hidden);
        let projections = layer(&features, self.projection, None, Activation::Identity);
        [features, projections]
    }
}
