//! `chunks.bin`: a run's chunks, in sealed pages. Ranks write different pages, so they need no turns.

use super::Chunk;
use crate::io::{Folder, sealed};
use crate::stats::Node;
use crate::{Error, Result};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const NAME: &str = "chunks.bin";
const PAGE: usize = 4096;
/// A chunk takes at most 290 bytes.
pub const CHUNKS_PER_PAGE: usize = 14;

pub struct Pages {
    path: PathBuf,
    file: File,
}

impl Pages {
    pub fn for_reading(folder: &Path) -> Result<Self> {
        let path = folder.join(NAME);
        Ok(Self { file: File::open(&path).map_err(Error::io(&path))?, path })
    }

    /// Every rank holds a shared lock, by which the `first` of a later start sees one that outlived its job.
    pub fn for_writing(folder: &Path, first: bool) -> Result<Self> {
        let path = folder.join(NAME);
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = file.map_err(Error::io(&path))?;
        if first {
            Folder::await_lock(folder, || file.try_lock())?;
        }
        Folder::await_lock(folder, || file.try_lock_shared()).map(|()| Self { path, file })
    }

    pub fn count(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(Error::io(&self.path))?.len().div_ceil(PAGE as u64))
    }

    /// A page that was never written, or is damaged, has no chunks.
    pub fn read(&self, page: u64) -> Result<Vec<(Node, Chunk)>> {
        let mut bytes = Vec::with_capacity(PAGE);
        let mut read = || {
            (&self.file).seek(SeekFrom::Start(page * PAGE as u64))?;
            (&self.file).take(PAGE as u64).read_to_end(&mut bytes)?;
            // A page that was cut short reads the same once the file has grown past it.
            bytes.resize(PAGE, 0);
            sealed::unseal(&bytes[..])
        };
        Ok(read().map_err(Error::io(&self.path))?.unwrap_or_default())
    }

    pub fn write(&self, page: u64, chunks: &[(Node, Chunk)]) -> Result<()> {
        let mut bytes = sealed::seal(&chunks);
        assert!(bytes.len() <= PAGE, "the chunks fit in a page");
        bytes.resize(PAGE, 0);
        self.file.write_all_at(&bytes, page * PAGE as u64).map_err(Error::io(&self.path))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(Error::io(&self.path))
    }

    pub fn overlap(&self) -> impl Fn(crate::stats::Overlap) -> Error {
        |sample| {
            Error::file(&self.path, format!("sample {} is recorded twice; choose another --out", sample.0))
        }
    }
}
