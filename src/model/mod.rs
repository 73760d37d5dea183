//! A trained model: its networks, its system, and the maps that the networks define.

mod file;
pub mod flow;
mod measure;
mod role;
mod schedule;
mod time;

pub use role::{Ability, Role};
pub use schedule::{
    BIAS_LIMIT, BridgeStep, BridgeTimes, Certificate, DdpmVariances, MAX_STEPS, Route, Signature,
};
pub use time::{Clock, MAX_NOISE, Scaling};

use crate::backend::{Backend, Precision};
use crate::error::require;
use crate::nets::{Architecture, Design, Kind, Network, Topology};
use crate::target::{Mixture, System};
use crate::{Error, Result, Space};
use half::f16;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Of a user's points from zero, in units of their spread.
const MAX_OFFSET: f64 = 1e4;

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
    /// The network that it trained, if any.
    pub network: Option<Role>,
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
    /// What is subtracted from a frame before it is scaled: the mean of a user's points, and otherwise zero.
    pub origin: Vec<f64>,
    /// Particles have one.
    pub topology: Option<Topology>,
    pub networks: BTreeMap<Role, Trained>,
    /// Tuned settings with different step counts. In each list the first is the default.
    pub jacobian: Vec<Certificate>,
    pub bridge: Vec<BridgeTimes>,
    pub ddpm: Vec<DdpmVariances>,
    pub history: Vec<Stage>,
}

impl Model {
    /// A model with no networks yet.
    pub fn new(system: System, scaling: Scaling, topology: Option<Topology>) -> Self {
        Self {
            origin: vec![0.0; system.space().coordinates()],
            system,
            scaling,
            topology,
            networks: BTreeMap::new(),
            jacobian: Vec::new(),
            bridge: Vec::new(),
            ddpm: Vec::new(),
            history: Vec::new(),
        }
    }

    /// A model with no networks yet, scaled to centred `frames` of `system`.
    pub fn untrained(system: System, frames: &[f64]) -> Result<Self> {
        let mut origin = vec![0.0; system.space().coordinates()];
        if matches!(system, System::Data(space) if space.is_point()) {
            let (dim, count) = (origin.len(), frames.len() / origin.len());
            origin =
                (0..dim).map(|axis| frames[axis..].iter().step_by(dim).sum::<f64>() / count as f64).collect();
        }
        let moved: Vec<f64> =
            frames.iter().zip(origin.iter().cycle()).map(|(x, origin)| x - origin).collect();
        let (scaling, topology) = measure::measure(&system, &moved)?;
        let (offset, length) = (origin.iter().fold(0.0, |most: f64, x| most.max(x.abs())), scaling.length);
        require!(
            offset <= MAX_OFFSET * length,
            "the training frames lie {offset:.1e} from zero and spread by {length:.1e}, which f32 samples cannot resolve; subtract their mean"
        );
        Ok(Self { origin, ..Self::new(system, scaling, topology) })
    }

    /// The analytic score as the denoiser, and the solution of its ODE as the BCTM. The unit of length is a
    /// power of two, so that `gmm-2` keeps its own.
    pub fn exact(mixture: Mixture) -> Self {
        let length = mixture.size().log2().floor().exp2();
        let scaling = Scaling { length, stiffest: mixture.variance.sqrt() / length };
        let exact =
            Trained { architecture: Architecture::of(Kind::Exact), route: None, parameters: Vec::new() };
        let networks = [Role::Denoiser, Role::Bctm].map(|role| (role, exact.clone())).into();
        Self { networks, ..Self::new(System::Mixture(mixture), scaling, None) }
    }

    pub fn space(&self) -> Space {
        self.system.space()
    }

    pub fn trained(&self, role: Role) -> Result<&Trained> {
        self.networks.get(&role).ok_or_else(|| {
            let (held, kind) = (role::list(self.networks.keys(), "and"), role.loss());
            Error::Invalid(format!(
                "this needs a {role} network, which the model lacks (it has {held}); `boltzjump train` adds one with \
                 `kind = \"{kind}\"`"
            ))
        })
    }

    /// The networks with the ability, or just the one that is `asked` for. The exact score gives way to any
    /// that was trained.
    pub fn able(&self, ability: Ability, asked: Option<Role>) -> Vec<Role> {
        let fits = |role: &Role| ability.roles().contains(role) && asked.is_none_or(|asked| asked == *role);
        let (exact, trained): (Vec<Role>, Vec<Role>) =
            self.networks.keys().copied().filter(fits).partition(|&role| self.is_exact(role));
        if trained.is_empty() { exact } else { trained }
    }

    pub fn is_exact(&self, role: Role) -> bool {
        self.networks.get(&role).is_some_and(|trained| trained.architecture.kind == Kind::Exact)
    }

    /// The steps of a network, in words that tell the exact score from a trained one.
    pub fn describe(&self, role: Role, steps: &dyn std::fmt::Display) -> String {
        format!("{steps}{}", if self.is_exact(role) { " of the exact score" } else { "" })
    }

    /// Of those that are [able](Self::able), the denoiser or else the one trained last. `task` is for the error.
    pub fn choose(&self, task: &str, ability: Ability, asked: Option<Role>) -> Result<Role> {
        asked.map(|role| self.trained(role)).transpose()?;
        let age = |&role: &Role| {
            (role == Role::Denoiser, self.history.iter().rposition(|stage| stage.network == Some(role)))
        };
        self.able(ability, asked).into_iter().max_by_key(age).ok_or_else(|| {
            Error::Invalid(format!(
                "{task} needs a network that {ability}, and {} cannot. A {} network can, and `boltzjump train` adds one",
                role::list(self.networks.keys().filter(|&&role| asked.is_none_or(|asked| asked == role)), "and"),
                role::list(ability.roles(), "or"),
            ))
        })
    }

    pub fn design(&self, role: Role) -> Result<Design> {
        self.design_of(self.trained(role)?.architecture)
    }

    pub fn design_of(&self, architecture: Architecture) -> Result<Design> {
        let system = &self.system;
        match (architecture.kind, &self.topology, system) {
            (Kind::Egnn, Some(topology), _) => Design::egnn(architecture, topology),
            (Kind::Mlp, ..) => Design::mlp(architecture, self.space()),
            (Kind::Exact, _, System::Mixture(mixture)) => {
                Ok(Design::exact(mixture.in_units_of(self.scaling.length)))
            }
            (Kind::Egnn, ..) => {
                Err(Error::Invalid(format!("an EGNN needs particles, and {system} has none; use an mlp")))
            }
            (Kind::Exact, ..) => Err(Error::Invalid(format!("{system} has no analytic score"))),
        }
    }

    pub fn network<B: Backend>(&self, backend: &B, role: Role, precision: Precision) -> Result<Network<B>> {
        let parameters = self.trained(role)?.widened();
        Ok(Network::new(
            backend,
            self.design(role)?,
            &backend.upload(1, parameters.len(), &parameters),
            precision,
        ))
    }

    /// The `jacobian` sampler's setting with this many steps, or its default.
    pub fn certificate(&self, steps: Option<usize>) -> Option<&Certificate> {
        self.jacobian.iter().find(|certificate| steps.is_none_or(|steps| steps == certificate.route.steps()))
    }

    /// Adds or replaces a network, and forgets what was tuned on the old one. Of an exact model only the
    /// teacher stays, so that its results do not pass for the new network's.
    pub fn set_network(&mut self, role: Role, trained: Trained) {
        let exact = [Role::Denoiser, Role::Bctm].map(|role| self.is_exact(role).then_some(role));
        let stays = |other: Role| other != role && !exact.contains(&Some(other));
        self.jacobian.retain(|certificate| stays(certificate.route.network));
        self.bridge.retain(|times| stays(times.network));
        self.ddpm.retain(|variances| stays(variances.network));
        self.networks.retain(|&other, _| other == Role::Denoiser || stays(other));
        self.networks.insert(role, trained);
    }

    /// Centred frames of the system as the networks take them.
    pub fn scaled(&self, frames: &[f64]) -> Vec<f32> {
        frames
            .iter()
            .zip(self.origin.iter().cycle())
            .map(|(x, origin)| ((x - origin) / self.scaling.length) as f32)
            .collect()
    }

    /// The inverse of [`Self::scaled`].
    pub fn unscaled(&self, frames: &[f32]) -> Vec<f32> {
        let origins = self.origin.iter().cycle();
        frames
            .iter()
            .zip(origins)
            .map(|(&x, origin)| (f64::from(x) * self.scaling.length + origin) as f32)
            .collect()
    }

    /// The logarithm of the unit of volume, in the system's.
    pub fn log_volume(&self) -> f64 {
        self.space().freedoms() as f64 * self.scaling.length.ln()
    }

    fn validate(&self) -> Result<()> {
        self.system.validate()?;
        require!(
            self.topology.iter().all(|topology| topology.graph.space == self.space())
                && self.origin.len() == self.space().coordinates(),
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
        self.ddpm.iter().try_for_each(DdpmVariances::validate)?;
        self.bridge.iter().try_for_each(BridgeTimes::validate)
    }
}
