//! Seeded inputs for a [`Case`].

use super::Case;
use crate::backend::{Backend, Block, EdgeBlocks, Graph, Layout, Length, Noise, Tensor};
use rand::RngExt;
use std::cell::Cell;

pub struct Inputs<'a, B: Backend> {
    backend: &'a B,
    case: Case,
    draws: Cell<u64>,
}

/// Weights for one edge pass, one dense layer and one update of the atoms.
pub struct Parameters<B: Backend> {
    pub weights: B::Weights,
    pub len: usize,
    pub edge: EdgeBlocks,
    pub matrix: Block,
    pub bias: Block,
    pub squares: [Block; 3],
}

impl<'a, B: Backend> Inputs<'a, B> {
    pub fn new(backend: &'a B, case: Case) -> Self {
        Self { backend, case, draws: Cell::new(0) }
    }

    /// `len` numbers in `[−1, 1)` for each of `count` samples from `first` on.
    fn numbers(&self, first: usize, count: usize, len: usize) -> Vec<f32> {
        let noise = Noise { seed: 0, draw: self.draws.replace(self.draws.get() + 1), first: first as u64 };
        let streams = (0..count).map(|sample| noise.stream(sample));
        streams.flat_map(|mut stream| (0..len).map(move |_| stream.random_range(-1.0..1.0))).collect()
    }

    /// `len` numbers for each sample, on the host.
    pub fn values(&self, len: usize) -> Vec<f32> {
        self.numbers(self.case.first_sample, self.case.samples, len)
    }

    /// `rows` rows for each sample.
    pub fn each(&self, rows: usize, cols: usize) -> Tensor<B> {
        self.backend.upload(self.case.samples * rows, cols, &self.values(rows * cols))
    }

    /// One row for all samples.
    pub fn shared(&self, cols: usize, map: impl Fn(f32) -> f32) -> Tensor<B> {
        self.backend.upload(1, cols, &self.numbers(0, 1, cols).into_iter().map(map).collect::<Vec<_>>())
    }

    /// Centred frames, of which `change` may alter each, knowing its number.
    pub fn frames(&self, change: impl Fn(usize, &mut [f64])) -> Tensor<B> {
        let space = self.case.space;
        let mut frames: Vec<f64> =
            self.values(space.coordinates()).iter().map(|&x| 1.5 * f64::from(x)).collect();
        for (sample, frame) in frames.chunks_exact_mut(space.coordinates()).enumerate() {
            space.centre(frame);
            change(self.case.first_sample + sample, frame);
        }
        self.backend.upload(
            self.case.samples,
            space.coordinates(),
            &frames.iter().map(|&x| x as f32).collect::<Vec<_>>(),
        )
    }

    /// A clock for each sample, and one for all.
    pub fn clocks(&self) -> [Tensor<B>; 2] {
        let clock = |x: f32| [(0.8 + 0.75 * x).cos(), (0.8 + 0.75 * x).sin(), 0.4 - 0.3 * x];
        let each: Vec<f32> = self.values(1).into_iter().flat_map(clock).collect();
        [self.backend.upload(self.case.samples, 3, &each), self.backend.upload(1, 3, &clock(-0.6))]
    }

    pub fn graph(&self) -> B::Graph {
        let Case { space, edge_classes: classes, .. } = self.case;
        let class = |(pair, x): (usize, f32)| match pair % (space.atoms + 1) {
            0 => 0,
            _ => (x.abs() * classes as f32) as u32 % classes as u32,
        };
        let edge_classes =
            self.numbers(0, 1, space.atoms.pow(2)).into_iter().enumerate().map(class).collect();
        let lengths = self
            .numbers(0, 1, classes)
            .iter()
            .map(|x| Length { mean: 1.5 + x, spread: 0.3 + 0.2 * x })
            .collect();
        self.backend.graph(&Graph { space, edge_classes, lengths })
    }

    pub fn parameters(&self) -> Parameters<B> {
        let Case { width, edge_classes, attention, precision, .. } = self.case;
        let mut layout = Layout::default();
        let (matrix, bias) = (layout.add(width, 2 * width), layout.add(1, 2 * width));
        let edge = EdgeBlocks::new(&mut layout, width, edge_classes, attention);
        let squares = [(); 3].map(|()| layout.add(width, width));
        let values = self.shared(layout.parameters(), |x| 2.0 * x / (width as f32).sqrt());
        Parameters {
            weights: self.backend.pack(&values, layout.blocks(), precision),
            len: layout.parameters(),
            edge,
            matrix,
            bias,
            squares,
        }
    }
}
