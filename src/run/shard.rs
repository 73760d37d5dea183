//! Which samples of a run fall to one task of a job array.
//!
//! The shards take blocks of samples in turn. The blocks grow with the samples so far, so a shard has few of
//! them, all shards have nearly the same work, and none of that depends on where the run ends.

use crate::error::require;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::ops::Range;

const MAX_SHARDS: u64 = 10_000;
/// A block holds at most this fraction of the samples that its shard has before it.
const BLOCKS_PER_DOUBLING: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    index: u64,
    count: u64,
}

/// The size of the block that holds this row of a shard.
fn block(row: u64) -> u64 {
    1 << (row / BLOCKS_PER_DOUBLING).max(1).ilog2()
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    pub fn new(index: u64, count: u64) -> Result<Self> {
        require!((1..=MAX_SHARDS).contains(&count), "a run takes 1 to {MAX_SHARDS} shards, not {count}");
        require!(
            index < count,
            "{count} shards are numbered from 0 to {}, so there is no {index}",
            count - 1
        );
        Ok(Self { index, count })
    }

    pub fn index(self) -> u64 {
        self.index
    }

    pub fn count(self) -> u64 {
        self.count
    }

    /// Its samples among the first `samples`, in order.
    pub fn ranges(self, samples: u64) -> Vec<Range<u64>> {
        if self.count == 1 {
            return Vec::from_iter(Some(0..samples));
        }
        let rows = std::iter::successors(Some(0), |row| Some(row + block(*row)));
        let blocks = rows.map(|row| (row * self.count + self.index * block(row), block(row)));
        let blocks = blocks.take_while(|(first, _)| *first < samples);
        blocks.map(|(first, size)| first..samples.min(first + size)).collect()
    }

    /// The shard that has a sample, and the sample's row there.
    pub(super) fn locate(self, sample: u64) -> (Self, u64) {
        let size = block(sample / self.count);
        let first_row = sample / self.count / size * size;
        let offset = sample - first_row * self.count;
        (Self { index: offset / size, ..self }, first_row + offset % size)
    }
}

impl std::str::FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.split_once('/').map(|(index, count)| (index.parse(), count.parse()));
        match numbers {
            Some((Ok(index), Ok(count))) => Self::new(index, count),
            _ => Err(Error::Invalid("expected I/COUNT, such as 0/8".into())),
        }
    }
}

impl TryFrom<String> for Shard {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl std::fmt::Display for Shard {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
