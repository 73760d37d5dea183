//! Making a model of the caller's own system.

use super::callbacks::Host;
use super::guest::Guest;
use super::resources::Pool;
use super::{Callbacks, Model, Resources, System, relay};
use crate::Result;
use crate::backend::Device;
use crate::error::require;
use crate::job::{Corpus, Job};

/// Where the frames to learn from come from. At most two fifths of them are kept back, to choose the steps with and
/// to measure the bias.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// Hamiltonian Monte Carlo on your energy and its forces, at hundreds of calls or more for each frame. It
    /// finds no state that is cut off from the start by a high barrier, and the bias bound cannot tell.
    Start {
        /// A frame of moderate energy.
        frame: &'a [f64],
        /// How many frames to draw: at least 500.
        count: usize,
    },
    /// Frames that follow the Boltzmann distribution, wall included.
    Frames {
        /// At least 500. Keep correlated ones in the order of time, or the bias bound will be too low. A bias bound of 10⁻³ takes 15,000 independent ones or more.
        frames: &'a [f64],
        /// The physical forces at them, which make a far better model.
        forces: Option<&'a [f64]>,
    },
}

impl<'a> Source<'a> {
    /// [`Self::Start`] with 60,000 frames.
    pub fn start(frame: &'a [f64]) -> Self {
        Self::Start { frame, count: 60_000 }
    }
}

/// The settings of [`fit()`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Fit {
    /// The device and the threads.
    pub resources: Resources,
    /// About how long to train. Without it, the number of steps depends on the system's size alone.
    pub minutes: Option<f64>,
    /// Of HMC and of training.
    pub seed: u64,
}

/// What [`fit()`] made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fitted {
    /// It holds no energy, so pass yours when you sample.
    pub model: Model,
    /// The [bias bound](super::Sampler::bias_bound) for the energy of this fit, and for no other.
    pub bias_bound: Option<f64>,
}

/// Trains a model, and tunes its steps. Without an energy it takes the steps that it was trained on, unmeasured.
///
/// The energy of several atoms must not change when all move together, and a model is only good if it does not
/// when they rotate either.
pub fn fit<'a>(
    system: &System,
    source: Source,
    settings: Fit,
    callbacks: impl Into<Callbacks<'a>>,
) -> Result<Fitted> {
    run(system, source, settings, callbacks.into())
}

/// Not generic, so that the engine is compiled here and not again in each caller.
fn run(system: &System, source: Source, settings: Fit, callbacks: Callbacks) -> Result<Fitted> {
    let Fit { resources, minutes, seed } = settings;
    Guest::visit(|guest| {
        let (system, mut host) = (system.custom()?, Host::new(callbacks, guest));
        let has_energy = host.has_energy();
        require!(
            has_energy || matches!(source, Source::Frames { .. }),
            "a fit from a starting frame needs an energy"
        );
        crate::job::check_minutes(minutes)?;
        let model = relay::run(&Pool::new(resources.threads)?, (system, &mut host), |system, progress| {
            let device = resources.device.open()?;
            let corpus = match source {
                Source::Start { frame, count } => Corpus::drawn(system, (frame, count), seed, progress)?,
                Source::Frames { frames, forces } => Corpus::given(system, frames, forces)?,
            };
            match device {
                Device::Cpu(cpu) => Job::alone(&cpu, progress).fit_to(corpus, minutes, seed),
                Device::Cuda(cuda) => Job::alone(&*cuda, progress).fit_to(corpus, minutes, seed),
            }
        })?;
        let bias_bound =
            model.certificate(None).filter(|_| has_energy).map(|certificate| certificate.bias_bound);
        Ok(Fitted { model: Model(model.into()), bias_bound })
    })
}
