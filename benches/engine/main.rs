//! The benchmark suite, on the CPU and on every GPU present. `docs/performance.md` describes it.
//!
//! Each benchmark is named `DEVICE/TASK/SUBJECT`, which `cargo bench -- PATTERN` selects by.

mod losses;
mod meter;
mod networks;
mod oracle;
mod parts;
mod subject;

use boltzjump::internals::backend::cpu::Cpu;
use boltzjump::internals::backend::cuda::Cuda;
use boltzjump::internals::backend::{Backend, Peak};
use criterion::Criterion;
use meter::Meter;
use std::time::Duration;
use subject::{SUBJECTS, Subject};

fn run(criterion: &mut Criterion, backend: &impl Peak, name: String, threads: usize, subjects: &[Subject]) {
    let mut meter = Meter::new(criterion, backend, name, threads);
    for subject in subjects {
        networks::run(&mut meter, subject);
    }
    losses::run(&mut meter);
    parts::run(&mut meter);
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    let threads = rayon::current_num_threads();
    run(&mut criterion, &Cpu::default(), "cpu".into(), threads, &SUBJECTS);
    run(&mut criterion, &Cpu::default(), "one-core".into(), 1, &SUBJECTS[..2]);
    for ordinal in 0..Cuda::count().unwrap() {
        let cuda = Cuda::open(ordinal).unwrap();
        run(&mut criterion, &cuda, cuda.name().replace(':', ""), threads, &SUBJECTS);
    }
}
