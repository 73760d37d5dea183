//! Weighted histograms with even bins.

use serde::{Deserialize, Serialize};

const BINS: usize = 48;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Histogram {
    pub title: String,
    pub low: f64,
    pub high: f64,
    pub bins: Vec<f64>,
    /// Of all values, those outside the bins included.
    pub total: f64,
}

impl Histogram {
    pub fn new(title: String, low: f64, high: f64) -> Self {
        Self { title, low, high, bins: vec![0.0; BINS], total: 0.0 }
    }

    /// An empty one whose bins hold all but the most extreme of `values`.
    pub fn spanning(title: String, mut values: Vec<f64>) -> Self {
        values.retain(|value| value.abs() < 1e100);
        values.sort_unstable_by(f64::total_cmp);
        let Some(last) = values.len().checked_sub(1) else { return Self::new(title, 0.0, 1.0) };
        let (low, high) = (values[last / 1000], values[last - last / 1000]);
        let margin = (0.1 * (high - low)).max(1e-9 * (1.0 + high.abs()));
        Self::new(title, low - margin, high + margin)
    }

    pub fn emptied(&self) -> Self {
        Self::new(self.title.clone(), self.low, self.high)
    }

    pub fn add(&mut self, value: f64, weight: f64) {
        let place = (value - self.low) / (self.high - self.low) * self.bins.len() as f64;
        if let Some(bin) = self.bins.get_mut(place as usize).filter(|_| place >= 0.0) {
            *bin += weight;
        }
        self.total += weight;
    }

    /// Each bin's middle, and the probability density there.
    pub fn densities(&self) -> Vec<[f64; 2]> {
        let width = (self.high - self.low) / self.bins.len() as f64;
        let point =
            |(index, bin): (usize, &f64)| [self.low + (index as f64 + 0.5) * width, bin / self.total / width];
        self.bins.iter().enumerate().map(point).collect()
    }
}
