//! GROMACS's compressed trajectories, big-endian and in nm.
//!
//! Coordinates are rounded to integers, and an atom's three are the digits of one number. An atom is stored either
//! within the frame's bounds or, in a run, as a small step from the one before it.

use super::{Frame, Parsed, Take, cut_short};
use nalgebra::Matrix3;
use std::io::{self, BufRead, Read, Write};

const MAGIC: u32 = 1995;
/// Up to so many atoms are stored as plain numbers.
const UNCOMPRESSED: usize = 9;
/// The integers to a nm that are written here. A bond vibrates by about 300 of them.
const PRECISION: f32 = 1e5;
/// With a wider range, each axis is a number of its own.
const WIDEST_DIGIT: u64 = 0xff_ffff;
/// The bits of the smallest steps.
const FEWEST_BITS: u32 = 9;
/// The range of a step along each axis, by its bits from [`FEWEST_BITS`] on.
const STEP_RANGES: [u64; 64] = [
    8, 10, 12, 16, 20, 25, 32, 40, 50, 64, 80, 101, 128, 161, 203, 256, 322, 406, 512, 645, 812, 1024, 1290,
    1625, 2048, 2580, 3250, 4096, 5060, 6501, 8192, 10321, 13003, 16384, 20642, 26007, 32768, 41285, 52015,
    65536, 82570, 104031, 131072, 165140, 208063, 262144, 330280, 416127, 524287, 660561, 832255, 1048576,
    1321122, 1664510, 2097152, 2642245, 3329021, 4194304, 5284491, 6658042, 8388607, 10568983, 13316085,
    16777216,
];

/// The bits of a number whose digits have these ranges.
fn bits_for(ranges: &[u64]) -> u32 {
    ranges.iter().map(|&range| u128::from(range)).product::<u128>().ilog2() + 1
}

struct Bits<'a> {
    bytes: &'a [u8],
    /// The lowest `count` bits are still unread.
    held: u64,
    count: u32,
}

impl Bits<'_> {
    /// Up to 33, the most significant first.
    fn take(&mut self, count: u32) -> Option<u64> {
        while self.count < count {
            (self.held, self.count) =
                (self.held << 8 | u64::from(*self.bytes.split_off_first()?), self.count + 8);
        }
        self.count -= count;
        Some(self.held >> self.count & ((1 << count) - 1))
    }

    /// The digits of a number of `count` bits, whose bytes come with the least significant first.
    fn digits(&mut self, count: u32, [first, second, third]: [u64; 3]) -> Option<[i64; 3]> {
        let mut number = 0u128;
        for low in (0..count).step_by(8) {
            number |= u128::from(self.take((count - low).min(8))?) << low;
        }
        let rest = u64::try_from(number / u128::from(third)).ok()?;
        let last = (number - u128::from(rest) * u128::from(third)) as u64;
        (rest / second < first).then_some([rest / second, rest % second, last].map(|digit| digit as i64))
    }
}

/// Passes on each atom's integers. There are none if the bits do not fit the rest.
fn unpack(
    bits: &mut Bits,
    (lows, highs, mut step_bits): ([i64; 3], [i64; 3], u32),
    atoms: usize,
    mut take: impl FnMut([i64; 3]),
) -> Option<()> {
    let [x, y, z] = [0, 1, 2].map(|axis| u64::try_from(highs[axis] - lows[axis]).ok().map(|span| span + 1));
    let (ranges, mut left, mut run) = ([x?, y?, z?], atoms, 0);
    let (is_wide, all_bits) = (ranges.iter().any(|&range| range > WIDEST_DIGIT), bits_for(&ranges));
    while left > 0 {
        let offsets = match is_wide {
            true => {
                let [x, y, z] = ranges.map(|range| bits.take(bits_for(&[range])));
                [x?, y?, z?].map(|offset| offset as i64)
            }
            false => bits.digits(all_bits, ranges)?,
        };
        let (anchor, mut change) = (std::array::from_fn(|axis| lows[axis] + offsets[axis]), 0);
        // The length of the runs and the size of their steps hold until a flag changes them.
        if bits.take(1)? == 1 {
            let code = bits.take(5)?;
            (run, change) = (code as usize / 3, code as i32 % 3 - 1);
        }
        left = left.checked_sub(1 + run)?;
        let mut last: [i64; 3] = anchor;
        for index in 0..run {
            let range = *STEP_RANGES.get(step_bits.checked_sub(FEWEST_BITS)? as usize)?;
            let step = bits.digits(step_bits, [range; 3])?;
            last = std::array::from_fn(|axis| last[axis] + step[axis] - (range / 2) as i64);
            take(last);
            // A run's first atom comes before its anchor, which suits water.
            if index == 0 {
                take(anchor);
            }
        }
        if run == 0 {
            take(anchor);
        }
        step_bits = step_bits.checked_add_signed(change)?;
    }
    Some(())
}

fn words<const N: usize>(reader: &mut impl Read) -> io::Result<[u32; N]> {
    let mut bytes = [[0; 4]; N];
    reader.read_exact(bytes.as_flattened_mut()).map(|()| bytes.map(u32::from_be_bytes))
}

pub(super) fn read(reader: &mut impl BufRead, frame: &mut Frame, take: Take) -> Parsed<()> {
    let (mut bytes, float) = (Vec::new(), |word: u32| f64::from(f32::from_bits(word)));
    while !reader.fill_buf().map_err(cut_short(frame.number))?.is_empty() {
        let (number, cut) = (frame.number, cut_short(frame.number));
        let damaged = || {
            format!("frame {number} (from 0) is not one of XTC; the file is damaged, or of another format")
        };
        let [magic, atoms, _step, _time, cell @ .., again] = words::<14>(reader).map_err(&cut)?;
        if magic != MAGIC || atoms != again {
            return Err(damaged());
        }
        let atoms = atoms as usize;
        frame.check_count(atoms)?;
        frame.set_cell(Matrix3::from_column_slice(&cell.map(float)));
        if atoms <= UNCOMPRESSED {
            (0..atoms)
                .try_for_each(|_| words::<3>(reader).map(|all| frame.positions.extend(all.map(float))))
                .map_err(&cut)?;
        } else {
            let [precision, x, y, z, high @ .., step_bits, length] = words::<9>(reader).map_err(&cut)?;
            let ([lows, highs], precision) =
                ([[x, y, z], high].map(|all| all.map(|word| i64::from(word as i32))), float(precision));
            if length as usize > 16 * atoms || !(precision > 0.0 && precision.is_finite()) {
                return Err(damaged());
            }
            bytes.resize((length as usize).next_multiple_of(4), 0);
            reader.read_exact(&mut bytes).map_err(&cut)?;
            let take = |atom: [i64; 3]| frame.positions.extend(atom.map(|x| x as f64 / precision));
            unpack(&mut Bits { bytes: &bytes, held: 0, count: 0 }, (lows, highs, step_bits), atoms, take)
                .ok_or_else(damaged)?;
        }
        frame.finish(take)?;
    }
    Ok(())
}

/// One frame without a box, and without runs, which save little on a small molecule.
pub fn write_xtc(file: &mut dyn Write, number: u32, positions: &[f64]) -> io::Result<()> {
    let atoms = positions.len() / 3;
    let mut words =
        [vec![MAGIC, atoms as u32, number, (number as f32).to_bits()], vec![0; 9], vec![atoms as u32]]
            .concat();
    let mut bits: Vec<bool> = Vec::new();
    if atoms <= UNCOMPRESSED {
        words.extend(positions.iter().map(|&x| (x as f32).to_bits()));
    } else {
        let limit = (WIDEST_DIGIT / 2 - 1) as f64;
        let integers = Vec::from_iter(
            positions.iter().map(|x| (x * f64::from(PRECISION)).round().clamp(-limit, limit) as i32),
        );
        let bound = |pick: fn(i32, i32) -> i32| {
            [0, 1, 2].map(|axis| integers[axis..].iter().step_by(3).copied().fold(integers[axis], pick))
        };
        let (lows, highs) = (bound(i32::min), bound(i32::max));
        let ranges = [0, 1, 2].map(|axis| (highs[axis] - lows[axis] + 1) as u64);
        let count = bits_for(&ranges);
        for atom in integers.as_chunks::<3>().0 {
            let number = (0..3)
                .fold(0, |sum, axis| sum * u128::from(ranges[axis]) + (atom[axis] - lows[axis]) as u128);
            for low in (0..count).step_by(8) {
                bits.extend((low..count.min(low + 8)).rev().map(|bit| number >> bit & 1 == 1));
            }
            bits.push(false);
        }
        words.push(PRECISION.to_bits());
        words.extend(
            lows.into_iter()
                .chain(highs)
                .map(|bound| bound as u32)
                .chain([FEWEST_BITS, bits.len().div_ceil(8) as u32]),
        );
    }
    words.extend(
        bits.chunks(32)
            .map(|some| (0..).zip(some).map(|(at, &bit)| u32::from(bit) << (31 - at)).sum::<u32>()),
    );
    words.into_iter().try_for_each(|word| file.write_all(&word.to_be_bytes()))
}
