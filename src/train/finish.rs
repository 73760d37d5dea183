//! Finishing: regression on the teacher over just the jumps that the sampler takes.
//!
//! Errors are measured in units of the finest structure at the landing time. The backward jump
//! learns to undo the student's own forward jump, since that is what the acceptance test asks of it.

use super::{Batch, Objective, Tally};
use crate::autograd::Tape;
use crate::backend::{Backend, Distance, Scale::Rows};
use crate::model::Route;
use crate::model::flow::{Jump, Solver, factors};
use crate::nets::Network;

pub struct Finish<B: Backend> {
    pub teacher: Network<B>,
    pub route: Route,
    /// Fourth-order steps of the teacher in each jump.
    pub teacher_steps: usize,
    pub backward_weight: f64,
}

impl<B: Backend> Objective<B> for Finish<B> {
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>) {
        let (backend, scaling, angles) = (batch.backend, batch.scaling, &self.route.angles);
        let times = batch.draw(|[pick, ..]| {
            let jump = (pick * self.route.steps() as f64) as usize;
            (angles[jump], angles[jump + 1])
        });
        let (y, clock) = (batch.noisy(&times), batch.clock());
        let target = (0..self.teacher_steps).fold(y.clone(), |y, step| {
            let at = |&(from, to): &(f64, f64), step: usize| {
                clock.between(from, to, step as f64 / self.teacher_steps as f64)
            };
            let times: Vec<_> = times.iter().map(|jump| (at(jump, step), at(jump, step + 1))).collect();
            Solver::new(backend, scaling, &times).runge_kutta(
                &mut Tape::new(backend),
                &self.teacher.frozen(),
                &y,
            )
        });

        let mut regress = |times: &[(f64, f64)], [start, end]: [_; 2], weight: f64| {
            let jump = Jump::new(backend, self.route.network, scaling, times);
            let mut tape = Tape::new(backend);
            let landed = jump.apply(&mut tape, &student.trainable(), start);
            let weight =
                factors(backend, times, |&(_, to)| weight * batch.weight / scaling.width(to).powi(2));
            tally.add(tape, &[([&landed, end], Rows(&weight))], Distance::Squared);
            landed.detached()
        };
        let landed = regress(&times, [&y, &target], 1.0);
        let reversed: Vec<_> = times.iter().map(|&(from, to)| (to, from)).collect();
        regress(&reversed, [&landed, &y], self.backward_weight);
    }
}
