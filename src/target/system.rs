//! Everything that a model can be of, and the built-in names.

use super::{
    Classes, Custom, Isomer, Mixture, Molecules, PairPotential, Particles, Target, Toy, Wall, require,
};
use crate::backend::{MAX_ATOMS, MAX_DIM, Noise};
use crate::{Error, Result, Space};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(clippy::large_enum_variant, reason = "a job has one or two")]
pub enum System {
    Molecules(Molecules),
    Particles(Particles),
    Mixture(Mixture),
    Toy(Toy),
    /// Known only by a user's frames. Any particles are alike.
    Data(Space),
    Custom(Custom),
}

impl System {
    pub fn builtin(name: &str) -> Result<Self> {
        let number = |text: &str| text.parse::<usize>().ok().filter(|number| number.to_string() == text);
        let particles = |atoms, dim, potential| {
            Self::Particles(Particles {
                name: name.into(),
                space: Space { atoms, dim },
                potential,
                temperature: 1.0,
            })
        };
        let lennard_jones = |rest: &str| {
            let (count, factor) = rest.split_once(":factor=").unwrap_or((rest, "2"));
            Some(particles(number(count)?, 3, PairPotential::LennardJones { factor: factor.parse().ok()? }))
        };
        let system = if let Some(count) = name.strip_prefix("water-").and_then(number) {
            Self::Molecules(Molecules::water(count)?)
        } else if let Some(dim) = name.strip_prefix("gmm-2-").and_then(|rest| number(rest.strip_suffix('d')?))
        {
            Self::Mixture(Mixture::two(dim)?)
        } else if let Some(system) = name.strip_prefix("lj-").and_then(lennard_jones) {
            system
        } else if let Some(toy) = Toy::ALL.into_iter().find(|toy| toy.name() == name) {
            Self::Toy(toy)
        } else {
            match name {
                "dw-4" => particles(4, 2, PairPotential::DoubleWell),
                "gmm-2" => Self::Mixture(Mixture::two(1)?),
                "gmm-40" => Self::Mixture(Mixture::forty()),
                _ => {
                    return Err(Error::Invalid(format!(
                        "there is no built-in system '{name}': expected water-1 to water-21, dw-4, lj-13, lj-55, \
                         gmm-2 or such as gmm-2-20d, gmm-40, circle, 8-points or moons. Your own is a file such as *.xml or *.toml"
                    )));
                }
            }
        };
        system.validate()?;
        Ok(system)
    }

    /// In kelvin for molecules, and as `kT` for particles in reduced units. Without one, it keeps its own.
    pub fn at(mut self, temperature: Option<f64>) -> Result<Self> {
        let Some(new) = temperature else { return Ok(self) };
        match &mut self {
            Self::Molecules(Molecules { temperature, .. })
            | Self::Particles(Particles { temperature, .. }) => *temperature = new,
            _ => return Err(Error::Invalid(format!("{} has no temperature to set", self.name()))),
        }
        self.validate()?;
        Ok(self)
    }

    /// Its atoms, which an outside energy needs.
    pub fn molecules(&self) -> Result<&Molecules> {
        let Self::Molecules(molecules) = self else {
            return Err(Error::Invalid(format!("this is for molecules, and {self} has no elements")));
        };
        Ok(molecules)
    }

    pub fn with_outside_energy(&self) -> Result<Self> {
        Ok(Self::Molecules(Molecules { outside: true, ..self.molecules()?.clone() }))
    }

    pub fn is_outside(&self) -> bool {
        matches!(self, Self::Molecules(Molecules { outside: true, .. }))
    }

    /// Checks a system that was deserialised or edited. Call it before any other use.
    pub fn validate(&self) -> Result<()> {
        match self {
            Self::Molecules(molecules) => molecules.validate()?,
            Self::Particles(particles) => particles.validate()?,
            Self::Mixture(mixture) => mixture.validate()?,
            Self::Custom(custom) => custom.validate()?,
            Self::Toy(_) | Self::Data(_) => {}
        }
        let Space { atoms, dim } = self.space();
        require!(
            (1..=MAX_ATOMS).contains(&atoms) && if atoms == 1 { 1..=MAX_DIM } else { 2..=3 }.contains(&dim),
            "expected points in 1 to {MAX_DIM} dimensions, or 2 to {MAX_ATOMS} particles in 2 or 3, found \
             {atoms} × {dim} numbers in a frame"
        );
        Ok(())
    }

    /// Tells apart two files of one name.
    pub fn fingerprint(&self) -> String {
        crate::io::fingerprint(serde_json::json!(self).to_string().as_bytes())
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Molecules(Molecules { name, .. })
            | Self::Particles(Particles { name, .. })
            | Self::Mixture(Mixture { name, .. }) => name,
            Self::Toy(toy) => toy.name(),
            Self::Data(_) => "data",
            Self::Custom(_) => "custom",
        }
    }

    pub fn temperature(&self) -> Option<f64> {
        match self {
            Self::Molecules(Molecules { temperature, .. })
            | Self::Particles(Particles { temperature, .. }) => Some(*temperature),
            _ => None,
        }
    }

    pub fn space(&self) -> Space {
        match self {
            Self::Molecules(molecules) => molecules.space(),
            Self::Particles(particles) => particles.space,
            Self::Mixture(mixture) => mixture.space(),
            Self::Toy(_) => Space::point(2),
            Self::Data(space) | Self::Custom(Custom { space, .. }) => *space,
        }
    }

    /// Its density, without which there are no weights.
    pub fn target(&self) -> Result<&dyn Target> {
        match self {
            Self::Molecules(Molecules { outside: true, name, .. }) => Err(Error::Invalid(format!(
                "this needs an energy, and this model of {name} is for an outside one; `sample` and `fit` take that \
                 with --energy"
            ))),
            Self::Molecules(molecules) => Ok(molecules),
            Self::Particles(particles) => Ok(particles),
            Self::Mixture(mixture) => Ok(mixture),
            Self::Custom(custom) => match custom.energy.0.as_deref() {
                Some(energy) => Ok(energy),
                None => Err(Error::Invalid(format!(
                    "this needs an energy, and that of {self} is in the program that fitted it"
                ))),
            },
            Self::Toy(_) | Self::Data(_) => Err(Error::Invalid(format!(
                "this needs an energy, and {self} has none; `train`, `generate` and `evaluate` work without one"
            ))),
        }
    }

    /// `kT`. It is 1 for a system that has no unit of energy.
    pub fn thermal_energy(&self) -> f64 {
        match self {
            Self::Custom(custom) => custom.thermal_energy,
            Self::Molecules(molecules) => molecules.thermal_energy(),
            _ => self.target().map_or(1.0, Target::thermal_energy),
        }
    }

    pub fn wall(&self) -> Option<&Wall> {
        match self {
            Self::Molecules(Molecules { wall, .. }) | Self::Custom(Custom { wall, .. }) => wall.as_ref(),
            _ => None,
        }
    }

    /// Unless every frame is of it.
    pub fn isomer(&self) -> Option<&Isomer> {
        if let Self::Molecules(Molecules { isomer, .. }) = self
            && *isomer != Isomer::default()
        {
            Some(isomer)
        } else {
            None
        }
    }

    pub fn with_all_isomers(mut self) -> Self {
        if let Self::Molecules(molecules) = &mut self {
            molecules.isomer = Isomer::default();
        }
        self
    }

    /// A frame of moderate energy, if there is a built-in energy.
    pub fn start(&self) -> Option<Vec<f64>> {
        match self {
            Self::Molecules(molecules) => Some(molecules.start()),
            Self::Particles(particles) => Some(particles.start()),
            Self::Mixture(mixture) => Some(mixture.means[0].clone()),
            Self::Toy(_) | Self::Data(_) | Self::Custom(_) => None,
        }
    }

    /// Which atoms, and which pairs of them, the system treats alike.
    pub fn classes(&self) -> Classes {
        match self {
            Self::Molecules(molecules) => molecules.classes(),
            Self::Custom(custom) => Classes::of_labels(&custom.kinds, &custom.molecules),
            _ => Classes::alike(self.space().atoms),
        }
    }

    /// Independent frames, where they can be drawn directly. Each depends on the seed and its index alone.
    pub fn draw_exactly(&self, count: usize, seed: u64) -> Option<Vec<f64>> {
        let draw: &(dyn Fn(_, &mut [f64]) + Sync) = match self {
            Self::Mixture(mixture) => &|mut random, point| mixture.draw(&mut random, point),
            Self::Toy(toy) => &|mut random, point| toy.draw(&mut random, point),
            _ => return None,
        };
        // No sampler makes a draw of this number.
        let (noise, dim) = (Noise { seed, draw: u64::MAX - 1, first: 0 }, self.space().dim);
        let mut frames = vec![0.0; count * dim];
        frames.par_chunks_mut(dim).enumerate().for_each(|(index, point)| draw(noise.stream(index), point));
        Some(frames)
    }
}

impl std::fmt::Display for System {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Molecules(Molecules { name, temperature, outside, .. }) => {
                write!(
                    f,
                    "{name} at {temperature} K{}",
                    if *outside { " with an outside energy" } else { "" }
                )
            }
            Self::Particles(Particles { name, temperature, .. }) => write!(f, "{name} at kT = {temperature}"),
            Self::Data(Space { atoms: 1, dim }) => write!(f, "data in {dim} dimensions"),
            Self::Data(Space { atoms, dim }) => write!(f, "data of {atoms} particles in {dim} dimensions"),
            Self::Custom(_) => f.write_str("a custom system"),
            _ => f.write_str(self.name()),
        }
    }
}
