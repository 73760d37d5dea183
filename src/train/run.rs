//! The training loop.

use super::{Batch, Data, Objective, Place, Tally};
use crate::autograd::{Optimiser, OptimiserSettings};
use crate::backend::{Backend, Mode, Noise, Scale, spread};
use crate::nets::{Design, Network};
use crate::{Error, Result};
use half::f16;

/// A step's samples are split into shards, each with a gradient of its own. The split depends on
/// the batch and the network alone, so the sum is the same on any number of threads.
const MIN_SHARD: usize = 16;
const MAX_SHARDS: usize = 64;
/// Steps between looks at the loss, each of which waits for the device.
const REPORT_STEPS: u64 = 100;
/// A run has diverged when its loss is this many times that of its first step, or of `SMALL_LOSS` if that is
/// more: a trained network's loss rises a long way when its training goes on.
const DIVERGED: f64 = 100.0;
const SMALL_LOSS: f64 = 0.1;

/// The means over the steps since the last report.
pub struct Report {
    pub step: u64,
    pub loss: f64,
    pub gradient_norm: f64,
    pub learning_rate: f64,
    /// The averaged weights so far.
    pub parameters: Vec<f16>,
}

pub struct Trainer<'a, B: Backend> {
    pub backend: &'a B,
    pub data: &'a Data<B>,
    pub objective: &'a dyn Objective<B>,
    pub optimiser: OptimiserSettings,
    pub steps: u64,
    pub batch: usize,
    pub seed: u64,
}

impl<B: Backend> Trainer<'_, B> {
    /// Reports the first step, the last and some between, as long as the run has not diverged.
    pub fn run(
        &self,
        design: Design,
        start: &[f32],
        mut report: impl FnMut(Report) -> Result<()>,
    ) -> Result<()> {
        let backend = self.backend;
        let tile = backend.tile(design.work(Mode::Training));
        // A power of two of equal shards keeps the usual numbers of threads equally busy.
        let shards = 1 << self.batch.div_ceil(MIN_SHARD.max(tile)).clamp(1, MAX_SHARDS).ilog2();
        let shard_rows = self.batch.div_ceil(shards);
        let mut losses: Vec<_> = (0..self.batch.div_ceil(shard_rows)).map(|_| backend.sums(1)).collect();
        let mut gradients: Vec<_> = losses.iter().map(|_| backend.zeros(1, start.len())).collect();
        let mut optimiser = Optimiser::new(backend, start, self.optimiser, self.steps);
        let mut student =
            Network::new(backend, design, &optimiser.state.parameters, self.objective.precision());
        let (mut norms, mut reported, mut first_loss) = (backend.sums(1), 0, None);

        for step in 1..=self.steps {
            let shards = losses.iter_mut().zip(gradients).enumerate().collect();
            gradients = spread::<B, _, _>(shards, |(shard, (loss, spent))| {
                // The new gradient then takes its memory from this thread's pool.
                drop(spent);
                let mut tally = Tally { loss, gradient: backend.zeros(1, start.len()) };
                let end = self.batch.min((shard + 1) * shard_rows);
                for row in (shard * shard_rows..end).step_by(tile) {
                    let key = Noise {
                        seed: self.seed,
                        draw: 0,
                        first: (step - 1) * self.batch as u64 + row as u64,
                    };
                    let place =
                        Place { key, step_rows: self.batch, progress: (step - 1) as f64 / self.steps as f64 };
                    self.objective.add(
                        &student,
                        &Batch::new(backend, self.data, place, tile.min(end - row)),
                        &mut tally,
                    );
                }
                tally.gradient
            });
            let terms: Vec<_> = gradients.iter().map(|gradient| (Scale::Constant(1.0), gradient)).collect();
            optimiser.step(backend, &backend.combine(1, &terms), &mut norms);
            student = student.with_parameters(backend, &optimiser.state.parameters);
            backend.submit();

            if step == 1 || step == self.steps || step.is_multiple_of(REPORT_STEPS) {
                let count = (step - std::mem::replace(&mut reported, step)) as f64;
                let take = |sums: &mut B::Sums| {
                    Ok(backend.download_sums(&std::mem::replace(sums, backend.sums(1)))?[0] / count)
                };
                let loss = losses.iter_mut().map(take).sum::<Result<f64>>()?;
                let gradient_norm = take(&mut norms)?;
                let average: Vec<f16> =
                    backend.download(&optimiser.state.average)?.into_iter().map(f16::from_f32).collect();
                let first_loss: f64 = *first_loss.get_or_insert(loss);
                if !(loss <= DIVERGED * first_loss.max(SMALL_LOSS)
                    && gradient_norm.is_finite()
                    && average.iter().all(|x| x.is_finite()))
                {
                    return Err(Error::Diverged(format!(
                        "training diverged by step {step}: the loss went from {first_loss:.3e} to {loss:.3e}, with a gradient of norm \
                         {gradient_norm:.3e}. Lower `learning_rate` (now {})",
                        self.optimiser.learning_rate
                    )));
                }
                let learning_rate = self.optimiser.rate(step - 1, self.steps);
                report(Report { step, loss, gradient_norm, learning_rate, parameters: average })?;
            }
        }
        Ok(())
    }
}
