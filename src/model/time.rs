//! Noise levels. Time is the angle `φ = atan t`: a noisy frame is `y = cos φ·x + sin φ·z`, data lie
//! at `φ = 0` and pure noise at `φ = π/2`.

use crate::backend::{Backend, for_rows};
use crate::nets::{Conditioning, TIME_FEATURES};
use serde::{Deserialize, Serialize};
use std::f64::consts::{FRAC_PI_2, PI};

/// The largest `t` of the samplers that work in `x = y/cos φ`.
pub const MAX_NOISE: f64 = 80.0;

/// A spacing of times that is even in φ below `knee`, and in log φ above it.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    knee: f64,
    span: f64,
}

impl Clock {
    pub fn new(knee: f64) -> Self {
        Self { knee, span: (FRAC_PI_2 / knee).asinh() }
    }

    /// From 0 at the data to 1 at pure noise.
    pub fn reading(self, angle: f64) -> f64 {
        (angle / self.knee).asinh() / self.span
    }

    pub fn angle(self, reading: f64) -> f64 {
        self.knee * (reading * self.span).sinh()
    }

    /// The time `share` of the way from `from` to `to`.
    pub fn between(self, from: f64, to: f64, share: f64) -> f64 {
        self.angle(self.reading(from) * (1.0 - share) + self.reading(to) * share)
    }

    /// The `steps + 1` times from π/2 down to 0.
    pub fn grid(self, steps: usize) -> Vec<f64> {
        let lower = (0..steps).rev().map(|k| self.angle(k as f64 / steps as f64));
        std::iter::once(FRAC_PI_2).chain(lower).collect()
    }
}

/// The two lengths that set a system's noise levels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scaling {
    /// `√(E|x|²/d)` in the system's unit. Models work in units of this.
    pub length: f64,
    /// σ: the standard deviation along the stiffest direction, in scaled units.
    pub stiffest: f64,
}

impl Scaling {
    /// ε: the least `t` of the samplers that work in `x`.
    pub fn min_noise(self) -> f64 {
        (0.1 * self.stiffest).min(0.002)
    }

    /// `count + 1` levels `t` from ε up to the largest, evenly spaced in `t^(1/7)` (Karras et al., 2022).
    pub fn karras_levels(self, count: usize) -> Vec<f64> {
        let [low, high] = [self.min_noise(), MAX_NOISE].map(|t| t.powf(1.0 / 7.0));
        let inner = (1..count).map(|n| (low + (high - low) * n as f64 / count as f64).powi(7));
        [self.min_noise()].into_iter().chain(inner).chain([MAX_NOISE]).collect()
    }

    /// The size of the finest structure in `y` at this time.
    pub fn width(self, angle: f64) -> f64 {
        angle.sin().hypot(self.stiffest * angle.cos())
    }

    /// A clock whose knee is at `widths` times the stiffest width.
    pub fn clock(self, widths: f64) -> Clock {
        Clock::new(widths * self.stiffest)
    }

    /// A few smooth functions of the time, and then sines and cosines of the clock's reading.
    fn time_features(self, angle: f64) -> [f64; TIME_FEATURES / 2] {
        let (reading, (sin, cos)) = (self.clock(1.0).reading(angle), angle.sin_cos());
        let noisy = sin / self.width(angle);
        let mut features = [0.0; TIME_FEATURES / 2];
        features[..6].copy_from_slice(&[
            2.0 * reading - 1.0,
            sin,
            cos,
            noisy,
            noisy * noisy,
            (1.0 - noisy * noisy).max(0.0).sqrt(),
        ]);
        let (base_sin, base_cos) = (PI * reading).sin_cos();
        let mut wave = [0.0, 1.0];
        for pair in features[6..].as_chunks_mut::<2>().0 {
            wave = [wave[0] * base_cos + wave[1] * base_sin, wave[1] * base_cos - wave[0] * base_sin];
            *pair = wave;
        }
        features
    }

    /// Describes jumps `(from, to)` to a network. The second half of the features is zero when the
    /// times are equal, so that a denoiser is a jump model that has only seen jumps of length zero.
    pub fn conditioning<B: Backend>(self, backend: &B, jumps: &[(f64, f64)]) -> Conditioning<B> {
        let features = for_rows::<B, _>(jumps.len(), |row| {
            let (from, to) = jumps[row];
            let start = self.time_features(from);
            let end = if to == from { start } else { self.time_features(to) };
            [start.map(|x| x as f32), std::array::from_fn(|k| (end[k] - start[k]) as f32)]
        });
        let clock = for_rows::<B, _>(jumps.len(), |row| {
            let (from, to) = jumps[row];
            [from.cos(), from.sin(), from.sin() * to.cos()].map(|x| x as f32)
        });
        Conditioning {
            jumps: jumps.to_vec(),
            features: backend
                .upload(jumps.len(), TIME_FEATURES, features.as_flattened().as_flattened())
                .into(),
            clock: backend.upload(jumps.len(), 3, clock.as_flattened()),
        }
    }
}
