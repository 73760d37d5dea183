//! A trained model: its networks, its system, and the maps that the networks define.

mod file;
pub mod flow;
mod measure;
mod schedule;
mod time;

pub use schedule::{BIAS_LIMIT, BridgeTimes, Certificate, MAX_STEPS, Route};
pub use time::{Clock, MAX_NOISE, Scaling};

use crate::backend::{Backend, Precision};
use crate::error::require;
use crate::nets::{Architecture, Egnn, Network, Topology};
use crate::target::{System, Target};
use crate::{Error, Result};
use half::f16;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What a network was trained to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Gives the ODE's velocity.
    Denoiser,
    /// Jumps between any two times, in either direction.
    Bctm,
    /// Jumps between neighbouring times of one route, in either direction.
    Finished,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trained {
    pub architecture: Architecture,
    /// Only a finished network has one.
    pub route: Option<Route>,
    /// Rounded as the file stores them, so that a model is the same before and after saving.
    #[serde(skip)]
    pub parameters: Vec<f16>,
}

impl Trained {
    pub fn widened(&self) -> Vec<f32> {
        self.parameters.iter().map(|x| x.to_f32()).collect()
    }
}

/// One stage of the work that made a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    /// The recipe or the tuning settings, seed included.
    pub settings: serde_json::Value,
    pub device: String,
    pub threads: usize,
    pub seconds: f64,
}

/// All that sampling needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub system: System,
    pub scaling: Scaling,
    pub topology: Topology,
    pub networks: BTreeMap<Role, Trained>,
    /// Tuned settings with different step counts. In both lists the first is the default.
    pub jacobian: Vec<Certificate>,
    pub bridge: Vec<BridgeTimes>,
    pub history: Vec<Stage>,
}

impl Model {
    /// A model with no networks yet, scaled to centred `frames` of `system`.
    pub fn untrained(system: System, frames: &[f64]) -> Result<Self> {
        let (scaling, topology) = measure::measure(&system, frames)?;
        Ok(Self {
            system,
            scaling,
            topology,
            networks: BTreeMap::new(),
            jacobian: Vec::new(),
            bridge: Vec::new(),
            history: Vec::new(),
        })
    }

    pub fn trained(&self, role: Role) -> Result<&Trained> {
        self.networks.get(&role).ok_or_else(|| {
            Error::Invalid(format!("this needs a {role} network, which the model lacks; `boltzjump train` adds one with `kind = \"{role}\"`"))
        })
    }

    pub fn egnn(&self, role: Role) -> Result<Egnn> {
        Egnn::new(self.trained(role)?.architecture, &self.topology)
    }

    pub fn network<B: Backend>(&self, backend: &B, role: Role, precision: Precision) -> Result<Network<B>> {
        let parameters = self.trained(role)?.widened();
        Ok(Network::new(
            backend,
            self.egnn(role)?,
            &backend.upload(1, parameters.len(), &parameters),
            precision,
        ))
    }

    /// The `jacobian` sampler's setting with this many steps, or its default.
    pub fn certificate(&self, steps: Option<usize>) -> Option<&Certificate> {
        self.jacobian.iter().find(|certificate| steps.is_none_or(|steps| steps == certificate.route.steps()))
    }

    /// Adds or replaces a network, and forgets what was tuned on the old one.
    pub fn set_network(&mut self, role: Role, trained: Trained) {
        self.jacobian.retain(|certificate| certificate.route.network != role);
        self.bridge.retain(|_| role != Role::Bctm);
        self.networks.insert(role, trained);
    }

    /// Centred frames of the system as the networks take them.
    pub fn scaled(&self, frames: &[f64]) -> Vec<f32> {
        frames.iter().map(|x| (x / self.scaling.length) as f32).collect()
    }

    fn validate(&self) -> Result<()> {
        self.system.validate()?;
        self.topology.validate()?;
        require!(
            self.system.space() == self.topology.graph.space,
            "the system and the network have different atoms"
        );
        require!(
            [self.scaling.length, self.scaling.stiffest].iter().all(|x| x.is_normal() && *x > 0.0),
            "the scaling is not positive"
        );
        let finished = self.networks.values().filter_map(|trained| trained.route.as_ref());
        self.jacobian
            .iter()
            .map(|certificate| &certificate.route)
            .chain(finished)
            .try_for_each(Route::validate)?;
        self.bridge.iter().try_for_each(BridgeTimes::validate)
    }
}
