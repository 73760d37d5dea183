//! Filling a run with the samples of its shards.

use super::arrays::{Arrays, Layout, Rows};
use super::pages::Pages;
use super::writer::Writer;
use super::{Shard, Store};
use crate::{Error, Progress, Result};
use std::path::Path;

fn damaged(shard: &Path) -> Error {
    Error::file(shard, "this shard is damaged; run its `sample` command again, which draws what it lacks")
}

impl Store<'_> {
    /// Copies the missing samples from all shards, which are finished and in order.
    pub fn merge(&mut self, shards: &[(Shard, &Path)]) -> Result<()> {
        self.fill("merging", |store, writer, progress| {
            for &shard in shards {
                if !store.copy(shard, writer, progress)? {
                    break;
                }
            }
            writer.commit()
        })?;
        match self.gaps.first().filter(|_| !self.progress.stopping()) {
            Some(gap) => Err(damaged(shards[shards[0].0.locate(gap.start).0.index() as usize].1)),
            None => Ok(()),
        }
    }

    /// Returns false if it was asked to stop.
    fn copy(
        &self,
        (shard, path): (Shard, &Path),
        writer: &mut Writer,
        progress: &dyn Progress,
    ) -> Result<bool> {
        let layout = Layout { shard, ..self.layout };
        let (arrays, pages) = (Arrays::for_reading(path, layout)?, Pages::for_reading(path)?);
        for page in 0..pages.count()? {
            for (node, chunk) in pages.read(page)? {
                let samples = node.range();
                let gap = self.gaps.get(self.gaps.partition_point(|gap| gap.end <= samples.start));
                let is_missing = gap.is_some_and(|gap| gap.start < samples.end);
                let Some(rows) = layout.rows_of(samples.clone()).filter(|_| is_missing) else { continue };
                if gap.is_some_and(|gap| gap.start > samples.start || gap.end < samples.end) {
                    let problem = "this folder has samples that these shards hold in other chunks; choose another --out";
                    return Err(Error::file(&self.folder, problem));
                }
                let shift = samples.start - rows.start;
                let take = |Rows { range, bytes }| {
                    progress.advance(range.end - range.start);
                    writer.write(Rows { range: range.start + shift..range.end + shift, bytes })
                };
                if !arrays.read(rows, &chunk, take)? {
                    return Err(damaged(path));
                }
                writer.vouch(node, chunk)?;
                writer.commit_if_due()?;
                if progress.stopping() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}
