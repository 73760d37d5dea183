//! The operations on one CPU core, written once over portable SIMD and chosen at run time.

mod adam;
mod buffer;
mod dense;
mod edge;
mod jacobian;
mod product;
mod rows;
mod vector;
mod weights;

use super::*;
use buffer::Buffer;
use fearless_simd::{Level, dispatch};
use weights::Weights;

/// Numbers that a tile may keep alive: about a core's second-level cache.
const TILE_NUMBERS: usize = 256 * 1024;
/// Work on all of a network's parameters comes between training steps, when all threads are free. They share it
/// in runs of this many.
const PARALLEL_RUN: usize = 8 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    level: Level,
}

impl Default for Cpu {
    /// Uses the widest vectors that this processor has.
    fn default() -> Self {
        Self { level: Level::new() }
    }
}

impl Cpu {
    /// A backend for each instruction set that this processor can run, best first.
    pub fn every_level() -> Vec<Self> {
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let levels = [
            best.as_avx512().map(Level::Avx512),
            best.as_avx2().map(Level::Avx2),
            best.as_sse2().map(Level::Sse2),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let levels = [Some(best)];
        levels.into_iter().flatten().map(|level| Self { level }).collect()
    }
}

fn dirty(rows: usize, cols: usize) -> Tensor<Cpu> {
    Tensor { rows, cols, buffer: Buffer::dirty(rows * cols) }
}

fn zeros(rows: usize, cols: usize) -> Tensor<Cpu> {
    Tensor { rows, cols, buffer: Buffer::zeros(rows * cols) }
}

fn copy(tensor: &Tensor<Cpu>) -> Tensor<Cpu> {
    Tensor { rows: tensor.rows, cols: tensor.cols, buffer: Buffer::copy(&tensor.buffer) }
}

impl Tensor<Cpu> {
    /// Row `index`, or the only row.
    #[inline(always)]
    fn broadcast_row(&self, index: usize) -> &[f32] {
        vector::row(&self.buffer, if self.rows == 1 { 0 } else { index }, self.cols)
    }
}

impl Peak for Cpu {
    fn saturate(&self, rounds: usize) -> f64 {
        dispatch!(self.level, simd => product::saturate(simd, rounds))
    }
}

impl Backend for Cpu {
    type Buffer = Buffer;
    type Sums = Vec<f64>;
    type Weights = Weights;
    type Graph = edge::EdgeList;
    type Saved = edge::Saved;

    const SINGLE_CORE: bool = true;

    fn name(&self) -> String {
        "cpu".into()
    }

    fn description(&self) -> String {
        let bits = dispatch!(self.level, simd => vector::bits(simd));
        format!("{} with {bits}-bit vectors", std::env::consts::ARCH)
    }

    fn tile(&self, Work { space, width, layers, mode }: Work) -> usize {
        let atoms = 6 * space.atoms * width;
        let kept = layers * (atoms + space.edges() * (4 * width + 40));
        let samples = match mode {
            Mode::Forward => TILE_NUMBERS / (atoms + 40 * space.edges()),
            Mode::Tangents(count) => TILE_NUMBERS / (kept + count * atoms),
            // Every tile rewrites the whole gradient, which outweighs leaving the cache.
            Mode::Training => (4 * TILE_NUMBERS / kept).max(width * width / 384 / space.atoms),
        };
        1 << samples.clamp(1, if space.is_point() { 128 } else { 64 }).ilog2()
    }

    fn upload(&self, rows: usize, cols: usize, values: &[f32]) -> Tensor<Self> {
        assert_eq!(values.len(), rows * cols);
        Tensor { rows, cols, buffer: Buffer::copy(values) }
    }

    fn download(&self, tensor: &Tensor<Self>) -> Result<Vec<f32>> {
        Ok(tensor.buffer.to_vec())
    }

    fn zeros(&self, rows: usize, cols: usize) -> Tensor<Self> {
        zeros(rows, cols)
    }

    fn sums(&self, len: usize) -> Vec<f64> {
        vec![0.0; len]
    }

    fn download_sums(&self, sums: &Vec<f64>) -> Result<Vec<f64>> {
        Ok(sums.clone())
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }

    fn pack(&self, parameters: &Tensor<Self>, blocks: &[Block], _: Precision) -> Weights {
        Weights::new(&parameters.buffer, blocks)
    }

    fn graph(&self, graph: &Graph) -> edge::EdgeList {
        edge::EdgeList::new(graph)
    }

    fn gather(&self, table: &Tensor<Self>, rows: &[u32]) -> Tensor<Self> {
        let mut out = dirty(rows.len(), table.cols);
        for (out, &index) in out.buffer.chunks_exact_mut(table.cols).zip(rows) {
            out.copy_from_slice(vector::row(&table.buffer, index as usize, table.cols));
        }
        out
    }

    fn combine(&self, rows: usize, terms: &[(Scale<Self>, &Tensor<Self>)]) -> Tensor<Self> {
        dispatch!(self.level, _ => rows::combine(rows, terms))
    }

    fn sum_pairwise(&self, terms: &[Tensor<Self>]) -> Tensor<Self> {
        rows::sum_pairwise(self.level, terms)
    }

    fn centre(&self, tensor: &Tensor<Self>, atoms: usize) -> Tensor<Self> {
        let mut out = copy(tensor);
        dispatch!(self.level, _ => rows::centre(&mut out, atoms));
        out
    }

    fn recast(&self, tensor: &Tensor<Self>, recast: Recast) -> Tensor<Self> {
        rows::recast(tensor, recast)
    }

    fn normal(&self, noise: Noise, rows: usize, space: Space) -> Tensor<Self> {
        rows::normal(noise, rows, space)
    }

    fn add_quadratic(
        &self,
        sums: &mut Vec<f64>,
        a: &Tensor<Self>,
        b: Option<&Tensor<Self>>,
        form: Quadratic,
    ) {
        rows::add_quadratic(sums, a, b, form);
    }

    fn dense(&self, layer: &Dense<Self>, activation: Activation<Self>) -> DenseOutput<Self> {
        dispatch!(self.level, simd => dense::forward(simd, layer, activation))
    }

    fn dense_backward(
        &self,
        layer: &Dense<Self>,
        upstream: DenseUpstream<Self>,
        parameters: Option<&mut Tensor<Self>>,
    ) -> DenseGradients<Self> {
        dispatch!(self.level, simd => dense::backward(simd, layer, upstream, parameters))
    }

    fn edges(&self, pass: &EdgePass<Self>, keep: bool) -> (EdgeOutput<Self>, edge::Saved) {
        dispatch!(self.level, simd => edge::forward(simd, pass, keep))
    }

    fn edges_tangents(
        &self,
        pass: &EdgePass<Self>,
        saved: &edge::Saved,
        tangents: EdgeTangents<Self>,
    ) -> EdgeOutput<Self> {
        dispatch!(self.level, simd => edge::tangents(simd, pass, saved, tangents))
    }

    fn edges_backward(
        &self,
        pass: &EdgePass<Self>,
        saved: &edge::Saved,
        upstream: EdgeUpstream<Self>,
        parameters: Option<&mut Tensor<Self>>,
    ) -> EdgeGradients<Self> {
        dispatch!(self.level, simd => edge::backward(simd, pass, saved, upstream, parameters))
    }

    fn tangent_basis(&self, frames: &Tensor<Self>, space: Space, basis: Basis) -> Tensor<Self> {
        dispatch!(self.level, _ => jacobian::tangent_basis(frames, space, basis))
    }

    fn add_log_det(&self, sums: &mut Vec<f64>, map: LinearisedMap<Self>) {
        dispatch!(self.level, _ => jacobian::add_log_det(sums, map));
    }

    fn loss(&self, total: &mut Vec<f64>, loss: Loss<Self>) -> Tensor<Self> {
        rows::loss(&mut total[0], loss)
    }

    fn adam(
        &self,
        state: &mut AdamState<Self>,
        gradient: &Tensor<Self>,
        step: AdamStep,
        norm: &mut Vec<f64>,
    ) {
        norm[0] += adam::adam(self.level, state, &gradient.buffer, step);
    }
}
