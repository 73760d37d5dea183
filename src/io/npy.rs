//! NumPy's `.npy` arrays.

use super::files::Draft;
use super::frames::{MAX_FILE_ATOMS, Parsed};
use crate::{Error, Result, Space};
use npyz::{AutoSerialize, DType, Endianness, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

const MAX_HEADER_BYTES: usize = 4096;
const NUMBERS_PER_READ: usize = 1 << 16;

/// Streams an array of known shape, usually of f32 or f64, to a new file.
///
/// The file appears under its name on [`Self::finish`]. Dropping the writer earlier leaves nothing behind.
pub struct NpyWriter<T: AutoSerialize> {
    writer: npyz::NpyWriter<T, BufWriter<File>>,
    draft: Draft,
    remaining: u64,
}

impl<T: AutoSerialize> NpyWriter<T> {
    /// Fails if `path` exists.
    pub fn create(path: &Path, shape: &[usize]) -> Result<Self> {
        Self::begin(Draft::for_new(path)?, shape)
    }

    /// Takes the place of any file at `path`.
    pub fn replace(path: &Path, shape: &[usize]) -> Result<Self> {
        Self::begin(Draft::over(path)?, shape)
    }

    fn begin(draft: Draft, shape: &[usize]) -> Result<Self> {
        let path = &draft.path;
        let shape: Vec<u64> = shape.iter().map(|&length| length as u64).collect();
        let remaining =
            product(&shape).ok_or_else(|| Error::file(path, format!("shape {shape:?} is too large")))?;
        let options = WriteOptions::new().default_dtype().shape(&shape).writer(draft.writer()?);
        Ok(Self { writer: options.begin_nd().map_err(Error::io(path))?, draft, remaining })
    }

    /// Appends the next values, in row-major order.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        let (path, room, count) = (&self.draft.path, self.remaining, values.len() as u64);
        self.remaining = room.checked_sub(count).ok_or_else(|| {
            Error::file(path, format!("its shape has room for {room} more values, but {count} were given"))
        })?;
        values.iter().try_for_each(|value| self.writer.push(value)).map_err(Error::io(path))
    }

    /// Fails unless the shape was filled.
    pub fn finish(self) -> Result<()> {
        self.writer.finish().map_err(Error::io(&self.draft.path))?;
        self.draft.publish()
    }
}

fn product(lengths: &[u64]) -> Option<u64> {
    lengths.iter().try_fold(1, |product: u64, &length| product.checked_mul(length))
}

/// Streams the rows of an array of f32 or f64, in either order.
pub struct NpyReader {
    file: File,
    pub shape: Vec<u64>,
    /// Where the numbers start.
    start: u64,
    width: usize,
    is_big_endian: bool,
    is_transposed: bool,
    /// Rows that have been read, the first of which has the number `first`.
    block: Vec<f64>,
    first: u64,
}

impl NpyReader {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(File::open(path).map_err(Error::io(path))?).map_err(|problem| Error::file(path, problem))
    }

    fn new(file: File) -> Parsed<Self> {
        let unreadable = |error: &dyn std::fmt::Display| {
            format!("expected an array from numpy.save, but its header is unreadable: {error}")
        };
        let mut bytes = Vec::new();
        (&file).take(MAX_HEADER_BYTES as u64).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
        // The parser would allocate what the header claims, and take long over nested brackets.
        let (text, length) = match bytes[..] {
            [0x93, _, _, _, _, _, 1, _, a, b, ..] => (10, u32::from_le_bytes([a, b, 0, 0]) as usize),
            [0x93, _, _, _, _, _, _, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            _ => return Err(unreadable(&"it lacks NumPy's signature")),
        };
        let limit =
            || unreadable(&format!("it is cut short, nested or longer than {MAX_HEADER_BYTES} bytes"));
        let is_flat =
            |header: &&[u8]| header[text..].iter().filter(|byte| b"([{".contains(byte)).count() <= 4;
        let header = bytes.get(..text + length).filter(is_flat).ok_or_else(limit)?;
        let (start, header) =
            (header.len() as u64, NpyHeader::from_reader(header).map_err(|error| unreadable(&error))?);
        let (width, is_big_endian) = match header.dtype() {
            DType::Plain(kind)
                if kind.type_char() == TypeChar::Float && [4, 8].contains(&kind.size_field()) =>
            {
                (kind.size_field(), kind.endianness() == Endianness::Big)
            }
            other => {
                return Err(format!(
                    "expected float32 or float64, found {}; convert it with astype(float)",
                    other.descr()
                ));
            }
        };
        let (shape, found) = (
            header.shape().to_vec(),
            file.metadata().map_err(|error| error.to_string())?.len().saturating_sub(start),
        );
        if product(&shape).and_then(|count| count.checked_mul(width)) != Some(found) {
            return Err(format!(
                "the header promises shape {shape:?} of {width}-byte numbers, but {found} bytes follow it; the file is \
                 cut short or damaged, so write or copy it again"
            ));
        }
        let is_transposed = header.order() != Order::C;
        Ok(Self {
            file,
            shape,
            start,
            width: width as usize,
            is_big_endian,
            is_transposed,
            block: Vec::new(),
            first: 0,
        })
    }

    /// So many numbers of the file, from that at `place` on.
    fn numbers(&self, place: u64, count: usize) -> io::Result<Vec<f64>> {
        let mut bytes = vec![0; count * self.width];
        self.file.read_exact_at(&mut bytes, self.start + place * self.width as u64)?;
        if self.is_big_endian {
            bytes.chunks_exact_mut(self.width).for_each(<[u8]>::reverse);
        }
        Ok(match self.width {
            4 => bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word).into()).collect(),
            _ => bytes.as_chunks().0.iter().map(|&word| f64::from_le_bytes(word)).collect(),
        })
    }

    /// The numbers with this first index, which must be there. Rows in rising order are quick.
    pub fn row(&mut self, row: u64) -> io::Result<&[f64]> {
        let (rows, size) = (self.shape[0], self.shape[1..].iter().product::<u64>() as usize);
        if !(self.first..self.first + (self.block.len() / size) as u64).contains(&row) {
            let count = (rows - row).min(NUMBERS_PER_READ.div_ceil(size) as u64) as usize;
            self.first = row;
            self.block = if self.is_transposed {
                vec![0.0; count * size]
            } else {
                self.numbers(row * size as u64, count * size)?
            };
            for column in (0..size).filter(|_| self.is_transposed) {
                // The file has the same indices, with the first running fastest.
                let reverse =
                    |(rest, place): (u64, u64), length: &u64| (rest / length, place * length + rest % length);
                let place = self.shape[1..].iter().rev().fold((column as u64, 0), reverse).1;
                let values = self.numbers(place * rows + row, count)?;
                self.block[column..]
                    .iter_mut()
                    .step_by(size)
                    .zip(values)
                    .for_each(|(slot, value)| *slot = value);
            }
        }
        Ok(&self.block[(row - self.first) as usize * size..][..size])
    }

    fn each_row(mut self, mut take: impl FnMut(&[f64]) -> Parsed<()>) -> Parsed<()> {
        (0..self.shape[0]).try_for_each(|row| take(self.row(row).map_err(|error| error.to_string())?))
    }
}

/// The space of an array of frames × dimensions, or of frames × particles × dimensions.
pub fn read_space(path: &Path) -> Result<Space> {
    match NpyReader::open(path)?.shape[..] {
        [_] => Ok(Space::point(1)),
        [_, dim] => Ok(Space::point(dim as usize)),
        [_, atoms, dim] => Ok(Space { atoms: atoms as usize, dim: dim as usize }),
        ref shape => Err(Error::file(
            path,
            format!("expected shape [N, dimensions] or [N, particles, dimensions], found {shape:?}"),
        )),
    }
}

/// All of an array whose rows have one of these `shapes`.
fn read_all(path: &Path, shapes: &[&[u64]], expected: &str) -> Result<Vec<f64>> {
    let (array, mut values) = (NpyReader::open(path)?, Vec::new());
    if !array.shape.get(1..).is_some_and(|row| shapes.contains(&row)) {
        return Err(Error::file(path, format!("expected shape {expected}, found {:?}", array.shape)));
    }
    let take = |row: &[f64]| {
        values.extend(row);
        Ok(())
    };
    array.each_row(take).map_err(|problem| Error::file(path, problem)).map(|()| values)
}

/// One number for each frame. They may be infinite.
pub fn read_numbers(path: &Path) -> Result<Vec<f64>> {
    read_all(path, &[&[], &[1]], "[N], with one number for each frame")
}

/// A frame's number and a value, in turns.
pub(super) fn read_pairs(path: &Path) -> Result<Vec<f64>> {
    read_all(path, &[&[2]], "[N, 2], with a frame's number and its energy in each row")
}

/// Frames × atoms × dimensions or frames × coordinates, or a single frame in either form. Without a space, they are
/// of atoms in three dimensions.
pub(super) fn read_frames(
    file: File,
    space: Option<Space>,
    take: impl FnMut(&[f64]) -> Parsed<()>,
) -> Parsed<()> {
    let mut array = NpyReader::new(file)?;
    let found = array.shape.clone();
    let atoms = match found[..] {
        [atoms, 3] | [_, atoms, 3] => atoms,
        [.., coordinates] => coordinates / 3,
        [] => 0,
    };
    let space = space.unwrap_or(Space { atoms: (atoms as usize).clamp(1, MAX_FILE_ATOMS), dim: 3 });
    let [atoms, dim, coordinates] = [space.atoms, space.dim, space.coordinates()].map(|count| count as u64);
    let is_frame = |shape: &[u64]| {
        shape == [atoms, dim] || shape == [coordinates] || (shape.is_empty() && coordinates == 1)
    };
    match found.get(1..).is_some_and(is_frame) {
        true => {}
        false if is_frame(&found) => array.shape.insert(0, 1),
        false if space.is_point() => {
            return Err(format!("expected shape [N, {dim}] for N points, found {found:?}"));
        }
        false => {
            return Err(format!(
                "expected shape [N, {atoms}, {dim}] or [N, {coordinates}] for N frames of {atoms} atoms, found {found:?}"
            ));
        }
    }
    array.each_row(take)
}
