//! The command line's grammar.

use boltzjump::backend::{DeviceChoice, Precision};
use boltzjump::job::Tuning;
use boltzjump::sample::Method;
use clap::{Args, Parser, Subcommand};
use std::path::PathBuf;

/// Importance-weighted Boltzmann samples of molecules from consistency models
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 success, 1 error, 2 wrong usage, 3 finished but not certified."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// CPU threads [default: all available]
    #[arg(long, global = true, value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub threads: Option<u16>,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    OnDevice(DeviceCommand),
    /// Draw frames by Hamiltonian Monte Carlo
    Mcmc {
        #[command(flatten)]
        system: SystemName,
        #[arg(long, default_value = "10000", value_parser = count::<usize>)]
        samples: usize,
        /// A new .npy file
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Print each frame's energy in kJ/mol, one a line
    Energy {
        /// A built-in system, such as water-3
        system: String,
        /// Frames: .npy in nm, or .xyz in ångström
        file: PathBuf,
    },
    /// List the devices, compare each GPU operation with the CPU's, and time both
    Doctor {
        /// auto checks every GPU
        #[arg(long, default_value = "auto", value_name = "auto|cpu|cuda[:N]")]
        device: DeviceChoice,
        /// Samples in each call
        #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u16).range(1..=4096))]
        samples: u16,
    },
}

/// The commands that run networks.
#[derive(Subcommand)]
pub enum DeviceCommand {
    /// Draw weighted samples, and estimate log Z and observables
    Sample {
        /// A shipped model (water-1, water-3) or a model file
        model: PathBuf,
        #[arg(long, default_value = "10000", value_parser = count::<u64>)]
        samples: u64,
        /// A new or empty folder [default: the first free runs/SYSTEM-N]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        #[command(flatten)]
        sampler: SamplerChoice,
        /// Of a GPU's matrix products [default: fast, unless that would harm this model's weights]
        #[arg(long, value_enum)]
        precision: Option<Precision>,
        #[command(flatten)]
        device: DeviceOption,
    },
    /// Make a model from nothing: data, denoiser, BCTM and tuning
    Fit {
        #[command(flatten)]
        system: SystemName,
        /// A new model file [default: SYSTEM.safetensors]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[command(flatten)]
        sources: SourceFiles,
        /// About how long to train; making data and tuning come on top [default: set by the system's size]
        #[arg(long)]
        minutes: Option<f64>,
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[command(flatten)]
        device: DeviceOption,
    },
    /// Train one network from a recipe
    Train {
        /// A TOML file
        recipe: PathBuf,
        /// A new or empty folder
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[command(flatten)]
        sources: SourceFiles,
        /// In place of the recipe's seed
        #[arg(long)]
        seed: Option<u64>,
        #[command(flatten)]
        device: DeviceOption,
    },
    /// Choose a sampler's times, and measure its bias
    Tune {
        /// A shipped model or a model file
        model: PathBuf,
        /// A new model file
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        sampler: SamplerChoice,
        /// Frames of the target to choose with, and as many again to measure the bias
        #[arg(long, default_value_t = Tuning::default().frames, value_parser = count::<usize>)]
        frames: usize,
        #[command(flatten)]
        device: DeviceOption,
    },
}

impl DeviceCommand {
    pub fn device(&self) -> DeviceChoice {
        let (Self::Sample { device, .. }
        | Self::Fit { device, .. }
        | Self::Train { device, .. }
        | Self::Tune { device, .. }) = self;
        device.device
    }
}

#[derive(Args)]
pub struct DeviceOption {
    /// auto takes the first GPU if there is one
    #[arg(long, default_value = "auto", value_name = "auto|cpu|cuda[:N]")]
    device: DeviceChoice,
}

#[derive(Args)]
pub struct SystemName {
    /// A built-in system, such as water-3
    pub system: String,
    /// [default: the system's own]
    #[arg(long, value_name = "KELVIN")]
    pub temperature: Option<f64>,
}

#[derive(Args)]
pub struct SamplerChoice {
    #[arg(long, value_enum, default_value_t)]
    pub method: Method,
    /// [default: the best count that tuning finds]
    #[arg(long)]
    pub steps: Option<usize>,
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

#[derive(Args)]
pub struct SourceFiles {
    /// A model to start from
    #[arg(long, value_name = "MODEL")]
    pub from: Option<PathBuf>,
    /// Training frames (.npy in nm, or .xyz in ångström) in place of HMC's
    #[arg(long, value_name = "FILE")]
    pub data: Option<PathBuf>,
}

/// A whole number, also as `1e6` or `1_000_000`.
fn count<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let number =
        text.replace('_', "").parse::<f64>().ok().filter(|x| x.fract() == 0.0 && (0.0..=1e15).contains(x));
    number
        .and_then(|x| T::try_from(x as u64).ok())
        .ok_or_else(|| "expected a whole number up to 1e15, such as 100000 or 1e5".into())
}
