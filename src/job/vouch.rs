//! Measuring an adapted model: its ESS on new samples, and its bias on frames of the outside energy.

use super::adapt::{Bench, route};
use super::pool::{Round, picks};
use super::trajectory::squared_norms;
use super::{Frames, Job, fault};
use crate::backend::Backend;
use crate::io::Journal;
use crate::model::{Certificate, Model, Route, Signature, Stage};
use crate::outside::{Evaluated, Walk};
use crate::sample::certify_reach;
use crate::stats::{Estimate, Mixing, WeightedStats};
use crate::{Progress, Result};
use std::time::Instant;

/// Fewer could not show a bias of 10⁻³, and with the most a single frame out of reach does not deny it.
const CHAINS: (u64, u64) = (4000, 6500);
const CALLS_PER_CHAIN: u64 = 8;
/// New samples for each chain to start from.
const SAMPLES_PER_CHAIN: u64 = 2;
/// The most of a budget that the chains and their samples take.
const SHARE: f64 = 0.5;

/// The part of a budget that is not for training.
#[derive(Clone, Copy)]
pub(super) struct Reserve {
    samples: u64,
    chains: u64,
}

impl Reserve {
    pub fn of(calls: u64, has_frames: bool) -> Self {
        let chains = ((SHARE * calls as f64) as u64 / (CALLS_PER_CHAIN + SAMPLES_PER_CHAIN)).min(CHAINS.1);
        match has_frames || chains < CHAINS.0 {
            true => Self { samples: (calls / 10).min(SAMPLES_PER_CHAIN * CHAINS.0), chains: 0 },
            false => Self { samples: SAMPLES_PER_CHAIN * chains, chains },
        }
    }

    pub fn calls(self) -> u64 {
        self.samples + CALLS_PER_CHAIN * self.chains
    }
}

impl<B: Backend> Job<'_, B> {
    /// The bias on frames of an outside energy.
    pub(super) fn reach(
        &self,
        model: &Model,
        route: &Route,
        held_out: &Frames,
        journal: &Journal,
    ) -> Result<Certificate> {
        let (Frames { frames, effective }, n) = (held_out, model.space().coordinates());
        journal.begin(&format!("certifying {route}"), (frames.len() / n) as u64);
        let norms = squared_norms(frames, n);
        let (value, variance) =
            (norms.iter().sum::<f64>() / norms.len() as f64, Mixing::of(&norms, 1).variance);
        let squared_norm = Estimate { value, stderr: (variance / effective).sqrt() };
        let signature = squared_norm.stderr.is_finite().then_some(Signature { squared_norm, log_z: None });
        certify_reach(self.backend, model, route, (frames, *effective), journal)
            .map(|certificate| Certificate { signature, ..certificate })
    }

    /// Frames that have left some resampled ones of `round` by Metropolis moves, which may take them out of reach.
    fn walk(&self, model: &Model, bench: &mut Bench, round: &Round, chains: u64) -> Result<Frames> {
        let (space, mut starts) = (model.space(), picks(&round.weights(1.0), chains as f64));
        let (n, from) = (space.coordinates(), &round.evaluated);
        let rows = |values: &[f32]| starts.iter().flat_map(|row| &values[row * n..][..n]).copied().collect();
        let energies = starts.iter().map(|&row| from.energies[row]).collect();
        let mut state =
            Evaluated { frames: rows(&from.frames), energies, forces: rows(&from.forces), ..*from };
        let walk = Walk {
            space,
            thermal_energy: model.system.thermal_energy(),
            width: model.scaling.length * model.scaling.stiffest,
            calls: CALLS_PER_CHAIN as usize,
            uses_forces: from.has_forces && bench.fitting.forces,
            seed: bench.fitting.seed,
        };
        self.progress.begin("moving samples by Metropolis steps", CALLS_PER_CHAIN * starts.len() as u64);
        let moved = walk.run(bench.oracle.as_mut().expect("calls need a server"), &mut state)?;
        let frames = state.frames.chunks_exact(n).zip(&moved).filter(|(_, moved)| **moved);
        let frames = frames.flat_map(|(frame, _)| frame).map(|&x| x.into()).collect();
        // Chains from one sample count as one.
        let mut moved = moved.into_iter();
        starts.retain(|_| moved.next() == Some(true));
        starts.dedup();
        Ok(Frames { frames, effective: starts.len() as f64 })
    }

    /// Gives the model its certificate. Only the leader calls it.
    pub(super) fn vouch(
        &self,
        model: &mut Model,
        bench: &mut Bench,
        Reserve { samples, chains }: Reserve,
        mut held_out: Option<Frames>,
    ) -> Result<()> {
        let (route, started, mut stats) = (route(model)?, Instant::now(), WeightedStats::new(0, samples));
        if samples > 0 {
            let round = self.draw_round(model, bench, 0, samples)?;
            round.log_weights.iter().for_each(|&log_weight| stats.push(log_weight, &[]));
            if chains > 0 && fault(&stats).is_none() {
                held_out =
                    Some(self.walk(model, bench, &round, chains)?).filter(|frames| frames.effective > 0.0);
            }
        }
        let mut certificate = match held_out {
            Some(frames) => self.reach(model, &route, &frames, bench.journal)?,
            None => Certificate::unmeasured(route),
        };
        certificate.ess_fraction = stats.ess_fraction();
        if let Some(signature) = certificate.signature.as_mut().filter(|_| fault(&stats).is_none()) {
            signature.log_z = Some(stats.log_z());
        }
        model.jacobian = vec![certificate];
        let calls = bench.oracle.as_ref().map_or(0, |oracle| oracle.calls());
        model.history.push(Stage {
            network: None,
            settings: serde_json::json!({ "energy_calls": calls, "samples": samples, "chains": chains }),
            device: self.backend.description(),
            threads: rayon::current_num_threads(),
            seconds: started.elapsed().as_secs_f64(),
        });
        Ok(())
    }
}
