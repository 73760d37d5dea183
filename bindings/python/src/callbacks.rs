//! Python's callables as callbacks, and errors as exceptions.

use boltzjump::{Callbacks, Error, Target, TargetError, Update};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::{PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use std::ops::ControlFlow;

pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Callback(cause) => cause.downcast().map_or(PyValueError::new_err(message), |raised| *raised),
        Error::Io { source, .. } => std::io::Error::new(source.kind(), message).into(),
        Error::File { .. } => PyOSError::new_err(message),
        Error::Invalid(_) => PyValueError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// Takes flat frames and whether forces are wanted, and returns flat energies and forces of the right lengths.
struct Energy(Py<PyAny>);

impl Target for Energy {
    fn evaluate(
        &mut self,
        frames: &[f64],
        energies: &mut [f64],
        forces: Option<&mut [f64]>,
    ) -> Result<(), TargetError> {
        let call = |py: Python| -> PyResult<()> {
            let answer = self.0.call1(py, (PyArray1::from_slice(py, frames), forces.is_some()))?;
            let (found, found_forces): (PyReadonlyArray1<f64>, PyReadonlyArray1<f64>) = answer.extract(py)?;
            energies.copy_from_slice(found.as_slice()?);
            forces.into_iter().try_for_each(|forces| {
                Ok(found_forces.as_slice().map(|found| forces.copy_from_slice(found))?)
            })
        };
        Ok(Python::attach(call)?)
    }
}

/// An energy and a listener.
#[derive(FromPyObject)]
pub struct Hooks(Option<Py<PyAny>>, Option<Py<PyAny>>);

impl Hooks {
    /// Runs `work` without the interpreter's lock. An exception of a callable or a signal handler ends it.
    pub fn run<T: Send>(
        self,
        py: Python,
        work: impl FnOnce(Callbacks) -> boltzjump::Result<T> + Send,
    ) -> PyResult<T> {
        let (mut energy, listener, mut raised) = (self.0.map(Energy), self.1, None);
        let outcome = py.detach(|| {
            let mut progress = |Update { stage, done, total, .. }: Update| {
                let tell = |py: Python| {
                    py.check_signals()?;
                    listener
                        .iter()
                        .try_for_each(|listener| listener.call1(py, (stage, done, total)).map(drop))
                };
                raised = Python::attach(tell).err();
                if raised.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            work(Callbacks {
                energy: energy.as_mut().map(|energy| energy as _),
                progress: Some(&mut progress),
            })
        });
        outcome.map_err(|error| raised.unwrap_or_else(|| exception(error)))
    }
}
