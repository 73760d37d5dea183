//! A run's `.npy` files, which are filled in place and in any order, and bear their names only when whole.

use super::Shard;
use super::chunk::{Checksum, Chunk};
use crate::sample::Samples;
use crate::{Error, Result, Space, io};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub const ARRAYS: usize = 3;
/// The header has one length for any number of rows, so that a run can grow.
const HEADER: usize = 128;
const BYTES_PER_READ: u64 = 1 << 18;

/// Which samples a run folder holds, and which arrays.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub space: Space,
    /// Of the whole run.
    pub samples: u64,
    pub shard: Shard,
    pub positions: bool,
    pub log_weights: bool,
    pub energies: bool,
}

impl Layout {
    /// Whether its log-weights lack the energies, which come from outside.
    pub fn awaits_energies(self) -> bool {
        self.log_weights && !self.energies
    }

    fn names(self) -> [&'static str; ARRAYS] {
        [
            "positions.npy",
            if self.awaits_energies() { "log_factors.npy" } else { "log_weights.npy" },
            "energies.npy",
        ]
    }

    /// The bytes of one sample in each array. An array that is left out has none.
    pub(super) fn widths(self) -> [u64; ARRAYS] {
        let position = size_of::<f32>() * self.space.coordinates();
        [(self.positions, position), (self.log_weights, size_of::<f64>()), (self.energies, size_of::<f64>())]
            .map(|(is_kept, width)| if is_kept { width as u64 } else { 0 })
    }

    pub fn rows(self) -> u64 {
        self.shard.ranges(self.samples).iter().map(|range| range.end - range.start).sum()
    }

    /// The rows of consecutive samples, if they belong here.
    pub(super) fn rows_of(self, samples: Range<u64>) -> Option<Range<u64>> {
        let (shard, row) = self.shard.locate(samples.start);
        (shard == self.shard && samples.end <= self.samples).then(|| row..row + (samples.end - samples.start))
    }

    fn header(self, array: usize) -> Vec<u8> {
        let rows = self.rows() as usize;
        let (kind, shape) = if array == 0 { ("f4", self.space.shape(rows)) } else { ("f8", vec![rows]) };
        let shape = shape.iter().fold(String::new(), |text, length| format!("{text}{length}, "));
        let text = format!("{{'descr': '<{kind}', 'fortran_order': False, 'shape': ({shape}), }}");
        let (magic, length) = (b"\x93NUMPY\x01\x00", HEADER - 10);
        [magic, &(length as u16).to_le_bytes()[..], format!("{text:<0$}\n", length - 1).as_bytes()].concat()
    }
}

/// Consecutive rows of every array.
pub struct Rows {
    pub range: Range<u64>,
    pub bytes: [Vec<u8>; ARRAYS],
}

impl Rows {
    pub fn of(layout: Layout, range: Range<u64>, samples: &Samples) -> Self {
        let energies = samples.energies();
        let all: [&[u8]; ARRAYS] = [
            bytemuck::cast_slice(&samples.positions),
            bytemuck::cast_slice(&samples.log_weights),
            bytemuck::cast_slice(&energies),
        ];
        let widths = layout.widths();
        Self {
            range,
            bytes: std::array::from_fn(|at| if widths[at] > 0 { all[at].to_vec() } else { Vec::new() }),
        }
    }

    pub fn log_weights(&self) -> impl Iterator<Item = f64> {
        self.bytes[1].as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes))
    }

    /// Adds some of the rows, counted from the first one here, to `checksums`.
    pub fn add_to(&self, checksums: &mut [Checksum; ARRAYS], some: Range<usize>) {
        for (checksum, bytes) in checksums.iter_mut().zip(&self.bytes) {
            let width = bytes.len() / (self.range.end - self.range.start) as usize;
            checksum.append(&bytes[some.start * width..some.end * width]);
        }
    }
}

/// The number, the name and the name while unfinished of each array that is kept.
fn paths(folder: &Path, layout: Layout) -> impl Iterator<Item = (usize, PathBuf, PathBuf)> {
    let kept = (0..ARRAYS).filter(move |&array| layout.widths()[array] > 0);
    kept.map(move |array| {
        let whole = folder.join(layout.names()[array]);
        (array, whole.clone(), whole.with_added_extension("partial"))
    })
}

pub struct Arrays {
    folder: PathBuf,
    layout: Layout,
    /// Each with its number.
    files: Vec<(usize, PathBuf, File)>,
    /// The end of the last row that was written.
    written: u64,
}

impl Arrays {
    /// Those that are there, finished or not.
    pub fn for_reading(folder: &Path, layout: Layout) -> Result<Self> {
        let mut files = Vec::new();
        for (array, whole, partial) in paths(folder, layout) {
            let path = if partial.exists() { partial } else { whole };
            match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                other => files.push((array, path.clone(), other.map_err(Error::io(&path))?)),
            }
        }
        Ok(Self { folder: folder.into(), layout, files, written: 0 })
    }

    /// Takes the names from arrays that were finished.
    pub fn reopen(folder: &Path, layout: Layout) -> Result<()> {
        for (_, whole, partial) in
            paths(folder, layout).filter(|(_, whole, partial)| whole.exists() && !partial.exists())
        {
            fs::rename(&whole, partial).map_err(Error::io(&whole))?;
        }
        Self::for_writing(folder, layout, false)?;
        io::sync_folder(folder);
        Ok(())
    }

    pub fn for_writing(folder: &Path, layout: Layout, is_shared: bool) -> Result<Self> {
        // Without this flag, an NFS client may write back a whole page, and another node's rows with it.
        let flags = if is_shared { rustix::fs::OFlags::DSYNC.bits() as i32 } else { 0 };
        let open = |(array, _, path): (usize, PathBuf, PathBuf)| {
            let file =
                File::options().write(true).create(true).truncate(false).custom_flags(flags).open(&path);
            Ok((array, path.clone(), file.map_err(Error::io(&path))?))
        };
        Ok(Self {
            folder: folder.into(),
            layout,
            files: paths(folder, layout).map(open).collect::<Result<_>>()?,
            written: 0,
        })
    }

    /// There are none if an array is too short.
    pub fn rows(&self, range: Range<u64>) -> Result<Option<Rows>> {
        let mut bytes: [Vec<u8>; ARRAYS] = Default::default();
        for (array, path, file) in &self.files {
            bytes[*array] = vec![0; ((range.end - range.start) * self.layout.widths()[*array]) as usize];
            match file.read_exact_at(&mut bytes[*array], self.offset(*array, range.start)) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
                other => other.map_err(Error::io(path))?,
            }
        }
        Ok(Some(Rows { range, bytes }))
    }

    /// Passes the rows of a chunk to `take`, a few at a time, and tells whether they were what it vouches for.
    pub fn read(
        &self,
        rows: Range<u64>,
        chunk: &Chunk,
        mut take: impl FnMut(Rows) -> Result<()>,
    ) -> Result<bool> {
        let (widths, mut checksums) = (self.layout.widths(), [Checksum::default(); ARRAYS]);
        let step = BYTES_PER_READ.div_ceil(widths.iter().sum());
        for first in rows.clone().step_by(step as usize) {
            let count = step.min(rows.end - first);
            let Some(part) = self.rows(first..first + count)? else { return Ok(false) };
            part.add_to(&mut checksums, 0..count as usize);
            take(part)?;
        }
        Ok(checksums == chunk.checksums)
    }

    /// Writes parts that follow one another, with one call for each array.
    pub fn write(&mut self, parts: &[Rows]) -> Result<()> {
        self.verify(self.written)?;
        self.written = self.written.max(parts[parts.len() - 1].range.end);
        self.files.iter().try_for_each(|(array, path, file)| {
            let bytes = parts.iter().map(|part| &part.bytes[*array][..]).collect::<Vec<_>>().concat();
            file.write_all_at(&bytes, self.offset(*array, parts[0].range.start)).map_err(Error::io(path))
        })
    }

    /// Refuses files that something else has removed, replaced, or cut to fewer `rows`.
    fn verify(&self, rows: u64) -> Result<()> {
        for (array, path, _) in paths(&self.folder, self.layout) {
            let is_intact =
                |(_, path, file): &(usize, PathBuf, File)| match (path.metadata(), file.metadata()) {
                    (Ok(named), Ok(open)) => {
                        named.ino() == open.ino() && (rows == 0 || open.len() >= self.offset(array, rows))
                    }
                    _ => false,
                };
            if !self.files.iter().find(|(number, ..)| *number == array).is_some_and(is_intact) {
                return Err(Error::file(
                    &path,
                    "this array was removed or cut short during the run; repeat the command",
                ));
            }
        }
        Ok(())
    }

    fn offset(&self, array: usize, row: u64) -> u64 {
        HEADER as u64 + row * self.layout.widths()[array]
    }

    pub fn sync(&self) -> Result<()> {
        self.verify(self.written)?;
        self.files.iter().try_for_each(|(_, path, file)| file.sync_data().map_err(Error::io(path)))
    }

    /// Gives full arrays their headers and their names. It leaves alone those that have them.
    pub fn finish(folder: &Path, layout: Layout) -> Result<()> {
        let arrays = Self::for_reading(folder, layout)?;
        arrays.verify(layout.rows())?;
        for &(array, ref path, ref file) in &arrays.files {
            let (header, length) = (layout.header(array), arrays.offset(array, layout.rows()));
            let (whole, mut found) = (folder.join(layout.names()[array]), [0; HEADER]);
            let mut finish = || {
                file.read_exact_at(&mut found, 0)?;
                if found != header[..] || file.metadata()?.len() != length {
                    let file = File::options().write(true).open(path)?;
                    file.write_all_at(&header, 0)?;
                    file.set_len(length)?;
                    file.sync_all()?;
                }
                if *path == whole { Ok(()) } else { fs::rename(path, &whole) }
            };
            finish().map_err(Error::io(path))?;
        }
        io::sync_folder(folder);
        Ok(())
    }
}
