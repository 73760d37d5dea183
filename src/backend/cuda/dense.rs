//! Dense layers: kernels/dense.cu, kernels/dense_tangents.cu and kernels/dense_backward.cu.

use super::compact::Rows;
use super::launch::{Address, Grid, THREADS, WARP};
use super::partials::Partials;
use super::weights::{FRAGMENT, Kind, Matrix};
use super::{Cuda, int, or_null};
use crate::backend::{
    Activation, Addend, AtomTangents, Block, Dense, DenseGradients, DenseOutput, DenseUpstream, MAX_ATOMS,
    Tensor,
};

/// The columns of `STRIP` in kernels/product.cuh.
const STRIP_WIDTH: usize = 2 * FRAGMENT;
/// Warps share the columns of their rows until each multiprocessor has this many.
const MULTIPROCESSOR_WARPS: usize = 16;
/// As the launch bounds of `dense_backward` allow.
const BACKWARD_BLOCKS: usize = 2;

#[derive(Default, PartialEq)]
#[repr(C)]
struct RepeatedRows {
    rows: Rows,
    repeat: i32,
}

impl RepeatedRows {
    fn new(tensor: &Tensor<Cuda>, rows: usize, cols: usize) -> Self {
        Self { rows: Rows::of(tensor, tensor.rows, cols), repeat: repeat(tensor, rows) }
    }
}

/// How many of `rows` rows each row of `tensor` serves.
fn repeat(tensor: &Tensor<Cuda>, rows: usize) -> i32 {
    assert!(rows.is_multiple_of(tensor.rows), "{} rows cannot serve {rows}", tensor.rows);
    int(rows / tensor.rows.max(1))
}

#[derive(PartialEq)]
#[repr(C)]
struct Product {
    input: Rows,
    output: Rows,
    matrix: Matrix,
    addend: RepeatedRows,
    factor: RepeatedRows,
    output_slope: Address,
    silu: i32,
    ways_log2: u32,
}

#[derive(PartialEq)]
#[repr(C)]
struct Tangents {
    messages: Rows,
    features: Rows,
    new_features: Rows,
    projections: Rows,
    slope: RepeatedRows,
    own: Matrix,
    of_messages: Matrix,
    output: Matrix,
    projection: Matrix,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct Delta {
    gradient: Address,
    slope: Address,
    rows: i32,
    outputs: i32,
}

#[derive(PartialEq)]
#[repr(C)]
struct Backward {
    delta: Delta,
    transpose: Matrix,
    input: Address,
    input_so_far: Address,
    of_input: Address,
    of_addend: Address,
    partials: Address,
    bias: i32,
    warp_bytes: i32,
}

#[derive(PartialEq)]
#[repr(C)]
struct AddendGradient {
    delta: Delta,
    output: Address,
    repeat: i32,
    lanes: i32,
}

/// Compact tangents give compact tangents.
pub fn forward(cuda: &Cuda, layer: &Dense<Cuda>, activation: Activation<Cuda>) -> DenseOutput<Cuda> {
    let (rows, inputs, cols) = (layer.input.rows, layer.matrix.rows, layer.matrix.cols);
    assert!(inputs.is_multiple_of(FRAGMENT), "{:?} is not a product's matrix", layer.matrix);
    let silu = matches!(activation, Activation::Silu | Activation::SiluWithSlope);
    let compact = layer.input.is_compact();
    assert!(!compact || !(silu || matches!(layer.addend, Addend::Bias(_))), "tangents take a linear layer");
    let value = cuda.dirty_rows(rows, cols, compact);
    let slope = matches!(activation, Activation::SiluWithSlope).then(|| cuda.dirty(rows, cols));
    let converted;
    let addend = match layer.addend {
        Addend::None => RepeatedRows::default(),
        Addend::Bias(bias) => {
            assert_eq!((bias.rows, bias.cols), (1, cols), "the shape of a bias");
            RepeatedRows { rows: Rows::new(layer.weights.plain(bias), 1, cols), repeat: int(rows) }
        }
        Addend::Rows(addend) => {
            converted = cuda.converted(addend, compact);
            RepeatedRows::new(converted.as_ref().unwrap_or(addend), rows, cols)
        }
    };
    let factor = match activation {
        Activation::Slope(slope) => {
            assert!(!slope.is_compact(), "a slope is not a tangent");
            RepeatedRows::new(slope, rows, cols)
        }
        _ => RepeatedRows::default(),
    };

    let kernel = if compact { "dense_product_compact".into() } else { layer.weights.kernel("dense_product") };
    let (limits, chunks) = (cuda.limits(), rows.div_ceil(FRAGMENT));
    let spare_warps = MULTIPROCESSOR_WARPS * limits.multiprocessors / chunks.max(1);
    let ways_log2 = spare_warps.clamp(1, cols.div_ceil(STRIP_WIDTH)).ilog2();
    let warp_bytes = kernel.sheet_bytes(inputs);
    let warps = (limits.block_shared / warp_bytes).min(THREADS / WARP);
    let blocks = (chunks << ways_log2).div_ceil(warps);
    let product = Product {
        input: Rows::of(layer.input, rows, inputs),
        output: Rows::of(&value, rows, cols),
        matrix: layer.weights.matrix(layer.matrix, Kind::Direct),
        addend,
        factor,
        output_slope: or_null(slope.as_ref(), rows, cols),
        silu: silu.into(),
        ways_log2,
    };
    let grid = Grid { blocks, threads: warps * WARP, shared_bytes: warps * warp_bytes };
    // SAFETY: every operand's shape was checked against the rows and the matrix, and its form against the kernel.
    unsafe { cuda.queue.launch(kernel, grid, product) };
    DenseOutput { value, slope }
}

/// In one kernel, if the tangents are compact and a warp's rows fit its registers.
pub fn atom_tangents(cuda: &Cuda, update: &AtomTangents<Cuda>) -> [Tensor<Cuda>; 2] {
    let (rows, width) = (update.messages.rows, update.messages.cols);
    let compact = update.messages.is_compact() && update.features.is_none_or(|given| given.0.is_compact());
    let kernel = match width {
        32 if compact => "dense_tangents_narrow",
        ..=64 if compact => "dense_tangents",
        ..=128 if compact => "dense_tangents_wide",
        _ => return update.layer_by_layer(cuda),
    };
    let matrix = |block: Block, cols| {
        assert_eq!((block.rows, block.cols), (width, cols), "the shape of a matrix");
        update.weights.matrix(block, Kind::Left)
    };
    let [features, projections] = [width, 2 * width].map(|cols| cuda.dirty_rows(rows, cols, true));
    assert!(!update.slope.is_compact(), "a slope is not a tangent");
    let arguments = Tangents {
        messages: Rows::of(update.messages, rows, width),
        features: update.features.map(|given| Rows::of(given.0, rows, width)).unwrap_or_default(),
        new_features: Rows::of(&features, rows, width),
        projections: Rows::of(&projections, rows, 2 * width),
        slope: RepeatedRows::new(update.slope, rows, width),
        own: update.features.map(|given| matrix(given.1, width)).unwrap_or_default(),
        of_messages: matrix(update.of_messages, width),
        output: matrix(update.output, width),
        projection: matrix(update.projection, 2 * width),
    };
    let threads = THREADS / 2;
    let grid = Grid { blocks: rows.div_ceil(threads / WARP * FRAGMENT), threads, shared_bytes: 0 };
    // SAFETY: every operand's shape and form was checked, and the kernel takes this width.
    unsafe { cuda.queue.launch(kernel, grid, arguments) };
    [features, projections]
}

pub fn backward(
    cuda: &Cuda,
    layer: &Dense<Cuda>,
    upstream: DenseUpstream<Cuda>,
    parameters: Option<&mut Tensor<Cuda>>,
) -> DenseGradients<Cuda> {
    let (rows, inputs, cols) = (layer.input.rows, layer.matrix.rows, layer.matrix.cols);
    let delta = Delta {
        gradient: upstream.gradient.shaped(rows, cols),
        slope: or_null(upstream.slope, rows, cols),
        rows: int(rows),
        outputs: int(cols),
    };
    let input = upstream.wants_input.then(|| cuda.dirty(rows, inputs));
    let addend = upstream.wants_addend.then(|| {
        let Addend::Rows(addend) = layer.addend else { panic!("only an addend of rows has a gradient") };
        cuda.dirty(addend.rows, cols)
    });
    let bias = if let Addend::Bias(bias) = layer.addend { bias.range() } else { 0..0 };
    assert!(bias.is_empty() || bias.len() == cols, "the length of a bias");

    let (kernel, limits) = (layer.weights.kernel("dense_backward"), cuda.limits());
    let warp_bytes = FRAGMENT * size_of::<f32>() + kernel.sheet_bytes(inputs + cols);
    let warps = (limits.block_shared / warp_bytes).min(THREADS / WARP);
    let blocks = limits.blocks_that_fit(warps * warp_bytes).min(BACKWARD_BLOCKS) * limits.multiprocessors;
    let blocks = blocks.min(rows.div_ceil(warps * FRAGMENT));
    let partials =
        parameters.is_some().then(|| Partials::new(cuda, blocks, [layer.matrix.range(), bias.clone()]));
    let arguments = Backward {
        delta,
        transpose: layer.weights.matrix(layer.matrix, Kind::Transposed),
        input: layer.input.shaped(rows, inputs),
        input_so_far: or_null(upstream.input_so_far, rows, inputs),
        of_input: or_null(input.as_ref(), rows, inputs),
        of_addend: or_null(addend.as_ref().filter(|addend| addend.rows == rows), rows, cols),
        partials: partials.as_ref().map(Partials::address).unwrap_or_default(),
        bias: (!bias.is_empty()).into(),
        warp_bytes: int(warp_bytes),
    };
    let grid = Grid { blocks, threads: warps * WARP, shared_bytes: warps * warp_bytes };
    // SAFETY: every shape was checked, and each block has rows and a partial for the matrix and the bias.
    unsafe { cuda.queue.launch(kernel, grid, arguments) };
    if let Some(output) = addend.as_ref().filter(|addend| addend.rows < rows) {
        let repeat = repeat(output, rows);
        let lanes = if repeat > int(MAX_ATOMS) { WARP } else { 1 };
        let arguments = AddendGradient { delta, output: output.buffer.address(), repeat, lanes: int(lanes) };
        let grid = Grid::of_threads(lanes * output.rows * cols / 4);
        // SAFETY: the output has a row for each `repeat` rows of δ.
        unsafe { cuda.queue.launch("addend_gradient", grid, arguments) };
    }
    if let Some((partials, parameters)) = partials.zip(parameters) {
        partials.add_to(cuda, parameters);
    }
    DenseGradients { input, addend }
}
