//! NumPy's `.npy` arrays.

use super::files::Draft;
use crate::{Error, Result, Space};
use npyz::{AutoSerialize, DType, NpyFile, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;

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

/// The space of an array of frames × dimensions, or of frames × particles × dimensions.
pub fn read_space(path: &Path) -> Result<Space> {
    let file = File::open(path).map_err(Error::io(path))?;
    match *header(file).map_err(|problem| Error::file(path, problem))?.shape() {
        [_] => Ok(Space::point(1)),
        [_, dim] => Ok(Space::point(dim as usize)),
        [_, atoms, dim] => Ok(Space { atoms: atoms as usize, dim: dim as usize }),
        ref shape => Err(Error::file(
            path,
            format!("expected shape [N, dimensions] or [N, particles, dimensions], found {shape:?}"),
        )),
    }
}

/// One number for each frame. They may be infinite.
pub fn read_numbers(path: &Path) -> Result<Vec<f64>> {
    read_array(path, |shape| match shape {
        [_] | [_, 1] => Ok(()),
        _ => Err(format!("expected shape [N], with one number for each frame, found {shape:?}")),
    })
}

/// A frame's number and a value, in turns.
pub(super) fn read_pairs(path: &Path) -> Result<Vec<f64>> {
    read_array(path, |shape| match shape {
        [_, 2] => Ok(()),
        _ => Err(format!(
            "expected shape [N, 2], with a frame's number and its energy in each row, found {shape:?}"
        )),
    })
}

pub(super) fn read(path: &Path, space: Space) -> Result<Vec<f64>> {
    let [atoms, dim, coordinates] = [space.atoms, space.dim, space.coordinates()].map(|count| count as u64);
    let is_frame = |shape: &[u64]| {
        shape == [atoms, dim] || shape == [coordinates] || (shape.is_empty() && coordinates == 1)
    };
    let values = read_array(path, |shape| match is_frame(shape) || shape.get(1..).is_some_and(is_frame) {
        true => Ok(()),
        false if space.is_point() => Err(format!("expected shape [N, {dim}] for N points, found {shape:?}")),
        false => Err(format!(
            "expected shape [N, {atoms}, {dim}] or [N, {coordinates}] for N frames of {atoms} atoms, found {shape:?}"
        )),
    })?;
    let Some(index) = values.iter().position(|value| !value.is_finite()) else { return Ok(values) };
    let (frame, atom) = (index / space.coordinates(), index % space.coordinates() / space.dim);
    let found = values[index];
    Err(Error::file(
        path,
        format!("frame {frame}, atom {atom} (both from 0): expected finite coordinates, found {found}"),
    ))
}

/// A value, or what is wrong with a file.
type Parsed<T> = std::result::Result<T, String>;

fn read_array(path: &Path, check_shape: impl Fn(&[u64]) -> Parsed<()>) -> Result<Vec<f64>> {
    let bytes = fs::read(path).map_err(Error::io(path))?;
    parse(&bytes, check_shape).map_err(|problem| Error::file(path, problem))
}

fn header(reader: impl io::Read) -> Parsed<NpyHeader> {
    NpyHeader::from_reader(reader)
        .map_err(|error| format!("expected an array from numpy.save, but its header is unreadable: {error}"))
}

fn parse(mut bytes: &[u8], check_shape: impl Fn(&[u64]) -> Parsed<()>) -> Parsed<Vec<f64>> {
    let header = header(&mut bytes)?;
    let shape = header.shape().to_vec();
    check_shape(&shape)?;
    let width = match header.dtype() {
        DType::Plain(kind) if kind.type_char() == TypeChar::Float && [4, 8].contains(&kind.size_field()) => {
            kind.size_field()
        }
        other => {
            let found = other.descr();
            return Err(format!("expected float32 or float64, found {found}; convert it with astype(float)"));
        }
    };
    if product(&shape).and_then(|count| count.checked_mul(width)) != Some(bytes.len() as u64) {
        return Err(format!(
            "the header promises shape {shape:?} of {width}-byte numbers, but {} bytes follow it; the file is \
             cut short or damaged, so write or copy it again",
            bytes.len()
        ));
    }
    decode(NpyFile::with_header(header, bytes), width).map_err(|error| error.to_string())
}

/// The values of an array of `width`-byte floats, in row-major order.
fn decode(file: NpyFile<&[u8]>, width: u64) -> io::Result<Vec<f64>> {
    let (shape, strides, order) = (file.shape().to_vec(), file.strides().to_vec(), file.order());
    let values: Vec<f64> = if width == 4 {
        file.into_vec::<f32>()?.into_iter().map(f64::from).collect()
    } else {
        file.into_vec()?
    };
    if order == Order::C {
        return Ok(values);
    }
    let stored_at = |mut index: u64| {
        let mut offset = 0;
        for (length, stride) in shape.iter().zip(&strides).rev() {
            offset += index % length * stride;
            index /= length;
        }
        offset as usize
    };
    Ok((0..values.len() as u64).map(|index| values[stored_at(index)]).collect())
}
