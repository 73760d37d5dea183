//! Mixtures of isotropic Gaussians.

use super::{Target, is_positive, require};
use crate::backend::MAX_DIM;
use crate::{Result, Space};
use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};

/// Its energy is minus the logarithm of its normalised density, so `log Z = 0`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mixture {
    pub name: String,
    /// They sum to one.
    pub weights: Vec<f64>,
    pub means: Vec<Vec<f64>>,
    /// Of each coordinate, in every component.
    pub variance: f64,
}

impl Mixture {
    pub(super) fn two(dim: usize) -> Result<Self> {
        require!((1..=MAX_DIM).contains(&dim), "gmm-2 takes 1 to {MAX_DIM} dimensions, not {dim}");
        Ok(Self {
            name: format!("gmm-2-{dim}d"),
            weights: vec![2.0 / 3.0, 1.0 / 3.0],
            means: vec![vec![1.0; dim], vec![-2.0; dim]],
            variance: 0.15,
        })
    }

    pub(super) fn forty() -> Self {
        let mut twister = rand_mt::Mt::new(0);
        let mut coordinate = || 80.0 * (f64::from(twister.next_u32() & 0xff_ffff) / f64::from(1 << 24) - 0.5);
        Self {
            name: "gmm-40".into(),
            weights: vec![1.0 / 40.0; 40],
            means: (0..40).map(|_| vec![coordinate(), coordinate()]).collect(),
            variance: 1.313_261_7_f64.powi(2),
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let Self { name, weights, means, variance } = self;
        require!(
            means.len() == weights.len()
                && weights.iter().all(|&weight| is_positive(weight))
                && (weights.iter().sum::<f64>() - 1.0).abs() < 1e-9
                && means.iter().all(|mean| mean.len() == means[0].len())
                && is_positive(*variance),
            "{name}: expected positive weights that sum to 1, a mean of one length for each, and a positive variance"
        );
        Ok(())
    }

    /// `√(E|x|²/d)`.
    pub fn size(&self) -> f64 {
        let norms = self.means.iter().map(|mean| mean.iter().map(|x| x * x).sum::<f64>() / mean.len() as f64);
        (self.variance + norms.zip(&self.weights).map(|(norm, weight)| norm * weight).sum::<f64>()).sqrt()
    }

    pub fn in_units_of(&self, length: f64) -> Self {
        let means = self.means.iter().map(|mean| mean.iter().map(|x| x / length).collect()).collect();
        Self { means, variance: self.variance / (length * length), ..self.clone() }
    }

    pub(super) fn draw(&self, random: &mut impl Rng, point: &mut [f64]) {
        let mut left: f64 = random.random();
        let component = self.weights.iter().position(|weight| {
            left -= weight;
            left < 0.0
        });
        for (x, mean) in point.iter_mut().zip(&self.means[component.unwrap_or(0)]) {
            *x = mean + self.variance.sqrt() * random.sample::<f64, _>(StandardNormal);
        }
    }
}

impl Target for Mixture {
    fn space(&self) -> Space {
        Space::point(self.means[0].len())
    }

    fn thermal_energy(&self) -> f64 {
        1.0
    }

    fn evaluate(&self, frames: &[f64], energies: &mut [f64], mut forces: Option<&mut [f64]>) {
        let dim = self.space().dim;
        let constant = 0.5 * dim as f64 * (std::f64::consts::TAU * self.variance).ln();
        let mut shares = self.weights.clone();
        for (index, (point, energy)) in frames.chunks_exact(dim).zip(energies).enumerate() {
            for (exponent, mean) in shares.iter_mut().zip(&self.means) {
                let squared: f64 = point.iter().zip(mean).map(|(x, mean)| (x - mean).powi(2)).sum();
                *exponent = -0.5 * squared / self.variance;
            }
            let largest = shares.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            shares.iter_mut().zip(&self.weights).for_each(|(x, weight)| *x = weight * (*x - largest).exp());
            let total: f64 = shares.iter().sum();
            *energy = constant - largest - total.ln();
            for (axis, force) in
                forces.iter_mut().flat_map(|all| all[index * dim..][..dim].iter_mut().enumerate())
            {
                let centre: f64 =
                    shares.iter().zip(&self.means).map(|(share, mean)| share * mean[axis]).sum();
                *force = (centre / total - point[axis]) / self.variance;
            }
        }
    }
}
