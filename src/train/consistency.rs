//! Consistency training. One frame with one noise, at two neighbouring levels, must lead to the same end:
//!
//! ```text
//! distance(f(x + t_{n+1}·z, t_{n+1}),  f⁻(x + t_n·z, t_n)) / (t_{n+1} − t_n)
//! ```
//!
//! `f⁻` is the student with its gradient stopped. A CM, a CM-S and a BCM differ only in their coefficients.

use super::levels::{Intervals, Levels};
use super::{Batch, Objective, Tally};
use crate::autograd::Tape;
use crate::backend::{Backend, Precision, Scale::Rows};
use crate::nets::Network;

pub struct Consistency<B: Backend>(pub Levels<B>);

impl<B: Backend> Objective<B> for Consistency<B> {
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>) {
        let Intervals { high, low, weight, .. } = self.0.grid(batch).intervals(batch, 1.0);
        let mut tape = Tape::new(batch.backend);
        let target = low.home.apply(&mut tape, &student.frozen(), &low.noisy);
        let estimate = high.home.apply(&mut tape, &student.trainable(), &high.noisy);
        tally.add(tape, &[([&estimate, &target], Rows(&weight))], self.0.distance);
    }

    fn precision(&self) -> Precision {
        Precision::Full
    }
}
