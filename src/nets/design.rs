//! A network's shape, its starting values and its cost, apart from any device.

use super::egnn::{Egnn, Topology};
use super::mlp::Mlp;
use super::parameters::Parameters;
use crate::backend::{Basis, Block, Layout, MAX_WIDTH, Mode, Noise, WIDTH_STEP, Work};
use crate::error::require;
use crate::target::{Mixture, Target};
use crate::{Result, Space};
use rand_distr::{Distribution, StandardNormal};
use serde::{Deserialize, Serialize};

const MAX_LAYERS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// An equivariant graph network, for particles.
    Egnn,
    /// A residual perceptron, which has no symmetries.
    Mlp,
    /// A mixture's analytic score in place of a network.
    Exact,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Architecture {
    pub kind: Kind,
    pub width: usize,
    /// An EGNN's layers, or an MLP's residual blocks.
    pub layers: usize,
    /// A sigmoid gate on each of an EGNN's messages.
    pub attention: bool,
}

impl Architecture {
    /// The default size of each kind.
    pub fn of(kind: Kind) -> Self {
        let (width, layers) = match kind {
            Kind::Egnn => (48, 4),
            Kind::Mlp => (64, 2),
            Kind::Exact => (WIDTH_STEP, 1),
        };
        Self { kind, width, layers, attention: false }
    }

    pub fn validate(self) -> Result<()> {
        let Self { kind, width, layers, attention } = self;
        require!(
            (1..=MAX_WIDTH).contains(&width) && width.is_multiple_of(WIDTH_STEP),
            "`width` is {width}, but must be a multiple of {WIDTH_STEP} from {WIDTH_STEP} to {MAX_WIDTH}"
        );
        require!(
            (1..=MAX_LAYERS).contains(&layers),
            "`layers` is {layers}, but must be from 1 to {MAX_LAYERS}"
        );
        require!(!attention || kind == Kind::Egnn, "only an EGNN takes `attention`");
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub(super) enum Body {
    Egnn(Egnn),
    Mlp(Mlp),
    Exact(Mixture),
}

#[derive(Clone, Debug)]
pub struct Design {
    pub architecture: Architecture,
    pub space: Space,
    pub(super) body: Body,
    parameters: Parameters,
}

impl Design {
    pub fn egnn(architecture: Architecture, topology: &Topology) -> Result<Self> {
        architecture.validate()?;
        topology.validate()?;
        let mut parameters = Parameters::default();
        let body = Body::Egnn(Egnn::new(&mut parameters, architecture, topology));
        Ok(Self { architecture, space: topology.graph.space, body, parameters })
    }

    pub fn mlp(architecture: Architecture, space: Space) -> Result<Self> {
        architecture.validate()?;
        let mut parameters = Parameters::default();
        let body = Body::Mlp(Mlp::new(&mut parameters, architecture, space));
        Ok(Self { architecture, space, body, parameters })
    }

    /// Of a mixture in scaled units.
    pub fn exact(mixture: Mixture) -> Self {
        let (architecture, space) = (Architecture::of(Kind::Exact), mixture.space());
        Self { architecture, space, body: Body::Exact(mixture), parameters: Parameters::default() }
    }

    pub fn layout(&self) -> &Layout {
        &self.parameters.layout
    }

    pub fn named_blocks(&self) -> impl Iterator<Item = (&str, Block)> {
        let names = self.parameters.labels.iter().map(|(name, _)| name.as_str());
        names.zip(self.layout().blocks().iter().copied())
    }

    pub fn initial_parameters(&self, seed: u64) -> Vec<f32> {
        let mut normals = StandardNormal.sample_iter(Noise { seed, draw: u64::MAX, first: 0 }.stream(0));
        let blocks = self.parameters.labels.iter().zip(self.layout().blocks());
        let spreads = blocks.flat_map(|((_, spread), block)| block.range().map(move |_| spread));
        spreads.zip(&mut normals).map(|(spread, normal): (_, f32)| spread * normal).collect()
    }

    /// The fewest tangents that give a determinant. Rotations are free only if the network commutes with them.
    pub fn basis(&self) -> Basis {
        if matches!(self.body, Body::Egnn(_)) && self.space.atoms > 2 {
            Basis::Internal
        } else {
            Basis::Centred
        }
    }

    pub fn work(&self, mode: Mode) -> Work {
        let Architecture { kind, width, layers, .. } = self.architecture;
        if kind == Kind::Egnn {
            return Work { space: self.space, width, layers, mode };
        }
        let coordinates = self.space.coordinates();
        Work { space: Space::point(coordinates), width: width.max(coordinates), layers, mode }
    }

    /// Floating-point operations in the matrix products on one sample.
    pub fn flops(&self, mode: Mode) -> f64 {
        let flops = match &self.body {
            Body::Egnn(_) => Egnn::flops(self.work(mode)),
            Body::Mlp(_) => Mlp::flops(self.architecture, self.space, mode),
            Body::Exact(mixture) => 4 * mixture.weights.len() * self.space.dim,
        };
        flops as f64
    }
}
