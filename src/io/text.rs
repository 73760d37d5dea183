//! What the readers of text share.

use super::frames::Parsed;
use crate::{Error, Result};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

const MAX_LINE_BYTES: usize = 1 << 20;
/// Of a recipe or a system.
pub const MAX_SETTINGS_BYTES: u64 = 4 << 20;

/// A text, line by line. A line may end in any of the three ways, and open with a byte-order mark.
pub struct Lines {
    reader: BufReader<File>,
    bytes: Vec<u8>,
    /// The last line's last byte.
    end: Option<u8>,
    pub text: String,
    /// From 1.
    pub number: usize,
}

impl Lines {
    pub fn new(reader: BufReader<File>) -> Self {
        Self { reader, bytes: Vec::new(), end: None, text: String::new(), number: 0 }
    }

    /// Goes to the next line, if there is one.
    pub fn advance(&mut self) -> Parsed<bool> {
        self.bytes.clear();
        self.text.clear();
        let mut follows_return = self.end.take() == Some(b'\r');
        while self.end.is_none() {
            let rest = self.reader.fill_buf().map_err(|error| error.to_string())?;
            if rest.is_empty() {
                break;
            }
            let start = usize::from(std::mem::take(&mut follows_return) && rest[0] == b'\n');
            let stop = rest[start..]
                .iter()
                .position(|byte| matches!(byte, b'\n' | b'\r'))
                .map_or(rest.len(), |at| start + at);
            self.bytes.extend(&rest[start..stop]);
            self.end = rest.get(stop).copied();
            self.reader.consume(stop + usize::from(self.end.is_some()));
            if self.bytes.len() > MAX_LINE_BYTES {
                return Err(format!(
                    "line {} is longer than {MAX_LINE_BYTES} bytes; is this a text?",
                    self.number + 1
                ));
            }
        }
        self.text.push_str(String::from_utf8_lossy(&self.bytes).trim_start_matches('\u{feff}'));
        let is_there = self.end.is_some() || !self.bytes.is_empty();
        self.number += usize::from(is_there);
        Ok(is_there)
    }

    /// Goes to the next line that is not blank, if there is one.
    pub fn advance_to_text(&mut self) -> Parsed<bool> {
        while self.advance()? {
            if !self.text.trim_start().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn at(&self, problem: String) -> String {
        format!("line {}: {problem}", self.number)
    }
}

/// All of a file of at most `most` bytes, with plain line ends.
pub fn read(path: &Path, most: u64) -> Result<String> {
    let (mut lines, mut text) =
        (Lines::new(BufReader::new(File::open(path).map_err(Error::io(path))?)), String::new());
    while lines.advance().map_err(|problem| Error::file(path, problem))? {
        text += &lines.text;
        text.extend(lines.end.map(|_| '\n'));
        if text.len() as u64 > most {
            return Err(Error::file(
                path,
                format!(
                    "expected at most {} MiB, which is plenty for a molecule; is it of a bulk system?",
                    most >> 20
                ),
            ));
        }
    }
    Ok(text)
}

/// Settings in TOML.
pub fn read_toml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    toml::from_str(&read(path, MAX_SETTINGS_BYTES)?)
        .map_err(|problem| Error::file(path, problem.to_string().trim_end()))
}

/// What a line has in these columns, trimmed.
pub fn columns(line: &str, span: std::ops::Range<usize>) -> &str {
    line.get(span.start..span.end.min(line.len())).unwrap_or_default().trim()
}

/// Fortran programs write the exponent with a D.
pub fn number(field: &str) -> Option<f64> {
    field.parse().or_else(|_| field.replace(['D', 'd'], "e").replace('−', "-").parse()).ok()
}

/// The start of `text`, safe to show on a terminal.
pub fn quote(text: &str) -> String {
    format!("{:?}", text.trim().chars().take(60).collect::<String>())
}
