//! A route's steps on a device, with their Jacobians.

use crate::autograd::{Tape, Value};
use crate::backend::{Backend, Basis, LinearisedMap, Mode, Precision, Tensor};
use crate::model::flow::{Jump, Solver};
use crate::model::{Model, Role, Route};
use crate::nets::Network;
use crate::{Result, Space};
use nalgebra::DVector;

/// One frame, or its tangents, on the host.
pub type Point = DVector<f32>;

pub enum Map<B: Backend> {
    Jump(Jump<B>),
    Midpoint(Solver<B>),
}

pub struct Step<B: Backend> {
    pub forward: Map<B>,
    /// Roughly the inverse of `forward`.
    pub backward: Map<B>,
    /// The size of the finest structure before and after `forward`.
    pub widths: [f32; 2],
}

/// A map's value, a basis of tangents at its argument, and their images.
pub struct Linearised<B: Backend> {
    pub value: Value<B>,
    pub basis: Value<B>,
    pub images: Value<B>,
}

pub struct Chain<'a, B: Backend> {
    pub backend: &'a B,
    pub space: Space,
    pub steps: Vec<Step<B>>,
    pub evaluations_per_step: u64,
    /// Of the steps that make a sample. Searches for inverses always have full precision.
    pub precision: Precision,
    fast: Network<B>,
    full: Network<B>,
}

/// The fewest tangents that give a determinant.
pub fn least_basis(space: Space) -> Basis {
    if space.atoms > 2 { Basis::Internal } else { Basis::Centred }
}

impl<'a, B: Backend> Chain<'a, B> {
    pub fn new(backend: &'a B, model: &Model, route: &Route) -> Result<Self> {
        route.validate()?;
        let map = |from, to| match route.network {
            Role::Denoiser => Map::Midpoint(Solver::new(backend, model.scaling, &[(from, to)])),
            Role::Bctm | Role::Finished => Map::Jump(Jump::new(backend, model.scaling, &[(from, to)])),
        };
        let step = |&[from, to]: &[f64; 2]| Step {
            forward: map(from, to),
            backward: map(to, from),
            widths: [from, to].map(|angle| model.scaling.width(angle) as f32),
        };
        Ok(Self {
            backend,
            space: model.topology.graph.space,
            steps: route.angles.array_windows().map(step).collect(),
            evaluations_per_step: route.evaluations_per_step() as u64,
            precision: Precision::Fast,
            fast: model.network(backend, route.network, Precision::Fast)?,
            full: model.network(backend, route.network, Precision::Full)?,
        })
    }

    pub fn tile(&self) -> usize {
        self.backend.tile(self.fast.egnn.work(Mode::Tangents(least_basis(self.space).tangents(self.space))))
    }

    fn run<'t>(
        &'t self,
        tape: &mut Tape<'t, B>,
        map: &'t Map<B>,
        precision: Precision,
        y: &Value<B>,
    ) -> Value<B> {
        let field = if precision == Precision::Fast { &self.fast } else { &self.full }.frozen();
        match map {
            Map::Jump(jump) => jump.apply(tape, &field, y),
            Map::Midpoint(solver) => solver.midpoint(tape, &field, y),
        }
    }

    pub fn apply(&self, map: &Map<B>, precision: Precision, y: &Value<B>) -> Value<B> {
        self.run(&mut Tape::new(self.backend), map, precision, y)
    }

    pub fn linearise(&self, map: &Map<B>, precision: Precision, y: &Value<B>, basis: Basis) -> Linearised<B> {
        let mut tape = Tape::new(self.backend);
        let y = tape.track(y);
        let value = self.run(&mut tape, map, precision, &y);
        let basis = self.backend.tangent_basis(&y, self.space, basis).into();
        Linearised { images: tape.tangents(&y, &basis, &value), basis, value: value.detached() }
    }

    /// Takes `step` from `y`, and adds the log of its Jacobian determinant to `log_dets`.
    pub fn advance(&self, step: &Step<B>, y: &Value<B>, basis: Basis, log_dets: &mut B::Sums) -> Value<B> {
        let Linearised { value, images, .. } = self.linearise(&step.forward, self.precision, y, basis);
        self.backend.add_log_det(
            log_dets,
            LinearisedMap { space: self.space, basis, from: y, to: &value, tangents: &images },
        );
        value
    }

    /// The log-determinants of `step` at one or more points, with all tangents where a point is collinear.
    pub fn log_dets(&self, step: &Step<B>, points: &[&Point], basis: Basis) -> Result<Vec<f64>> {
        let y = self.upload(points.iter().copied());
        let mut sums = self.backend.sums(y.rows);
        self.advance(step, &y, basis, &mut sums);
        let mut log_dets = self.backend.download_sums(&sums)?;
        log_dets.truncate(points.len());
        for (log_det, point) in log_dets
            .iter_mut()
            .zip(points)
            .filter(|(log_det, _)| log_det.is_nan() && basis == Basis::Internal)
        {
            *log_det = self.log_dets(step, &[point], Basis::Centred)?[0];
        }
        Ok(log_dets)
    }

    /// One or more points. A GPU gets a power of two of rows, so that its pool sees few sizes.
    pub fn upload<'p>(&self, points: impl ExactSizeIterator<Item = &'p Point> + Clone) -> Value<B> {
        let rows = if B::SINGLE_CORE { points.len() } else { points.len().next_power_of_two() };
        let values: Vec<f32> = points.cycle().take(rows).flatten().copied().collect();
        self.backend.upload(rows, self.space.coordinates(), &values).into()
    }

    pub fn download(&self, tensor: &Tensor<B>) -> Result<Vec<Point>> {
        Ok(self.backend.download(tensor)?.chunks_exact(tensor.cols).map(Point::from_column_slice).collect())
    }
}
