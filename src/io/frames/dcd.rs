//! CHARMM's and NAMD's binary trajectories: Fortran records of f32 in ångström, in either byte order.

use super::{Frame, Parsed, Take, cut_short};
use crate::io::units::ANGSTROMS;
use nalgebra::Matrix3;
use std::io::{self, BufRead, Read, Write};

const HEADER: usize = 84;
const MAX_TITLE: usize = 1 << 16;
/// Places among the header's 20 integers.
const FIXED_ATOMS: usize = 8;
const HAS_BOX: usize = 10;
const HAS_FOURTH_AXIS: usize = 11;
const VERSION: usize = 19;
/// Later versions of CHARMM store the box as a symmetric matrix. Other programs claim an earlier one.
const LAST_WITH_ANGLES: u32 = 25;

struct Records<'a> {
    reader: &'a mut dyn Read,
    is_big_endian: bool,
    /// The bytes of the length before and after each.
    marker: usize,
    bytes: Vec<u8>,
}

impl Records<'_> {
    /// Reads the next one, which must have one of these `sizes`.
    fn next(&mut self, sizes: std::ops::RangeInclusive<usize>) -> io::Result<()> {
        let length = self.length()?;
        if !sizes.contains(&length) {
            let most = sizes.end();
            return Err(io::Error::other(format!(
                "a record of {length} bytes stands where DCD has up to {most}; the file is damaged"
            )));
        }
        self.bytes.resize(length, 0);
        self.reader.read_exact(&mut self.bytes)?;
        if self.length()? == length {
            Ok(())
        } else {
            Err(io::Error::other("a record does not end as it began; the file is damaged"))
        }
    }

    fn length(&mut self) -> io::Result<usize> {
        let bytes = &mut [0; 8][..self.marker];
        self.reader.read_exact(bytes)?;
        if !self.is_big_endian {
            bytes.reverse();
        }
        Ok(bytes.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    /// Of the last record, with the least significant byte first.
    fn words<const N: usize>(&self) -> impl Iterator<Item = [u8; N]> {
        self.bytes.as_chunks().0.iter().map(|word: &[u8; N]| {
            if self.is_big_endian { std::array::from_fn(|at| word[N - 1 - at]) } else { *word }
        })
    }

    fn integers(&mut self, count: usize) -> io::Result<Vec<u32>> {
        self.next(4 * count..=4 * count).map(|()| self.words().map(u32::from_le_bytes).collect())
    }
}

fn read_box(records: &mut Records, version: u32, frame: &mut Frame) -> io::Result<()> {
    records.next(48..=48)?;
    let numbers: Vec<f64> = records.words().map(f64::from_le_bytes).collect();
    let [a, gamma, b, beta, alpha, c] = numbers[..] else { unreachable!("48 bytes are six numbers") };
    let (edges, angles) = ([a, b, c].map(|x| x / ANGSTROMS), [alpha, beta, gamma]);
    if version > LAST_WITH_ANGLES {
        frame.set_cell(Matrix3::new(a, gamma, beta, gamma, b, alpha, beta, alpha, c) / ANGSTROMS);
    } else {
        let are_cosines = angles.iter().all(|angle| angle.abs() <= 1.0);
        frame.set_box(edges, if are_cosines { angles } else { angles.map(|angle| angle.to_radians().cos()) });
    }
    Ok(())
}

pub(super) fn read(reader: &mut impl BufRead, frame: &mut Frame, take: Take) -> Parsed<()> {
    let start = reader.fill_buf().map_err(cut_short(0))?;
    let marker = [4, 8].into_iter().find(|&marker| start.get(marker..marker + 4) == Some(b"CORD"));
    let marker = marker.ok_or("expected a DCD file of coordinates, which opens with CORD")?;
    let is_big_endian = start[0] == 0;
    let mut records = Records { reader, is_big_endian, marker, bytes: Vec::new() };
    let header = &records.integers(HEADER / 4).map_err(cut_short(0))?[1..];
    records.next(0..=MAX_TITLE).map_err(cut_short(0))?;
    let (atoms, version) = (records.integers(1).map_err(cut_short(0))?[0] as usize, header[VERSION]);
    frame.check_count(atoms)?;
    let (all, mut positions) = (Vec::from_iter(1..=atoms as u32), vec![0.0; 3 * atoms]);
    // After the first frame, only these are stored.
    let moving =
        match atoms.checked_sub(header[FIXED_ATOMS] as usize).ok_or("it has more fixed atoms than atoms")? {
            count if count == atoms => all.clone(),
            count => records.integers(count).map_err(cut_short(0))?,
        };
    if moving.iter().any(|&atom| !(1..=atoms).contains(&(atom as usize))) {
        return Err("its list of moving atoms is damaged".into());
    }
    let mut bytes = records.bytes;
    while !reader.fill_buf().map_err(cut_short(frame.number))?.is_empty() {
        let (stored, mut records) = (
            if frame.number == 0 { &all } else { &moving },
            Records { reader, is_big_endian, marker, bytes },
        );
        let has = |part: usize| version != 0 && header[part] != 0;
        if has(HAS_BOX) {
            read_box(&mut records, version, frame).map_err(cut_short(frame.number))?;
        }
        for axis in 0..3 + usize::from(has(HAS_FOURTH_AXIS)) {
            records.next(4 * stored.len()..=4 * stored.len()).map_err(cut_short(frame.number))?;
            for (&atom, word) in stored.iter().zip(records.words()).filter(|_| axis < 3) {
                positions[3 * (atom as usize - 1) + axis] = f64::from(f32::from_le_bytes(word)) / ANGSTROMS;
            }
        }
        bytes = records.bytes;
        frame.positions.extend(&positions);
        frame.finish(take)?;
    }
    Ok(())
}

pub struct DcdWriter<'a>(&'a mut dyn Write);

impl<'a> DcdWriter<'a> {
    /// For so many frames, without a box.
    pub fn new(file: &'a mut dyn Write, frames: u32, atoms: u32) -> io::Result<Self> {
        let mut header = [0; 20];
        // From step 0, with a frame at each step of one unit of time.
        (header[0], header[2], header[3], header[9], header[VERSION]) =
            (frames, 1, frames, 1f32.to_bits(), 24);
        let mut writer = Self(file);
        writer.record(&[&b"CORD"[..], header.map(u32::to_le_bytes).as_flattened()].concat())?;
        writer.record(
            &[&1u32.to_le_bytes(), format!("{:<80}", "Independent samples from boltzjump").as_bytes()]
                .concat(),
        )?;
        writer.record(&atoms.to_le_bytes()).map(|()| writer)
    }

    fn record(&mut self, bytes: &[u8]) -> io::Result<()> {
        let length = (bytes.len() as u32).to_le_bytes();
        [&length, bytes, &length].into_iter().try_for_each(|part| self.0.write_all(part))
    }

    pub fn write(&mut self, positions: &[f64]) -> io::Result<()> {
        (0..3).try_for_each(|axis| {
            let values =
                positions[axis..].iter().step_by(3).flat_map(|x| ((x * ANGSTROMS) as f32).to_le_bytes());
            self.record(&Vec::from_iter(values))
        })
    }
}
