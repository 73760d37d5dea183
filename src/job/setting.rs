//! From what a run asks for to the sampler that it gets.

use super::{Job, Sampling, Tuning};
use crate::Result;
use crate::backend::{Backend, Precision};
use crate::model::{BridgeTimes, Certificate, DdpmVariances, Model, Role};
use crate::sample::{Jacobian, Method, Rounding, Sampler, Test, bridge, ddpm};

pub(super) const DDPM_STEPS: usize = 400;

enum Times {
    Jacobian(Certificate),
    Bridge(BridgeTimes),
    Ddpm(DdpmVariances),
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
            Times::Ddpm(variances) => Box::new(ddpm(backend, model, variances, precision)?),
        })
    }

    pub fn steps(&self) -> usize {
        match &self.times {
            Times::Jacobian(certificate) => certificate.route.steps(),
            Times::Bridge(times) => times.steps.len(),
            Times::Ddpm(variances) => variances.factors.len(),
        }
    }

    pub fn network(&self) -> Role {
        match &self.times {
            Times::Jacobian(certificate) => certificate.route.network,
            Times::Bridge(times) => times.network,
            Times::Ddpm(variances) => variances.network,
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
            Times::Ddpm(variances) if variances.factors.iter().all(|&x| x == 1.0) => {
                write!(f, "{} ddpm steps", self.steps())
            }
            Times::Ddpm(_) => write!(f, "{} ddpm steps with tuned variances", self.steps()),
        }
    }
}

impl<B: Backend> Job<'_, B> {
    pub(super) fn setting(&self, model: &Model, sampling: Sampling) -> Result<Setting> {
        let times = self.times(model, sampling)?;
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

    fn times(&self, model: &Model, sampling: Sampling) -> Result<Times> {
        let Sampling { method, steps, network, .. } = sampling;
        let usual = model.choose(&format!("weighting by {method}"), method.ability(), network)?;
        let fits =
            |role, count| network.is_none_or(|only| only == role) && steps.is_none_or(|only| only == count);
        let stored = match method {
            Method::Jacobian => {
                let found = model.jacobian.iter().find(|each| fits(each.route.network, each.route.steps()));
                found.cloned().map(Times::Jacobian)
            }
            Method::Bridge => model
                .bridge
                .iter()
                .find(|each| fits(each.network, each.steps.len()))
                .cloned()
                .map(Times::Bridge),
            Method::Ddpm => Some(Times::Ddpm(
                match model.ddpm.iter().find(|each| fits(each.network, each.factors.len())) {
                    Some(variances) => variances.clone(),
                    None => DdpmVariances::untuned(usual, steps.unwrap_or(DDPM_STEPS))?,
                },
            )),
        };
        match stored {
            Some(times) => Ok(times),
            None => {
                let mut tuned = model.clone();
                self.tune(&mut tuned, Tuning { method, steps, network, ..Tuning::default() })?;
                let option = steps.map_or(String::new(), |steps| format!(" --steps {steps}"));
                self.progress.note(&format!(
                    "tuned for this run only; `boltzjump tune MODEL --method {method}{option} --out FILE` keeps the result"
                ));
                self.times(&tuned, sampling)
            }
        }
    }
}
