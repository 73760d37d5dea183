//! Maximum likelihood on the paths of one bridge, which lowers its forward Kullback–Leibler divergence. Paths go
//! up from the data, and the gradient passes along them:
//!
//! ```text
//! Σ_n |x_{n−1} − f(x_n, t_n, p_{n−1})|²/(2·(t_{n−1}² − p_{n−1}²))  +  |x_N|²/(2·T²)
//! ```
//!
//! The jumps then leave the ODE for a map that stretches all directions more alike, which even noise can follow.

use super::{Batch, Objective, Tally};
use crate::autograd::{Tape, Value};
use crate::backend::{Backend, Distance, Precision, Scale::Constant};
use crate::model::flow::Jump;
use crate::model::{BridgeStep, BridgeTimes, MAX_NOISE, Scaling};
use crate::nets::Network;

pub struct Paths<B: Backend>(Vec<(BridgeStep, f64, [Jump<B>; 2])>);

impl<B: Backend> Paths<B> {
    pub fn new(backend: &B, scaling: Scaling, times: &BridgeTimes) -> Self {
        let jump = |t: f64, s: f64| Jump::new(backend, times.network, scaling, &[(t.atan(), s.atan())]);
        let step =
            |(step, high): (BridgeStep, f64)| (step, high, [jump(step.low, step.up), jump(high, step.down)]);
        Self(times.spans().map(step).collect())
    }
}

impl<B: Backend> Objective<B> for Paths<B> {
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>) {
        let (mut tape, field, mut residuals) = (Tape::new(batch.backend), student.trainable(), Vec::new());
        // y = cos φ·x at each level.
        let (cos, times) = (|level: f64| level.atan().cos(), |factor: f64| Constant(factor as f32));
        let mut y = Value::from(
            batch.backend.combine(batch.clean.rows, &[(times(cos(self.0[0].0.low)), &batch.clean)]),
        );
        for (number, &(BridgeStep { down, low, up }, high, [ref rise, ref fall])) in self.0.iter().enumerate()
        {
            let (risen, noise) =
                (rise.apply(&mut tape, &field, &y), batch.more_noise(number, student.space()).into());
            let spread = ((high - up) * (high + up)).sqrt();
            let next =
                tape.combine([(times(cos(high) / cos(up)), &risen), (times(cos(high) * spread), &noise)]);
            let (fallen, spread) =
                (fall.apply(&mut tape, &field, &next), ((low - down) * (low + down)).sqrt());
            residuals.push(tape.combine([
                (times(1.0 / cos(low) / spread), &y),
                (times(-1.0 / cos(down) / spread), &fallen),
            ]));
            y = next;
        }
        residuals.push(tape.combine([(times(1.0 / cos(MAX_NOISE) / MAX_NOISE), &y)]));
        let zero = batch.backend.zeros(y.rows, y.cols).into();
        let terms: Vec<_> =
            residuals.iter().map(|residual| ([residual, &zero], times(0.5 * batch.weight))).collect();
        tally.add(tape, &terms, Distance::Squared);
    }

    fn precision(&self) -> Precision {
        Precision::Full
    }
}
