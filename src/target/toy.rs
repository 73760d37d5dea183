//! Toy data in the plane, which have no energy.

use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};
use std::f64::consts::{PI, TAU};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Toy {
    /// The unit circle, without noise.
    Circle,
    /// Eight points evenly around it, with noise of 0.02.
    EightPoints,
    /// Two interleaved half circles of radius 1, with noise of 0.05.
    Moons,
}

impl Toy {
    pub(super) const ALL: [Self; 3] = [Self::Circle, Self::EightPoints, Self::Moons];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Circle => "circle",
            Self::EightPoints => "8-points",
            Self::Moons => "moons",
        }
    }

    pub(super) fn draw(self, random: &mut impl Rng, point: &mut [f64]) {
        let around = |angle: f64| [angle.cos(), angle.sin()];
        let share: f64 = random.random();
        let (centre, noise) = match self {
            Self::Circle => (around(TAU * share), 0.0),
            Self::EightPoints => (around(TAU * (8.0 * share).floor() / 8.0), 0.02),
            Self::Moons => {
                let ([x, y], side) = (around(PI * share), if random.random() { 1.0 } else { -1.0 });
                ([side * (x - 0.5), side * (y - 0.25)], 0.05)
            }
        };
        for (x, centre) in point.iter_mut().zip(centre) {
            *x = centre + noise * random.sample::<f64, _>(StandardNormal);
        }
    }
}
