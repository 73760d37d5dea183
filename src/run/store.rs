//! A run folder's life in one start: check what it holds, fill the gaps, and finish the arrays.

use super::arrays::{Arrays, Layout};
use super::chunk::{Holdings, push_weights};
use super::pages::Pages;
use super::writer::Writer;
use crate::stats::{Tail, WeightedStats};
use crate::team::{Team, Watch};
use crate::{Error, Progress, Result, io};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The file that is written last, and removed first.
pub const SUMMARY: &str = "summary.json";

/// A check this short is finished in spite of a request to stop, so that the start gets some work done.
const UNSTOPPABLE: Duration = Duration::from_secs(2);

fn either(any: &mut bool, other: bool) -> Result<()> {
    *any |= other;
    Ok(())
}

/// Of all the samples in a folder.
#[derive(Serialize, Deserialize)]
pub struct Totals {
    pub stats: WeightedStats,
    pub evaluations: u64,
    pub seconds: f64,
}

/// All ranks make the same calls on it.
pub struct Store<'a> {
    pub(super) team: &'a Team,
    pub(super) progress: &'a dyn Progress,
    pub(super) folder: PathBuf,
    pub(super) layout: Layout,
    pages: Arc<Pages>,
    /// The leader's are those of all ranks.
    holdings: Holdings,
    /// The samples that the folder lacks, in order.
    pub(super) gaps: Vec<Range<u64>>,
}

impl<'a> Store<'a> {
    /// The leader must have claimed the folder.
    pub fn open(team: &'a Team, progress: &'a dyn Progress, folder: &Path, layout: Layout) -> Result<Self> {
        let mut pages = None;
        let count = team.lead(|| pages.insert(Pages::for_writing(folder, true)?).count())?;
        let pages = Arc::new(pages.map_or_else(|| Pages::for_writing(folder, false), Ok)?);
        let holdings = || Holdings::new(layout.samples);
        let mut store = Self {
            team,
            progress,
            folder: folder.into(),
            layout,
            pages,
            holdings: holdings(),
            gaps: Vec::new(),
        };
        let mut found = Some(holdings());
        if count > 0 {
            progress.begin("checking the stored samples", layout.rows());
            found = team.alongside(progress, |watch| store.check(team.share(count), watch))?;
        }
        team.gather(
            found.is_none(),
            either,
            |is_stopped| if is_stopped { Err(Error::Stopped) } else { Ok(()) },
        )?;
        store.collect(found.ok_or(Error::Stopped)?).map(|()| store)
    }

    /// The chunks of some pages that match the arrays. It erases the others, which would match again once their
    /// samples are drawn anew. There are none if it was stopped.
    fn check(&self, pages: Range<u64>, progress: &dyn Progress) -> Result<Option<Holdings>> {
        let arrays = Arrays::for_reading(&self.folder, self.layout)?;
        let (mut found, started) = (Holdings::new(self.layout.samples), Instant::now());
        for page in pages {
            if progress.stopping() && started.elapsed() > UNSTOPPABLE {
                return Ok(None);
            }
            let (mut chunks, mut sound) = (self.pages.read(page)?, Vec::new());
            let count = chunks.len();
            for (node, chunk) in chunks.drain(..) {
                let Some(rows) = self.layout.rows_of(node.range()) else { continue };
                let mut tail = Tail::new(self.layout.samples);
                let take = |rows| {
                    push_weights(&mut tail, &rows);
                    progress.advance(rows.range.end - rows.range.start);
                    Ok(())
                };
                if arrays.read(rows, &chunk, take)? {
                    found.tail.merge(&tail);
                    sound.push((node, chunk));
                }
            }
            if sound.len() < count {
                self.pages.write(page, &sound)?;
            }
            for (node, chunk) in sound {
                found.chunks.insert(node, chunk).map_err(self.pages.overlap())?;
            }
        }
        self.pages.sync().map(|()| Some(found))
    }

    /// Adds every rank's holdings to the leader's, and tells all what is still missing.
    fn collect(&mut self, own: Holdings) -> Result<()> {
        let (all, layout, overlap) = (&mut self.holdings, self.layout, self.pages.overlap());
        let finish = |new| {
            all.merge(new).map_err(&overlap)?;
            Ok(layout
                .shard
                .ranges(layout.samples)
                .into_iter()
                .flat_map(|range| all.chunks.gaps(range))
                .collect())
        };
        self.gaps = self.team.gather(own, |sum, later| sum.merge(later).map_err(&overlap), finish)?;
        Ok(())
    }

    /// How many samples the folder lacks.
    pub fn missing(&self) -> u64 {
        self.gaps.iter().map(|gap| gap.end - gap.start).sum()
    }

    /// Lets `work` write to the run on every rank, in rounds for as long as that fills gaps. It commits what it wrote.
    pub(super) fn fill(
        &mut self,
        stage: &str,
        work: impl Fn(&Self, &mut Writer, &Watch) -> Result<()>,
    ) -> Result<()> {
        let Self { team, progress, layout, .. } = *self;
        let free_page = team.lead(|| {
            io::remove(&self.folder.join(SUMMARY))?;
            Arrays::reopen(&self.folder, layout)?;
            self.warn_of_space();
            self.pages.count()
        })?;
        let arrays = Arrays::for_writing(&self.folder, layout, team.size() > 1)?;
        let mut writer =
            Writer::new(team, arrays, (self.pages.clone(), free_page), Holdings::new(layout.samples));
        progress.begin(stage, layout.rows());
        progress.skip(layout.rows() - self.missing());
        loop {
            let missing = self.missing();
            team.alongside(progress, |watch| work(self, &mut writer, watch))?;
            self.collect(std::mem::replace(&mut writer.holdings, Holdings::new(layout.samples)))?;
            if [0, missing].contains(&self.missing()) || team.gather(progress.stopping(), either, Ok)? {
                return Ok(());
            }
        }
    }

    /// Not an error, since space comes and goes on a shared disk.
    fn warn_of_space(&self) {
        let Ok(disk) = rustix::fs::statvfs(&self.folder) else { return };
        let needed = self.missing() as f64 * self.layout.widths().iter().sum::<u64>() as f64;
        let [needed, free] = [needed, disk.f_bavail as f64 * disk.f_frsize as f64].map(|bytes| bytes / 1e9);
        if needed > free {
            self.progress.note(&format!(
                "warning: the run needs {needed:.3} GB more, and its disk has {free:.3} GB free"
            ));
        }
    }

    /// Finishes the arrays, or else ends with [`Error::Stopped`].
    pub fn finish(self) -> Result<Totals> {
        let Holdings { chunks, tail } = self.holdings;
        self.team.lead(|| {
            let all = chunks.total().filter(|_| self.gaps.is_empty()).ok_or(Error::Stopped)?;
            Arrays::finish(&self.folder, self.layout)?;
            let stats = WeightedStats { moments: all.moments, tail };
            Ok(Totals { stats, evaluations: all.evaluations, seconds: all.seconds })
        })
    }
}
