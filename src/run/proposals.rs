//! Reading back a finished run that awaits its energies.

use super::arrays::{Arrays, Layout, Rows};
use crate::{Error, Result};
use std::ops::Range;
use std::path::{Path, PathBuf};

const ROWS_PER_READ: u64 = 4096;

pub struct Proposal {
    pub number: u64,
    pub frame: Vec<f32>,
    /// The log-weight at an energy of zero.
    pub log_factor: f64,
}

impl Proposal {
    pub fn has_weight(&self) -> bool {
        self.log_factor.is_finite() && self.frame.iter().all(|x| x.is_finite())
    }
}

pub struct Proposals {
    arrays: Arrays,
    folder: PathBuf,
    layout: Layout,
}

impl Proposals {
    pub fn open(folder: &Path, layout: Layout) -> Result<Self> {
        Ok(Self { arrays: Arrays::for_reading(folder, layout)?, folder: folder.into(), layout })
    }

    fn read(&self, range: Range<u64>) -> Result<Vec<Proposal>> {
        let cut = || Error::file(&self.folder, "an array was cut short; repeat the `sample` command");
        let rows: Rows = self.arrays.rows(range.clone())?.ok_or_else(cut)?;
        let frames = rows.bytes[0].chunks_exact(size_of::<f32>() * self.layout.space.coordinates());
        let proposal = |((number, frame), log_factor): ((u64, &[u8]), f64)| Proposal {
            number,
            frame: frame.as_chunks().0.iter().map(|&x| f32::from_le_bytes(x)).collect(),
            log_factor,
        };
        Ok(range.zip(frames).zip(rows.log_weights()).map(proposal).collect())
    }

    pub fn get(&self, number: u64) -> Result<Proposal> {
        Ok(self.read(number..number + 1)?.remove(0))
    }

    /// In order.
    pub fn all(&self) -> impl Iterator<Item = Result<Proposal>> {
        let samples = self.layout.samples;
        (0..samples).step_by(ROWS_PER_READ as usize).flat_map(move |first| {
            match self.read(first..samples.min(first + ROWS_PER_READ)) {
                Ok(some) => some.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        })
    }
}
