//! Sizes the edge kernels' blocks and tiles to a device. kernels/edge_tile.cuh says what they mean.

use super::driver::Limits;
use super::launch::{Grid, THREADS, WARP};
use super::weights::FRAGMENT;
use crate::Space;
use std::ops::RangeInclusive;

/// The size of `Edge` in kernels/edge_tile.cuh.
const EDGE_BYTES: usize = 176;
/// The columns of a warp's patch of a tile, and those of a bundle with and without products.
const PATCH_WIDTH: usize = 32;
const STRIP_WIDTHS: [usize; 2] = [64, 32];
/// The tangents in a bundle, and the bundles in a warp.
const BUNDLE: usize = 4;
const WARP_BUNDLES: usize = 8;
/// Matrices stay resident as long as they leave room for a tile of this many edges.
const SMALL_TILE: usize = 24;
const LARGEST_TILE: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Forward,
    Backward,
    /// With a product for each of `count` tangents, or else one of the cheap cases.
    Tangents {
        count: usize,
        products: bool,
    },
}

/// All that a plan depends on. The number of samples is not part of it, so that no sample's bits depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub kernel: Kernel,
    pub space: Space,
    pub width: usize,
    pub messages: bool,
    pub attention: bool,
    /// In the order in which they are made resident.
    pub matrix_bytes: [usize; 4],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub tile_nodes: usize,
    pub tile_senders: usize,
    /// The number of matrices in shared memory.
    pub resident: usize,
    threads: usize,
    multiprocessor_blocks: usize,
    shape: Shape,
}

impl Kernel {
    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "edges_forward",
            Self::Backward => "edges_backward",
            Self::Tangents { products: true, .. } => "edges_tangents",
            Self::Tangents { products: false, .. } => "edges_tangents_cheap",
        }
    }

    /// The threads of a block, if a multiprocessor is to hold `blocks`: as its launch bounds allow.
    fn threads(self, blocks: usize) -> usize {
        if matches!(self, Self::Tangents { products: true, .. }) { THREADS / blocks } else { THREADS }
    }

    /// The matrices worth keeping resident. Tangents use the transposes only once an edge.
    fn busy_matrices(self) -> usize {
        if matches!(self, Self::Backward) { 4 } else { 2 }
    }
}

impl Shape {
    fn senders(self) -> usize {
        self.space.atoms - 1
    }

    /// The vectors that the kernel keeps for each edge, as its opening comment states.
    fn vectors(self) -> usize {
        match self.kernel {
            Kernel::Forward => 2,
            Kernel::Tangents { .. } if self.messages && self.attention => 7,
            Kernel::Tangents { .. } if self.messages => 5,
            Kernel::Tangents { .. } | Kernel::Backward => 4,
        }
    }

    /// The distance between two edges' vectors: an odd multiple of 16.
    pub fn vector_stride(self) -> usize {
        (self.vectors() * self.width) | FRAGMENT
    }

    fn shared_bytes(self, resident: usize, edges: usize) -> usize {
        let edge_bytes = EDGE_BYTES + self.vector_stride() * size_of::<f32>();
        self.matrix_bytes[..resident].iter().sum::<usize>() + edges * edge_bytes
    }

    /// The edges of a tile that gives every warp one share of the kernel's main work, or two in a forward pass.
    fn wanted_edges(self, threads: usize) -> usize {
        let warps = threads / WARP;
        let round = FRAGMENT * (warps / self.width.div_ceil(PATCH_WIDTH)).max(2);
        let edges = match self.kernel {
            Kernel::Forward => 2 * round,
            Kernel::Backward => round,
            Kernel::Tangents { count, products } => {
                let strip = STRIP_WIDTHS[usize::from(!products)];
                let strips = if self.messages { self.width.div_ceil(strip) } else { 1 };
                let nodes = (warps / strips).max(1) * WARP_BUNDLES / count.div_ceil(BUNDLE).max(1);
                let edges = nodes.max(1) * self.senders();
                if products { edges } else { edges.max(round) }
            }
        };
        edges.min(LARGEST_TILE)
    }
}

impl Plan {
    /// Prefers two blocks on a multiprocessor, which fill each other's waits at barriers; then resident
    /// matrices; then large tiles.
    pub fn new(limits: Limits, shape: Shape) -> Self {
        let busy = shape.kernel.busy_matrices();
        let fit = |blocks: usize, resident: usize, fewest_edges: usize| {
            let wanted = shape.wanted_edges(shape.kernel.threads(blocks));
            Self::largest(limits, shape, [blocks, resident], fewest_edges.min(wanted)..=wanted)
        };
        fit(2, busy, 2 * SMALL_TILE)
            .or_else(|| (1..=busy).rev().find_map(|resident| fit(1, resident, SMALL_TILE)))
            .or_else(|| fit(1, 0, 1))
            .expect("one edge of the widest network fits any supported GPU")
    }

    /// The largest tile among `edges` that leaves room for so many blocks and resident matrices.
    fn largest(
        limits: Limits,
        shape: Shape,
        [blocks, resident]: [usize; 2],
        mut edges: RangeInclusive<usize>,
    ) -> Option<Self> {
        let room = (limits.multiprocessor_shared / blocks - limits.reserved_shared).min(limits.block_shared);
        let edges = edges.rfind(|&edges| shape.shared_bytes(resident, edges) <= room)?;
        let tile_senders = shape.senders().div_ceil(shape.senders().div_ceil(edges));
        let (tile_nodes, threads) = ((edges / shape.senders()).max(1), shape.kernel.threads(blocks));
        Some(Self { tile_nodes, tile_senders, resident, threads, multiprocessor_blocks: blocks, shape })
    }

    /// [`Self::new`]'s plan, and then others that split a node's senders as it does. Apart from the weights'
    /// gradients, they all give the same bits.
    pub fn candidates(limits: Limits, shape: Shape) -> Vec<Self> {
        let mut plans = vec![Self::new(limits, shape)];
        for (blocks, resident) in [2, 1].into_iter().flat_map(|blocks| [(blocks, 2), (blocks, 1)]) {
            let wanted = shape.wanted_edges(shape.kernel.threads(blocks));
            // Streaming the hidden matrix is worth a try only where it takes the room of many edges.
            let tried = resident == 2 || shape.matrix_bytes[1] > limits.block_shared / 8;
            for most in [wanted.div_ceil(2), wanted, 2 * wanted].into_iter().filter(|_| tried) {
                let plan = Self::largest(limits, shape, [blocks, resident], 1..=most);
                plans.extend(
                    plan.filter(|plan| plan.tile_senders == plans[0].tile_senders && !plans.contains(plan)),
                );
            }
        }
        plans
    }

    /// The launch for `samples`, and the nodes that each block owns.
    pub fn grid(self, limits: Limits, samples: usize) -> (Grid, usize) {
        let Shape { kernel, space, .. } = self.shape;
        let nodes = samples * space.atoms;
        // A small batch is spread over the device, down to one fragment of edges for each block.
        let even_share = nodes.div_ceil(limits.multiprocessors * self.multiprocessor_blocks);
        let whole = if matches!(kernel, Kernel::Backward) { space.atoms } else { 1 };
        let block_nodes = even_share.max(FRAGMENT / self.shape.senders()).max(1).next_multiple_of(whole);
        let shared_bytes = self.shape.shared_bytes(self.resident, self.tile_nodes * self.tile_senders);
        (Grid { blocks: nodes.div_ceil(block_nodes), threads: self.threads, shared_bytes }, block_nodes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{MAX_ATOMS, MAX_WIDTH, WIDTH_STEP};

    fn device(block_kibibytes: usize) -> Limits {
        let (block_shared, reserved_shared) = (block_kibibytes << 10, 1024);
        let multiprocessor_shared = block_shared + reserved_shared;
        Limits {
            multiprocessors: 108,
            memory: 40 << 30,
            block_shared,
            multiprocessor_shared,
            reserved_shared,
        }
    }

    fn shapes(atoms: usize, width: usize) -> impl Iterator<Item = Shape> {
        let tangents = [1, 3 * (atoms - 1)]
            .into_iter()
            .flat_map(|count| [false, true].map(|products| Kernel::Tangents { count, products }));
        let (space, matrix_bytes) =
            (Space { atoms, dim: 3 }, [FRAGMENT, width, FRAGMENT, width].map(|rows| 4 * rows * width));
        tangents.chain([Kernel::Forward, Kernel::Backward]).flat_map(move |kernel| {
            [(false, false), (true, false), (true, true)].map(|(messages, attention)| Shape {
                kernel,
                space,
                width,
                messages,
                attention,
                matrix_bytes,
            })
        })
    }

    #[test]
    fn every_shape_fits_every_device() {
        let widths = || (WIDTH_STEP..=MAX_WIDTH).step_by(WIDTH_STEP);
        let sizes = (2..=MAX_ATOMS).flat_map(|atoms| widths().map(move |width| (atoms, width)));
        for shape in sizes.flat_map(|(atoms, width)| shapes(atoms, width)) {
            let plans = |limits| Plan::candidates(limits, shape).into_iter().map(move |plan| (limits, plan));
            for (limits, plan) in [99, 163, 227].map(device).into_iter().flat_map(plans) {
                let (grid, block_nodes) = plan.grid(limits, 37);
                let occupied = plan.multiprocessor_blocks * (grid.shared_bytes + limits.reserved_shared);
                assert!(occupied <= limits.multiprocessor_shared, "{plan:?}");
                assert!(plan.tile_nodes == 1 || plan.tile_senders == shape.senders(), "{plan:?}");
                let nodes = 37 * shape.space.atoms;
                assert!((1..=block_nodes).contains(&(nodes - (grid.blocks - 1) * block_nodes)), "{plan:?}");
            }
        }
    }

    #[test]
    fn an_a100_keeps_the_hidden_matrix_resident_up_to_width_128() {
        let sizes = [(3, 32), (9, 48), (9, 64), (13, 128)];
        for shape in sizes.into_iter().flat_map(|(atoms, width)| shapes(atoms, width)) {
            assert!(shape.attention || Plan::new(device(163), shape).resident >= 2, "{shape:?}");
        }
    }
}
