//! From what a run asks for to the sampler that it gets.

use super::{Job, Sampling, Tuning};
use crate::Result;
use crate::backend::{Backend, Precision};
use crate::model::{BridgeTimes, Certificate, Model};
use crate::sample::{Jacobian, Method, Rounding, Sampler, Test, bridge, ddpm};

const DDPM_STEPS: usize = 400;

enum Times {
    Jacobian(Certificate),
    Bridge(BridgeTimes),
    Ddpm(usize),
}

pub(super) struct Setting {
    times: Times,
    pub precision: Precision,
}

impl Setting {
    pub fn sampler<'a, B: Backend>(&self, backend: &'a B, model: &Model) -> Result<Box<dyn Sampler<B> + 'a>> {
        let precision = self.precision;
        Ok(match &self.times {
            Times::Jacobian(Certificate { route, .. }) => {
                Box::new(Jacobian::new(backend, model, route, Test::Shortcut)?.at(precision))
            }
            Times::Bridge(times) => Box::new(bridge(backend, model, times, precision)?),
            Times::Ddpm(steps) => Box::new(ddpm(backend, model, *steps, precision)?),
        })
    }

    pub fn steps(&self) -> usize {
        match &self.times {
            Times::Jacobian(certificate) => certificate.route.steps(),
            Times::Bridge(times) => times.steps(),
            Times::Ddpm(steps) => *steps,
        }
    }

    pub fn bias_bound(&self) -> f64 {
        if let Times::Jacobian(certificate) = &self.times { certificate.bias_bound } else { 0.0 }
    }
}

impl std::fmt::Display for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.times {
            Times::Jacobian(certificate) => certificate.route.fmt(f),
            Times::Bridge(_) => write!(f, "{} bridge steps", self.steps()),
            Times::Ddpm(steps) => write!(f, "{steps} ddpm steps"),
        }
    }
}

impl<B: Backend> Job<'_, B> {
    pub(super) fn setting(&self, model: &Model, sampling: Sampling) -> Result<Setting> {
        let times = self.times(model, sampling.method, sampling.steps)?;
        let mut precision = sampling.precision.unwrap_or(Precision::Fast);
        if let (true, None, Times::Jacobian(certificate)) = (B::ROUNDS, sampling.precision, &times) {
            let rounding = Rounding::measure(self.backend, model, &certificate.route)?;
            if !rounding.is_harmless() {
                self.progress.note(&format!("{rounding}, so this run takes full precision"));
                precision = Precision::Full;
            }
        }
        Ok(Setting { times, precision })
    }

    fn times(&self, model: &Model, method: Method, steps: Option<usize>) -> Result<Times> {
        let bridge = model.bridge.iter().find(|times| steps.is_none_or(|steps| steps == times.steps()));
        match (method, model.certificate(steps), bridge) {
            (Method::Ddpm, ..) => Ok(Times::Ddpm(steps.unwrap_or(DDPM_STEPS))),
            (Method::Bridge, _, Some(times)) => Ok(Times::Bridge(times.clone())),
            (Method::Jacobian, Some(certificate), _) => Ok(Times::Jacobian(certificate.clone())),
            _ => {
                let mut tuned = model.clone();
                self.tune(&mut tuned, Tuning { method, steps, ..Tuning::default() })?;
                let option = steps.map_or(String::new(), |steps| format!(" --steps {steps}"));
                self.progress.note(&format!(
                    "tuned for this run only; `boltzjump tune MODEL --method {method}{option} --out FILE` keeps the result"
                ));
                self.times(&tuned, method, steps)
            }
        }
    }
}
