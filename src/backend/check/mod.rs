//! Runs every operation on made-up inputs, so that two backends can be compared.

mod inputs;
mod operations;

pub use operations::run;

use super::{Backend, Precision};
use crate::{Error, Result, Space};

/// The sizes at which to run the operations.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub space: Space,
    pub width: usize,
    pub samples: usize,
    /// A sample's inputs depend on its number alone.
    pub first_sample: usize,
    pub tangents: usize,
    pub edge_classes: usize,
    pub attention: bool,
    pub precision: Precision,
}

impl Case {
    /// A few samples at the size of a job.
    pub fn small(space: Space, width: usize, attention: bool) -> Self {
        let precision = Precision::Fast;
        Self { space, width, samples: 2, first_sample: 0, tangents: 3, edge_classes: 5, attention, precision }
    }
}

/// What one call gave.
pub struct Outcome {
    pub name: &'static str,
    pub results: Vec<Values>,
    /// From the call until the device was idle.
    pub seconds: f64,
    /// Whether it holds a matrix product.
    rounded: bool,
}

/// One of an operation's results.
pub struct Values {
    pub name: &'static str,
    pub values: Vec<f64>,
    /// Whether these are equally many values for each sample in turn.
    pub per_sample: bool,
}

/// The worst element of one operation's results.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub operation: &'static str,
    /// Relative to the root mean square of the expected result. Never NaN.
    pub error: f64,
    pub limit: f64,
    /// Where, and both values.
    pub detail: String,
}

impl Comparison {
    pub fn passed(&self) -> bool {
        self.error <= self.limit
    }
}

/// Compares two runs of one case, operation by operation.
pub fn compare(expected: &[Outcome], found: &[Outcome], precision: Precision) -> Vec<Comparison> {
    let compare_one = |(expected, found): (&Outcome, &Outcome)| {
        let limit = if expected.rounded && precision != Precision::Full { 3e-2 } else { 2e-4 };
        let (error, detail) = match expected.results.len() == found.results.len() {
            true => expected.results.iter().zip(&found.results).map(worst).max_by(|a, b| a.0.total_cmp(&b.0)),
            false => None,
        }
        .unwrap_or((f64::INFINITY, "a result is missing".into()));
        Comparison { operation: expected.name, error, limit, detail }
    };
    expected.iter().zip(found).map(compare_one).collect()
}

fn worst((expected, found): (&Values, &Values)) -> (f64, String) {
    let (name, expected, found) = (expected.name, &expected.values, &found.values);
    if expected.len() != found.len() {
        return (f64::INFINITY, format!("{name} has {} values, expected {}", found.len(), expected.len()));
    }
    let squares: f64 = expected.iter().filter(|x| x.is_finite()).map(|x| x * x).sum();
    let scale = (squares / expected.len() as f64).sqrt().max(f64::MIN_POSITIVE);
    let error = |at: usize| match (expected[at], found[at]) {
        (a, b) if a.is_finite() && b.is_finite() => (a - b).abs() / scale,
        (a, b) if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        _ => f64::INFINITY,
    };
    let at = (0..expected.len()).max_by(|&a, &b| error(a).total_cmp(&error(b))).unwrap_or(0);
    (error(at), format!("{name}[{at}] is {:e}, expected {:e}", found[at], expected[at]))
}

/// Fails unless `device` agrees with `trusted` on every operation, in both precisions.
pub fn verify(trusted: &impl Backend, device: &impl Backend, case: Case) -> Result<()> {
    let expected = run(trusted, case)?;
    for precision in [Precision::Fast, Precision::Full] {
        let found = run(device, Case { precision, ..case })?;
        if let Some(failure) = compare(&expected, &found, precision).iter().find(|c| !c.passed()) {
            return Err(Error::Device(format!(
                "{} disagrees with {} in `{}` ({precision:?} precision): {}. Nothing was computed on it; \
                 run `boltzjump doctor` for all operations, or use --device cpu",
                device.name(),
                trusted.name(),
                failure.operation,
                failure.detail,
            )));
        }
    }
    Ok(())
}
