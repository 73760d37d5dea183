//! A device's highest rate of arithmetic, as measured.

use super::{Backend, spread};
use crate::Result;
use std::time::Instant;

/// A trial lasts at least this long.
const TRIAL_SECONDS: f64 = 0.02;
const TRIALS: usize = 10;

pub trait Peak: Backend {
    /// Runs the products' own multiply-add instruction on registers alone. Returns the operations done.
    fn saturate(&self, rounds: usize) -> f64;

    /// Floating-point operations a second in the best of a few trials, on all threads or on the GPU.
    fn peak(&self) -> Result<f64> {
        let workers = if Self::SINGLE_CORE { rayon::current_num_threads() } else { 1 };
        let trial = |rounds| -> Result<[f64; 2]> {
            let started = Instant::now();
            let done = spread::<Self, _, _>(vec![rounds; workers], |rounds| self.saturate(rounds));
            self.finish()?;
            Ok([done.iter().sum(), started.elapsed().as_secs_f64()])
        };
        // The first launch of a kernel also loads it.
        let mut rounds = trial(1).map(|_| 1)?;
        while trial(rounds)?[1] < TRIAL_SECONDS {
            rounds *= 2;
        }
        (0..TRIALS)
            .try_fold(0.0, |best, _| trial(rounds).map(|[done, seconds]| f64::max(best, done / seconds)))
    }
}
