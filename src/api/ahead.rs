//! Drawing ahead for a caller that takes consecutive samples a few at a time, since a network's call has a fixed
//! cost of about two samples on a CPU and of thousands on a GPU.

use crate::Result;
use crate::sample::Proposed;
use std::ops::Range;

#[derive(Default)]
pub struct Ahead {
    seed: u64,
    /// The samples of `drawn` that have not been taken, which are its last.
    left: Range<u64>,
    drawn: Proposed,
}

impl Ahead {
    /// While calls follow one another, each draw is twice the last, up to `most` samples.
    pub fn take(
        &mut self,
        (seed, indices): (u64, Range<u64>),
        most: u64,
        draw: impl FnOnce(Range<u64>) -> Result<Proposed>,
    ) -> Result<Proposed> {
        let (count, follows) =
            (indices.end - indices.start, (seed, indices.start) == (self.seed, self.left.start));
        if !follows || indices.end > self.left.end {
            let wanted =
                if follows { most.min(2 * self.drawn.log_factors.len() as u64).max(count) } else { count };
            let left = indices.start..indices.start.saturating_add(wanted);
            *self = Self { seed, drawn: draw(left.clone())?, left };
        }
        let Proposed { frames, log_factors, .. } = &self.drawn;
        let (start, n) = (
            log_factors.len() - (self.left.end - self.left.start) as usize,
            frames.len() / log_factors.len(),
        );
        let end = start + count as usize;
        self.left.start = indices.end;
        Ok(Proposed {
            frames: frames[start * n..end * n].into(),
            log_factors: log_factors[start..end].into(),
            evaluations: 0,
        })
    }
}
