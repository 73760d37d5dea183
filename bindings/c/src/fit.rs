//! Making a model.

use crate::callbacks::{self, boltzjump_callbacks};
use crate::model::{boltzjump_model, boltzjump_system};
use crate::pointers::{make, many, one, put};
use crate::sampler::{self, boltzjump_options};
use crate::status::boltzjump_status;
use boltzjump::{Error, Fit, Source};

/// What a fit learns from. At most two fifths of the frames are kept back, to choose the steps with and to measure
/// the bias.
#[repr(C)]
pub struct boltzjump_training {
    /// 500 or more frames that follow the Boltzmann distribution, wall included. Keep correlated ones in the order of
    /// time, or the bias bound will be too low. Or a single frame, from which HMC draws them with the energy
    /// callback and its forces, at hundreds of calls or more for each.
    pub frames: *const f64,
    /// The physical forces at many frames, which make a far better model, or null.
    pub forces: *const f64,
    /// The numbers in `frames`, and in `forces`.
    pub length: usize,
    /// How many frames HMC draws. Zero means 60,000.
    pub draws: usize,
    /// About how long to train. With zero, the number of steps depends on the system's size alone.
    pub minutes: f64,
    pub seed: u64,
}

/// Trains a model, and tunes its steps. The model holds no energy, so pass yours when you sample. The energy of
/// several atoms must not change when all move together.
///
/// `bias_bound`, unless it is null, gets the bound for the energy of this fit. Without an energy callback the model
/// takes the steps that it was trained on, unmeasured, and the bound is 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_fit(
    system: *const boltzjump_system,
    training: *const boltzjump_training,
    options: *const boltzjump_options,
    callbacks: *const boltzjump_callbacks,
    model: *mut *mut boltzjump_model,
    bias_bound: *mut f64,
) -> boltzjump_status {
    let fit = || unsafe {
        let system = one("system", system)?.read()?;
        let boltzjump_training { frames, forces, length, draws, minutes, seed } = *one("training", training)?;
        let (frames, forces) = (
            many("frames", frames, length)?,
            (!forces.is_null()).then(|| many("forces", forces, length)).transpose()?,
        );
        let source = match (Some(length) == system.atoms.checked_mul(system.dimensions), draws) {
            (true, 0) => Source::start(frames),
            (true, count) => Source::Start { frame: frames, count },
            (false, 0) => Source::Frames { frames, forces },
            (false, _) => {
                return Err(Error::Invalid(format!(
                    "`draws` needs a single starting frame, and `length` is {length}"
                )));
            }
        };
        let settings = Fit {
            resources: sampler::read(options)?.resources,
            minutes: (minutes != 0.0).then_some(minutes),
            seed,
        };
        let fitted =
            callbacks::with(callbacks, |callbacks| boltzjump::fit(&system, source, settings, callbacks))?;
        (!bias_bound.is_null())
            .then(|| put("bias_bound", bias_bound, fitted.bias_bound.unwrap_or(1.0)))
            .transpose()?;
        Ok(fitted.model.into())
    };
    unsafe { make("model", model, fit) }
}
