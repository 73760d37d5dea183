//! Choosing a backend. A GPU that is asked for or seen is never silently passed over.

use super::{cpu::Cpu, cuda::Cuda};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The first GPU if there is one, or else the CPU.
    Auto,
    Cpu,
    Cuda(usize),
}

impl std::str::FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            other => other
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse::<u16>().ok())
                .map(|ordinal| Self::Cuda(ordinal.into())),
        }
        .ok_or_else(|| Error::Invalid("expected auto, cpu, cuda or cuda:N".into()))
    }
}

pub enum Device {
    Cpu(Cpu),
    Cuda(Box<Cuda>),
}

impl Device {
    pub fn open(choice: DeviceChoice) -> Result<Self> {
        let ordinal = match choice {
            DeviceChoice::Auto => (Cuda::count()? > 0).then_some(0),
            DeviceChoice::Cpu => None,
            DeviceChoice::Cuda(ordinal) => Some(ordinal),
        };
        ordinal.map_or(Ok(Self::Cpu(Cpu::default())), |ordinal| Ok(Self::Cuda(Cuda::open(ordinal)?.into())))
    }
}
