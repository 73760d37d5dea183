//! Tangents of features stored in f16, which halves their traffic: kernels/rows.cuh and kernels/convert.cu.
//!
//! A compact tensor's buffer is half as long as its shape, so an operation that expects f32 refuses it.

use super::launch::{Address, Grid};
use super::{Cuda, int};
use crate::backend::Tensor;

/// `Rows` in kernels/rows.cuh. The default is absent.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Rows {
    values: Address,
    rows: i32,
    cols: i32,
}

impl Rows {
    pub fn new(values: Address, rows: usize, cols: usize) -> Self {
        Self { values, rows: int(rows), cols: int(cols) }
    }

    /// Of a tensor in either form, which must have this shape.
    #[track_caller]
    pub fn of(tensor: &Tensor<Cuda>, rows: usize, cols: usize) -> Self {
        assert_eq!((tensor.rows, tensor.cols), (rows, cols), "the shape of an operand");
        Self::new(tensor.buffer.address(), rows, cols)
    }
}

#[derive(PartialEq)]
#[repr(C)]
struct Convert {
    plain: Rows,
    compact: Rows,
    compacts: i32,
}

impl Tensor<Cuda> {
    pub(super) fn is_compact(&self) -> bool {
        self.buffer.len() < self.rows * self.cols
    }
}

impl Cuda {
    /// A tensor in either form, whose contents the caller must write.
    pub(super) fn dirty_rows(&self, rows: usize, cols: usize, compact: bool) -> Tensor<Self> {
        self.tensor(rows, cols, |len| self.queue.dirty(if compact { len / 2 } else { len }))
    }

    /// A copy of `tensor` in the form that is wanted, unless it has that form. Its columns are whole fragments.
    pub(super) fn converted(&self, tensor: &Tensor<Self>, compact: bool) -> Option<Tensor<Self>> {
        let Tensor { rows, cols, .. } = *tensor;
        (tensor.is_compact() != compact).then(|| {
            assert!(cols.is_multiple_of(super::weights::FRAGMENT), "{cols} columns cannot be compact");
            let copy = self.dirty_rows(rows, cols, compact);
            let forms = if compact { [tensor, &copy] } else { [&copy, tensor] };
            let [plain, compact_rows] = forms.map(|tensor| Rows::of(tensor, rows, cols));
            let arguments = Convert { plain, compact: compact_rows, compacts: compact.into() };
            // SAFETY: the two have one shape, each in its form.
            unsafe { self.queue.launch("convert", Grid::of_threads(rows * cols / 4), arguments) };
            copy
        })
    }
}
