//! The kinds of model. Each is `y′ = α·y + β·F(y, from, to)` for a network `F`.

use serde::{Deserialize, Serialize};
use std::fmt;

/// What a network was trained to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Gives the ODE's velocity
    Denoiser,
    /// Jumps to the data, and is the identity there by construction
    Cm,
    /// The bare network, apart from the identity at the least noise
    CmS,
    /// The bare network, which learns its boundary condition
    Icm,
    /// Jumps to any earlier time
    Ctm,
    /// Jumps between any two times, by consistency training
    Bcm,
    /// Jumps between any two times, by distillation
    Bctm,
    /// Jumps between neighbouring times of one route
    Finished,
    /// Jumps both ways, off the ODE, for the bridge sampler alone
    Bridge,
}

impl Role {
    /// `[α, β]` of a jump between two angles. That of a one-way model must end at the least noise ε.
    ///
    /// In `x = y/cos φ`, a CM has `c_skip = 1/((t − ε)² + 1)` and `c_out = (t − ε)/√(1 + t²)`. The
    /// coefficients of CTM and BCM both come to the same rotation.
    pub fn coefficients(self, (from, to): (f64, f64)) -> [f64; 2] {
        match self {
            Self::Cm => {
                let gap = from.tan() - to.tan();
                [to.cos() / from.cos() / (gap * gap + 1.0), to.cos() * gap * from.cos()]
            }
            Self::CmS if from == to => [1.0, 0.0],
            Self::CmS | Self::Icm => [0.0, to.cos()],
            Self::Denoiser | Self::Ctm | Self::Bcm | Self::Bctm | Self::Finished | Self::Bridge => {
                let (sin, cos) = (from - to).sin_cos();
                [cos, sin]
            }
        }
    }

    /// A loss that trains it, as a recipe names it.
    pub(super) fn loss(self) -> String {
        if self == Self::Cm { "ct".into() } else { self.to_string() }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a sampler asks of a network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ability {
    Velocity,
    ToData,
    Downwards,
    BothWays,
    Bridging,
    Invertible,
}

impl Ability {
    pub fn roles(self) -> &'static [Role] {
        use Role::*;
        match self {
            Self::Velocity => &[Denoiser, Ctm, Bctm],
            Self::ToData => &[Cm, CmS, Icm, Ctm, Bcm, Bctm],
            Self::Downwards => &[Ctm, Bcm, Bctm],
            Self::BothWays => &[Bcm, Bctm],
            Self::Bridging => &[Bcm, Bctm, Bridge],
            Self::Invertible => &[Denoiser, Bcm, Bctm, Finished],
        }
    }
}

impl fmt::Display for Ability {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Velocity => "gives the ODE's velocity",
            Self::ToData => "jumps from any time to the data",
            Self::Downwards => "jumps to any earlier time",
            Self::BothWays | Self::Bridging => "jumps both ways between any two times",
            Self::Invertible => "takes steps both ways",
        })
    }
}

/// Such as "cm, icm and ctm".
pub(super) fn list<'a>(roles: impl IntoIterator<Item = &'a Role>, last: &str) -> String {
    let names: Vec<_> = roles.into_iter().map(Role::to_string).collect();
    match names.split_last() {
        Some((only, [])) => only.clone(),
        Some((end, rest)) => format!("{} {last} {end}", rest.join(", ")),
        None => "none".into(),
    }
}
