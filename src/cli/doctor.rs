//! The `doctor` command: what this machine and this build can do.

use super::Outcome;
use crate::backend::check::{self, Case};
use crate::backend::{Backend, DeviceChoice, Peak, Precision, cpu::Cpu, cuda::Cuda};
use crate::{Result, Space};

/// The second of two runs, when the pools are warm.
fn timed(backend: &impl Backend, case: Case) -> Result<Vec<check::Outcome>> {
    check::run(backend, case)?;
    check::run(backend, case)
}

pub fn run(device: DeviceChoice, samples: usize) -> Result<Outcome> {
    let case = Case { samples, tangents: 21, ..Case::small(Space { atoms: 9, dim: 3 }, 48, false) };
    let (cpu, mut healthy) = (Cpu::default(), true);
    let mut lines = vec![
        format!("boltzjump {}", env!("CARGO_PKG_VERSION")),
        format!(
            "cpu: {}, {} threads, {:.0} GFLOP/s at peak",
            cpu.description(),
            rayon::current_num_threads(),
            1e-9 * cpu.peak()?
        ),
        Cuda::built_for().map_or("CUDA kernels: none, because this build found no nvcc".into(), |targets| {
            format!("CUDA kernels: {targets}")
        }),
        format!("MPI: {}", if cfg!(feature = "mpi") { "built in" } else { "none; `--features mpi` adds it" }),
    ];
    let ordinals = match device {
        DeviceChoice::Auto => 0..Cuda::count()?,
        DeviceChoice::Cpu => 0..0,
        DeviceChoice::AnyCuda => 0..1,
        DeviceChoice::AllCuda => 0..Cuda::count()?.max(1),
        DeviceChoice::Cuda(ordinal) => ordinal..ordinal.saturating_add(1),
    };
    let expected = timed(&cpu, case)?;
    let heading = format!("\n{:<42}{:>14}", format!("{samples} samples, 9 atoms, width 48"), "one core, µs");
    let cpu_line = |outcome: &check::Outcome| format!("{:<42}{:>14.1}", outcome.name, 1e6 * outcome.seconds);
    if ordinals.is_empty() {
        lines.extend(["no GPU to check".into(), heading.clone()]);
        lines.extend(expected.iter().map(cpu_line));
    }
    for ordinal in ordinals {
        let cuda = Cuda::open(ordinal)?;
        lines.push(format!(
            "\n{}: {}, {:.0} TFLOP/s at peak in f16",
            cuda.name(),
            cuda.description(),
            1e-12 * cuda.peak()?
        ));
        lines.push(format!("{heading}{:>12}{:>12}{:>16}", "GPU, µs", "error", "full precision"));
        let (fast, full) =
            (timed(&cuda, case)?, check::run(&cuda, Case { precision: Precision::Full, ..case })?);
        let comparisons = check::compare(&expected, &fast, Precision::Fast).into_iter().zip(check::compare(
            &expected,
            &full,
            Precision::Full,
        ));
        for ((on_cpu, on_gpu), (fast, full)) in expected.iter().zip(&fast).zip(comparisons) {
            let failure = [&fast, &full].into_iter().find(|comparison| !comparison.passed());
            let verdict = failure.map_or("ok".into(), |failure| format!("MISMATCH: {}", failure.detail));
            lines.push(format!(
                "{}{:>12.1}{:>12.1e}{:>16.1e}  {verdict}",
                cpu_line(on_cpu),
                1e6 * on_gpu.seconds,
                fast.error,
                full.error
            ));
            healthy &= failure.is_none();
        }
    }
    Ok(Outcome { text: lines.join("\n") + "\n", status: if healthy { 0 } else { 1 } })
}
