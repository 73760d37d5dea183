//! The rows, one for each tangent, on both sides of an edge's product with the hidden matrix.

use super::Saved;
use super::geometry::Quantity::Attention;
use crate::backend::EdgePass;
use crate::backend::cpu::Cpu;
use crate::backend::cpu::vector::{add_scaled, dot, lanes, row, splat, strip, vectors};
use fearless_simd::prelude::*;

/// What the tangents of one edge's hidden layer are made from.
pub struct EdgeRows<'a, S: Simd> {
    /// The tangents of both atoms' projections: tangents × 2·width.
    pub own: &'a [S::f32s],
    pub other: &'a [S::f32s],
    pub lengths: [&'a [f32]; 2],
    /// These have `width` vectors.
    pub per_length: [&'a [S::f32s]; 2],
    pub slope: &'a [S::f32s],
    pub gradient: &'a [S::f32s],
}

impl<S: Simd> EdgeRows<'_, S> {
    /// Writes the tangents of the hidden layer, and those of the gate as partial sums. It goes through the
    /// width in strips, so that all that the tangents share stays in registers.
    #[inline(always)]
    pub fn spread(&self, simd: S, mut hidden: Option<&mut [S::f32s]>, gates: &mut [S::f32s]) {
        gates.fill(splat(simd, 0.0));
        let width = self.slope.len();
        for column in (0..width - 1).step_by(2) {
            self.strip::<2>(column, hidden.as_deref_mut(), gates);
        }
        if width % 2 == 1 {
            self.strip::<1>(width - 1, hidden, gates);
        }
    }

    #[inline(always)]
    fn strip<const V: usize>(&self, column: usize, hidden: Option<&mut [S::f32s]>, gates: &mut [S::f32s]) {
        let (width, count) = (self.slope.len(), gates.len());
        let part = |values| strip::<S::f32s, V>(values, column);
        let (per_moved, per_input) = (part(self.per_length[0]), part(self.per_length[1]));
        let (slope, gradient) = (part(self.slope), part(self.gradient));
        assert!(self.own.len().min(self.other.len()) >= count * 2 * width);
        assert!(hidden.as_ref().is_none_or(|hidden| hidden.len() >= count * width));
        let (own, other) = (self.own[column..].as_ptr(), self.other[width + column..].as_ptr());
        let out = hidden.map(|hidden| hidden[column..].as_mut_ptr());
        let lengths = self.lengths[0].iter().zip(self.lengths[1]);
        for (t, (gate, (&moved, &input))) in gates.iter_mut().zip(lengths).enumerate() {
            let mut total = *gate;
            for v in 0..V {
                // SAFETY: the strip lies within the width, and the assertions cover all `count` rows.
                unsafe {
                    let projected = *own.add(t * 2 * width + v) + *other.add(t * 2 * width + v);
                    let argument = per_moved[v].mul_add(moved, per_input[v].mul_add(input, projected));
                    total = argument.mul_add(gradient[v], total);
                    if let Some(out) = out {
                        *out.add(t * width + v) = argument * slope[v];
                    }
                }
            }
            *gate = total;
        }
    }
}

/// How a tangent of one edge's message enters the tangent of its atom's sum.
pub struct Summand<'a, S: Simd> {
    pub share: f32,
    /// The factor on the tangent of the attention's argument.
    attention_slope: f32,
    /// The attention's head and the message.
    attention: Option<[&'a [S::f32s]; 2]>,
}

impl<'a, S: Simd> Summand<'a, S> {
    #[inline(always)]
    pub fn new(simd: S, pass: &'a EdgePass<Cpu>, saved: &'a Saved, e: usize) -> Self {
        let width = pass.blocks.width() / lanes::<S>();
        let weight = saved.geometry.get(Attention)[e];
        let share = weight * pass.graph.message_scale();
        let attention = pass.blocks.attention().then(|| {
            let heads = vectors(simd, pass.weights.block(pass.blocks.heads));
            [row(heads, 2, width), row(vectors(simd, &saved.message), e, width)]
        });
        Self { share, attention_slope: share * (1.0 - weight), attention }
    }

    #[inline(always)]
    pub fn add(&self, simd: S, sum: &mut [S::f32s], tangent: &[S::f32s]) {
        add_scaled::<S>(sum, self.share, tangent);
        if let Some([head, message]) = self.attention {
            add_scaled::<S>(sum, self.attention_slope * dot(simd, tangent, head), message);
        }
    }
}
