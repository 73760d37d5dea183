//! Chooses the `jacobian` sampler's network, step count and times: the most effective samples for
//! each floating-point operation, among the routes that reach nearly all of the target.

use super::{Jacobian, Test, log_likelihoods, log_weights, out_of_reach};
use crate::backend::{Backend, Mode};
use crate::io::Journal;
use crate::model::{Ability, BIAS_LIMIT, Model, Role, Route};
use crate::stats::{WeightedStats, clopper_pearson_upper};
use crate::{Error, Progress, Result};

const STEP_COUNTS: [usize; 9] = [2, 3, 4, 6, 8, 12, 16, 24, 32];
/// In stiffest widths. The last is nearly even in φ.
const KNEES: [f64; 4] = [1.0, 4.0, 16.0, 1000.0];
/// A pilot is a fifth of the screening frames, within these limits.
const PILOT_SAMPLES: [u64; 2] = [20, 2000];
/// Below this ESS a pilot's figure is mostly noise, and too high.
const CREDIBLE_ESS: f64 = 0.1;

pub struct RouteSearch<'a, B: Backend> {
    pub backend: &'a B,
    pub model: &'a Model,
    /// Only routes of this many steps.
    pub steps: Option<usize>,
    /// Only routes of this network.
    pub network: Option<Role>,
    /// Centred frames of the target, to screen routes with.
    pub frames: &'a [f64],
    pub seed: u64,
    pub journal: &'a Journal<'a>,
}

struct Candidate {
    route: Route,
    /// For one sample, apart from searches for inverses.
    flops: f64,
    /// Effective samples for each operation: an upper limit until `piloted`.
    merit: f64,
    piloted: bool,
}

impl<B: Backend> RouteSearch<'_, B> {
    /// The best route that passes the screen, or else the one with the highest ESS.
    pub fn run(&self) -> Result<Route> {
        let count = (self.frames.len() / self.model.space().coordinates()) as u64;
        // The margin makes it likely that the winner also passes on fresh frames.
        let allowed = (1..)
            .take_while(|&failures| clopper_pearson_upper(failures, count) <= 0.7 * BIAS_LIMIT)
            .count() as u64;
        let mut candidates = self.candidates()?;
        if let [only] = &candidates[..] {
            return Ok(only.route.clone());
        }
        let mut fallback: Option<(f64, Route)> = None;
        // Best first: a dearer route is not even tried if a cheaper one beats its upper limit.
        while let Some(best) =
            (0..candidates.len()).max_by(|&a, &b| candidates[a].merit.total_cmp(&candidates[b].merit))
        {
            let mut candidate = candidates.remove(best);
            if candidate.piloted {
                self.journal.begin(&format!("screening {}", candidate.route), count);
                let found = log_likelihoods(
                    self.backend,
                    self.model,
                    &candidate.route,
                    self.frames,
                    allowed,
                    self.journal,
                )?;
                if out_of_reach(&found) <= allowed {
                    return Ok(candidate.route);
                }
                continue;
            }
            let (ess, inverse_evaluations) =
                self.pilot(&candidate.route, (count / 5).clamp(PILOT_SAMPLES[0], PILOT_SAMPLES[1]))?;
            if fallback.as_ref().is_none_or(|(highest, _)| ess > *highest) {
                fallback = Some((ess, candidate.route.clone()));
            }
            if ess >= CREDIBLE_ESS {
                let inverse_flops =
                    inverse_evaluations * self.model.design(candidate.route.network)?.flops(Mode::Forward);
                (candidate.merit, candidate.piloted) = (ess / (candidate.flops + inverse_flops), true);
                candidates.push(candidate);
            }
        }
        fallback
            .map(|(_, route)| route)
            .ok_or_else(|| Error::Invalid("the model has no network for that many steps".into()))
    }

    fn candidates(&self) -> Result<Vec<Candidate>> {
        let space = self.model.space();
        let counts = self.steps.as_ref().map_or(&STEP_COUNTS[..], std::slice::from_ref);
        let mut candidates = Vec::new();
        for network in self.model.able(Ability::Invertible, self.network) {
            let design = self.model.design(network)?;
            let flops =
                design.flops(Mode::Tangents(design.basis().tangents(space))) + design.flops(Mode::Forward);
            let grids =
                counts.iter().flat_map(|&steps| KNEES.map(|knee| self.model.scaling.clock(knee).grid(steps)));
            let routes: Vec<Route> = match network {
                Role::Finished => self
                    .model
                    .trained(network)?
                    .route
                    .iter()
                    .filter(|route| self.steps.is_none_or(|steps| steps == route.steps()))
                    .cloned()
                    .collect(),
                _ => grids.map(|angles| Route { network, angles }).collect(),
            };
            candidates.extend(routes.into_iter().map(|route| {
                let flops = flops * (route.steps() * route.evaluations_per_step()) as f64;
                Candidate { route, flops, merit: flops.recip(), piloted: false }
            }));
        }
        Ok(candidates)
    }

    /// The ESS of up to `count` samples, and the evaluations that each spends on inverses.
    fn pilot(&self, route: &Route, count: u64) -> Result<(f64, f64)> {
        self.journal.begin(&format!("trying {route}"), count);
        let sampler = Jacobian::new(self.backend, self.model, route, Test::Shortcut)?;
        let planned = 2 * route.steps() * route.evaluations_per_step();
        let measure = |indices| -> Result<(f64, f64)> {
            let (log_weights, evaluations) =
                log_weights(&sampler, self.model, (self.seed, indices), self.journal)?;
            let mut stats = WeightedStats::new(0, count);
            log_weights.into_iter().for_each(|log_weight| stats.push(log_weight, &[]));
            Ok((stats.ess_fraction(), evaluations as f64 / stats.count() as f64 - planned as f64))
        };
        // A short first part is enough to dismiss most routes.
        let first = measure(0..count / 8)?;
        if first.0 >= 2.0 * CREDIBLE_ESS { measure(count / 8..count) } else { Ok(first) }
    }
}
