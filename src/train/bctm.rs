//! Distillation of a bidirectional consistency trajectory model `G(y, from, to)`.
//!
//! Jumping from `t` to `s` must equal following the teacher from `t` to `u` and jumping on from there.
//! Both results are compared at the data's end, where the frozen student takes them:
//!
//! ```text
//! distance(G⁻(G(y, t, s), s, 0),  G⁻(G⁻(teacher(y, t, u), u, s), s, 0))  +  denoising loss of G(y, t, t)
//! ```

use super::{Batch, Denoising, Objective, Tally};
use crate::autograd::Tape;
use crate::backend::{Backend, Distance};
use crate::model::flow::{Jump, Solver, factors};
use crate::nets::Network;
use rand::RngExt;

/// The longest stretch of the clock that one step of the teacher covers accurately.
const TEACHER_REACH: f64 = 0.15;

pub struct Bctm<B: Backend> {
    pub teacher: Network<B>,
    pub denoising: Denoising,
}

impl<B: Backend> Objective<B> for Bctm<B> {
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>) {
        let (backend, scaling) = (batch.backend, batch.scaling);
        let times = batch.draw(|random| {
            let (t, s): (f64, f64) = (random.random(), random.random());
            // Every fifth jump ends at the data, since the comparison relies on those jumps.
            let s = if random.random_bool(0.2) { 0.0 } else { s };
            let reach = TEACHER_REACH * random.random_range(0.5..1.0);
            [t, t + (s - t).clamp(-reach, reach), s].map(|reading| batch.clock.angle(reading))
        });
        let pairs = |pair: fn([f64; 3]) -> (f64, f64)| times.iter().copied().map(pair).collect::<Vec<_>>();
        let lead = Solver::new(backend, scaling, &pairs(|[t, u, _]| (t, u)));
        let [whole, rest, home] =
            [|[t, _, s]: [f64; 3]| (t, s), |[_, u, s]: [f64; 3]| (u, s), |[_, _, s]: [f64; 3]| (s, 0.0)]
                .map(|pair| Jump::new(backend, scaling, &pairs(pair)));
        let y = batch.noisy(&pairs(|[t, _, s]| (t, s)));

        let mut tape = Tape::new(backend);
        let led = lead.runge_kutta(&mut tape, &self.teacher.frozen(), &y);
        let landed = rest.apply(&mut tape, &student.frozen(), &led);
        let target = home.apply(&mut tape, &student.frozen(), &landed);
        let jumped = whole.apply(&mut tape, &student.trainable(), &y);
        let estimate = home.apply(&mut tape, &student.frozen(), &jumped);

        // A jump from a low noise level moves little, and its errors count as much more.
        let weight = factors(backend, &times, |&[t, ..]| batch.weight / scaling.width(t));
        let distance = Distance::PseudoHuber(0.00054 * (student.space().freedoms() as f32).sqrt());
        tally.add(tape, [&estimate, &target], &weight, distance);
        self.denoising.add(student, batch, tally);
    }
}
