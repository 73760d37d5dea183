//! The `bridge` sampler: each way, a BCTM jump and then noise. With `ε = t_0 < … < t_N = T`,
//!
//! ```text
//! down:  x_{n−1} ~ N(f(x_n, t_n, p_{n−1}),      t_{n−1}² − p_{n−1}²)      ε < p_{n−1} < t_{n−1}
//! up:    x_n     ~ N(f(x_{n−1}, t_{n−1}, r_{n−1}),  t_n² − r_{n−1}²)      t_{n−1} < r_{n−1} < t_n
//! ```
//!
//! The last step down jumps to ε and adds noise up to `p_0 < r_0`, where the first step up starts.

use super::markov::{Kernel, Link, Markov, Mean, variance_between};
use crate::autograd::{Optimiser, OptimiserSettings, Value};
use crate::backend::{Backend, Noise, Precision, cpu::Cpu, spread};
use crate::model::{BridgeTimes, MAX_NOISE, Model, Role, Scaling};
use crate::nets::Network;
use crate::{Error, Progress, Result};
use std::sync::Arc;

pub fn bridge<'a, B: Backend>(
    backend: &'a B,
    model: &Model,
    times: &BridgeTimes,
    precision: Precision,
) -> Result<Markov<'a, B>> {
    times.validate()?;
    Ok(assemble(backend, model.network(backend, Role::Bctm, precision)?.into(), model.scaling, &times.logits))
}

fn assemble<'a, B: Backend>(
    backend: &'a B,
    network: Arc<Network<B>>,
    scaling: Scaling,
    logits: &[[f64; 3]],
) -> Markov<'a, B> {
    let within = |low: f64, high: f64, logit: f64| low + (high - low) / (1.0 + (-logit).exp());
    // Jumps from t to s, and adds noise up to the level `end`.
    let kernel = |t: f64, s: f64, end: f64| {
        let (from, to) = (t.atan(), s.atan());
        let mean = Mean {
            times: scaling.conditioning(backend, &[(from, to)]),
            to_network: from.cos(),
            on_input: (from - to).cos() * from.cos() / to.cos(),
            on_field: (from - to).sin() / to.cos(),
        };
        Kernel { mean: Some(mean), variance: variance_between(end, s) }
    };
    let (least, mut high, mut links) = (scaling.min_noise(), MAX_NOISE, Vec::new());
    for (index, &[level, up, down]) in logits.iter().enumerate().rev() {
        let low = if index == 0 { least } else { within(least, high, level) };
        let r = within(low, high, up);
        let p = within(least, if index == 0 { r } else { low }, down);
        let (landing, noised) = if index == 0 { (least, p) } else { (p, low) };
        links.push(Link { down: kernel(high, landing, noised), up: kernel(noised, r, high) });
        high = low;
    }
    links.reverse();
    Markov { backend, network, links }
}

/// Lowers the forward Kullback–Leibler divergence by Adam. The times are few, so the gradient comes
/// from differences with common random numbers.
pub struct BridgeTuning<'a, B: Backend> {
    pub backend: &'a B,
    pub model: &'a Model,
    /// Centred frames of the target.
    pub frames: &'a [f64],
    pub seed: u64,
    pub rounds: u64,
}

impl<B: Backend> BridgeTuning<'_, B> {
    const BATCH: usize = 64;
    const DIFFERENCE: f64 = 0.01;

    /// Levels even in `log t` from the stiffest width to 2, with jumps that go half of the way.
    pub fn start(scaling: Scaling, steps: usize) -> BridgeTimes {
        let level = |n: usize| match n == steps {
            true => MAX_NOISE,
            false => scaling.stiffest * (2.0 / scaling.stiffest).powf(n as f64 / (steps - 1).max(1) as f64),
        };
        let logits =
            |n: usize| [((level(n) - scaling.min_noise()) / (level(n + 1) - level(n))).ln(), 0.0, 0.0];
        BridgeTimes { logits: (0..steps).map(logits).collect() }
    }

    /// Progress comes in rounds.
    pub fn run(&self, start: &BridgeTimes, progress: &dyn Progress) -> Result<BridgeTimes> {
        start.validate()?;
        let (backend, model, host) = (self.backend, self.model, Cpu::default());
        let network = Arc::new(model.network(backend, Role::Bctm, Precision::Full)?);
        let (frames, n) = (model.scaled(self.frames), network.space().coordinates());
        let mut batches = frames.chunks(Self::BATCH * n).cycle();
        let mut logits = start.logits.as_flattened().to_vec();
        let settings =
            OptimiserSettings { learning_rate: 0.15, weight_decay: 0.0, clip: 10.0, ..Default::default() };
        let mut optimiser = Optimiser::new(
            &host,
            &logits.iter().map(|&x| x as f32).collect::<Vec<_>>(),
            settings,
            self.rounds,
        );

        for (round, batch) in (0..self.rounds).zip(&mut batches) {
            let batch = Value::from(backend.upload(batch.len() / n, n, batch));
            let noise = Noise { seed: self.seed, draw: 0, first: round * Self::BATCH as u64 };
            // The first logit is unused, so moving it gives the value at the point itself.
            let values = spread::<B, _, _>((0..logits.len()).collect(), |moved| {
                let mut logits = logits.clone();
                logits[moved] += Self::DIFFERENCE;
                assemble(backend, network.clone(), model.scaling, logits.as_chunks().0)
                    .forward_divergence(&batch, noise)
            });
            let values = values.into_iter().collect::<Result<Vec<f64>>>()?;
            let gradient: Vec<f32> =
                values.iter().map(|value| ((value - values[0]) / Self::DIFFERENCE) as f32).collect();
            if !gradient.iter().all(|x| x.is_finite()) {
                return Err(Error::Diverged(
                    "tuning the bridge diverged; try fewer --steps, or train the bctm network for longer"
                        .into(),
                ));
            }
            optimiser.step(&host, &host.upload(1, gradient.len(), &gradient), &mut host.sums(1));
            let bounded = |x: f32| f64::from(x).clamp(-BridgeTimes::MAX_LOGIT, BridgeTimes::MAX_LOGIT);
            logits = host.download(&optimiser.state.parameters)?.into_iter().map(bounded).collect();
            progress.advance(1);
        }
        Ok(BridgeTimes { logits: logits.as_chunks().0.to_vec() })
    }
}
