//! Denoising score matching, with forces where there are any.
//!
//! The velocity is `F = E[sin φ·x − cos φ·z | y]`. Given `y`, both `z` and `−t·∇log π(x)` have the same
//! mean, and the second varies far less below the stiffest width σ. The target mixes them, with the
//! share `σ²/(t² + σ²)` on the force.

use super::{Batch, Objective, Tally};
use crate::autograd::Tape;
use crate::backend::{
    Backend, Distance,
    Scale::{Constant, Rows},
};
use crate::model::flow::factors;
use crate::nets::Network;

pub struct Denoising {
    pub weight: f64,
}

impl<B: Backend> Objective<B> for Denoising {
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>) {
        let (backend, scaling, clock) = (batch.backend, batch.scaling, batch.clock());
        let times = batch.draw(|[reading, ..]| clock.angle(reading));
        // The force's share, over cos²φ.
        let share = |angle: f64| {
            if batch.scores.is_some() { (scaling.stiffest / scaling.width(angle)).powi(2) } else { 0.0 }
        };
        let on_clean = factors(backend, &times, |angle| angle.sin());
        let on_noise = factors(backend, &times, |&angle| (share(angle) - 1.0) * angle.cos());
        let on_score = factors(backend, &times, |&angle| share(angle) * angle.sin());
        let mut terms = vec![(Rows(&on_clean), &batch.clean), (Rows(&on_noise), &batch.noise)];
        terms.extend(batch.scores.as_ref().map(|scores| (Rows(&on_score), scores)));
        let target = backend.combine(times.len(), &terms).into();

        let times: Vec<_> = times.into_iter().map(|angle| (angle, angle)).collect();
        let conditioning = scaling.conditioning(backend, &times);
        let mut tape = Tape::new(backend);
        let velocity = student.trainable().at(&mut tape, &batch.noisy(&times), &conditioning);
        tally.add(
            tape,
            &[([&velocity, &target], Constant((self.weight * batch.weight) as f32))],
            Distance::Squared,
        );
    }
}
