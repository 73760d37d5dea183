//! The losses that a recipe can name, and the terms that each is made of.

use crate::backend::{Backend, Precision};
use crate::error::require;
use crate::model::{BridgeTimes, MAX_STEPS, Model, Role, Route, Scaling};
use crate::train::*;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};

/// Fourth-order steps in which the teacher crosses all times while a network is finished.
const TEACHER_STEPS: usize = 8;
const MAX_INTERVALS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum LossSettings {
    Denoiser {},
    Ct(GridSettings),
    Cd(GridSettings),
    CmS {
        #[serde(default = "coarse_intervals")]
        intervals: [usize; 2],
        #[serde(default = "default_huber")]
        huber: f64,
    },
    Icm {
        #[serde(default = "default_intervals")]
        intervals: [usize; 2],
        #[serde(default = "default_huber")]
        huber: f64,
        #[serde(default = "idempotent_weight")]
        consistency_weight: f64,
        #[serde(default = "idempotent_weight")]
        idempotency_weight: f64,
        #[serde(default = "main_weight")]
        boundary_weight: f64,
    },
    Ctm {
        #[serde(default = "side_weight")]
        denoising_weight: f64,
    },
    Bctm {
        #[serde(default = "side_weight")]
        denoising_weight: f64,
    },
    Bcm(GridSettings),
    BcmDistilled(GridSettings),
    Finished {
        jumps: usize,
        /// The jumps are even in `asinh(φ/(knee·σ))`.
        #[serde(default = "default_knee")]
        knee: f64,
        #[serde(default = "side_weight")]
        backward_weight: f64,
    },
    Bridge {},
}

fn default_intervals() -> [usize; 2] {
    GridSettings::default().intervals
}

/// Only its lowest interval ties a CM-S to the data, and on a fine grid it drifts away.
fn coarse_intervals() -> [usize; 2] {
    [10, 10]
}

fn default_huber() -> f64 {
    GridSettings::default().huber
}

fn main_weight() -> f64 {
    1.0
}

/// At ten times this, the finest intervals outweigh the boundary term and pull the network off the data.
fn idempotent_weight() -> f64 {
    0.01
}

fn side_weight() -> f64 {
    0.1
}

fn default_knee() -> f64 {
    2.0
}

fn tuned_bridge(model: Option<&Model>) -> Result<&BridgeTimes> {
    let advice = "the bridge loss trains on tuned times: name with --from a model from \
                  `boltzjump tune MODEL --method bridge`";
    model.and_then(|model| model.bridge.first()).ok_or_else(|| Error::Invalid(advice.into()))
}

impl LossSettings {
    pub fn bctm() -> Self {
        Self::Bctm { denoising_weight: side_weight() }
    }

    pub fn finished(jumps: usize) -> Self {
        Self::Finished { jumps, knee: default_knee(), backward_weight: side_weight() }
    }

    /// The network that this loss trains.
    pub fn role(self) -> Role {
        match self {
            Self::Denoiser {} => Role::Denoiser,
            Self::Ct(_) | Self::Cd(_) => Role::Cm,
            Self::CmS { .. } => Role::CmS,
            Self::Icm { .. } => Role::Icm,
            Self::Ctm { .. } => Role::Ctm,
            Self::Bctm { .. } => Role::Bctm,
            Self::Bcm(_) | Self::BcmDistilled(_) => Role::Bcm,
            Self::Finished { .. } => Role::Finished,
            Self::Bridge {} => Role::Bridge,
        }
    }

    /// Refuses a model to start from, or the lack of one, that this loss cannot work with.
    pub(super) fn check_start(self, from: Option<&Model>) -> Result<()> {
        match (self, from) {
            (Self::Bridge {}, _) => tuned_bridge(from).map(drop),
            _ if !self.is_distilled() => Ok(()),
            (_, Some(model)) => model.trained(Role::Denoiser).map(drop),
            (_, None) => Err(Error::Invalid(format!(
                "this {} network is distilled from a denoiser: name a model that has one with --from",
                self.role()
            ))),
        }
    }

    /// Whether the model's denoiser is its teacher.
    fn is_distilled(self) -> bool {
        !matches!(
            self,
            Self::Denoiser {}
                | Self::Ct(_)
                | Self::CmS { .. }
                | Self::Icm { .. }
                | Self::Bcm(_)
                | Self::Bridge {}
        )
    }

    /// The networks whose weights training can start from, best first.
    pub(super) fn ancestors(self, model: &Model) -> Vec<Role> {
        match self {
            Self::Finished { .. } => vec![Role::Finished, Role::Bctm, Role::Denoiser],
            Self::Bridge {} => model.bridge.iter().map(|times| times.network).collect(),
            _ if self.is_distilled() => vec![self.role(), Role::Denoiser],
            _ => vec![self.role()],
        }
    }

    /// The route that it finishes, if any.
    pub(super) fn route(self, scaling: Scaling) -> Option<Route> {
        let Self::Finished { jumps, knee, .. } = self else { return None };
        Some(Route { network: Role::Finished, angles: scaling.clock(knee).grid(jumps) })
    }

    pub fn objective<'a, B: Backend + 'a>(
        self,
        backend: &B,
        model: &Model,
    ) -> Result<Box<dyn Objective<B> + 'a>> {
        let role = self.role();
        let teacher = || model.network(backend, Role::Denoiser, Precision::Fast);
        let trajectory = || teacher().map(|teacher| Trajectory { teacher, role });
        let levels = |grid| Levels::new(backend, role, model, grid);
        Ok(match self {
            Self::Denoiser {} => Box::new(Denoising { weight: 1.0 }),
            Self::Ct(grid) => Box::new(Consistency(levels(grid))),
            Self::CmS { intervals, huber } => {
                Box::new(Consistency(levels(GridSettings { intervals, huber })))
            }
            Self::Cd(grid) => Box::new(Distillation { teacher: teacher()?, levels: levels(grid) }),
            Self::Icm { intervals, huber, consistency_weight, idempotency_weight, boundary_weight } => {
                Box::new(Idempotent {
                    levels: levels(GridSettings { intervals, huber }),
                    consistency_weight,
                    idempotency_weight,
                    boundary_weight,
                })
            }
            Self::Ctm { denoising_weight: weight } | Self::Bctm { denoising_weight: weight } => {
                Box::new((trajectory()?, Denoising { weight }))
            }
            Self::Bcm(grid) => Box::new((Bidirectional(levels(grid)), Consistency(levels(grid)))),
            Self::BcmDistilled(grid) => Box::new((trajectory()?, Consistency(levels(grid)))),
            Self::Bridge {} => Box::new(Paths::new(backend, model.scaling, tuned_bridge(Some(model))?)),
            Self::Finished { jumps, backward_weight, .. } => {
                let route = self.route(model.scaling).expect("this loss has a route");
                let teacher_steps = TEACHER_STEPS.div_ceil(jumps);
                Box::new(Finish { teacher: teacher()?, route, teacher_steps, backward_weight })
            }
        })
    }

    pub(super) fn validate(self) -> Result<()> {
        let weight = |name: &str, weight: f64| {
            require!(
                weight >= 0.0 && weight.is_finite(),
                "`{name}` is {weight}, but must be zero or a positive number"
            );
            Ok(())
        };
        let check = |GridSettings { intervals: [first, last], huber }| {
            require!((1e-6..=1e3).contains(&huber), "`huber` is {huber}, but must be from 1e-6 to 1000");
            require!(
                1 <= first && first <= last && last <= MAX_INTERVALS,
                "`intervals` is [{first}, {last}], but must be two counts from 1 to {MAX_INTERVALS}, the smaller first"
            );
            Ok(())
        };
        match self {
            Self::Denoiser {} | Self::Bridge {} => Ok(()),
            Self::CmS { intervals, huber } => check(GridSettings { intervals, huber }),
            Self::Ct(grid) | Self::Cd(grid) | Self::Bcm(grid) | Self::BcmDistilled(grid) => check(grid),
            Self::Icm { intervals, huber, consistency_weight, idempotency_weight, boundary_weight } => {
                check(GridSettings { intervals, huber })?;
                weight("consistency_weight", consistency_weight)?;
                weight("idempotency_weight", idempotency_weight)?;
                weight("boundary_weight", boundary_weight)
            }
            Self::Ctm { denoising_weight } | Self::Bctm { denoising_weight } => {
                weight("denoising_weight", denoising_weight)
            }
            Self::Finished { jumps, knee, backward_weight } => {
                require!(
                    (1..=MAX_STEPS).contains(&jumps),
                    "`jumps` is {jumps}, but must be from 1 to {MAX_STEPS}"
                );
                require!((0.01..=1e6).contains(&knee), "`knee` is {knee}, but must be from 0.01 to 1e6");
                weight("backward_weight", backward_weight)
            }
        }
    }
}
