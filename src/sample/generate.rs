//! Samplers without weights. Each is a list of moves from noise to the data.

use super::ddpm::{ddim_step, towards_denoised};
use super::markov::variance_between;
use super::{Proposed, Sampler};
use crate::Result;
use crate::autograd::{Tape, Value};
use crate::backend::{Backend, Mode, Noise, Precision, Scale::Constant};
use crate::model::flow::{Jump, Solver};
use crate::model::{Ability, Model, Role, Route, Scaling};
use crate::nets::Network;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    /// To the data, and back up to each further level by noise. With one level, that is one-step sampling.
    Multistep,
    /// To `√(1 − γ²)` times each level, and up to it by noise.
    Gamma(f64),
    /// To the data, up to this share of each level by noise, and on to the level by a jump.
    Zigzag(f64),
    /// With this η. At zero it is Euler's method.
    Ddim(f64),
    Heun,
}

impl Scheme {
    pub fn ability(self) -> Ability {
        match self {
            Self::Multistep => Ability::ToData,
            Self::Gamma(_) => Ability::Downwards,
            Self::Zigzag(_) => Ability::BothWays,
            Self::Ddim(_) | Self::Heun => Ability::Velocity,
        }
    }

    /// The usual levels at which so many steps start, from the top down.
    pub fn levels(self, scaling: Scaling, steps: usize) -> Vec<f64> {
        let mut levels = scaling.karras_levels(steps).split_off(1);
        levels.reverse();
        if self.ability() != Ability::Velocity {
            let angles = scaling.clock(3.0).grid(steps);
            levels.iter_mut().zip(angles).skip(1).for_each(|(level, angle)| *level = angle.tan());
        }
        levels
    }
}

/// In `y`.
enum Move<B: Backend> {
    Jump(Jump<B>),
    Midpoint(Solver<B>),
    /// The factors on `y` and on fresh noise.
    Noise([f64; 2]),
    /// `keep·y + ½·second(first(y))`.
    Average {
        keep: f64,
        jumps: [Jump<B>; 2],
    },
}

pub struct Generator<'a, B: Backend> {
    backend: &'a B,
    network: Network<B>,
    /// The standard deviation of the first `y`.
    spread: f64,
    moves: Vec<Move<B>>,
}

impl<'a, B: Backend> Generator<'a, B> {
    /// The steps start at `levels`, which fall and stay above ε.
    pub fn new(backend: &'a B, model: &Model, role: Role, scheme: Scheme, levels: &[f64]) -> Result<Self> {
        let (scaling, least) = (model.scaling, model.scaling.min_noise());
        let cos = |level: f64| level.atan().cos();
        let jump = |t: f64, s: f64| Move::Jump(Jump::new(backend, role, scaling, &[(t.atan(), s.atan())]));
        let noise = |s: f64, t: f64| Move::Noise([cos(t) / cos(s), cos(t) * variance_between(t, s).sqrt()]);
        // From factors on x and on the velocity at the level t, to y at the level s.
        let solve = |t: f64, s: f64, [on_input, on_field]: [f64; 2]| {
            Jump::with(
                backend,
                scaling,
                &[(t.atan(), t.atan())],
                &[[on_input * cos(s) / cos(t), on_field * cos(s)]],
            )
        };
        let mut moves = Vec::new();
        for (index, &high) in levels.iter().enumerate() {
            let (low, last) = levels.get(index + 1).map_or((least, true), |&low| (low, false));
            match scheme {
                Scheme::Multistep | Scheme::Gamma(_) | Scheme::Zigzag(_) if last => {
                    moves.push(jump(high, least))
                }
                Scheme::Multistep => moves.extend([jump(high, least), noise(least, low)]),
                Scheme::Gamma(gamma) => {
                    let landing = (low * (1.0 - gamma * gamma).sqrt()).max(least);
                    moves.extend([jump(high, landing), noise(landing, low)]);
                }
                Scheme::Zigzag(share) => {
                    let fresh = (share * low).max(least);
                    moves.extend([jump(high, least), noise(least, fresh), jump(fresh, low)]);
                }
                Scheme::Ddim(eta) => {
                    let (factors, variance) = ddim_step(high, low, eta);
                    moves.extend([
                        Move::Jump(solve(high, low, factors)),
                        Move::Noise([1.0, cos(low) * variance.sqrt()]),
                    ]);
                }
                Scheme::Heun => {
                    let [first, second] =
                        [high, low].map(|t| solve(t, low, towards_denoised(t, (high - low) / t)));
                    moves.push(Move::Average { keep: 0.5 * cos(low) / cos(high), jumps: [first, second] });
                }
            }
        }
        moves.retain(|step| !matches!(step, Move::Noise([_, 0.0])));
        let network = model.network(backend, role, Precision::Full)?;
        Ok(Self { backend, network, spread: levels[0].atan().sin(), moves })
    }

    /// The steps of a route.
    pub fn along(backend: &'a B, model: &Model, route: &Route) -> Result<Self> {
        let jump = |&[from, to]: &[f64; 2]| match route.network {
            Role::Denoiser => Move::Midpoint(Solver::new(backend, model.scaling, &[(from, to)])),
            role => Move::Jump(Jump::new(backend, role, model.scaling, &[(from, to)])),
        };
        let network = model.network(backend, route.network, Precision::Full)?;
        Ok(Self { backend, network, spread: 1.0, moves: route.angles.array_windows().map(jump).collect() })
    }
}

impl<B: Backend> Sampler<B> for Generator<'_, B> {
    fn tile(&self) -> usize {
        self.backend.tile(self.network.design.work(Mode::Forward))
    }

    fn propose(&self, seed: u64, indices: Range<u64>) -> Result<Proposed> {
        let (backend, count) = (self.backend, (indices.end - indices.start) as usize);
        let normal =
            |draw| backend.normal(Noise { seed, draw, first: indices.start }, count, self.network.space());
        let mut y = Value::from(backend.combine(count, &[(Constant(self.spread as f32), &normal(0))]));
        let (mut tape, field, mut evaluations) = (Tape::new(backend), self.network.frozen(), 0);
        for (step, draw) in self.moves.iter().zip(1..) {
            y = match step {
                Move::Jump(jump) => {
                    evaluations += count as u64;
                    jump.apply(&mut tape, &field, &y)
                }
                Move::Midpoint(solver) => {
                    evaluations += 2 * count as u64;
                    solver.midpoint(&mut tape, &field, &y)
                }
                Move::Noise([keep, fresh]) => tape
                    .combine([(Constant(*keep as f32), &y), (Constant(*fresh as f32), &normal(draw).into())]),
                Move::Average { keep, jumps } => {
                    evaluations += 2 * count as u64;
                    let far = jumps.iter().fold(y.clone(), |y, jump| jump.apply(&mut tape, &field, &y));
                    tape.combine([(Constant(*keep as f32), &y), (Constant(0.5), &far)])
                }
            };
        }
        Ok(Proposed { frames: backend.download(&y)?, log_factors: vec![0.0; count], evaluations })
    }
}
