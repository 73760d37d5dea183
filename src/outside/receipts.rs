//! The file of all energies that a job has been given. It only grows. Its records have one size and a checksum each,
//! so that a damaged one costs no other.

use crate::{Error, Result, io};
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const NAME: &str = "receipts.bin";
/// A record outlives its process at once, and its machine with the next one that comes after this long.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// Ties an energy to its frame, which other hardware may draw differently.
pub fn checksum(frame: &[f32]) -> u32 {
    crc32fast::hash(bytemuck::cast_slice(frame))
}

pub struct Receipt {
    pub number: u64,
    pub checksum: u32,
    /// In kJ/mol, without the wall.
    pub energy: f64,
    /// Whatever else the job keeps.
    pub details: Vec<f32>,
}

impl Receipt {
    fn to_bytes(&self) -> Vec<u8> {
        let (number, energy) = (self.number.to_le_bytes(), self.energy.to_le_bytes());
        let body = [&number[..], &energy, &self.checksum.to_le_bytes(), bytemuck::cast_slice(&self.details)]
            .concat();
        [&crc32fast::hash(&body).to_le_bytes()[..], &body].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (seal, body) = bytes.split_first_chunk()?;
        let (&number, rest) = body.split_first_chunk()?;
        let (&energy, rest) = rest.split_first_chunk()?;
        let (&checksum, details) = rest.split_first_chunk()?;
        (crc32fast::hash(body).to_le_bytes() == *seal).then(|| Self {
            number: u64::from_le_bytes(number),
            checksum: u32::from_le_bytes(checksum),
            energy: f64::from_le_bytes(energy),
            details: details.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
        })
    }
}

pub struct Receipts {
    path: PathBuf,
    file: File,
    /// Of the last whole record.
    end: u64,
    synced: Instant,
}

impl Receipts {
    /// Passes those that `folder` holds to `take`, the oldest first. Each has so many `details`.
    pub fn open(folder: &Path, details: usize, mut take: impl FnMut(Receipt)) -> Result<Self> {
        let (path, mut record) = (folder.join(NAME), vec![0; 24 + 4 * details]);
        let mut open = || {
            let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            let (count, mut reader) = (file.metadata()?.len() / record.len() as u64, BufReader::new(&file));
            for _ in 0..count {
                reader.read_exact(&mut record)?;
                Receipt::from_bytes(&record).into_iter().for_each(&mut take);
            }
            Ok((file, count * record.len() as u64))
        };
        let (file, end) = open().map_err(Error::io(&path))?;
        io::sync_folder(folder);
        Ok(Self { path, file, end, synced: Instant::now() })
    }

    pub fn is_named(name: &str) -> bool {
        name == NAME
    }

    pub fn add(&mut self, receipts: &[Receipt]) -> Result<()> {
        let bytes: Vec<u8> = receipts.iter().flat_map(Receipt::to_bytes).collect();
        self.file.write_all_at(&bytes, self.end).map_err(Error::io(&self.path))?;
        self.end += bytes.len() as u64;
        if self.synced.elapsed() > SYNC_INTERVAL { self.sync() } else { Ok(()) }
    }

    pub fn sync(&mut self) -> Result<()> {
        self.synced = Instant::now();
        self.file.sync_data().map_err(Error::io(&self.path))
    }
}
