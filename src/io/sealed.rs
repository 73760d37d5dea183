//! Values stored with their length and checksum, so that one that was cut short or damaged is never taken.

use crate::{Error, Result};
use serde::{Serialize, de::DeserializeOwned};
use std::io::{ErrorKind, Read};
use std::path::Path;

/// The length as a u64, and then the CRC-32.
pub const HEADER: usize = 12;

/// The header, and then the value in the `postcard` format.
pub fn seal(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![0; HEADER];
    postcard::to_extend(value, &mut bytes).expect("the value's lengths are known");
    let (header, body) = bytes.split_at_mut(HEADER);
    header[..8].copy_from_slice(&(body.len() as u64).to_le_bytes());
    header[8..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    bytes
}

/// The next value, if it is whole.
pub fn unseal<T: DeserializeOwned>(mut reader: impl Read) -> std::io::Result<Option<T>> {
    let (mut length, mut checksum, mut body) = ([0; 8], [0; 4], Vec::new());
    match reader.read_exact(&mut length).and_then(|()| reader.read_exact(&mut checksum)) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
        other => other?,
    }
    reader.take(u64::from_le_bytes(length)).read_to_end(&mut body)?;
    let is_whole = crc32fast::hash(&body).to_le_bytes() == checksum;
    Ok(is_whole.then(|| postcard::from_bytes(&body).ok()).flatten())
}

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    super::replace(path, |file| file.write_all(&seal(value)))
}

/// The value of a file, if there is one. `advice` is for a file that is damaged.
pub fn load<T: DeserializeOwned>(path: &Path, advice: &str) -> Result<Option<T>> {
    match std::fs::File::open(path).and_then(unseal) {
        Ok(None) => Err(Error::file(path, format!("this file is cut short or damaged; {advice}"))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map_err(Error::io(path)),
    }
}
