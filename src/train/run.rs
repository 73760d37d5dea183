//! The training loop.

use super::{Batch, Data, Objective, Place, Tally};
use crate::autograd::{Course, Optimiser, OptimiserSettings};
use crate::backend::{Backend, Mode, Noise, Tensor, spread};
use crate::nets::{Design, Network};
use crate::stats::{Forest, Node};
use crate::team::Team;
use crate::{Error, Result};
use half::f16;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A step's samples are split into shards, each with a gradient of its own. On a CPU the split depends on the
/// batch and the network alone, so the sum is the same on any number of threads and ranks.
const MIN_SHARD: usize = 16;
const SHARD_LIMITS: [usize; 2] = [64, 1024];
/// Between those limits, as many shards as have this many numbers in their gradients.
const GRADIENT_NUMBERS: usize = 1 << 26;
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

/// What the next report starts from.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Accounts {
    reported: u64,
    first_loss: Option<f64>,
    /// Sums since then, apart from what the device still holds.
    loss: f64,
    gradient_norm: f64,
}

/// All that the steps to come depend on.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    course: Course,
    accounts: Accounts,
}

impl Snapshot {
    /// Before the first step.
    pub fn new(parameters: &[f32]) -> Self {
        Self { course: Course::new(parameters), accounts: Accounts::default() }
    }
}

pub struct Trainer<'a, B: Backend> {
    pub backend: &'a B,
    /// Its ranks share each step's samples, and all hold the weights.
    pub team: &'a Team,
    pub data: &'a Data<B>,
    pub objective: &'a dyn Objective<B>,
    pub optimiser: OptimiserSettings,
    pub steps: u64,
    pub batch: usize,
    pub seed: u64,
}

pub struct Training<'a, B: Backend> {
    trainer: Trainer<'a, B>,
    optimiser: Optimiser<B>,
    /// Absent only while it takes new weights.
    student: Option<Network<B>>,
    shard_rows: usize,
    /// This rank's, each with a loss and a gradient.
    shards: Range<u64>,
    losses: Vec<B::Sums>,
    gradients: Vec<Tensor<B>>,
    norms: B::Sums,
    accounts: Accounts,
    /// Set on one rank, this is set on all after the next step.
    pub stopping: bool,
}

impl<'a, B: Backend> Trainer<'a, B> {
    pub fn start(self, design: Design, Snapshot { course, accounts }: &Snapshot) -> Training<'a, B> {
        let backend = self.backend;
        let optimiser =
            Optimiser::resume(backend, (course, design.layout().blocks()), self.optimiser, self.steps);
        let (tile, parameters) = (backend.tile(design.work(Mode::Training)), &optimiser.state.parameters);
        let most = (GRADIENT_NUMBERS / parameters.cols).clamp(SHARD_LIMITS[0], SHARD_LIMITS[1]);
        // A power of two of equal shards keeps the usual numbers of threads equally busy.
        let count: usize = 1 << self.batch.div_ceil(MIN_SHARD.max(tile)).clamp(1, most).ilog2();
        let count = if B::SINGLE_CORE { count } else { count.next_multiple_of(self.team.size()) };
        let shard_rows = self.batch.div_ceil(count);
        let shards = self.team.share(self.batch.div_ceil(shard_rows) as u64);
        Training {
            student: Some(Network::new(backend, design, parameters, self.objective.precision())),
            losses: shards.clone().map(|_| backend.sums(1)).collect(),
            gradients: shards.clone().map(|_| backend.zeros(1, parameters.cols)).collect(),
            norms: backend.sums(1),
            trainer: self,
            optimiser,
            shard_rows,
            shards,
            accounts: *accounts,
            stopping: false,
        }
    }
}

impl<B: Backend> Training<'_, B> {
    pub fn done(&self) -> u64 {
        self.optimiser.done()
    }

    /// How many threads and ranks can work on one step.
    pub fn shards(&self) -> usize {
        self.trainer.batch.div_ceil(self.shard_rows)
    }

    /// Reports the first step, the last and some between, as long as the run has not diverged.
    pub fn step(&mut self) -> Result<Option<Report>> {
        let backend = self.trainer.backend;
        self.differentiate();
        let gradient = if self.trainer.team.size() == 1 {
            backend.sum_pairwise(&self.gradients)
        } else {
            self.exchange()?
        };
        self.optimiser.step(backend, &gradient, &mut self.norms)?;
        self.student = self
            .student
            .take()
            .map(|student| student.with_parameters(backend, &self.optimiser.state.parameters));
        backend.submit();
        let step = self.done();
        (step == 1 || step == self.trainer.steps || step.is_multiple_of(REPORT_STEPS))
            .then(|| self.report())
            .transpose()
    }

    /// Replaces the gradients of this rank's shards.
    fn differentiate(&mut self) {
        let Trainer { backend, data, objective, steps, batch, seed, .. } = self.trainer;
        let (student, done, shard_rows) =
            (self.student.as_ref().expect("it is back"), self.optimiser.done(), self.shard_rows);
        let tile = backend.tile(student.design.work(Mode::Training));
        let shards = self.shards.clone().zip(&mut self.losses).zip(self.gradients.drain(..)).collect();
        self.gradients = spread::<B, _, _>(shards, |((shard, loss), spent)| {
            let parameters = spent.cols;
            // The new gradient then takes its memory from this thread's pool.
            drop(spent);
            let mut tally = Tally { loss, gradient: backend.zeros(1, parameters) };
            let end = batch.min((shard as usize + 1) * shard_rows);
            for row in (shard as usize * shard_rows..end).step_by(tile) {
                let key = Noise { seed, draw: 0, first: done * batch as u64 + row as u64 };
                let place = Place { key, step_rows: batch, progress: done as f64 / steps as f64 };
                objective.add(student, &Batch::new(backend, data, place, tile.min(end - row)), &mut tally);
            }
            tally.gradient
        });
    }

    /// The sum of all ranks' gradients, by the additions that one rank would make.
    fn exchange(&mut self) -> Result<Tensor<B>> {
        let (backend, mut own) = (self.trainer.backend, Forest::default());
        let mismatch =
            || Error::Invalid("the ranks split a step in different ways; give all the same hardware".into());
        for node in Node::cover(self.shards.clone()) {
            let gradients =
                &self.gradients[(node.range().start - self.shards.start) as usize..][..node.terms() as usize];
            own.insert(node, backend.download(&backend.sum_pairwise(gradients))?).map_err(|_| mismatch())?;
        }
        let own = (own, self.shard_rows, take(backend, &mut self.losses)?, self.stopping);
        let (gradient, loss, stopping): (Vec<f32>, f64, bool) = self.trainer.team.gather(
            own,
            |sum, (gradients, shard_rows, loss, stopping)| {
                (sum.2, sum.3) = (sum.2 + loss, sum.3 || stopping);
                sum.0.merge(gradients).ok().filter(|()| shard_rows == sum.1).ok_or_else(mismatch)
            },
            |(gradients, _, loss, stopping)| Ok((gradients.total().ok_or_else(mismatch)?, loss, stopping)),
        )?;
        (self.accounts.loss, self.stopping) = (self.accounts.loss + loss, stopping);
        Ok(backend.upload(1, gradient.len(), &gradient))
    }

    /// Moves the device's sums into the accounts.
    fn settle(&mut self) -> Result<Accounts> {
        self.accounts.loss += take(self.trainer.backend, &mut self.losses)?;
        self.accounts.gradient_norm += take(self.trainer.backend, std::slice::from_mut(&mut self.norms))?;
        Ok(self.accounts)
    }

    pub fn snapshot(&mut self) -> Result<Snapshot> {
        Ok(Snapshot { accounts: self.settle()?, course: self.optimiser.course(self.trainer.backend)? })
    }

    fn report(&mut self) -> Result<Report> {
        let (Accounts { reported, first_loss, loss, gradient_norm }, step) = (self.settle()?, self.done());
        let Trainer { backend, optimiser, steps, .. } = self.trainer;
        let [loss, gradient_norm] = [loss, gradient_norm].map(|sum| sum / (step - reported) as f64);
        let first_loss = first_loss.unwrap_or(loss);
        self.accounts = Accounts { reported: step, first_loss: Some(first_loss), ..Accounts::default() };
        let average = backend.download(&self.optimiser.state.average)?;
        let parameters: Vec<f16> = average.into_iter().map(f16::from_f32).collect();
        if !(loss <= DIVERGED * first_loss.max(SMALL_LOSS)
            && gradient_norm.is_finite()
            && parameters.iter().all(|x| x.is_finite()))
        {
            return Err(Error::Diverged(format!(
                "training diverged by step {step}: the loss went from {first_loss:.3e} to {loss:.3e}, with a gradient of norm \
                 {gradient_norm:.3e}. Lower `learning_rate` (now {})",
                optimiser.learning_rate
            )));
        }
        Ok(Report { step, loss, gradient_norm, learning_rate: optimiser.rate(step - 1, steps), parameters })
    }
}

/// The total of some sums, which start again from zero.
fn take<B: Backend>(backend: &B, sums: &mut [B::Sums]) -> Result<f64> {
    sums.iter_mut().map(|sums| Ok(backend.download_sums(&std::mem::replace(sums, backend.sums(1)))?[0])).sum()
}
