//! Chooses among an edge kernel's plans by timing them on the first batch that fills the device.

use super::Cuda;
use super::edge_plan::{Plan, Shape};
use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

/// Timings mean little with fewer edges than this for each multiprocessor.
const FULL_EDGES: usize = 1024;
const REPEATS: usize = 3;

/// How the forward and tangent kernels' blocks are sized. No result depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tiling {
    Measured,
    /// The candidate of this number, or the last. For profiles and tests.
    Candidate(usize),
}

pub type Fastest = Mutex<HashMap<Shape, Plan>>;

/// `launch` runs the kernel with a plan, and may be called any number of times.
pub fn choose(cuda: &Cuda, shape: Shape, samples: usize, launch: impl Fn(Plan)) -> Plan {
    let limits = cuda.limits();
    if let Tiling::Candidate(number) = cuda.tiling {
        let plans = Plan::candidates(limits, shape);
        return plans[number.min(plans.len() - 1)];
    }
    if samples * shape.space.edges() < FULL_EDGES * limits.multiprocessors {
        return Plan::new(limits, shape);
    }
    let time = |plan: Plan| {
        // The queue keeps an error for the next download.
        _ = cuda.queue.finish();
        let started = Instant::now();
        launch(plan);
        _ = cuda.queue.finish();
        started.elapsed()
    };
    // The lock also keeps the other stream from starting work meanwhile.
    let mut fastest = cuda.fastest.lock().unwrap_or_else(PoisonError::into_inner);
    *fastest.entry(shape).or_insert_with(|| {
        let plans = Plan::candidates(limits, shape).into_iter();
        plans.min_by_key(|&plan| (0..REPEATS).map(|_| time(plan)).min()).expect("there is a first plan")
    })
}
