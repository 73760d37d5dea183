//! Distillation of a consistency trajectory model `G(y, from, to)`, one way or both.
//!
//! Jumping from `t` to `s` must equal following the teacher from `t` to `u` and jumping on from there.
//! Both results are compared at the data's end, where the frozen student takes them:
//!
//! ```text
//! distance(G⁻(G(y, t, s), s, 0),  G⁻(G⁻(teacher(y, t, u), u, s), s, 0))
//! ```

use super::{Batch, GridSettings, Objective, Tally};
use crate::autograd::Tape;
use crate::backend::{Backend, Scale::Rows};
use crate::model::Role;
use crate::model::flow::{Jump, Solver, factors};
use crate::nets::Network;

/// The longest stretch of the clock that one step of the teacher covers accurately.
const TEACHER_REACH: f64 = 0.15;
/// The share of jumps that end at the data, on which the comparison relies.
const HOMEWARD: f64 = 0.2;

pub struct Trajectory<B: Backend> {
    pub teacher: Network<B>,
    /// A CTM only jumps down.
    pub role: Role,
}

impl<B: Backend> Objective<B> for Trajectory<B> {
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>) {
        let (backend, scaling, clock) = (batch.backend, batch.scaling, batch.clock());
        let times = batch.draw(|[t, s, homeward, reach]| {
            let s = if homeward < HOMEWARD { 0.0 } else { s };
            let (t, s) = if self.role == Role::Ctm && s > t { (s, t) } else { (t, s) };
            let reach = TEACHER_REACH * 0.5 * (1.0 + reach);
            [t, t + (s - t).clamp(-reach, reach), s].map(|reading| clock.angle(reading))
        });
        let pairs = |pair: fn([f64; 3]) -> (f64, f64)| times.iter().copied().map(pair).collect::<Vec<_>>();
        let lead = Solver::new(backend, scaling, &pairs(|[t, u, _]| (t, u)));
        let [whole, rest, home] =
            [|[t, _, s]: [f64; 3]| (t, s), |[_, u, s]: [f64; 3]| (u, s), |[_, _, s]: [f64; 3]| (s, 0.0)]
                .map(|pair| Jump::new(backend, self.role, scaling, &pairs(pair)));
        let y = batch.noisy(&pairs(|[t, _, s]| (t, s)));

        let mut tape = Tape::new(backend);
        let led = lead.runge_kutta(&mut tape, &self.teacher.frozen(), &y);
        let landed = rest.apply(&mut tape, &student.frozen(), &led);
        let target = home.apply(&mut tape, &student.frozen(), &landed);
        let jumped = whole.apply(&mut tape, &student.trainable(), &y);
        let estimate = home.apply(&mut tape, &student.frozen(), &jumped);

        // A jump from a low noise level moves little, and its errors count as much more.
        let weight = factors(backend, &times, |&[t, ..]| batch.weight / scaling.width(t));
        tally.add(
            tape,
            &[([&estimate, &target], Rows(&weight))],
            GridSettings::default().distance(student.space()),
        );
    }
}
