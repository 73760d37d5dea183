//! The operations that treat each row by itself. Each has a file of its name in kernels/.

use super::buffer::Buffer;
use super::launch::{Address, Grid};
use super::{Cuda, int, or_null};
use crate::Space;
use crate::backend::{self, Distance, Noise, Quadratic, Tensor};

/// `COMBINE_TERMS` in kernels/combine.cu.
const COMBINE_TERMS: usize = 4;

type Term<'a> = (backend::Scale<'a, Cuda>, &'a Tensor<Cuda>);

#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
struct Scale {
    column: Address,
    stride: i32,
    constant: f32,
}

impl Scale {
    fn new(scale: backend::Scale<Cuda>, rows: usize) -> Self {
        match scale {
            backend::Scale::Constant(constant) => Self { constant, ..Self::default() },
            backend::Scale::Rows(factors) => {
                let (column, stride) = factors.broadcast(rows, 1);
                Self { column, stride, ..Self::default() }
            }
        }
    }
}

pub fn gather(cuda: &Cuda, table: &Tensor<Cuda>, rows: &[u32]) -> Tensor<Cuda> {
    #[derive(PartialEq)]
    #[repr(C)]
    struct Gather {
        table: Address,
        rows: Address,
        output: Address,
        count: i32,
        cols: i32,
    }

    assert!(rows.iter().all(|&row| (row as usize) < table.rows), "a row lies outside the table");
    let (output, rows) = (cuda.dirty(rows.len(), table.cols), cuda.queue.upload(rows));
    let arguments = Gather {
        table: table.shaped(table.rows, table.cols),
        rows: rows.address(),
        output: output.buffer.address(),
        count: int(output.rows),
        cols: int(output.cols),
    };
    // SAFETY: every row lies within the table.
    unsafe { cuda.queue.launch("gather", Grid::of_threads(output.buffer.len()), arguments) };
    output
}

pub fn combine(cuda: &Cuda, rows: usize, terms: &[Term]) -> Tensor<Cuda> {
    #[derive(Clone, Copy, Default, PartialEq)]
    #[repr(C)]
    struct CombineTerm {
        scale: Scale,
        values: Address,
        stride: i32,
    }

    #[derive(PartialEq)]
    #[repr(C)]
    struct Combine {
        output: Address,
        count: i32,
        rows: i32,
        cols: i32,
        terms: [CombineTerm; COMBINE_TERMS],
    }

    if terms.len() > COMBINE_TERMS {
        let (first, rest) = terms.split_at(COMBINE_TERMS);
        let sum = combine(cuda, rows, first);
        return combine(cuda, rows, &[&[(backend::Scale::Constant(1.0), &sum)], rest].concat());
    }
    let output = cuda.dirty(rows, terms[0].1.cols);
    let term = |&(scale, tensor): &Term| {
        let (values, stride) = tensor.broadcast(rows, output.cols);
        CombineTerm { scale: Scale::new(scale, rows), values, stride }
    };
    let arguments = Combine {
        terms: std::array::from_fn(|index| terms.get(index).map(term).unwrap_or_default()),
        output: output.buffer.address(),
        count: int(terms.len()),
        rows: int(rows),
        cols: int(output.cols),
    };
    // SAFETY: every term has the output's shape, or one row and the stride 0.
    unsafe { cuda.queue.launch("combine", Grid::of_threads(output.buffer.len()), arguments) };
    output
}

pub fn centre(cuda: &Cuda, tensor: &Tensor<Cuda>, atoms: usize) -> Tensor<Cuda> {
    #[derive(PartialEq)]
    #[repr(C)]
    struct Centre {
        input: Address,
        output: Address,
        rows: i32,
        atoms: i32,
        cols: i32,
    }

    let (rows, cols) = (tensor.rows, tensor.cols / atoms);
    let output = cuda.dirty(rows, tensor.cols);
    let arguments = Centre {
        input: tensor.shaped(rows, atoms * cols),
        output: output.buffer.address(),
        rows: int(rows),
        atoms: int(atoms),
        cols: int(cols),
    };
    // SAFETY: both tensors are rows × atoms × cols.
    unsafe { cuda.queue.launch("centre", Grid::of_threads(rows * cols), arguments) };
    output
}

pub fn recast(cuda: &Cuda, tensor: &Tensor<Cuda>, recast: backend::Recast) -> Tensor<Cuda> {
    #[derive(PartialEq)]
    #[repr(C)]
    struct Recast {
        input: Address,
        output: Address,
        rows: i32,
        coordinates: i32,
        copies: i32,
        width: i32,
        to_features: i32,
    }

    let (rows, cols) = recast.shape(tensor.rows);
    let (input_rows, input_cols) = backend::Recast { to_features: !recast.to_features, ..recast }.shape(rows);
    let (output, feature_rows) = (cuda.dirty(rows, cols), rows.max(input_rows));
    let arguments = Recast {
        input: tensor.shaped(input_rows, input_cols),
        output: output.buffer.address(),
        rows: int(feature_rows),
        coordinates: int(recast.coordinates),
        copies: int(recast.copies),
        width: int(recast.width()),
        to_features: recast.to_features.into(),
    };
    // SAFETY: one tensor has the shape of the frames, and the other that of the features.
    unsafe { cuda.queue.launch("recast", Grid::of_threads(feature_rows * recast.width()), arguments) };
    output
}

pub fn normal(cuda: &Cuda, noise: Noise, rows: usize, space: Space) -> Tensor<Cuda> {
    #[derive(PartialEq)]
    #[repr(C)]
    struct Normal {
        output: Address,
        key: u64,
        rows: i32,
        atoms: i32,
        dim: i32,
    }

    let output = cuda.dirty(rows, space.coordinates());
    let arguments = Normal {
        output: output.buffer.address(),
        key: noise.key(),
        rows: int(rows),
        atoms: int(space.atoms),
        dim: int(space.dim),
    };
    // SAFETY: the output is rows × atoms × dim.
    unsafe { cuda.queue.launch("normal", Grid::of_threads(rows), arguments) };
    output
}

pub fn add_quadratic(
    cuda: &Cuda,
    sums: &mut Buffer<f64>,
    a: &Tensor<Cuda>,
    b: Option<&Tensor<Cuda>>,
    form: Quadratic,
) {
    #[derive(PartialEq)]
    #[repr(C)]
    struct AddQuadratic {
        sums: Address,
        a: Address,
        b: Address,
        constant: f64,
        factor: f64,
        rows: i32,
        cols: i32,
    }

    let arguments = AddQuadratic {
        sums: sums.part(0..a.rows),
        a: a.shaped(a.rows, a.cols),
        b: or_null(b, a.rows, a.cols),
        constant: form.constant,
        factor: form.factor,
        rows: int(a.rows),
        cols: int(a.cols),
    };
    // SAFETY: the tensors have one shape, and each row has a sum.
    unsafe { cuda.queue.launch("add_quadratic", Grid::of_warps(a.rows), arguments) };
}

pub fn loss(cuda: &Cuda, total: &mut Buffer<f64>, loss: backend::Loss<Cuda>) -> Tensor<Cuda> {
    #[derive(PartialEq)]
    #[repr(C)]
    struct Loss {
        estimate: Address,
        target: Address,
        weight: Scale,
        gradient: Address,
        terms: Address,
        rows: i32,
        cols: i32,
        pseudo_huber: i32,
        c: f32,
    }

    #[derive(PartialEq)]
    #[repr(C)]
    struct AddTotal {
        terms: Address,
        total: Address,
        count: i32,
    }

    let (rows, cols) = (loss.estimate.rows, loss.estimate.cols);
    let (gradient, terms) = (cuda.dirty(rows, cols), cuda.queue.dirty::<f64>(rows));
    let (pseudo_huber, c) = match loss.distance {
        Distance::Squared => (0, 0.0),
        Distance::PseudoHuber(c) => (1, c),
    };
    let each = Loss {
        estimate: loss.estimate.shaped(rows, cols),
        target: loss.target.shaped(rows, cols),
        weight: Scale::new(loss.weight, rows),
        gradient: gradient.buffer.address(),
        terms: terms.address(),
        rows: int(rows),
        cols: int(cols),
        pseudo_huber,
        c,
    };
    let all = AddTotal { terms: terms.address(), total: total.part(0..1), count: int(rows) };
    // SAFETY: the tensors have one shape, and each row has a term.
    unsafe {
        cuda.queue.launch("loss", Grid::of_warps(rows), each);
        cuda.queue.launch("add_total", Grid::of_blocks(1), all);
    }
    gradient
}
