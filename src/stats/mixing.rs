//! Split R-hat and the effective sample size of Markov chains.

/// Autocorrelations are summed up to this lag, which bounds the work on chains that do not mix.
const LONGEST_LAG: usize = 2048;

/// How well several chains have explored one observable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mixing {
    /// The square root of the overall variance over that within half-chains: near 1 once they agree.
    pub r_hat: f64,
    /// How many independent draws would give the mean as precisely, at most the number of draws.
    pub ess: f64,
    /// The overall variance.
    pub variance: f64,
}

impl Mixing {
    /// From draws × chains values, row-major. All is NaN with under four draws a chain, or with a value
    /// that is not finite. An observable that varies by rounding alone counts as perfectly mixed.
    pub fn of(values: &[f64], chains: usize) -> Self {
        let length = values.len().checked_div(2 * chains).unwrap_or(0);
        if length < 2 || !values.iter().all(|value| value.is_finite()) {
            return Self { r_hat: f64::NAN, ess: f64::NAN, variance: f64::NAN };
        }
        // Each chain counts as two, so that a drift shows as disagreement. An odd middle draw is left out.
        let mut halves =
            [&values[..length * chains], &values[values.len() - length * chains..]].map(Vec::from);
        let means: Vec<f64> = halves.iter_mut().flat_map(|half| subtract_means(half, chains)).collect();
        let autocovariance = |lag: usize| {
            let products = halves.iter().flat_map(|half| half.iter().zip(&half[lag * chains..]));
            products.map(|(early, late)| early * late).sum::<f64>() / (length * means.len()) as f64
        };
        let mean = means.iter().sum::<f64>() / means.len() as f64;
        let between =
            means.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (means.len() - 1) as f64;
        let spread = autocovariance(0);
        let (within, variance) = (spread * length as f64 / (length - 1) as f64, spread + between);
        if variance.sqrt() <= 1e-12 * mean.abs() {
            return Self { r_hat: 1.0, ess: values.len() as f64, variance };
        }

        // Geyer's initial monotone sequence: sums of two neighbouring autocorrelations are positive and
        // falling in a reversible chain, so the first that is not positive marks where noise takes over.
        let correlation = |lag| if lag == 0 { 1.0 } else { 1.0 - (within - autocovariance(lag)) / variance };
        let (mut time, mut pair) = (-1.0, f64::INFINITY);
        for lag in (0..length.min(LONGEST_LAG) - 1).step_by(2) {
            pair = pair.min(correlation(lag) + correlation(lag + 1));
            if pair <= 0.0 {
                break;
            }
            time += 2.0 * pair;
        }
        Self { r_hat: (variance / within).sqrt(), ess: values.len() as f64 / time.max(1.0), variance }
    }
}

/// Centres each chain of draws × chains values, and returns the means.
fn subtract_means(values: &mut [f64], chains: usize) -> Vec<f64> {
    let draws = (values.len() / chains) as f64;
    let mut means = vec![0.0; chains];
    for row in values.chunks_exact(chains) {
        means.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
    }
    means.iter_mut().for_each(|sum| *sum /= draws);
    for row in values.chunks_exact_mut(chains) {
        row.iter_mut().zip(&means).for_each(|(value, mean)| *value -= mean);
    }
    means
}
