//! Consistency distillation. A frame, and the teacher's step from it to the next level, must lead to the same end:
//!
//! ```text
//! distance(f(y, t_{n+1}),  f⁻(teacher(y, t_{n+1}, t_n), t_n)) / (t_{n+1} − t_n)
//! ```

use super::levels::{Intervals, Levels};
use super::{Batch, Objective, Tally};
use crate::autograd::Tape;
use crate::backend::{Backend, Precision, Scale::Rows};
use crate::model::flow::Solver;
use crate::nets::Network;

pub struct Distillation<B: Backend> {
    pub teacher: Network<B>,
    pub levels: Levels<B>,
}

impl<B: Backend> Objective<B> for Distillation<B> {
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>) {
        let grid = self.levels.grid(batch);
        let Intervals { numbers, high, low, weight } = grid.intervals(batch, 1.0);
        let angle = |n: u32| grid.levels[n as usize].atan();
        let times: Vec<_> = numbers.iter().map(|&n| (angle(n + 1), angle(n))).collect();
        let step = Solver::new(batch.backend, batch.scaling, &times);

        let mut tape = Tape::new(batch.backend);
        let led = step.midpoint(&mut tape, &self.teacher.frozen(), &high.noisy);
        let target = low.home.apply(&mut tape, &student.frozen(), &led);
        let estimate = high.home.apply(&mut tape, &student.trainable(), &high.noisy);
        tally.add(tape, &[([&estimate, &target], Rows(&weight))], self.levels.distance);
    }

    fn precision(&self) -> Precision {
        Precision::Full
    }
}
