//! The edge pass and its derivatives: kernels/edges_*.cu.

use super::buffer::Buffer;
use super::compact::Rows;
use super::edge_plan::{Kernel, Plan, Shape};
use super::launch::{Address, Arguments, Grid};
use super::partials::Partials;
use super::weights::{Kind, Matrix};
use super::{Cuda, int, or_null, tiling};
use crate::Space;
use crate::backend::{self, EdgeBlocks, EdgeGradients, EdgeOutput, EdgePass, EdgeTangents, EdgeUpstream};
use crate::backend::{Backend, FEATURES, Precision, Tensor};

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

/// `EdgePass` in kernels/edge_pass.cuh.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct Pass {
    edge_classes: Address,
    lengths: Address,
    matrices: [Matrix; 5],
    classes: Address,
    bias: Address,
    heads: Address,
    clock: Address,
    frames: Address,
    update: Address,
    projections: Address,
    clock_stride: i32,
    samples: i32,
    nodes: i32,
    atoms: i32,
    dim: i32,
    width: i32,
    class_count: i32,
    attention: i32,
    resident: i32,
    warp_bytes: i32,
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
    projections: Rows,
    new_update: Address,
    messages: Rows,
    attention_sheets: Address,
    count: i32,
    tile_nodes: i32,
    tile_senders: i32,
    attention_bytes: i32,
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

fn shape(pass: &EdgePass<Cuda>, kernel: Kernel) -> Shape {
    let full = match pass.weights.precision {
        Precision::FastTangents => kernel != Kernel::Tangents,
        precision => precision == Precision::Full,
    };
    let (width, attention) = (pass.blocks.width(), pass.blocks.attention());
    Shape { kernel, full, space: pass.graph.space, width, messages: pass.messages, attention }
}

/// Checks the shapes of `pass`, and returns the launch that a plan gives.
fn prepare(cuda: &Cuda, pass: &EdgePass<Cuda>, shape: Shape) -> impl Fn(Plan) -> (Grid, Pass) {
    let Sizes { samples, coordinates, nodes, width } = Sizes::of(pass);
    let EdgeBlocks { features, classes, hidden, bias, heads } = pass.blocks;
    let (space, attention) = (pass.graph.space, pass.blocks.attention());
    let mut offset = features.offset;
    let rows = [2 * FEATURES, pass.graph.lengths.len(), width, 1, 2 + usize::from(attention)];
    for (block, rows) in [features, classes, hidden, bias, heads].into_iter().zip(rows) {
        assert_eq!((block.offset, block.rows, block.cols), (offset, rows, width), "an edge block's place");
        offset = block.range().end;
    }
    let matrices = [
        (features, Kind::Direct),
        (hidden, Kind::Direct),
        (hidden, Kind::Transposed),
        (features, Kind::Transposed),
        (hidden, Kind::Left),
    ];
    let matrices = matrices.map(|(block, kind)| pass.weights.matrix(block, kind));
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
        samples: int(samples),
        nodes: int(nodes),
        atoms: int(space.atoms),
        dim: int(space.dim),
        width: int(width),
        class_count: int(classes.rows),
        attention: attention.into(),
        resident: 0,
        warp_bytes: int(shape.warp_bytes()),
    };
    move |plan: Plan| {
        let (grid, resident) = plan.grid(cuda.limits(), shape, samples);
        (grid, Pass { resident: int(resident), ..arguments })
    }
}

/// Launches a kernel that may run any number of times, with the plan that the device's tiling chooses.
///
/// # Safety
///
/// `arguments` adds to a pass the other addresses that the kernel takes.
unsafe fn launch<T: Arguments>(
    cuda: &Cuda,
    pass: &EdgePass<Cuda>,
    shape: Shape,
    arguments: impl Fn(Pass) -> T,
) {
    let planned = prepare(cuda, pass, shape);
    let launch = |plan| {
        let (grid, pass) = planned(plan);
        // SAFETY: `prepare` checked the inputs and planned the grid.
        unsafe { cuda.queue.launch(shape.name(), grid, arguments(pass)) };
    };
    launch(tiling::choose(cuda, shape, pass.frames.rows, launch));
}

pub fn forward(cuda: &Cuda, pass: &EdgePass<Cuda>) -> EdgeOutput<Cuda> {
    let Sizes { samples, coordinates, nodes, width } = Sizes::of(pass);
    let (update, messages) =
        (cuda.dirty(samples, coordinates), pass.messages.then(|| cuda.dirty(nodes, width)));
    let arguments = |pass| Forward {
        pass,
        update: update.buffer.address(),
        messages: or_null(messages.as_ref(), nodes, width),
    };
    // SAFETY: both outputs have a row for each node.
    unsafe { launch(cuda, pass, shape(pass, Kernel::Forward), arguments) };
    EdgeOutput { update, messages }
}

pub fn tangents(cuda: &Cuda, pass: &EdgePass<Cuda>, given: EdgeTangents<Cuda>) -> EdgeOutput<Cuda> {
    let Sizes { samples, coordinates, nodes, width } = Sizes::of(pass);
    let shape = shape(pass, Kernel::Tangents);
    let (count, compact) = (given.frames.cols / coordinates, !shape.full);
    let update = cuda.dirty(samples, coordinates * count);
    let messages = pass.messages.then(|| cuda.dirty_rows(nodes * count, width, compact));
    // Absent projections tell the kernel that this is the first layer.
    let converted = match given.projections {
        Some(projections) => cuda.converted(projections, compact),
        None if pass.update.is_none() && given.update.is_none() => None,
        None => {
            let zeros = cuda.zeros(nodes * count, 2 * width);
            cuda.converted(&zeros, compact).or(Some(zeros))
        }
    };
    let rows = |tensor: Option<_>, cols| {
        tensor.map(|tensor| Rows::of(tensor, nodes * count, cols)).unwrap_or_default()
    };
    let attention_bytes =
        usize::from(shape.attention && shape.messages) * 2 * shape.name().sheet_bytes(width);
    let attention_sheets =
        cuda.queue.dirty::<u8>(cuda.limits().multiprocessors * shape.most_warps() * attention_bytes);
    let [tile_nodes, tile_senders] = shape.tangent_tile().map(int);
    let arguments = |pass| Tangents {
        pass,
        frames: given.frames.shaped(samples, coordinates * count),
        update: or_null(given.update, samples, coordinates * count),
        projections: rows(converted.as_ref().or(given.projections), 2 * width),
        new_update: update.buffer.address(),
        messages: rows(messages.as_ref(), width),
        attention_sheets: attention_sheets.address(),
        count: int(count),
        tile_nodes,
        tile_senders,
        attention_bytes: int(attention_bytes),
    };
    // SAFETY: all tangents have `count` times the size of what they belong to, in the form that the kernel takes.
    unsafe { launch(cuda, pass, shape, arguments) };
    EdgeOutput { update, messages }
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
    let shape = shape(pass, Kernel::Backward);
    // The plan orders the sums of the weights' gradients, so it may not depend on timings.
    let (grid, pass) = prepare(cuda, pass, shape)(Plan::new(cuda.limits(), shape));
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
    unsafe { cuda.queue.launch(shape.name(), grid, arguments) };
    if let Some((partials, parameters)) = partials.zip(parameters) {
        partials.add_to(cuda, parameters);
    }
    gradients
}
