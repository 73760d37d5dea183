//! Bidirectional consistency training (Li and He, 2024). A jump to any other level must not change where the
//! frozen student takes a frame:
//!
//! ```text
//! distance(f⁻(f(y, t, s), s, ε),  f⁻(y, t, ε)) / |t − s|
//! ```
//!
//! Both levels are drawn as in consistency training, whose loss a BCM takes as well.

use super::levels::Levels;
use super::{Batch, Objective, Tally};
use crate::autograd::Tape;
use crate::backend::{Backend, Scale::Rows};
use crate::model::Role;
use crate::model::flow::{Jump, factors};
use crate::nets::Network;

pub struct Bidirectional<B: Backend>(pub Levels<B>);

impl<B: Backend> Objective<B> for Bidirectional<B> {
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>) {
        let (backend, grid) = (batch.backend, self.0.grid(batch));
        let numbers = batch.draw(|[_, t, s, _]| {
            let (t, s) = (grid.pick(t), grid.pick(s));
            // They differ, and each can be either end of its interval.
            if s > t { (t, s + 1) } else { (t + 1, s) }
        });
        let level = |n: u32| grid.levels[n as usize];
        let times: Vec<_> = numbers.iter().map(|&(t, s)| (level(t).atan(), level(s).atan())).collect();
        let weight = factors(backend, &numbers, |&(t, s)| batch.weight / (level(t) - level(s)).abs());
        let (starts, ends): (Vec<_>, Vec<_>) = numbers.into_iter().unzip();
        let (start, end) = (grid.rung(batch, &starts), grid.rung(batch, &ends));
        let jump = Jump::new(backend, Role::Bcm, batch.scaling, &times);

        let mut tape = Tape::new(backend);
        let target = start.home.apply(&mut tape, &student.frozen(), &start.noisy);
        let jumped = jump.apply(&mut tape, &student.trainable(), &start.noisy);
        let estimate = end.home.apply(&mut tape, &student.frozen(), &jumped);
        tally.add(tape, &[([&estimate, &target], Rows(&weight))], self.0.distance);
    }
}
