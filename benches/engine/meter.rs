//! Times work through criterion, and reports its rate and its share of the device's measured peak.

use boltzjump::internals::backend::Peak;
use criterion::{Criterion, SamplingMode};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::cell::OnceCell;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

/// Criterion's last calls are its measurements, and the earlier ones its warm-up.
const MEASUREMENTS: usize = 10;

/// Where results, and the files for the peers, go.
pub fn folder() -> PathBuf {
    let folder = PathBuf::from(std::env::var_os("BOLTZJUMP_BENCH_OUT").unwrap_or("target/bench".into()));
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

pub struct Work<'a> {
    /// In one repeat.
    pub samples: usize,
    /// In one sample's matrix products, if the work is mostly those.
    pub flops: Option<f64>,
    /// Does the work so many times, and returns when that began.
    pub run: Box<dyn Fn(u64) -> Instant + Send + Sync + 'a>,
}

impl<'a> Work<'a> {
    pub fn new<T>(samples: usize, flops: Option<f64>, once: impl Fn(u64) -> T + Send + Sync + 'a) -> Self {
        let run = move |repeats| {
            let started = Instant::now();
            (0..repeats).for_each(|repeat| drop(std::hint::black_box(once(repeat))));
            started
        };
        Self { samples, flops, run: Box::new(run) }
    }
}

pub struct Meter<'a, B: Peak> {
    pub backend: &'a B,
    criterion: &'a mut Criterion,
    device: String,
    pool: ThreadPool,
    peak: OnceCell<f64>,
}

impl<'a, B: Peak> Meter<'a, B> {
    pub fn new(criterion: &'a mut Criterion, backend: &'a B, device: String, threads: usize) -> Self {
        let pool = ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        Self { backend, criterion, device, pool, peak: OnceCell::new() }
    }

    /// `prepare` is called only if this benchmark is selected.
    pub fn time<'w>(&mut self, task: &str, subject: &str, prepare: impl Fn() -> Work<'w> + Sync) {
        let Self { backend, criterion, device, pool, peak } = self;
        let (work, mut rates) = (OnceCell::new(), Vec::new());
        let mut group = criterion.benchmark_group(format!("{device}/{task}"));
        group.sampling_mode(SamplingMode::Flat).bench_function(subject, |bencher| {
            let work = work.get_or_init(|| pool.install(&prepare));
            bencher.iter_custom(|repeats| {
                let elapsed = pool.install(|| {
                    let started = (work.run)(repeats);
                    backend.finish().unwrap();
                    started.elapsed()
                });
                rates.push(work.samples as f64 * repeats as f64 / elapsed.as_secs_f64());
                elapsed
            });
        });
        group.finish();
        let (Some(work), Some(rates)) = (work.get(), rates.last_chunk_mut::<MEASUREMENTS>()) else { return };
        rates.sort_by(f64::total_cmp);
        let rate = 0.5 * (rates[MEASUREMENTS / 2 - 1] + rates[MEASUREMENTS / 2]);
        let peak = *peak.get_or_init(|| pool.install(|| backend.peak()).unwrap());
        let share = work.flops.map(|flops| flops * rate / peak);
        let words = |share| format!(", {:.0}% of {:.0} GFLOP/s", 100.0 * share, 1e-9 * peak);
        println!("{rate:>32.1} samples/s{}\n", share.map_or(String::new(), words));
        let record = serde_json::json!({
            "device": device, "hardware": backend.description(), "threads": pool.current_num_threads(), "peak": peak,
            "task": task, "subject": subject, "batch": work.samples, "rate": rate, "share": share,
        });
        let mut file =
            File::options().create(true).append(true).open(folder().join("results.jsonl")).unwrap();
        writeln!(file, "{record}").unwrap();
    }
}
