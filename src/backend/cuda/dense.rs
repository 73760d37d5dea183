//! Dense layers: kernels/dense.cu and kernels/dense_backward.cu.

use super::launch::{Address, Grid, WARP};
use super::partials::Partials;
use super::weights::{FRAGMENT, Matrix};
use super::{Cuda, int, or_null};
use crate::backend::{
    Activation, Addend, Dense, DenseGradients, DenseOutput, DenseUpstream, MAX_ATOMS, Tensor,
};

/// The rows and columns of a warp's patch in `dense_product` and in `dense_parameters`.
const PRODUCT_PATCH: [usize; 2] = [16, 64];
const PARAMETER_PATCH: [usize; 2] = [32, 32];
/// The rows are cut into enough slices to give each multiprocessor this many warps, but no thinner than this.
const MULTIPROCESSOR_WARPS: usize = 16;
const THINNEST_SLICE: usize = 64;

#[derive(Default, PartialEq)]
#[repr(C)]
struct RepeatedRows {
    values: Address,
    repeat: i32,
}

impl RepeatedRows {
    fn new(tensor: &Tensor<Cuda>, rows: usize, cols: usize) -> Self {
        Self { values: tensor.shaped(tensor.rows, cols), repeat: repeat(tensor, rows) }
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
    input: Address,
    input_slope: Address,
    matrix: Matrix,
    addend: RepeatedRows,
    factor: RepeatedRows,
    output: Address,
    output_slope: Address,
    rows: i32,
    silu: i32,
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
struct Parameters {
    delta: Delta,
    input: Address,
    partials: Address,
    inputs: i32,
    bias: i32,
    slice_rows: i32,
}

#[derive(PartialEq)]
#[repr(C)]
struct AddendGradient {
    delta: Delta,
    output: Address,
    repeat: i32,
    lanes: i32,
}

fn patches(rows: usize, cols: usize, [height, width]: [usize; 2]) -> usize {
    rows.div_ceil(height) * cols.div_ceil(width)
}

impl Product {
    /// `output = input·matrix`.
    fn bare(layer: &Dense<Cuda>, input: Address, matrix: Matrix, output: &Tensor<Cuda>) -> Self {
        assert!(layer.matrix.rows.is_multiple_of(FRAGMENT), "{:?} is not a product's matrix", layer.matrix);
        Self {
            input,
            input_slope: Address::default(),
            matrix,
            addend: RepeatedRows::default(),
            factor: RepeatedRows::default(),
            output: output.buffer.address(),
            output_slope: Address::default(),
            rows: int(output.rows),
            silu: 0,
        }
    }

    fn grid(&self) -> Grid {
        Grid::of_warps(patches(self.rows as usize, self.matrix.cols as usize, PRODUCT_PATCH))
    }
}

pub fn forward(cuda: &Cuda, layer: &Dense<Cuda>, activation: Activation<Cuda>) -> DenseOutput<Cuda> {
    let (rows, cols) = (layer.input.rows, layer.matrix.cols);
    let value = cuda.dirty(rows, cols);
    let slope = matches!(activation, Activation::SiluWithSlope).then(|| cuda.dirty(rows, cols));
    let [matrix, _] = layer.weights.matrices(layer.matrix);
    let product = Product {
        addend: match layer.addend {
            Addend::None => RepeatedRows::default(),
            Addend::Bias(bias) => {
                assert_eq!((bias.rows, bias.cols), (1, cols), "the shape of a bias");
                RepeatedRows { values: layer.weights.plain(bias), repeat: int(rows) }
            }
            Addend::Rows(addend) => RepeatedRows::new(addend, rows, cols),
        },
        factor: match activation {
            Activation::Slope(slope) => RepeatedRows::new(slope, rows, cols),
            _ => RepeatedRows::default(),
        },
        output_slope: or_null(slope.as_ref(), rows, cols),
        silu: matches!(activation, Activation::Silu | Activation::SiluWithSlope).into(),
        ..Product::bare(layer, layer.input.shaped(rows, layer.matrix.rows), matrix, &value)
    };
    // SAFETY: every operand's shape was checked against the rows and the matrix.
    unsafe { cuda.queue.launch(layer.weights.kernel("dense_product"), product.grid(), product) };
    DenseOutput { value, slope }
}

pub fn backward(
    cuda: &Cuda,
    layer: &Dense<Cuda>,
    upstream: DenseUpstream<Cuda>,
    parameters: Option<&mut Tensor<Cuda>>,
) -> DenseGradients<Cuda> {
    let (rows, cols) = (layer.input.rows, layer.matrix.cols);
    let delta = Delta {
        gradient: upstream.gradient.shaped(rows, cols),
        slope: or_null(upstream.slope, rows, cols),
        rows: int(rows),
        outputs: int(cols),
    };
    if let Some(parameters) = parameters {
        add_parameter_gradients(cuda, layer, delta, parameters);
    }
    let input = upstream.wants_input.then(|| {
        let output = cuda.dirty(rows, layer.matrix.rows);
        let [_, transpose] = layer.weights.matrices(layer.matrix);
        let product =
            Product { input_slope: delta.slope, ..Product::bare(layer, delta.gradient, transpose, &output) };
        // SAFETY: δ has the transpose's rows as its columns.
        unsafe { cuda.queue.launch(layer.weights.kernel("dense_product"), product.grid(), product) };
        output
    });
    let addend = upstream.wants_addend.then(|| {
        let Addend::Rows(addend) = layer.addend else { panic!("only an addend of rows has a gradient") };
        let output = cuda.dirty(addend.rows, cols);
        let repeat = repeat(addend, rows);
        let lanes = if repeat > int(MAX_ATOMS) { WARP } else { 1 };
        let arguments = AddendGradient { delta, output: output.buffer.address(), repeat, lanes: int(lanes) };
        // SAFETY: the output has a row for each `repeat` rows of δ.
        unsafe {
            cuda.queue.launch("addend_gradient", Grid::of_threads(lanes * addend.rows * cols), arguments)
        };
        output
    });
    DenseGradients { input, addend }
}

fn add_parameter_gradients(cuda: &Cuda, layer: &Dense<Cuda>, delta: Delta, parameters: &mut Tensor<Cuda>) {
    let (rows, inputs) = (layer.input.rows, layer.matrix.rows);
    let bias = if let Addend::Bias(bias) = layer.addend { bias.range() } else { 0..0 };
    let bias_rows = usize::from(!bias.is_empty());
    assert_eq!(bias.len(), bias_rows * layer.matrix.cols, "the length of a bias");
    let patches = patches(inputs + bias_rows, layer.matrix.cols, PARAMETER_PATCH);
    let most_slices = (cuda.limits().multiprocessors * MULTIPROCESSOR_WARPS).div_ceil(patches);
    let slice_rows = rows.div_ceil(most_slices).next_multiple_of(FRAGMENT).max(THINNEST_SLICE);
    let slices = rows.div_ceil(slice_rows);
    let partials = Partials::new(cuda, slices, [layer.matrix.range(), bias]);
    let arguments = Parameters {
        delta,
        input: layer.input.shaped(rows, inputs),
        partials: partials.address(),
        inputs: int(inputs),
        bias: int(bias_rows),
        slice_rows: int(slice_rows),
    };
    // SAFETY: each slice has a partial as long as the matrix and the bias together.
    unsafe {
        cuda.queue.launch(
            layer.weights.kernel("dense_parameters"),
            Grid::of_warps(slices * patches),
            arguments,
        )
    };
    partials.add_to(cuda, parameters);
}
