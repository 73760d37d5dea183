//! Filling a run with new samples. Workers draw pieces of this rank's share, and a thread of its own writes them,
//! so that no worker waits for the disk.

use super::arrays::{Layout, Rows};
use super::writer::Writer;
use super::{Chunk, Store};
use crate::sample::Samples;
use crate::stats::{Moments, Node};
use crate::team::Watch;
use crate::{Progress, Result};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A worker's pieces grow from one tile until they take this long, or have this many samples.
const PIECE_TIME: Duration = Duration::from_millis(50);
const PIECE_SAMPLES: u64 = 2048;
/// The pieces that may wait for the writer, for each worker.
const BACKLOG: usize = 16;

/// A rank that ends its share after this long has the rest divided anew, so that none waits for a slow one.
const SHORTEST_ROUND: Duration = Duration::from_millis(500);

/// Who draws a run's samples.
pub struct Drawing<'a> {
    /// How many of the pool's threads draw at once.
    pub workers: usize,
    /// The fewest samples that are worth a call.
    pub tile: u64,
    /// Whether workers are threads of a CPU, which share even a few samples.
    pub single_core: bool,
    /// Draws for the worker of a number.
    pub draw: &'a (dyn Fn(usize, Range<u64>) -> Result<Samples> + Sync),
}

struct Piece {
    rows: Rows,
    chunks: Vec<(Node, Chunk)>,
}

impl Piece {
    fn of(layout: Layout, indices: Range<u64>, samples: &Samples) -> Self {
        let rows = layout.rows_of(indices.clone()).expect("the gaps lie within the layout");
        let (rows, mut evaluations) = (Rows::of(layout, rows, samples), samples.evaluations);
        let place = |index: u64| (index - indices.start) as usize;
        let term = |index| Moments::of(samples.log_weights[place(index)], &samples.observed[place(index)]);
        let chunk = |node: Node| {
            let mut checksums = Default::default();
            rows.add_to(&mut checksums, place(node.range().start)..place(node.range().end));
            let evaluations = std::mem::take(&mut evaluations);
            (node, Chunk { moments: node.sum(&term), checksums, evaluations, seconds: 0.0 })
        };
        Self { chunks: Node::cover(indices.clone()).map(chunk).collect(), rows }
    }
}

/// The samples that a rank has yet to start on.
struct Queue(Mutex<VecDeque<Range<u64>>>);

impl Queue {
    /// The samples whose places in `gaps`, laid end to end, are `share`.
    fn new(gaps: &[Range<u64>], share: Range<u64>) -> Self {
        let mut place = 0;
        let within = |gap: &Range<u64>| {
            let length = gap.end - gap.start;
            let [start, end] =
                [share.start, share.end].map(|at| gap.start + at.saturating_sub(place).min(length));
            place += length;
            start..end
        };
        Self(Mutex::new(gaps.iter().map(within).filter(|part| !part.is_empty()).collect()))
    }

    /// At most `size` samples. A power of two ends at one of its multiples, where a piece needs few chunks.
    fn take(&self, size: u64) -> Option<Range<u64>> {
        let mut ranges = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Range { start, end } = ranges.pop_front()?;
        let cut = start + size - if size.is_power_of_two() { start % size } else { 0 };
        if cut < end {
            ranges.push_front(cut..end);
        }
        Some(start..cut.min(end))
    }

    fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

fn write(writer: &mut Writer, pieces: Receiver<Piece>) -> Result<()> {
    writer.clock.get_or_insert_with(Instant::now);
    loop {
        match pieces.recv_timeout(Duration::from_secs(1)) {
            Ok(Piece { rows, chunks }) => {
                writer.write(rows)?;
                chunks.into_iter().try_for_each(|(node, chunk)| writer.vouch(node, chunk))?;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return writer.commit(),
        }
        writer.commit_if_due()?;
    }
}

impl Store<'_> {
    /// Draws the missing samples, or as many as it can before it is asked to stop.
    pub fn draw(&mut self, drawing: Drawing) -> Result<()> {
        self.fill("sampling", |store, writer, watch| store.draw_share(&drawing, writer, watch))
    }

    fn draw_share(&self, drawing: &Drawing, writer: &mut Writer, watch: &Watch) -> Result<()> {
        let (&Drawing { workers, tile, single_core, draw }, share) =
            (drawing, self.team.share(self.missing()));
        let (queue, each) =
            (Queue::new(&self.gaps, share.clone()), (share.end - share.start).div_ceil(workers as u64));
        // Small pieces let the threads end together.
        let most = if single_core { (each / 16).min(PIECE_SAMPLES).max(tile).min(each) } else { tile };
        let (layout, began) = (self.layout, Instant::now());
        let work = |worker: usize, pieces: &SyncSender<Piece>| -> Result<()> {
            let mut size = tile.min(most);
            while let Some(indices) = queue.take(size) {
                let started = Instant::now();
                let samples = draw(worker, indices.clone()).inspect_err(|_| queue.clear())?;
                size = most.min(if started.elapsed() < PIECE_TIME { 2 * size } else { size });
                watch.advance(indices.end - indices.start);
                if pieces.send(Piece::of(layout, indices, &samples)).is_err() || watch.stopping() {
                    queue.clear();
                }
            }
            if began.elapsed() > SHORTEST_ROUND {
                watch.halt();
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let (sender, receiver) = mpsc::sync_channel(BACKLOG * workers);
            let writing = scope.spawn(|| write(writer, receiver));
            // Unlike a spawned task, a broadcast one cannot be stolen by a worker that waits within its own.
            let outcomes = rayon::broadcast(|thread| match thread.index() < workers {
                true => work(thread.index(), &sender),
                false => Ok(()),
            });
            drop(sender);
            writing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            outcomes.into_iter().collect()
        })
    }
}
