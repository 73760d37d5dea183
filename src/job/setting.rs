//! From what a run asks for to the sampler that it gets.

use super::{Job, Sampling, Tuning};
use crate::backend::{Backend, Precision};
use crate::io::Journal;
use crate::model::{BridgeTimes, Certificate, DdpmVariances, Model, Role};
use crate::sample::{Jacobian, Method, Rounding, Sampler, Test, bridge, ddpm};
use crate::{Error, Result};
use serde::{Deserialize, Serialize};

pub(super) const DDPM_STEPS: usize = 400;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Times {
    Jacobian(Certificate),
    Bridge(BridgeTimes),
    Ddpm(DdpmVariances),
}

impl Times {
    /// Those of the model that fit.
    pub fn stored(model: &Model, Sampling { method, steps, network, .. }: Sampling) -> Result<Option<Self>> {
        let usual = model.choose(&format!("weighting by {method}"), method.ability(), network)?;
        let fits = |times: &Self| {
            network.is_none_or(|only| only == times.network())
                && steps.is_none_or(|only| only == times.steps())
        };
        Ok(match method {
            Method::Jacobian => model.jacobian.iter().cloned().map(Self::Jacobian).find(fits),
            Method::Bridge => model.bridge.iter().cloned().map(Self::Bridge).find(fits),
            Method::Ddpm => match model.ddpm.iter().cloned().map(Self::Ddpm).find(fits) {
                None => Some(Self::Ddpm(DdpmVariances::untuned(usual, steps.unwrap_or(DDPM_STEPS))?)),
                tuned => tuned,
            },
        })
    }

    pub fn sampler<'a, B: Backend>(
        &self,
        backend: &'a B,
        model: &Model,
        precision: Precision,
    ) -> Result<Box<dyn Sampler<B> + 'a>> {
        Ok(match self {
            Self::Jacobian(Certificate { route, .. }) => {
                // An audit of the shortcut would take outside energies.
                let test = if model.system.is_outside() { Test::Full } else { Test::Shortcut };
                Box::new(Jacobian::new(backend, model, route, test)?.at(precision))
            }
            Self::Bridge(times) => Box::new(bridge(backend, model, times, precision)?),
            Self::Ddpm(variances) => Box::new(ddpm(backend, model, variances, precision)?),
        })
    }

    pub fn steps(&self) -> usize {
        match self {
            Self::Jacobian(certificate) => certificate.route.steps(),
            Self::Bridge(times) => times.steps.len(),
            Self::Ddpm(variances) => variances.factors.len(),
        }
    }

    pub fn network(&self) -> Role {
        match self {
            Self::Jacobian(certificate) => certificate.route.network,
            Self::Bridge(times) => times.network,
            Self::Ddpm(variances) => variances.network,
        }
    }

    pub fn bias_bound(&self) -> f64 {
        if let Self::Jacobian(certificate) = self { certificate.bias_bound } else { 0.0 }
    }
}

impl std::fmt::Display for Times {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Jacobian(certificate) => certificate.route.fmt(f),
            Self::Bridge(_) => write!(f, "{} bridge steps", self.steps()),
            Self::Ddpm(variances) if variances.factors.iter().all(|&x| x == 1.0) => {
                write!(f, "{} ddpm steps", self.steps())
            }
            Self::Ddpm(_) => write!(f, "{} ddpm steps with tuned variances", self.steps()),
        }
    }
}

fn tune_options(Sampling { method, steps, .. }: Sampling) -> String {
    format!("--method {method}") + &steps.map_or(String::new(), |steps| format!(" --steps {steps}"))
}

impl<B: Backend> Job<'_, B> {
    /// That which was `asked` for, or else fast unless its rounding would harm the weights.
    pub(super) fn precision(
        &self,
        model: &Model,
        times: &Times,
        asked: Option<Precision>,
    ) -> Result<Precision> {
        match (B::ROUNDS, asked, times) {
            (false, ..) => Ok(Precision::Full),
            // The harm cannot be measured without weights.
            (true, None, Times::Jacobian(_)) if model.system.target().is_err() => Ok(Precision::Full),
            (true, None, Times::Jacobian(certificate)) => {
                let rounding = Rounding::measure(self.backend, model, &certificate.route)?;
                if rounding.is_harmless() {
                    return Ok(Precision::Fast);
                }
                self.progress.note(&format!("{rounding}, so this run takes full precision"));
                Ok(Precision::Full)
            }
            (true, ..) => Ok(asked.unwrap_or(Precision::Fast)),
        }
    }

    /// The model's times that fit and their precision, on a device that has been checked. Only a mixture's exact
    /// score, which has no times, is tuned.
    pub(crate) fn stored_setting(&self, model: &Model, sampling: Sampling) -> Result<(Times, Precision)> {
        self.check_device_for(model)?;
        let refuse = |advice| {
            Err(Error::Invalid(format!(
                "the model was not tuned for these steps of {}; {advice}",
                sampling.method
            )))
        };
        let times = match (Times::stored(model, sampling)?, model.system.target()) {
            (Some(times), _) => Ok(times),
            (None, _) if model.history.is_empty() => self.tuned_times(model, sampling, &Journal::silent()),
            (None, Ok(_)) => refuse(format!(
                "`boltzjump tune MODEL {} --out FILE` makes one that is",
                tune_options(sampling)
            )),
            (None, Err(_)) => refuse("leave the method and the steps at their defaults, or take ddpm".into()),
        }?;
        self.precision(model, &times, sampling.precision).map(|precision| (times, precision))
    }

    /// For a model that has no stored times that fit.
    pub(super) fn tuned_times(&self, model: &Model, sampling: Sampling, journal: &Journal) -> Result<Times> {
        let (Sampling { method, steps, network, .. }, mut tuned) = (sampling, model.clone());
        self.tune_by(&mut tuned, Tuning { method, steps, network, ..Tuning::default() }, None, journal)?;
        let option = tune_options(sampling);
        self.progress.note(&format!(
            "tuned for this run only; `boltzjump tune MODEL {option} --out FILE` keeps the result"
        ));
        Ok(Times::stored(&tuned, sampling)?.expect("tuning stores the times that it was asked for"))
    }
}
