//! CUDA graphs for batches of launches that recur.
//!
//! The second time that the same kernels come with the same grids, they become a graph. From then on such a
//! batch costs one launch, and one update for each kernel whose arguments differ from the last time.

use super::driver::{Device, KernelName};
use super::launch::{Grid, Launch};
use cudarc::driver::{DriverError, sys};
use std::collections::HashMap;
use std::ptr::null_mut;

/// A graph would gain nothing on fewer launches.
const FEWEST_LAUNCHES: usize = 4;
/// With more kinds of batches than this, all are forgotten.
const MOST_KINDS: usize = 256;

#[derive(Default)]
pub struct Replays(HashMap<Vec<(KernelName, Grid)>, Option<Graph>>);

impl Replays {
    /// Starts `launches` in order.
    ///
    /// # Safety
    ///
    /// Each is as [`Queue::launch`](super::queue::Queue::launch) asks, and the context is current.
    pub unsafe fn start(&mut self, device: &Device, launches: Vec<Launch>) -> Result<(), DriverError> {
        if launches.len() >= FEWEST_LAUNCHES {
            let kind: Vec<_> = launches.iter().map(|launch| (launch.kernel, launch.grid)).collect();
            if let Some(known) = self.0.get_mut(&kind) {
                let graph = match known {
                    Some(graph) => graph.update(device, launches).map(|()| graph)?,
                    None => known.insert(Graph::new(device, launches)?),
                };
                // SAFETY: by this function's contract.
                return unsafe { sys::cuGraphLaunch(graph.executable, device.stream.cu_stream()) }.result();
            }
            if self.0.len() >= MOST_KINDS {
                self.0.clear();
            }
            self.0.insert(kind, None);
        }
        // SAFETY: by this function's contract.
        launches.iter().try_for_each(|launch| unsafe { launch.start(device) }.result())
    }
}

/// A chain of kernels. The driver knows the executable's nodes by the handles of the original's.
struct Graph {
    original: sys::CUgraph,
    executable: sys::CUgraphExec,
    nodes: Vec<sys::CUgraphNode>,
    launches: Vec<Launch>,
}

// SAFETY: the driver lets any one thread at a time use a graph.
unsafe impl Send for Graph {}

impl Graph {
    fn new(device: &Device, launches: Vec<Launch>) -> Result<Self, DriverError> {
        let mut graph = Self { original: null_mut(), executable: null_mut(), nodes: Vec::new(), launches };
        // SAFETY: the driver writes one handle in each call, and reads one dependency at most.
        unsafe {
            sys::cuGraphCreate(&mut graph.original, 0).result()?;
            for launch in &graph.launches {
                let (mut node, before) = (null_mut(), graph.nodes.last());
                let (dependency, count) =
                    before.map_or((std::ptr::null(), 0), |before| (&raw const *before, 1));
                let add = |kernel: &_| {
                    sys::cuGraphAddKernelNode_v2(&mut node, graph.original, dependency, count, kernel)
                };
                launch.describe(device, add).result()?;
                graph.nodes.push(node);
            }
            sys::cuGraphInstantiateWithFlags(&mut graph.executable, graph.original, 0).result()?;
        }
        Ok(graph)
    }

    /// This does not affect runs of the graph that are already on the stream.
    fn update(&mut self, device: &Device, launches: Vec<Launch>) -> Result<(), DriverError> {
        for ((old, new), &node) in self.launches.iter_mut().zip(launches).zip(&self.nodes) {
            if !old.arguments.equals(&*new.arguments) {
                // SAFETY: the node belongs to the graph that was instantiated.
                let set = |kernel: &_| unsafe {
                    sys::cuGraphExecKernelNodeSetParams_v2(self.executable, node, kernel)
                };
                new.describe(device, set).result()?;
                *old = new;
            }
        }
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handles are this value's own. The driver keeps a running graph until it ends.
        unsafe {
            if !self.executable.is_null() {
                sys::cuGraphExecDestroy(self.executable);
            }
            if !self.original.is_null() {
                sys::cuGraphDestroy(self.original);
            }
        }
    }
}
