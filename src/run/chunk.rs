//! What is known of some consecutive samples that are on disk.

use super::arrays::{ARRAYS, Rows};
use crate::stats::{Forest, Moments, Overlap, Summand, Tail};
use crc32fast::Hasher;
use serde::{Deserialize, Serialize};

/// The CRC-32 of some bytes, and their number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum(u32, u64);

impl Checksum {
    pub fn append(&mut self, bytes: &[u8]) {
        let mut hasher = Hasher::new_with_initial(self.0);
        hasher.update(bytes);
        *self = Self(hasher.finalize(), self.1 + bytes.len() as u64);
    }

    fn join(&mut self, later: Self) {
        let mut hasher = Hasher::new_with_initial(self.0);
        hasher.combine(&Hasher::new_with_initial_len(later.0, later.1));
        *self = Self(hasher.finalize(), self.1 + later.1);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub moments: Moments,
    pub checksums: [Checksum; ARRAYS],
    pub evaluations: u64,
    /// Its share of the run's time on the clock.
    pub seconds: f64,
}

impl Summand for Chunk {
    fn add(&mut self, later: &Self) {
        self.moments.add(&later.moments);
        self.checksums.iter_mut().zip(later.checksums).for_each(|(sum, later)| sum.join(later));
        self.evaluations += later.evaluations;
        self.seconds += later.seconds;
    }
}

/// Some of a run's chunks, and their largest weights.
#[derive(Serialize, Deserialize)]
pub struct Holdings {
    pub chunks: Forest<Chunk>,
    pub tail: Tail,
}

impl Holdings {
    /// For a run of so many samples.
    pub fn new(samples: u64) -> Self {
        Self { chunks: Forest::default(), tail: Tail::new(samples) }
    }

    pub fn merge(&mut self, other: Self) -> Result<(), Overlap> {
        self.tail.merge(&other.tail);
        self.chunks.merge(other.chunks)
    }
}

pub fn push_weights(tail: &mut Tail, rows: &Rows) {
    rows.log_weights().for_each(|log_weight| tail.push(log_weight));
}
