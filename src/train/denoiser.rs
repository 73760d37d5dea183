//! Denoising score matching, with forces.
//!
//! The velocity is `F = E[sin φ·x − cos φ·z | y]`. Given `y`, both `z` and `−t·∇log π(x)` have the same
//! mean, and the second varies far less below the stiffest width σ. The target mixes them, with the
//! share `σ²/(t² + σ²)` on the force.

use super::{Batch, Objective, Tally};
use crate::autograd::Tape;
use crate::backend::{Backend, Distance, Scale::Rows};
use crate::model::flow::factors;
use crate::nets::Network;
use rand::RngExt;

pub struct Denoising {
    pub weight: f64,
}

impl<B: Backend> Objective<B> for Denoising {
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>) {
        let (backend, scaling) = (batch.backend, batch.scaling);
        let times = batch.draw(|random| batch.clock.angle(random.random()));
        // The force's share, over cos²φ.
        let share = |angle: f64| (scaling.stiffest / scaling.width(angle)).powi(2);
        let on_clean = factors(backend, &times, |angle| angle.sin());
        let on_noise = factors(backend, &times, |&angle| (share(angle) - 1.0) * angle.cos());
        let on_score = factors(backend, &times, |&angle| share(angle) * angle.sin());
        let terms = [
            (Rows(&on_clean), &batch.clean),
            (Rows(&on_noise), &batch.noise),
            (Rows(&on_score), &batch.scores),
        ];
        let target = backend.combine(times.len(), &terms).into();

        let times: Vec<_> = times.into_iter().map(|angle| (angle, angle)).collect();
        let conditioning = scaling.conditioning(backend, &times);
        let mut tape = Tape::new(backend);
        let velocity = student.trainable().at(&mut tape, &batch.noisy(&times), &conditioning);
        tally.add(
            tape,
            [&velocity, &target],
            &factors(backend, &[self.weight], |w| w * batch.weight),
            Distance::Squared,
        );
    }
}
