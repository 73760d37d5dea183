//! Choosing a backend. A GPU that is asked for or seen is never silently passed over.

use super::{cpu::Cpu, cuda::Cuda};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    /// A GPU if there is one, or else the CPU.
    Auto,
    Cpu,
    /// One GPU, whichever falls to this process.
    AnyCuda,
    /// Every GPU, each for a rank of its own.
    AllCuda,
    Cuda(usize),
}

impl std::str::FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::AnyCuda),
            "cuda:all" => Some(Self::AllCuda),
            other => other
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse::<u16>().ok())
                .map(|ordinal| Self::Cuda(ordinal.into())),
        }
        .ok_or_else(|| Error::Invalid("expected auto, cpu, cuda, cuda:N or cuda:all".into()))
    }
}

pub enum Device {
    Cpu(Cpu),
    Cuda(Box<Cuda>),
}

impl Device {
    /// The ranks of a node take its GPUs in turn, and this is the one numbered `local_rank`.
    pub fn open(choice: DeviceChoice, local_rank: usize) -> Result<Self> {
        let ordinal = match choice {
            DeviceChoice::Auto => local_rank.checked_rem(Cuda::count()?),
            DeviceChoice::Cpu => None,
            DeviceChoice::AnyCuda | DeviceChoice::AllCuda => Some(local_rank % Cuda::count()?.max(1)),
            DeviceChoice::Cuda(ordinal) => Some(ordinal),
        };
        ordinal.map_or(Ok(Self::Cpu(Cpu::default())), |ordinal| Ok(Self::Cuda(Cuda::open(ordinal)?.into())))
    }
}
