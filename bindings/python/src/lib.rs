//! `boltzjump._native`: the Rust interface on flat arrays. The Python package gives them their shapes.

mod callbacks;

use boltzjump::{Fit, Options, Resources, Source, System, Wall};
use callbacks::{Hooks, exception};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

type Array<'py> = Bound<'py, PyArray1<f64>>;
type Input<'py> = PyReadonlyArray1<'py, f64>;
/// The fields of `System` in order.
type SystemFields = (usize, usize, f64, Vec<u32>, Vec<u32>, Option<(f64, f64)>);
/// The fields of `Estimates` in order.
type EstimateFields = (u64, u64, (f64, f64), Vec<(f64, f64)>, f64, f64);

fn resources((device, threads): (String, usize)) -> PyResult<Resources> {
    Ok(Resources { device: device.parse().map_err(exception)?, threads })
}

#[pyclass(frozen)]
struct Model(boltzjump::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python, name: PathBuf) -> PyResult<Self> {
        py.detach(|| boltzjump::Model::open(name)).map(Self).map_err(exception)
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(path)).map_err(exception)
    }

    #[staticmethod]
    fn from_bytes(bytes: &[u8]) -> PyResult<Self> {
        boltzjump::Model::from_bytes(bytes).map(Self).map_err(exception)
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        self.0.to_bytes().map_err(exception)
    }

    fn system(&self) -> SystemFields {
        let System { atoms, dimensions, thermal_energy, kinds, molecules, wall, .. } = self.0.system();
        (atoms, dimensions, thermal_energy, kinds, molecules, wall.map(|wall| (wall.radius, wall.stiffness)))
    }

    fn elements(&self) -> Vec<String> {
        self.0.elements().to_vec()
    }
}

#[pyclass(frozen)]
struct Sampler(boltzjump::Sampler);

#[pymethods]
impl Sampler {
    #[new]
    fn new(
        py: Python,
        model: &Model,
        on: (String, usize),
        method: &str,
        steps: Option<usize>,
        precision: Option<&str>,
    ) -> PyResult<Self> {
        let (method, precision) =
            (method.parse().map_err(exception)?, precision.map(str::parse).transpose().map_err(exception)?);
        let options = Options { resources: resources(on)?, method, steps, precision };
        py.detach(|| boltzjump::Sampler::new(&model.0, options)).map(Self).map_err(exception)
    }

    fn sample<'py>(
        &self,
        py: Python<'py>,
        seed: u64,
        start: u64,
        end: u64,
        hooks: Hooks,
    ) -> PyResult<([Array<'py>; 3], Option<f64>)> {
        let samples = hooks.run(py, |callbacks| self.0.sample(seed, start..end, callbacks))?;
        Ok((
            [samples.positions, samples.log_weights, samples.energies].map(|array| array.into_pyarray(py)),
            samples.bias_bound,
        ))
    }

    fn propose<'py>(
        &self,
        py: Python<'py>,
        seed: u64,
        start: u64,
        end: u64,
        hooks: Hooks,
    ) -> PyResult<[Array<'py>; 2]> {
        let proposals = hooks.run(py, |callbacks| self.0.propose(seed, start..end, callbacks))?;
        Ok([proposals.positions, proposals.log_terms].map(|array| array.into_pyarray(py)))
    }
}

#[pyclass(frozen)]
struct Accumulator(Mutex<boltzjump::Accumulator>);

impl Accumulator {
    fn lock(&self) -> MutexGuard<'_, boltzjump::Accumulator> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Accumulator {
    #[new]
    fn new(observables: usize) -> PyResult<Self> {
        boltzjump::Accumulator::new(observables).map(|sums| Self(sums.into())).map_err(exception)
    }

    #[staticmethod]
    fn from_bytes(bytes: &[u8]) -> PyResult<Self> {
        boltzjump::Accumulator::from_bytes(bytes).map(|sums| Self(sums.into())).map_err(exception)
    }

    fn to_bytes(&self, py: Python) -> Vec<u8> {
        py.detach(|| self.lock().to_bytes())
    }

    fn add(&self, py: Python, log_weights: Input, values: Input) -> PyResult<()> {
        let (log_weights, values) = (log_weights.as_slice()?, values.as_slice()?);
        py.detach(|| self.lock().add(log_weights, values)).map_err(exception)
    }

    fn merge(&self, py: Python, other: &Self) -> PyResult<()> {
        let merge = || {
            let other = other.lock().clone();
            self.lock().merge(&other)
        };
        py.detach(merge).map_err(exception)
    }

    fn estimates(&self, py: Python) -> EstimateFields {
        let (all, pair) =
            (py.detach(|| self.lock().estimates()), |each: boltzjump::Estimate| (each.value, each.stderr));
        (
            all.samples,
            all.zero_weights,
            pair(all.log_z),
            all.means.into_iter().map(pair).collect(),
            all.ess_fraction,
            all.pareto_k,
        )
    }
}

/// With `draws`, `frames` is one to start HMC from.
#[pyfunction]
fn fit(
    py: Python,
    system: SystemFields,
    data: (Input, Option<Input>, Option<usize>),
    settings: ((String, usize), Option<f64>, u64),
    hooks: Hooks,
) -> PyResult<(Model, Option<f64>)> {
    let (
        (atoms, dimensions, thermal_energy, kinds, molecules, wall),
        (frames, forces, draws),
        (on, minutes, seed),
    ) = (system, data, settings);
    let mut system = System::new(atoms, dimensions, thermal_energy);
    (system.kinds, system.molecules, system.wall) =
        (kinds, molecules, wall.map(|(radius, stiffness)| Wall { radius, stiffness }));
    let (frames, forces) = (frames.as_slice()?, forces.as_ref().map(Input::as_slice).transpose()?);
    let source =
        draws.map_or(Source::Frames { frames, forces }, |count| Source::Start { frame: frames, count });
    let settings = Fit { resources: resources(on)?, minutes, seed };
    let fitted = hooks.run(py, |callbacks| boltzjump::fit(&system, source, settings, callbacks))?;
    Ok((Model(fitted.model), fitted.bias_bound))
}

#[pyfunction]
fn run_command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| boltzjump::run_command(arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Accumulator, Model, Sampler, fit, run_command};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
