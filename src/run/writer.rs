//! One rank's writes to a run: rows, then a sync, and only then the chunks that vouch for them.

use super::arrays::{Arrays, Rows};
use super::chunk::{Chunk, Holdings, push_weights};
use super::pages::{CHUNKS_PER_PAGE, Pages};
use crate::stats::{Forest, Node};
use crate::team::Team;
use crate::{Cadence, Result};
use std::sync::Arc;
use std::time::Instant;

/// Rows wait until they are this many bytes, since parallel file systems are slow at small writes.
const BYTES_PER_FLUSH: usize = 1 << 20;

/// After an error it must not be used again: a sync that follows a failed one proves nothing.
pub struct Writer {
    arrays: Arrays,
    pages: Arc<Pages>,
    ranks: u64,
    next_page: u64,
    waiting: Vec<Rows>,
    waiting_bytes: usize,
    unrecorded: Forest<Chunk>,
    commits: Cadence,
    /// Since when the chunks have not been charged for the time, if they are to be.
    pub clock: Option<Instant>,
    pub holdings: Holdings,
}

impl Writer {
    /// The ranks take the pages from `free_page` on in turn.
    pub fn new(
        team: &Team,
        arrays: Arrays,
        (pages, free_page): (Arc<Pages>, u64),
        holdings: Holdings,
    ) -> Self {
        Self {
            arrays,
            pages,
            ranks: team.size() as u64,
            next_page: free_page + team.rank() as u64,
            waiting: Vec::new(),
            waiting_bytes: 0,
            unrecorded: Forest::default(),
            commits: Cadence::of_saving(0.1),
            clock: None,
            holdings,
        }
    }

    pub fn write(&mut self, rows: Rows) -> Result<()> {
        push_weights(&mut self.holdings.tail, &rows);
        self.waiting_bytes += rows.bytes.iter().map(Vec::len).sum::<usize>();
        self.waiting.push(rows);
        if self.waiting_bytes >= BYTES_PER_FLUSH { self.flush() } else { Ok(()) }
    }

    /// Takes a chunk whose rows [`Self::write`] has had.
    pub fn vouch(&mut self, node: Node, chunk: Chunk) -> Result<()> {
        self.unrecorded.insert(node, chunk).map_err(self.pages.overlap())
    }

    fn flush(&mut self) -> Result<()> {
        self.waiting.sort_by_key(|rows| rows.range.start);
        self.waiting
            .chunk_by(|a, b| a.range.end == b.range.start)
            .try_for_each(|run| self.arrays.write(run))?;
        self.waiting.clear();
        self.waiting_bytes = 0;
        Ok(())
    }

    pub fn commit_if_due(&mut self) -> Result<()> {
        if self.commits.is_due() { self.commit() } else { Ok(()) }
    }

    pub fn commit(&mut self) -> Result<()> {
        let mut chunks: Vec<_> = std::mem::take(&mut self.unrecorded).into_nodes().collect();
        let Some((_, first)) = chunks.first_mut() else { return Ok(()) };
        self.flush()?;
        self.arrays.sync()?;
        if let Some(clock) = &mut self.clock {
            first.seconds +=
                std::mem::replace(clock, Instant::now()).elapsed().as_secs_f64() / self.ranks as f64;
        }
        for page in chunks.chunks(CHUNKS_PER_PAGE) {
            self.pages.write(self.next_page, page)?;
            self.next_page += self.ranks;
        }
        self.pages.sync()?;
        let recorded = &mut self.holdings.chunks;
        chunks
            .into_iter()
            .try_for_each(|(node, chunk)| recorded.insert(node, chunk))
            .map_err(self.pages.overlap())
    }
}
