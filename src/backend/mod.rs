//! The operations that exist once per device. Everything above them is generic over [`Backend`].
//!
//! Three rules hold for every implementation:
//!
//! - A sample's result does not depend on its row, on the other rows or on their number, bit for
//!   bit. Sums over samples run in a fixed order.
//! - Operations do not fail. A device remembers its first error, skips the work after it, and
//!   returns the error from every later download.
//! - Shapes that do not fit together are the caller's bug, and may panic.

pub mod check;
#[allow(unsafe_code)]
pub mod cpu;
#[allow(unsafe_code)]
pub mod cuda;
mod device;
mod edge;
mod operands;
mod peak;

pub use device::{Device, DeviceChoice};
pub use edge::*;
pub use operands::*;
pub use peak::Peak;

use crate::{Result, Space};
use rayon::prelude::*;
use std::ops::Range;

/// The widths of all matrix products are multiples of this.
pub const WIDTH_STEP: usize = 16;
/// The widest hidden layer that the kernels take.
pub const MAX_WIDTH: usize = 256;
/// The most atoms that the kernels take.
pub const MAX_ATOMS: usize = 64;
/// The most dimensions of a single point.
pub const MAX_DIM: usize = 256;

/// A device's operations. The f64 specification of each is in `tests/reference/`.
pub trait Backend: Sized + Send + Sync {
    /// Storage of a [`Tensor`].
    type Buffer: Send + Sync;
    /// A vector of f64 accumulators.
    type Sums: Send + Sync;
    /// A network's parameters, laid out for this device's matrix products.
    type Weights: Send + Sync;
    /// A [`Graph`] on the device.
    type Graph: Send + Sync;
    /// What the edge pass keeps for its derivatives.
    type Saved;

    /// Whether one call occupies one core, so that calls are spread over rayon's threads.
    const SINGLE_CORE: bool;
    /// Whether [`Precision::Fast`] rounds operands.
    const ROUNDS: bool = false;

    /// The device as `--device` names it.
    fn name(&self) -> String;

    /// The hardware, in words.
    fn description(&self) -> String;

    /// How many samples one call should carry. It depends on `work` and the hardware alone.
    fn tile(&self, work: Work) -> usize;

    fn upload(&self, rows: usize, cols: usize, values: &[f32]) -> Tensor<Self>;

    fn download(&self, tensor: &Tensor<Self>) -> Result<Vec<f32>>;

    fn zeros(&self, rows: usize, cols: usize) -> Tensor<Self>;

    /// `len` accumulators at zero.
    fn sums(&self, len: usize) -> Self::Sums;

    fn download_sums(&self, sums: &Self::Sums) -> Result<Vec<f64>>;

    /// Waits for all work given so far.
    fn finish(&self) -> Result<()>;

    /// Ends a batch of work that will recur, and lets the device start on it. Downloads do that too.
    fn submit(&self) {}

    /// Further handles on this device, if their work can overlap. Tensors belong to one handle.
    fn siblings(&self) -> Result<Vec<Self>> {
        Ok(Vec::new())
    }

    /// Takes a snapshot of `parameters` (one row), which `blocks` tile exactly.
    fn pack(&self, parameters: &Tensor<Self>, blocks: &[Block], precision: Precision) -> Self::Weights;

    fn graph(&self, graph: &Graph) -> Self::Graph;

    /// The given rows of `table`.
    fn gather(&self, table: &Tensor<Self>, rows: &[u32]) -> Tensor<Self>;

    /// `Σ scale·tensor` over one or more terms, in order. A tensor of one row stands for `rows` copies.
    fn combine(&self, rows: usize, terms: &[(Scale<Self>, &Tensor<Self>)]) -> Tensor<Self>;

    /// The sum of one or more tensors of one row: that of the first 2ᵏ, for the largest 2ᵏ below their number,
    /// plus that of the others.
    fn sum_pairwise(&self, terms: &[Tensor<Self>]) -> Tensor<Self> {
        if terms.len() <= 2 {
            return self
                .combine(1, &terms.iter().map(|term| (Scale::Constant(1.0), term)).collect::<Vec<_>>());
        }
        let (first, others) = terms.split_at(terms.len().next_power_of_two() / 2);
        self.sum_pairwise(&[self.sum_pairwise(first), self.sum_pairwise(others)])
    }

    /// Reads each row as `atoms` equal parts, and subtracts their mean from each.
    fn centre(&self, tensor: &Tensor<Self>, atoms: usize) -> Tensor<Self>;

    /// Turns frames into a dense layer's rows, or such rows into frames.
    fn recast(&self, tensor: &Tensor<Self>, recast: Recast) -> Tensor<Self>;

    /// `rows` standard normal frames, [centred](Space::centre). See [`Noise`] for the bits.
    fn normal(&self, noise: Noise, rows: usize, space: Space) -> Tensor<Self>;

    /// `sums[row] += form.constant + form.factor·|a[row] − b[row]|²`, in f64. No `b` means zero.
    fn add_quadratic(
        &self,
        sums: &mut Self::Sums,
        a: &Tensor<Self>,
        b: Option<&Tensor<Self>>,
        form: Quadratic,
    );

    /// `activation(input·matrix + addend)`.
    fn dense(&self, layer: &Dense<Self>, activation: Activation<Self>) -> DenseOutput<Self>;

    /// The tangents of the new features, and of their projections.
    fn atom_tangents(&self, update: &AtomTangents<Self>) -> [Tensor<Self>; 2] {
        update.layer_by_layer(self)
    }

    /// Gradients of [`Self::dense`]. Those of the matrix and of a bias are added to `parameters`.
    fn dense_backward(
        &self,
        layer: &Dense<Self>,
        upstream: DenseUpstream<Self>,
        parameters: Option<&mut Tensor<Self>>,
    ) -> DenseGradients<Self>;

    /// One EGNN layer's work on all edges. With `keep`, derivatives may be asked for afterwards.
    fn edges(&self, pass: &EdgePass<Self>, keep: bool) -> (EdgeOutput<Self>, Self::Saved);

    /// Directional derivatives of [`Self::edges`], laid out as [`EdgeTangents`] says.
    fn edges_tangents(
        &self,
        pass: &EdgePass<Self>,
        saved: &Self::Saved,
        tangents: EdgeTangents<Self>,
    ) -> EdgeOutput<Self>;

    /// Gradients of [`Self::edges`]. Those of the weights are added to `parameters`.
    fn edges_backward(
        &self,
        pass: &EdgePass<Self>,
        saved: &Self::Saved,
        upstream: EdgeUpstream<Self>,
        parameters: Option<&mut Tensor<Self>>,
    ) -> EdgeGradients<Self>;

    /// For each frame `y`, a matrix `Q` (coordinates × `basis.tangents(space)`, row-major) of
    /// orthonormal columns, orthogonal to `G(y)` and with `det[G(y), Q] > 0`. See [`Basis`] for `G`.
    fn tangent_basis(&self, frames: &Tensor<Self>, space: Space, basis: Basis) -> Tensor<Self>;

    /// `sums[row] += log(det[G(to), tangents] / √det(G(from)ᵀG(from)))`, in f64: the log-determinant
    /// of an equivariant map that took `from` to `to` and `tangent_basis(from)` to `tangents`.
    /// It adds −∞ where the determinant is not positive, and NaN where an input is not finite or
    /// `from` is [collinear](COLLINEAR).
    fn add_log_det(&self, sums: &mut Self::Sums, map: LinearisedMap<Self>);

    /// Adds `Σ weight[row]·distance(estimate[row], target[row])` to `total[0]`, and returns its
    /// gradient with respect to the estimate.
    fn loss(&self, total: &mut Self::Sums, loss: Loss<Self>) -> Tensor<Self>;

    /// One optimiser step, as [`AdamStep`] defines it. Adds the gradient's norm to `norm[0]`, and
    /// changes nothing else if that norm is not finite.
    fn adam(
        &self,
        state: &mut AdamState<Self>,
        gradient: &Tensor<Self>,
        step: AdamStep,
        norm: &mut Self::Sums,
    );
}

/// How many calls to `B` run at once.
pub fn workers<B: Backend>() -> usize {
    if B::SINGLE_CORE { rayon::current_num_threads() } else { 1 }
}

/// Cuts `samples` into nearly equal parts of at most `tile`, and into enough of them for all CPU threads.
pub fn tiles<B: Backend>(samples: Range<u64>, tile: usize) -> Vec<Range<u64>> {
    let count = samples.end - samples.start;
    let parts = count.div_ceil(tile as u64).next_multiple_of(workers::<B>() as u64).min(count);
    let bound = |part: u64| samples.start + part * (count / parts) + part.min(count % parts);
    (0..parts).map(|part| bound(part)..bound(part + 1)).collect()
}

/// Applies `work` to every item, on all threads if calls to `B` occupy one core, and keeps the order.
pub fn spread<B: Backend, T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync + Send) -> Vec<R> {
    if B::SINGLE_CORE {
        items.into_par_iter().with_max_len(1).map(work).collect()
    } else {
        items.into_iter().map(work).collect()
    }
}

/// What the host computes for each row of one call to `B`. A GPU's calls are large enough to need all threads.
pub fn for_rows<B: Backend, R: Send>(rows: usize, work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    const THREAD_ROWS: usize = 1024;
    if B::SINGLE_CORE || rows < 2 * THREAD_ROWS {
        (0..rows).map(work).collect()
    } else {
        (0..rows).into_par_iter().with_min_len(THREAD_ROWS).map(&work).collect()
    }
}
