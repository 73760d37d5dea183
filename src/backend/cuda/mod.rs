//! The operations on an NVIDIA GPU. The kernels are in `kernels/`, and `docs/gpu.md` has their design.
//!
//! Each kernel takes one structure, which a `#[repr(C)]` twin here mirrors field by field.

mod adam;
mod buffer;
mod compact;
mod dense;
mod driver;
mod edge;
mod edge_plan;
mod jacobian;
mod launch;
mod partials;
mod queue;
mod replay;
mod rows;
mod saturate;
mod stream;
mod tiling;
mod weights;

pub use stream::HostStream;
pub use tiling::Tiling;

use super::*;
use buffer::Buffer;
use driver::Limits;
use launch::Address;
use queue::Queue;
use std::sync::{Arc, Mutex};

/// The kernels count a tensor's rows and columns in 32 bits, with room to round up, and elements in 64.
const LONGEST_SIDE: usize = 1 << 30;
/// A tile gives each multiprocessor this many atoms, unless it would take over this part of the memory.
const MULTIPROCESSOR_NODES: usize = 2048;
const TILE_SHARE: usize = 8;
/// While some streams' copies, searches and energies keep the host busy, the others' kernels run.
const STREAMS: usize = 4;
/// A bound on the vectors of `width` numbers that one layer keeps alive for each atom.
const LAYER_VECTORS: usize = 12;

/// One GPU, with one stream of work.
pub struct Cuda {
    queue: Queue,
    packings: Mutex<Vec<Arc<weights::Packing>>>,
    pub tiling: Tiling,
    /// Shared with this GPU's other streams.
    fastest: Arc<tiling::Fastest>,
}

impl Cuda {
    /// The number of GPUs: zero without a driver, and an error if the driver is broken. It does not tell
    /// whether this build can use them.
    pub fn count() -> Result<usize> {
        Ok(driver::count()?.unwrap_or(0))
    }

    /// Opens a GPU, counting from 0, and loads the kernels onto it.
    pub fn open(ordinal: usize) -> Result<Self> {
        driver::open(ordinal, None).map(Self::on)
    }

    /// Loads the kernels into a host's context, and does all work in its stream.
    pub fn open_on(host: HostStream) -> Result<Self> {
        driver::open(host.ordinal, Some(host)).map(Self::on)
    }

    fn on(device: driver::Device) -> Self {
        Self {
            queue: Queue::new(device),
            packings: Mutex::default(),
            tiling: Tiling::Measured,
            fastest: Arc::default(),
        }
    }

    /// Copies `values` to a host's memory on this GPU, and waits for that. A failure leaves the handle usable.
    ///
    /// # Safety
    ///
    /// There is room for them at `address`.
    pub unsafe fn fill(&self, address: u64, values: &[f64]) -> Result<()> {
        let stream = &self.queue.device.stream;
        // SAFETY: by this function's contract.
        let copy =
            |()| unsafe { cudarc::driver::result::memcpy_htod_async(address, values, stream.cu_stream()) };
        stream.context().bind_to_thread().and_then(copy).and_then(|()| stream.synchronize()).map_err(
            |error| {
                crate::Error::Device(format!(
                    "cannot fill the buffer at {address:#x} on {}: {}",
                    self.name(),
                    driver::describe(error)
                ))
            },
        )
    }

    /// The architectures that this build has kernels for, in words, or `None` in a CPU-only build.
    pub fn built_for() -> Option<&'static str> {
        driver::built_for()
    }

    fn limits(&self) -> Limits {
        self.queue.device.limits
    }

    fn tensor(&self, rows: usize, cols: usize, fill: impl FnOnce(usize) -> Buffer<f32>) -> Tensor<Self> {
        if rows.max(cols) > LONGEST_SIDE {
            self.queue.fail(format!("cannot hold a matrix of {rows} × {cols}. Use a smaller batch"));
        }
        Tensor { rows, cols, buffer: fill(rows * cols) }
    }

    /// A tensor whose contents the caller must write.
    fn dirty(&self, rows: usize, cols: usize) -> Tensor<Self> {
        self.tensor(rows, cols, |len| self.queue.dirty(len))
    }
}

/// A size as the kernels take it. One that does not fit comes from a tensor that has failed the queue.
fn int(size: usize) -> i32 {
    size.try_into().unwrap_or(i32::MAX)
}

impl Tensor<Cuda> {
    /// The address for a kernel that will read or write `rows` × `cols` numbers there.
    #[track_caller]
    fn shaped(&self, rows: usize, cols: usize) -> Address {
        assert_eq!(self.buffer.len(), rows * cols, "{} × {} is not {rows} × {cols}", self.rows, self.cols);
        self.buffer.address()
    }

    /// The address and the distance between rows of a tensor that has `rows` rows, or one for all.
    #[track_caller]
    fn broadcast(&self, rows: usize, cols: usize) -> (Address, i32) {
        if self.rows == 1 { (self.shaped(1, cols), 0) } else { (self.shaped(rows, cols), int(cols)) }
    }
}

fn or_null(tensor: Option<&Tensor<Cuda>>, rows: usize, cols: usize) -> Address {
    tensor.map(|tensor| tensor.shaped(rows, cols)).unwrap_or_default()
}

impl Backend for Cuda {
    type Buffer = Buffer<f32>;
    type Sums = Buffer<f64>;
    type Weights = weights::Weights;
    type Graph = edge::Graph;
    /// Derivatives compute their tiles again.
    type Saved = ();

    const SINGLE_CORE: bool = false;
    const ROUNDS: bool = true;

    fn name(&self) -> String {
        self.queue.name()
    }

    fn description(&self) -> String {
        self.queue.device.description.clone()
    }

    fn tile(&self, Work { space, width, layers, mode }: Work) -> usize {
        let copies = match mode {
            Mode::Forward => 1,
            Mode::Tangents(count) => count / 2 + layers,
            Mode::Training => layers + 1,
        };
        let sample_bytes = copies * space.atoms * LAYER_VECTORS * width * size_of::<f32>();
        let Limits { multiprocessors, memory, .. } = self.limits();
        (multiprocessors * MULTIPROCESSOR_NODES / space.atoms).min(memory / TILE_SHARE / sample_bytes).max(1)
    }

    fn upload(&self, rows: usize, cols: usize, values: &[f32]) -> Tensor<Self> {
        assert_eq!(values.len(), rows * cols, "the number of values for {rows} × {cols}");
        self.tensor(rows, cols, |_| self.queue.upload(values))
    }

    fn download(&self, tensor: &Tensor<Self>) -> Result<Vec<f32>> {
        self.queue.download(&self.converted(tensor, false).as_ref().unwrap_or(tensor).buffer)
    }

    fn zeros(&self, rows: usize, cols: usize) -> Tensor<Self> {
        self.tensor(rows, cols, |len| self.queue.zeros(len))
    }

    fn sums(&self, len: usize) -> Self::Sums {
        self.queue.zeros(len)
    }

    fn download_sums(&self, sums: &Self::Sums) -> Result<Vec<f64>> {
        self.queue.download(sums)
    }

    fn finish(&self) -> Result<()> {
        self.queue.finish()
    }

    fn submit(&self) {
        self.queue.submit();
    }

    fn siblings(&self) -> Result<Vec<Self>> {
        // Each needs a thread.
        let streams =
            if self.queue.device.stream.is_lent() { 1 } else { STREAMS.min(rayon::current_num_threads()) };
        let sibling = |_| {
            let (queue, fastest) = (Queue::new(self.queue.device.with_new_stream()?), self.fastest.clone());
            Ok(Self { queue, packings: Mutex::default(), tiling: self.tiling, fastest })
        };
        (1..streams).map(sibling).collect()
    }

    fn pack(&self, parameters: &Tensor<Self>, blocks: &[Block], precision: Precision) -> Self::Weights {
        weights::pack(self, parameters, blocks, precision)
    }

    fn graph(&self, graph: &Graph) -> Self::Graph {
        edge::Graph::new(self, graph)
    }

    fn gather(&self, table: &Tensor<Self>, rows: &[u32]) -> Tensor<Self> {
        rows::gather(self, table, rows)
    }

    fn combine(&self, rows: usize, terms: &[(Scale<Self>, &Tensor<Self>)]) -> Tensor<Self> {
        rows::combine(self, rows, terms)
    }

    fn centre(&self, tensor: &Tensor<Self>, atoms: usize) -> Tensor<Self> {
        rows::centre(self, tensor, atoms)
    }

    fn recast(&self, tensor: &Tensor<Self>, recast: Recast) -> Tensor<Self> {
        rows::recast(self, tensor, recast)
    }

    fn normal(&self, noise: Noise, rows: usize, space: Space) -> Tensor<Self> {
        rows::normal(self, noise, rows, space)
    }

    fn add_quadratic(
        &self,
        sums: &mut Self::Sums,
        a: &Tensor<Self>,
        b: Option<&Tensor<Self>>,
        form: Quadratic,
    ) {
        rows::add_quadratic(self, sums, a, b, form);
    }

    fn dense(&self, layer: &Dense<Self>, activation: Activation<Self>) -> DenseOutput<Self> {
        dense::forward(self, layer, activation)
    }

    fn atom_tangents(&self, update: &AtomTangents<Self>) -> [Tensor<Self>; 2] {
        dense::atom_tangents(self, update)
    }

    fn dense_backward(
        &self,
        layer: &Dense<Self>,
        upstream: DenseUpstream<Self>,
        parameters: Option<&mut Tensor<Self>>,
    ) -> DenseGradients<Self> {
        dense::backward(self, layer, upstream, parameters)
    }

    fn edges(&self, pass: &EdgePass<Self>, _keep: bool) -> (EdgeOutput<Self>, ()) {
        (edge::forward(self, pass), ())
    }

    fn edges_tangents(
        &self,
        pass: &EdgePass<Self>,
        _saved: &(),
        tangents: EdgeTangents<Self>,
    ) -> EdgeOutput<Self> {
        edge::tangents(self, pass, tangents)
    }

    fn edges_backward(
        &self,
        pass: &EdgePass<Self>,
        _saved: &(),
        upstream: EdgeUpstream<Self>,
        parameters: Option<&mut Tensor<Self>>,
    ) -> EdgeGradients<Self> {
        edge::backward(self, pass, upstream, parameters)
    }

    fn tangent_basis(&self, frames: &Tensor<Self>, space: Space, basis: Basis) -> Tensor<Self> {
        jacobian::tangent_basis(self, frames, space, basis)
    }

    fn add_log_det(&self, sums: &mut Self::Sums, map: LinearisedMap<Self>) {
        jacobian::add_log_det(self, sums, map);
    }

    fn loss(&self, total: &mut Self::Sums, loss: Loss<Self>) -> Tensor<Self> {
        rows::loss(self, total, loss)
    }

    fn adam(
        &self,
        state: &mut AdamState<Self>,
        gradient: &Tensor<Self>,
        step: AdamStep,
        norm: &mut Self::Sums,
    ) {
        adam::step(self, state, gradient, step, norm);
    }
}
