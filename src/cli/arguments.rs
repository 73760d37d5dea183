//! The command line's grammar.

use super::stop;
use crate::backend::{DeviceChoice, Precision};
use crate::import::Overrides;
use crate::io::units::EnergyUnit;
use crate::job::{Generation, Tuning};
use crate::launch;
use crate::model::Role;
use crate::outside::{Cell, Service};
use crate::run::Shard;
use crate::sample::{Criterion, Method, Search};
use clap::{Args, Parser, Subcommand};
use std::path::PathBuf;
use std::time::Duration;

/// Importance-weighted Boltzmann samples of molecules from consistency models
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 success, 1 error, 2 wrong usage, 3 finished but not certified, 4 finished but the weights support no estimate, 75 stopped early and can resume."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// CPU threads of each rank [default: all that it is allotted]
    #[arg(long, global = true, value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub threads: Option<u16>,
    /// Work alone, also as one of several tasks of mpirun or srun
    #[arg(long, global = true)]
    pub alone: bool,
}

#[derive(Clone, Subcommand)]
#[allow(clippy::large_enum_variant, reason = "a process has one")]
pub enum Command {
    #[command(flatten)]
    OnDevice(DeviceCommand),
    /// Draw frames by Hamiltonian Monte Carlo, or directly from a mixture or a toy set
    Mcmc {
        #[command(flatten)]
        system: SystemName,
        #[arg(long, default_value = "10000", value_parser = count::<usize>)]
        samples: usize,
        /// A new .npy file, or that of this run
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// Also estimate log Z, by annealed importance sampling with so many paths
        #[arg(long, value_name = "PATHS", value_parser = count::<u64>)]
        anneal: Option<u64>,
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[command(flatten)]
        limit: TimeLimit,
    },
    /// Join the shards of a run
    Merge {
        /// The folders of all shards
        #[arg(required = true, value_name = "SHARD")]
        shards: Vec<PathBuf>,
        /// A new folder, or that of this run
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[command(flatten)]
        limit: TimeLimit,
    },
    /// Give energies to a run of `sample --energy none`, and estimate from them
    Reweight {
        /// The run's folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// Frame numbers with their energies: text, CSV, .npy or extended XYZ
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[arg(long, value_name = "kJ/mol|kcal/mol|eV|hartree|rydberg")]
        unit: EnergyUnit,
        /// Take these energies in place of stored ones, and however implausible they are
        #[arg(long)]
        force: bool,
        /// A run of water-1 on the same energy, for the formation free energy
        #[arg(long, value_name = "DIR")]
        monomer: Option<PathBuf>,
    },
    /// Print each frame's energy in the system's unit, one a line
    Energy {
        #[command(flatten)]
        system: SystemName,
        /// Frames: .npy in the system's unit, XYZ, PDB, GRO, DCD or XTC
        file: PathBuf,
    },
    /// Say what a file of frames holds
    Inspect {
        /// .npy, XYZ, PDB, GRO, DCD or XTC
        file: PathBuf,
    },
    /// Write a run's frames as extended XYZ with their weights, or resampled as PDB, DCD or XTC
    Export {
        /// The run's folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// A new file, whose name gives the format
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// Resample so many frames of equal weight [default: the effective number; for XYZ, all with their weights]
        #[arg(long, value_parser = count::<u64>)]
        samples: Option<u64>,
    },
    /// Write a run's report.html anew, and estimate observables and states of your own
    Report {
        /// The run's folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        #[command(flatten)]
        measures: MeasureOptions,
        /// A trajectory to compare with, in place of the model's reference frames
        #[arg(long, value_name = "FILE")]
        reference: Option<PathBuf>,
    },
    /// Print the exact Wasserstein distance between frames and true ones
    Wasserstein {
        #[command(flatten)]
        system: SystemName,
        file: PathBuf,
        /// True frames [default: new ones of the system]
        #[arg(long, value_name = "FILE")]
        reference: Option<PathBuf>,
        /// The most frames to take from each set
        #[arg(long, default_value = "2000", value_parser = count::<usize>)]
        samples: usize,
        #[arg(long, default_value_t = 0)]
        seed: u64,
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
#[derive(Clone, Subcommand)]
pub enum DeviceCommand {
    /// Draw weighted samples, and estimate log Z and observables
    Sample {
        /// A shipped model such as water-3, a mixture for its exact score, or a model file
        model: PathBuf,
        #[command(flatten)]
        run: RunOptions,
        #[command(flatten)]
        sampler: SamplerChoice,
        /// Of a GPU's matrix products [default: fast, unless that would harm this model's weights]
        #[arg(long, value_enum)]
        precision: Option<Precision>,
        /// Weigh for a temperature near the model's own
        #[arg(long, value_name = "KELVIN")]
        temperature: Option<f64>,
        /// Store the weights and the energies only
        #[arg(long, conflicts_with_all = ["energy", "observe"])]
        no_positions: bool,
        #[command(flatten)]
        measures: MeasureOptions,
        /// Draw one part of the samples, for `merge`: part I (from 0) of COUNT, or that of this array task
        #[arg(long, value_name = "I/COUNT|slurm", value_parser = launch::shard, conflicts_with = "energy")]
        shard: Option<Shard>,
        #[command(flatten)]
        outside: OutsideOptions,
        /// With --energy: a run of water-1 on the same one, for the formation free energy
        #[arg(long, value_name = "DIR", requires = "energy")]
        monomer: Option<PathBuf>,
        #[command(flatten)]
        limit: TimeLimit,
        #[command(flatten)]
        device: DeviceOption,
    },
    /// Draw samples without weights
    Generate {
        /// A shipped model, a mixture for its exact score, or a model file
        model: PathBuf,
        #[command(flatten)]
        run: RunOptions,
        /// [default: one-step, or multistep with more --steps; heun if the model cannot jump]
        #[arg(long, value_enum)]
        sampler: Option<Generation>,
        #[command(flatten)]
        choice: StepChoice,
        /// The falling noise levels at which the steps after the first start, in the system's unit
        #[arg(long, value_delimiter = ',', value_name = "T,T,...")]
        times: Option<Vec<f64>>,
        /// For gamma: from 0 (no noise) to 1 (as multistep) [default: 0]
        #[arg(long)]
        gamma: Option<f64>,
        /// For zigzag: the share of each level that comes from fresh noise [default: 0.25]
        #[arg(long)]
        fresh: Option<f64>,
        /// For ddim: from 0 to 1 [default: 0]
        #[arg(long)]
        eta: Option<f64>,
        #[command(flatten)]
        limit: TimeLimit,
        #[command(flatten)]
        device: DeviceOption,
    },
    /// Move frames along the ODE from one noise level to another, in one jump
    Jump {
        /// A shipped model, a mixture for its exact score, or a model file
        model: PathBuf,
        /// Frames: .npy in the system's unit, XYZ, PDB, GRO, DCD or XTC
        file: PathBuf,
        /// The frames' noise level, in the system's unit
        #[arg(long, default_value_t = 0.0, value_name = "T")]
        from: f64,
        /// The level to land at
        #[arg(long, value_name = "T")]
        to: f64,
        /// A new .npy file
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// [default: the last trained that can]
        #[arg(long, value_enum)]
        network: Option<Role>,
        #[command(flatten)]
        device: DeviceOption,
    },
    /// Give a model's likelihood and ESS on frames of the target, or weigh another generator's samples
    Evaluate {
        /// A model or, with --log-q, a built-in system too
        model: PathBuf,
        /// Frames: .npy in the system's unit, XYZ, PDB, GRO, DCD or XTC
        file: PathBuf,
        /// A .npy file of the log-density with which another generator drew each frame
        #[arg(long, value_name = "FILE", conflicts_with_all = ["steps", "network"])]
        log_q: Option<PathBuf>,
        /// With --log-q [default: the system's own]
        #[arg(long, value_name = "KELVIN", requires = "log_q")]
        temperature: Option<f64>,
        /// A new or empty folder, for the figures of each frame
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        #[command(flatten)]
        choice: StepChoice,
        #[command(flatten)]
        device: DeviceOption,
    },
    /// Make a model from nothing, or adapt one to an outside energy
    Fit {
        /// A built-in system, OpenMM's XML, a TOML file or, with --energy, a trajectory [default: that of --from]
        #[arg(required_unless_present = "from")]
        system: Option<PathBuf>,
        #[command(flatten)]
        options: SystemOptions,
        /// A new model file [default: SYSTEM.safetensors]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[command(flatten)]
        sources: SourceFiles,
        #[command(flatten)]
        outside: OutsideOptions,
        /// With --energy: the most energy calls
        #[arg(long, default_value = "130000", value_parser = count::<u64>, requires = "energy")]
        calls: u64,
        /// About how long all of it may take or, with --energy, its training [default: set by the system's size]
        #[arg(long)]
        minutes: Option<f64>,
        #[command(flatten)]
        limit: TimeLimit,
        #[arg(long, default_value_t = 0)]
        seed: u64,
        #[command(flatten)]
        device: DeviceOption,
    },
    /// Train one network from a recipe
    Train {
        /// A TOML file
        recipe: PathBuf,
        /// A new folder, or that of this run
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[command(flatten)]
        sources: SourceFiles,
        /// In place of the recipe's seed
        #[arg(long)]
        seed: Option<u64>,
        #[command(flatten)]
        limit: TimeLimit,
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
        /// What the bridge's times are chosen for
        #[arg(long, value_enum, default_value_t)]
        objective: Criterion,
        /// How they are found
        #[arg(long, value_enum, default_value_t)]
        search: Search,
        /// Give each of the bridge's steps down the variance of the step up
        #[arg(long)]
        matched_variances: bool,
        /// Frames of the target to choose with, and as many again to measure the bias
        #[arg(long, default_value_t = Tuning::default().frames, value_parser = count::<usize>)]
        frames: usize,
        #[command(flatten)]
        device: DeviceOption,
    },
}

impl Command {
    /// The commands that can resume have one.
    pub fn time_limit(&self) -> Option<&TimeLimit> {
        use DeviceCommand::{Fit, Generate, Sample, Train};
        match self {
            Self::OnDevice(
                Sample { limit, .. } | Generate { limit, .. } | Fit { limit, .. } | Train { limit, .. },
            )
            | Self::Mcmc { limit, .. }
            | Self::Merge { limit, .. } => Some(limit),
            _ => None,
        }
    }

    /// Whether ranks can share it.
    pub fn is_divisible(&self) -> bool {
        matches!(self, Self::OnDevice(_)) && self.time_limit().is_some()
    }
}

#[derive(Clone, Args)]
pub struct RunOptions {
    /// A larger number extends the run in --out
    #[arg(long, default_value = "10000", value_parser = count::<u64>)]
    pub samples: u64,
    /// A new folder, or that of this run [default: runs/SYSTEM-N]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Drop what the run in --out has past --samples
    #[arg(long, requires = "out")]
    pub shrink: bool,
}

#[derive(Clone, Args)]
pub struct TimeLimit {
    /// Store the work and stop after so long, such as 30m or 11:50:00
    #[arg(long, value_name = "TIME", value_parser = stop::duration)]
    pub time_limit: Option<Duration>,
}

impl DeviceCommand {
    pub fn device(&self) -> DeviceChoice {
        let (Self::Sample { device, .. }
        | Self::Generate { device, .. }
        | Self::Jump { device, .. }
        | Self::Evaluate { device, .. }
        | Self::Fit { device, .. }
        | Self::Train { device, .. }
        | Self::Tune { device, .. }) = self;
        device.device
    }
}

#[derive(Clone, Args)]
pub struct DeviceOption {
    /// auto takes a GPU if there is one, and cuda:all every GPU
    #[arg(long, default_value = "auto", value_name = "auto|cpu|cuda[:N|:all]")]
    device: DeviceChoice,
}

#[derive(Clone, Args)]
pub struct SystemName {
    /// A built-in system such as water-3, OpenMM's XML, a TOML file, or a model file for its system
    pub system: PathBuf,
    #[command(flatten)]
    pub options: SystemOptions,
}

#[derive(Clone, Args)]
pub struct SystemOptions {
    /// [default: the system's own, or 300]
    #[arg(long, value_name = "KELVIN")]
    temperature: Option<f64>,
    /// The atoms and the starting frame of a system in a file [default: the PDB, GRO or XYZ file of its name]
    #[arg(long, value_name = "FILE")]
    structure: Option<PathBuf>,
    /// The radius of the wall around several molecules [default: by their size]
    #[arg(long, value_name = "NM")]
    wall: Option<f64>,
    /// Let double and amide bonds be cis or trans [default: as in the structure]
    #[arg(long)]
    free_bonds: bool,
}

impl From<SystemOptions> for Overrides {
    fn from(SystemOptions { temperature, structure, wall, free_bonds }: SystemOptions) -> Self {
        Self { structure, temperature, wall, free_bonds }
    }
}

#[derive(Clone, Args)]
pub struct MeasureOptions {
    /// A distance, an angle or a dihedral, by its atoms' numbers from 0 or their names, such as phi=4,6,8,14
    #[arg(long, value_name = "NAME=ATOM,ATOM,...")]
    pub observe: Vec<String>,
    /// Ranges of those, in nm and degrees, such as extended:phi=-180..-110,psi=110..180
    #[arg(long, value_name = "NAME:OBSERVABLE=LOW..HIGH,...")]
    pub state: Vec<String>,
}

#[derive(Clone, Args)]
pub struct SamplerChoice {
    #[arg(long, value_enum, default_value_t)]
    pub method: Method,
    #[command(flatten)]
    pub choice: StepChoice,
}

#[derive(Clone, Args)]
pub struct StepChoice {
    /// [default: the model's tuned count, or the sampler's usual one]
    #[arg(long)]
    pub steps: Option<usize>,
    /// Which of the model's networks to use [default: the tuned one, or the last trained that can]
    #[arg(long, value_enum)]
    pub network: Option<Role>,
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

#[derive(Clone, Args)]
pub struct SourceFiles {
    /// A model to start from
    #[arg(long, value_name = "MODEL")]
    pub from: Option<PathBuf>,
    /// Training frames (.npy in the system's unit, XYZ, PDB, GRO, DCD or XTC) in place of new ones
    #[arg(long, value_name = "FILE")]
    pub data: Option<PathBuf>,
    /// The most frames to keep of --data, evenly spaced [default: 1e6]
    #[arg(long, value_name = "N", value_parser = count::<usize>)]
    pub keep: Option<usize>,
    /// Train on the frames alone, without the system's forces
    #[arg(long)]
    pub no_forces: bool,
}

#[derive(Clone, Args)]
pub struct OutsideOptions {
    /// Another program's energy: from i-PI clients on the private socket /tmp/ipi_NAME (ipi is ipi:boltzjump) or by
    /// TCP, or none yet
    #[arg(long, value_name = "ipi[:NAME]|ipi:HOST:PORT|none", value_parser = energy)]
    energy: Option<Service>,
    /// The edge or the edges of the cell that it is given [default: 2]
    #[arg(long, value_name = "NM[,NM,NM]", requires = "energy")]
    cell: Option<Cell>,
    /// A trajectory of that energy which the model has not seen, to measure its bias on
    #[arg(long, value_name = "FILE", requires = "energy")]
    pub held_out: Option<PathBuf>,
}

impl OutsideOptions {
    pub fn service(&self) -> Option<Service> {
        self.energy.clone().map(|service| Service { cell: self.cell.unwrap_or_default(), ..service })
    }
}

fn energy(text: &str) -> Result<Service, String> {
    let address = (!text.eq_ignore_ascii_case("none")).then(|| text.parse()).transpose()?;
    Ok(Service { address, ..Service::default() })
}

/// A whole number, also as `1e6` or `1_000_000`.
fn count<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let number =
        text.replace('_', "").parse::<f64>().ok().filter(|x| x.fract() == 0.0 && (0.0..=1e15).contains(x));
    number
        .and_then(|x| T::try_from(x as u64).ok())
        .ok_or_else(|| "expected a whole number up to 1e15, such as 100000 or 1e5".into())
}
