//! Arithmetic on several frames at once, one in each SIMD lane.
//!
//! Everything is inlined into its caller, so that it is compiled for the dispatched instruction set.

use super::Target;
use fearless_simd::{f64x8, prelude::*};
use serde::{Deserialize, Serialize};
use std::f64::consts::{FRAC_PI_2, PI};

/// Frames in a group, on every instruction set.
pub const LANES: usize = 8;

/// Squares are floored at this before division, so that coincident atoms give no 0/0.
const TINY_SQUARE: f64 = 1e-100;

/// One number for each frame of a group, filling one cache line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[repr(align(64))]
pub struct Lanes(pub [f64; LANES]);

impl Lanes {
    pub const ZERO: Self = Self([0.0; LANES]);

    #[inline(always)]
    pub(super) fn load<S: Simd>(&self, simd: S) -> f64x8<S> {
        f64x8::load_array_ref(simd, &self.0)
    }

    #[inline(always)]
    pub(super) fn from_simd<S: Simd>(values: f64x8<S>) -> Self {
        Self(values.to_array())
    }
}

/// Copies up to [`LANES`] frames into the first lanes of `group`.
pub(super) fn pack(frames: &[f64], group: &mut [Lanes]) {
    for (lane, frame) in frames.chunks_exact(group.len()).enumerate() {
        group.iter_mut().zip(frame).for_each(|(lanes, &value)| lanes.0[lane] = value);
    }
}

/// Fills up to [`LANES`] frames from the first lanes of `group`.
pub(super) fn unpack(group: &[Lanes], frames: &mut [f64]) {
    for (lane, frame) in frames.chunks_exact_mut(group.len()).enumerate() {
        group.iter().zip(frame).for_each(|(lanes, value)| *value = lanes.0[lane]);
    }
}

/// [`Target::evaluate`] for a target that has its own [`Target::evaluate_lanes`].
pub(super) fn evaluate_frames(
    target: &impl Target,
    frames: &[f64],
    energies: &mut [f64],
    forces: Option<&mut [f64]>,
) {
    let coordinates = target.space().coordinates();
    assert_eq!(frames.len(), energies.len() * coordinates, "one energy for each frame");
    assert!(forces.as_ref().is_none_or(|forces| forces.len() == frames.len()), "forces shaped as frames");
    let mut scratch = vec![Lanes::ZERO; 2 * coordinates];
    let (positions, group_forces) = scratch.split_at_mut(coordinates);
    let mut forces = forces.map(|forces| forces.chunks_mut(LANES * coordinates));
    for (frames, energies) in frames.chunks(LANES * coordinates).zip(energies.chunks_mut(LANES)) {
        pack(frames, positions);
        let group_energies = target.evaluate_lanes(positions, group_forces);
        energies.copy_from_slice(&group_energies.0[..energies.len()]);
        if let Some(forces) = forces.as_mut().and_then(Iterator::next) {
            unpack(group_forces, forces);
        }
    }
}

/// An atom's position or force in each frame of a group.
pub(super) type Point = [Lanes; 3];

/// A vector in space for each lane.
#[derive(Clone, Copy)]
pub(super) struct Vector<S: Simd>([f64x8<S>; 3]);

impl<S: Simd> Vector<S> {
    #[inline(always)]
    pub fn load(simd: S, [x, y, z]: &Point) -> Self {
        Self([x.load(simd), y.load(simd), z.load(simd)])
    }

    /// `head − tail`.
    #[inline(always)]
    pub fn between(simd: S, tail: &Point, head: &Point) -> Self {
        Self::load(simd, head).minus(Self::load(simd, tail))
    }

    #[inline(always)]
    pub fn plus(self, Self([x, y, z]): Self) -> Self {
        Self([self.0[0] + x, self.0[1] + y, self.0[2] + z])
    }

    #[inline(always)]
    pub fn minus(self, Self([x, y, z]): Self) -> Self {
        Self([self.0[0] - x, self.0[1] - y, self.0[2] - z])
    }

    #[inline(always)]
    pub fn times(self, factor: f64x8<S>) -> Self {
        Self([self.0[0] * factor, self.0[1] * factor, self.0[2] * factor])
    }

    #[inline(always)]
    pub fn dot(self, Self([x, y, z]): Self) -> f64x8<S> {
        self.0[0].mul_add(x, self.0[1].mul_add(y, self.0[2] * z))
    }

    #[inline(always)]
    pub fn cross(self, Self([x, y, z]): Self) -> Self {
        let [a, b, c] = self.0;
        Self([b * z - c * y, c * x - a * z, a * y - b * x])
    }

    /// The squared length, floored at [`TINY_SQUARE`].
    #[inline(always)]
    pub fn square(self) -> f64x8<S> {
        self.dot(self).max(TINY_SQUARE)
    }

    /// `point += factor·self`.
    #[inline(always)]
    pub fn add_to(self, point: &mut Point, factor: f64x8<S>) {
        for (lanes, component) in point.iter_mut().zip(self.0) {
            *lanes = Lanes::from_simd(component.mul_add(factor, lanes.load(factor.simd)));
        }
    }
}

/// The Taylor series of `asin(x)/x` in `x²`, which reaches f64 precision for `|x| ≤ ½`.
const ARCSINE_SERIES: [f64; 24] = {
    let mut series = [1.0; 24];
    let mut n = 1;
    while n < series.len() {
        let odd = (2 * n - 1) as f64;
        series[n] = series[n - 1] * odd * odd / ((odd + 1.0) * (odd + 2.0));
        n += 1;
    }
    series
};

/// The angle whose cosine, between −1 and 1, is given.
#[inline(always)]
pub(super) fn arccosine<S: Simd>(cosine: f64x8<S>) -> f64x8<S> {
    // Beyond ½, acos|c| = 2·asin √((1 − |c|)/2) brings the argument back under ½.
    let central = cosine.abs().simd_le(0.5);
    let x = central.select(cosine, cosine.abs().mul_add(-0.5, 0.5).sqrt());
    let (x2, zero) = (x * x, f64x8::splat(x.simd, 0.0));
    let x4 = x2 * x2;
    let x8 = x4 * x4;
    // Four interleaved Horner chains hide the latency of the multiply-adds.
    let mut sums = [zero; 4];
    for coefficients in ARCSINE_SERIES.as_chunks::<4>().0.iter().rev() {
        for (sum, &coefficient) in sums.iter_mut().zip(coefficients) {
            *sum = sum.mul_add(x8, coefficient);
        }
    }
    let arcsine = x * sums[3].mul_add(x2, sums[2]).mul_add(x4, sums[1].mul_add(x2, sums[0]));
    let outer = cosine.simd_gt(0.0).select(arcsine * 2.0, arcsine.mul_add(-2.0, PI));
    central.select(-arcsine + FRAC_PI_2, outer)
}
