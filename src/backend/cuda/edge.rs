//! The edge pass and its derivatives: kernels/edges_*.cu.

use super::buffer::Buffer;
use super::edge_plan::{Kernel, Plan, Shape};
use super::launch::{Address, Arguments, Grid};
use super::partials::Partials;
use super::weights::Matrix;
use super::{Cuda, int, or_null, tiling};
use crate::Space;
use crate::backend::{self, EdgeBlocks, EdgeGradients, EdgeOutput, EdgePass, EdgeTangents, EdgeUpstream};
use crate::backend::{FEATURES, Tensor};

/// A system's edges on the device.
pub struct Graph {
    space: Space,
    edge_classes: Buffer<u32>,
    lengths: Buffer<[f32; 2]>,
}

impl Graph {
    pub(super) fn new(cuda: &Cuda, graph: &backend::Graph) -> Self {
        let backend::Graph { space, edge_classes, lengths } = graph;
        assert_eq!(edge_classes.len(), space.atoms * space.atoms, "the number of edge classes");
        assert!(edge_classes.iter().all(|&class| (class as usize) < lengths.len()), "a class has no length");
        let lengths: Vec<_> = lengths.iter().map(|length| [length.mean, length.spread]).collect();
        Self {
            space: *space,
            edge_classes: cuda.queue.upload(edge_classes),
            lengths: cuda.queue.upload(&lengths),
        }
    }
}

/// `EdgePass` in kernels/edge_tile.cuh.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
struct Pass {
    edge_classes: Address,
    lengths: Address,
    matrices: [Matrix; 4],
    classes: Address,
    bias: Address,
    heads: Address,
    clock: Address,
    frames: Address,
    update: Address,
    projections: Address,
    clock_stride: i32,
    nodes: i32,
    atoms: i32,
    dim: i32,
    width: i32,
    class_count: i32,
    attention: i32,

    block_nodes: i32,
    tile_nodes: i32,
    tile_senders: i32,
    resident: i32,
    vector_stride: i32,
}

#[derive(PartialEq)]
#[repr(C)]
struct Forward {
    pass: Pass,
    update: Address,
    messages: Address,
}

#[derive(PartialEq)]
#[repr(C)]
struct Tangents {
    pass: Pass,
    frames: Address,
    update: Address,
    projections: Address,
    new_update: Address,
    messages: Address,
    count: i32,
}

#[derive(PartialEq)]
#[repr(C)]
struct Backward {
    pass: Pass,
    upstream_update: Address,
    upstream_messages: Address,
    frames: Address,
    update: Address,
    projections: Address,
    partials: Address,
}

struct Sizes {
    samples: usize,
    coordinates: usize,
    nodes: usize,
    width: usize,
}

impl Sizes {
    fn of(pass: &EdgePass<Cuda>) -> Self {
        let (samples, space) = (pass.frames.rows, pass.graph.space);
        Self {
            samples,
            coordinates: space.coordinates(),
            nodes: samples * space.atoms,
            width: pass.blocks.width(),
        }
    }
}

/// Checks the shapes of `pass`. Returns what a plan for `kernel` depends on, and the launch that a plan gives.
fn prepare(cuda: &Cuda, pass: &EdgePass<Cuda>, kernel: Kernel) -> (Shape, impl Fn(Plan) -> (Grid, Pass)) {
    let Sizes { samples, coordinates, nodes, width } = Sizes::of(pass);
    let EdgeBlocks { features, classes, hidden, bias, heads } = pass.blocks;
    let (space, attention) = (pass.graph.space, pass.blocks.attention());
    let mut offset = features.offset;
    let rows = [2 * FEATURES, pass.graph.lengths.len(), width, 1, 2 + usize::from(attention)];
    for (block, rows) in [features, classes, hidden, bias, heads].into_iter().zip(rows) {
        assert_eq!((block.offset, block.rows, block.cols), (offset, rows, width), "an edge block's place");
        offset = block.range().end;
    }
    let ([features, features_transposed], [hidden, hidden_transposed]) =
        (pass.weights.matrices(features), pass.weights.matrices(hidden));
    let matrices = [features, hidden, features_transposed, hidden_transposed];
    let matrix_bytes = matrices.map(Matrix::bytes);
    let shape = Shape { kernel, space, width, messages: pass.messages, attention, matrix_bytes };
    let (clock, clock_stride) = pass.clock.broadcast(samples, 3);
    let arguments = Pass {
        edge_classes: pass.graph.edge_classes.address(),
        lengths: pass.graph.lengths.address(),
        matrices,
        classes: pass.weights.plain(classes),
        bias: pass.weights.plain(bias),
        heads: pass.weights.plain(heads),
        clock,
        frames: pass.frames.shaped(samples, coordinates),
        update: or_null(pass.update, samples, coordinates),
        projections: pass.projections.shaped(nodes, 2 * width),
        clock_stride,
        nodes: int(nodes),
        atoms: int(space.atoms),
        dim: int(space.dim),
        width: int(width),
        class_count: int(classes.rows),
        attention: attention.into(),

        vector_stride: int(shape.vector_stride()),
        ..Pass::default()
    };
    let planned = move |plan: Plan| {
        let (grid, block_nodes) = plan.grid(cuda.limits(), samples);
        let [block_nodes, tile_nodes, tile_senders, resident] =
            [block_nodes, plan.tile_nodes, plan.tile_senders, plan.resident].map(int);
        (grid, Pass { block_nodes, tile_nodes, tile_senders, resident, ..arguments })
    };
    (shape, planned)
}

/// Launches a kernel that may run any number of times, with the plan that the device's tiling chooses.
///
/// # Safety
///
/// `arguments` adds to a pass the other addresses that `kernel` takes.
unsafe fn launch<T: Arguments>(
    cuda: &Cuda,
    pass: &EdgePass<Cuda>,
    kernel: Kernel,
    arguments: impl Fn(Pass) -> T,
) {
    let ((shape, planned), name) = (prepare(cuda, pass, kernel), pass.weights.kernel(kernel.name()));
    let launch = |plan| {
        let (grid, pass) = planned(plan);
        // SAFETY: `prepare` checked the inputs and planned the grid.
        unsafe { cuda.queue.launch(name, grid, arguments(pass)) };
    };
    launch(tiling::choose(cuda, name, shape, pass.frames.rows, launch));
}

/// Room for the outputs, or for `count` tangents of them, and its two addresses.
fn output(cuda: &Cuda, pass: &EdgePass<Cuda>, count: usize) -> (EdgeOutput<Cuda>, [Address; 2]) {
    let Sizes { samples, coordinates, nodes, width } = Sizes::of(pass);
    let update = cuda.dirty(samples, coordinates * count);
    let messages = pass.messages.then(|| cuda.dirty(nodes * count, width));
    let addresses = [update.buffer.address(), or_null(messages.as_ref(), nodes * count, width)];
    (EdgeOutput { update, messages }, addresses)
}

pub fn forward(cuda: &Cuda, pass: &EdgePass<Cuda>) -> EdgeOutput<Cuda> {
    let (output, [update, messages]) = output(cuda, pass, 1);
    // SAFETY: `output` sized both.
    unsafe { launch(cuda, pass, Kernel::Forward, |pass| Forward { pass, update, messages }) };
    output
}

pub fn tangents(cuda: &Cuda, pass: &EdgePass<Cuda>, given: EdgeTangents<Cuda>) -> EdgeOutput<Cuda> {
    let Sizes { samples, coordinates, nodes, width } = Sizes::of(pass);
    let count = given.frames.cols / coordinates;
    let first_layer = pass.update.is_none() && given.update.is_none() && given.projections.is_none();
    let kernel = Kernel::Tangents { count, products: pass.messages && !first_layer };
    let (output, [new_update, messages]) = output(cuda, pass, count);
    let arguments = |pass| Tangents {
        pass,
        frames: given.frames.shaped(samples, coordinates * count),
        update: or_null(given.update, samples, coordinates * count),
        projections: or_null(given.projections, nodes * count, 2 * width),
        new_update,
        messages,
        count: int(count),
    };
    // SAFETY: all tangents have `count` times the size of what they belong to.
    unsafe { launch(cuda, pass, kernel, arguments) };
    output
}

pub fn backward(
    cuda: &Cuda,
    pass: &EdgePass<Cuda>,
    upstream: EdgeUpstream<Cuda>,
    parameters: Option<&mut Tensor<Cuda>>,
) -> EdgeGradients<Cuda> {
    let Sizes { samples, coordinates, nodes, width } = Sizes::of(pass);
    let gradients = EdgeGradients {
        frames: upstream.wants_frames.then(|| cuda.dirty(samples, coordinates)),
        update: pass.update.map(|_| cuda.dirty(samples, coordinates)),
        projections: cuda.dirty(nodes, 2 * width),
    };
    let weights = pass.blocks.features.offset..pass.blocks.heads.range().end;
    let (shape, planned) = prepare(cuda, pass, Kernel::Backward);
    // The plan orders the sums of the weights' gradients, so it may not depend on timings.
    let (name, (grid, pass)) =
        (pass.weights.kernel(shape.kernel.name()), planned(Plan::new(cuda.limits(), shape)));
    let partials = parameters.is_some().then(|| Partials::new(cuda, grid.blocks, [weights, 0..0]));
    let arguments = Backward {
        pass,
        upstream_update: upstream.update.shaped(samples, coordinates),
        upstream_messages: or_null(upstream.messages, nodes, width),
        frames: or_null(gradients.frames.as_ref(), samples, coordinates),
        update: or_null(gradients.update.as_ref(), samples, coordinates),
        projections: gradients.projections.buffer.address(),
        partials: partials.as_ref().map(Partials::address).unwrap_or_default(),
    };
    // SAFETY: `prepare` checked the inputs, and each block has a partial as long as the layer's adjacent weights.
    unsafe { cuda.queue.launch(name, grid, arguments) };
    if let Some((partials, parameters)) = partials.zip(parameters) {
        partials.add_to(cuda, parameters);
    }
    gradients
}
