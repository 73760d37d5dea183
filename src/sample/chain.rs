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

/// A row for each step of a route, or for each point that it is applied to, or one for all.
pub struct Step<B: Backend> {
    pub forward: Map<B>,
    /// Roughly the inverse of `forward`.
    pub backward: Map<B>,
}

/// A map's value, a basis of tangents at its argument, and their images.
pub struct Linearised<B: Backend> {
    pub value: Value<B>,
    pub basis: Value<B>,
    pub images: Value<B>,
}

/// Values always have full precision, so that a route's certificate holds on every device.
pub struct Chain<'a, B: Backend> {
    pub backend: &'a B,
    pub space: Space,
    /// The fewest tangents that give a determinant.
    pub basis: Basis,
    pub steps: Vec<Step<B>>,
    /// All steps in one, for points that are at different steps.
    pub table: Step<B>,
    /// The size of the finest structure before each step, and after the last.
    pub widths: Vec<f32>,
    pub evaluations_per_step: u64,
    /// Of the tangents that give a determinant. Searches for inverses always have full precision.
    pub precision: Precision,
    fast: Network<B>,
    full: Network<B>,
}

impl<B: Backend> Map<B> {
    fn gather(&self, backend: &B, rows: &[u32]) -> Self {
        match self {
            Self::Jump(jump) => Self::Jump(jump.gather(backend, rows)),
            Self::Midpoint(solver) => Self::Midpoint(solver.gather(backend, rows)),
        }
    }
}

impl<'a, B: Backend> Chain<'a, B> {
    pub fn new(backend: &'a B, model: &Model, route: &Route) -> Result<Self> {
        route.validate()?;
        let map = |times: &[(f64, f64)]| match route.network {
            Role::Denoiser => Map::Midpoint(Solver::new(backend, model.scaling, times)),
            role => Map::Jump(Jump::new(backend, role, model.scaling, times)),
        };
        let step = |angles: &[f64]| {
            let (forth, back): (Vec<_>, Vec<_>) =
                angles.array_windows().map(|&[a, b]| ((a, b), (b, a))).unzip();
            Step { forward: map(&forth), backward: map(&back) }
        };
        Ok(Self {
            backend,
            space: model.space(),
            basis: model.design(route.network)?.basis(),
            steps: route.angles.windows(2).map(step).collect(),
            table: step(&route.angles),
            widths: route.angles.iter().map(|&angle| model.scaling.width(angle) as f32).collect(),
            evaluations_per_step: route.evaluations_per_step() as u64,
            precision: Precision::Fast,
            fast: model.network(backend, route.network, Precision::FastTangents)?,
            full: model.network(backend, route.network, Precision::Full)?,
        })
    }

    pub fn tile(&self) -> usize {
        self.backend.tile(self.fast.design.work(Mode::Tangents(self.basis.tangents(self.space))))
    }

    /// The most points that a search takes at once. Padding does not go beyond it.
    pub fn search_tile(&self, mode: Mode) -> usize {
        1 << self.backend.tile(self.full.design.work(mode)).ilog2()
    }

    fn run<'t>(
        &'t self,
        tape: &mut Tape<'t, B>,
        map: &'t Map<B>,
        precision: Precision,
        y: &Value<B>,
    ) -> Value<B> {
        let field = if precision == Precision::Full { &self.full } else { &self.fast }.frozen();
        match map {
            Map::Jump(jump) => jump.apply(tape, &field, y),
            Map::Midpoint(solver) => solver.midpoint(tape, &field, y),
        }
    }

    pub fn apply(&self, map: &Map<B>, y: &Value<B>) -> Value<B> {
        self.run(&mut Tape::new(self.backend), map, Precision::Full, y)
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
        // All tangents are taken only where fewer gave no determinant, which rounding may have caused too.
        let precision = if basis == self.basis { self.precision } else { Precision::Full };
        let Linearised { value, images, .. } = self.linearise(&step.forward, precision, y, basis);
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

    /// One or more items. A GPU gets a power of two of them, so that it sees few sizes of buffers and graphs.
    fn padded<T>(items: impl ExactSizeIterator<Item = T> + Clone) -> impl Iterator<Item = T> {
        let len = items.len();
        items.cycle().take(if B::SINGLE_CORE { len } else { len.next_power_of_two() })
    }

    /// One or more points, and perhaps some of them again.
    pub fn upload<'p>(&self, points: impl ExactSizeIterator<Item = &'p Point> + Clone) -> Value<B> {
        let (mut values, n) = (Vec::new(), self.space.coordinates());
        Self::padded(points).for_each(|point| values.extend_from_slice(point.as_slice()));
        self.backend.upload(values.len() / n, n, &values).into()
    }

    /// The rows of a map of [`Self::table`] that go with uploaded points at these steps.
    pub fn select(&self, map: &Map<B>, steps: impl ExactSizeIterator<Item = usize> + Clone) -> Map<B> {
        map.gather(self.backend, &Self::padded(steps).map(|step| step as u32).collect::<Vec<_>>())
    }

    /// One or more rows of `tensor`.
    pub fn download_rows(&self, tensor: &Tensor<B>, rows: &[usize]) -> Result<Vec<Point>> {
        let picks: Vec<u32> = Self::padded(rows.iter()).map(|&row| row as u32).collect();
        self.download(&self.backend.gather(tensor, &picks), rows.len())
    }

    /// The first `count` rows.
    pub fn download(&self, tensor: &Tensor<B>, count: usize) -> Result<Vec<Point>> {
        let values = self.backend.download(tensor)?;
        Ok(values.chunks_exact(tensor.cols).take(count).map(Point::from_column_slice).collect())
    }
}
