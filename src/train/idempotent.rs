//! Idempotent consistency training (Silvestri and Ambrogioni, 2024), in which the bare network learns its
//! boundary condition. With `e = f(x + t_{n+1}·z, t_{n+1})` and `x_ε = x + ε·z`, the loss is
//!
//! ```text
//! λ_ct·distance(e, f⁻(x + t_n·z, t_n))/(t_{n+1} − t_n)  +  λ_id·distance(e, f⁻(e, ε))  +  λ_bc·distance(f(x_ε, ε), x_ε)
//! ```

use super::levels::{Intervals, Levels};
use super::{Batch, Objective, Tally};
use crate::autograd::Tape;
use crate::backend::{
    Backend, Precision,
    Scale::{Constant, Rows},
};
use crate::model::Role;
use crate::model::flow::Jump;
use crate::nets::Network;

pub struct Idempotent<B: Backend> {
    pub levels: Levels<B>,
    pub consistency_weight: f64,
    pub idempotency_weight: f64,
    pub boundary_weight: f64,
}

impl<B: Backend> Objective<B> for Idempotent<B> {
    fn add(&self, student: &Network<B>, batch: &Batch<B>, tally: &mut Tally<B>) {
        let (backend, distance) = (batch.backend, self.levels.distance);
        let Intervals { high, low, weight, .. } =
            self.levels.grid(batch).intervals(batch, self.consistency_weight);
        let least = [(batch.scaling.min_noise().atan(), batch.scaling.min_noise().atan())];
        let stay = Jump::new(backend, Role::Icm, batch.scaling, &least);
        let even = |weight: f64| Constant((weight * batch.weight) as f32);

        let mut tape = Tape::new(backend);
        let target = low.home.apply(&mut tape, &student.frozen(), &low.noisy);
        let estimate = high.home.apply(&mut tape, &student.trainable(), &high.noisy);
        let again = (self.idempotency_weight > 0.0)
            .then(|| stay.apply(&mut tape, &student.frozen(), &estimate.detached()));
        let mut terms = vec![([&estimate, &target], Rows(&weight))];
        terms.extend(again.as_ref().map(|again| ([&estimate, again], even(self.idempotency_weight))));
        tally.add(tape, &terms, distance);

        let (mut tape, nearly_clean) = (Tape::new(backend), batch.noisy(&least));
        let kept = stay.apply(&mut tape, &student.trainable(), &nearly_clean);
        tally.add(tape, &[([&kept, &nearly_clean], even(self.boundary_weight))], distance);
    }

    fn precision(&self) -> Precision {
        Precision::Full
    }
}
