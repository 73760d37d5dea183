//! One jump of given frames along the ODE, towards the data or away from it.

use super::Job;
use super::data::read_centred;
use crate::Result;
use crate::autograd::Tape;
use crate::backend::{Backend, Mode, Precision, spread};
use crate::error::require;
use crate::io::{self, NpyWriter};
use crate::model::flow::Jump;
use crate::model::{Ability, MAX_NOISE, Model, Role};
use std::path::Path;

#[derive(Clone, Copy, Debug)]
pub struct Jumping {
    /// Noise levels in the system's unit. Those below ε count as ε.
    pub from: f64,
    pub to: f64,
    pub network: Option<Role>,
}

impl<B: Backend> Job<'_, B> {
    /// Writes the landing points of the frames of `path` to the new file `out`, and returns the network taken.
    pub fn jump(&self, model: &Model, path: &Path, jumping: Jumping, out: &Path) -> Result<Role> {
        let (backend, scaling, n) = (self.backend, model.scaling, model.space().coordinates());
        let (levels, most) = ([jumping.from, jumping.to], MAX_NOISE * scaling.length);
        require!(
            levels.iter().all(|level| (0.0..=most).contains(level)),
            "--from and --to must be from 0 to {most}"
        );
        let [from, to] = levels.map(|level| (level / scaling.length).max(scaling.min_noise()).atan());
        let ability = match to {
            _ if to > from => Ability::BothWays,
            _ if to > scaling.min_noise().atan() => Ability::Downwards,
            _ => Ability::ToData,
        };
        let role = model.choose("this jump", ability, jumping.network)?;
        let frames = model.scaled(&read_centred(&model.system, path)?);
        io::check_free(out)?;
        self.check_device(&model.design(role)?)?;

        let network = model.network(backend, role, Precision::Full)?;
        let jump = Jump::new(backend, role, scaling, &[(from, to)]);
        let land = |tile: &[f32]| -> Result<Vec<f32>> {
            let y: Vec<f32> = tile.iter().map(|x| x * from.cos() as f32).collect();
            let y = backend.upload(y.len() / n, n, &y).into();
            let landed = backend.download(&jump.apply(&mut Tape::new(backend), &network.frozen(), &y))?;
            require!(
                landed.iter().all(|y| y.is_finite()),
                "{}: a frame is too far out for the network; check the unit",
                path.display()
            );
            Ok(model.unscaled(&landed.iter().map(|y| y / to.cos() as f32).collect::<Vec<_>>()))
        };
        let mut file = NpyWriter::create(out, &model.space().shape(frames.len() / n))?;
        let tiles = frames.chunks(n * backend.tile(network.design.work(Mode::Forward))).collect();
        spread::<B, _, _>(tiles, land).into_iter().try_for_each(|tile| file.write(&tile?))?;
        file.finish().map(|()| role)
    }
}
