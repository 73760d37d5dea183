//! Sizes the edge kernels' blocks to a device. Each kernel's file says what its warps keep in shared memory.

use super::driver::{KernelName, Limits};
use super::launch::{Grid, THREADS, WARP};
use super::weights::FRAGMENT;
use crate::Space;

/// `EDGE_THREADS` in kernels/edge_pass.cuh, in warps.
const MOST_WARPS: usize = 16;
/// The sizes of `ChunkRecord`, and of `Linearisation::Record` in the two precisions.
const CHUNK_RECORD_BYTES: usize = 512;
const TANGENT_RECORD_BYTES: [usize; 2] = [2592, 4128];
/// What `BackwardChunk` leaves free after each fragment.
const BACKWARD_PADDING: usize = 32;
/// As in kernels/edge_pass.cuh.
const NARROW: usize = 32;
/// Matrices are resident as long as they leave room for this many warps.
const ENOUGH_WARPS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Forward,
    Backward,
    Tangents,
}

/// All that a plan depends on. No plan changes a sample's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub kernel: Kernel,
    pub full: bool,
    pub space: Space,
    pub width: usize,
    pub messages: bool,
    pub attention: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    /// The number of matrices in shared memory.
    resident: usize,
    /// In a block.
    warps: usize,
    multiprocessor_blocks: usize,
}

impl Shape {
    pub fn name(self) -> KernelName {
        let stem = match (self.kernel, self.is_narrow()) {
            (Kernel::Forward, true) => "edges_forward_narrow",
            (Kernel::Forward, false) => "edges_forward",
            (Kernel::Backward, true) => "edges_backward_narrow",
            (Kernel::Backward, false) => "edges_backward",
            (Kernel::Tangents, true) => "edges_tangents_narrow",
            (Kernel::Tangents, false) if self.is_wide() => "edges_tangents_wide",
            (Kernel::Tangents, false) => "edges_tangents",
        };
        KernelName { stem, full: self.full }
    }

    fn is_narrow(self) -> bool {
        self.width == NARROW && !self.attention && (!self.full || self.kernel == Kernel::Forward)
    }

    fn is_wide(self) -> bool {
        self.kernel == Kernel::Tangents && !self.full && self.messages && self.width > NARROW
    }

    /// The warps that a multiprocessor has registers for.
    pub fn most_warps(self) -> usize {
        if self.is_wide() || (self.kernel == Kernel::Tangents && self.full) {
            THREADS / WARP
        } else if self.kernel == Kernel::Tangents && self.is_narrow() {
            3 * MOST_WARPS / 4
        } else {
            MOST_WARPS
        }
    }

    /// The nodes whose edges a warp linearises together, and how many senders of each.
    pub fn tangent_tile(self) -> [usize; 2] {
        let senders = self.space.atoms - 1;
        [(FRAGMENT / senders).max(1), senders.div_ceil(senders.div_ceil(FRAGMENT))]
    }

    pub fn warp_bytes(self) -> usize {
        let [features, sheet] = [FRAGMENT, self.width].map(|cols| self.name().sheet_bytes(cols));
        let attends = usize::from(self.attention && self.messages);
        match self.kernel {
            Kernel::Forward => {
                let totals = usize::from(self.messages) * FRAGMENT * self.width * size_of::<f32>();
                features + (1 + attends) * sheet + totals
            }
            Kernel::Backward => {
                CHUNK_RECORD_BYTES + 2 * features + 4 * sheet + BACKWARD_PADDING * self.width / FRAGMENT
            }
            Kernel::Tangents => TANGENT_RECORD_BYTES[usize::from(self.full)] + 2 * features + 5 * sheet,
        }
    }

    /// The sizes of the matrices that are worth keeping resident, in the order of `EdgeMatrix`.
    fn matrix_bytes(self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
        let used = match self.kernel {
            Kernel::Forward => 2,
            Kernel::Tangents => 3,
            Kernel::Backward => 4,
        };
        let (features, fragments) = (self.name().sheet_bytes(self.width), self.width / FRAGMENT);
        [features, fragments * features, fragments * features, features].into_iter().take(used)
    }

    fn shared_bytes(self, resident: usize, warps: usize) -> usize {
        self.matrix_bytes().take(resident).sum::<usize>() + warps * self.warp_bytes()
    }

    /// The pieces of work that warps take one at a time.
    fn items(self, samples: usize) -> usize {
        match self.kernel {
            Kernel::Forward => (samples * self.space.atoms).div_ceil(FRAGMENT),
            Kernel::Backward => (samples * self.space.edges()).div_ceil(FRAGMENT),
            Kernel::Tangents => (samples * self.space.atoms).div_ceil(self.tangent_tile()[0]),
        }
    }
}

impl Plan {
    /// Prefers resident matrices, and then many warps. Only the backward kernel has barriers, at which two
    /// blocks fill each other's waits.
    pub fn new(limits: Limits, shape: Shape) -> Self {
        let all = shape.matrix_bytes().len();
        let pair = Self::largest(limits, shape, all, 2).filter(|_| shape.kernel == Kernel::Backward);
        let single = |resident| Self::largest(limits, shape, resident, 1);
        pair.filter(|plan| plan.warps == MOST_WARPS / 2)
            .or_else(|| (1..=all).rev().filter_map(single).find(|plan| plan.warps >= ENOUGH_WARPS))
            .or_else(|| single(0))
            .expect("one warp of the widest network fits any supported GPU")
    }

    /// With as many warps as there is room for, if there is room for one.
    fn largest(limits: Limits, shape: Shape, resident: usize, blocks: usize) -> Option<Self> {
        let fits = |&warps: &usize| limits.blocks_that_fit(shape.shared_bytes(resident, warps)) >= blocks;
        let warps = (1..=shape.most_warps() / blocks).rfind(fits)?;
        Some(Self { resident, warps, multiprocessor_blocks: blocks })
    }

    /// [`Self::new`]'s plan, and then others. Apart from the weights' gradients, they all give the same bits.
    pub fn candidates(limits: Limits, shape: Shape) -> Vec<Self> {
        let mut plans = vec![Self::new(limits, shape)];
        for resident in
            [shape.matrix_bytes().len(), 2, 0].into_iter().take(if shape.is_narrow() { 1 } else { 3 })
        {
            let Some(plan) = Self::largest(limits, shape, resident, 1) else { continue };
            // Fewer warps leave more room for the first-level cache.
            for plan in [plan, Self { warps: (3 * plan.warps).div_ceil(4), ..plan }] {
                plans.extend(Some(plan).filter(|plan| !plans.contains(plan)));
            }
        }
        plans
    }

    /// The launch for `samples`, and the number of resident matrices.
    pub fn grid(self, limits: Limits, shape: Shape, samples: usize) -> (Grid, usize) {
        let (items, most_blocks) =
            (shape.items(samples), limits.multiprocessors * self.multiprocessor_blocks);
        // A small batch is spread over the device, where copying the matrices would not pay.
        let resident = if shape.is_narrow() || items >= most_blocks * self.warps { self.resident } else { 0 };
        let (blocks, warps) = match shape.kernel {
            Kernel::Backward => (items.div_ceil(self.warps).min(samples).min(most_blocks), self.warps),
            _ => (items.min(most_blocks), items.div_ceil(most_blocks).min(self.warps)),
        };
        (Grid { blocks, threads: warps * WARP, shared_bytes: shape.shared_bytes(resident, warps) }, resident)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{MAX_WIDTH, WIDTH_STEP};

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

    fn shapes(width: usize) -> impl Iterator<Item = Shape> {
        let kernels = [Kernel::Forward, Kernel::Backward, Kernel::Tangents];
        kernels.into_iter().flat_map(move |kernel| {
            (0..8).map(move |choice| {
                let [full, messages, attention] = [1, 2, 4].map(|bit| choice & bit != 0);
                Shape { kernel, full, space: Space { atoms: 9, dim: 3 }, width, messages, attention }
            })
        })
    }

    #[test]
    fn every_shape_fits_every_device() {
        for shape in (WIDTH_STEP..=MAX_WIDTH).step_by(WIDTH_STEP).flat_map(shapes) {
            let plans = |limits| Plan::candidates(limits, shape).into_iter().map(move |plan| (limits, plan));
            for (limits, plan) in [99, 163, 227].map(device).into_iter().flat_map(plans) {
                for samples in [1, 37, 100_000] {
                    let (grid, resident) = plan.grid(limits, shape, samples);
                    assert!(!shape.is_narrow() || resident == shape.matrix_bytes().len(), "{plan:?}");
                    assert!(
                        limits.blocks_that_fit(grid.shared_bytes) >= plan.multiprocessor_blocks,
                        "{plan:?}"
                    );
                    assert!(
                        grid.blocks > 0 && (1..=shape.most_warps()).contains(&(grid.threads / WARP)),
                        "{plan:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn an_h100_keeps_the_hidden_matrix_resident_for_training_up_to_width_128() {
        let training = |shape: &Shape| !shape.full && shape.kernel != Kernel::Tangents;
        for shape in [32, 48, 64, 128].into_iter().flat_map(shapes).filter(training) {
            assert!(Plan::new(device(227), shape).resident >= 2, "{shape:?}");
        }
    }
}
