//! Resuming a computation of many steps: it runs again, and the steps that it took before are read back.

use super::sealed::{seal, unseal};
use crate::{Cadence, Error, Progress, Result};
use serde::{Serialize, de::DeserializeOwned};
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Parts grow until one takes this long.
const PART_TIME: Duration = Duration::from_millis(500);

/// The results of a computation's steps, in order. Steps do not nest. As a listener, it passes on the units of
/// a step that was read back as skipped.
pub struct Journal<'a> {
    progress: &'a dyn Progress,
    tape: Option<(PathBuf, Mutex<Tape>)>,
    recalled: AtomicBool,
}

/// A file of sealed values, each with the label of its step.
struct Tape {
    file: File,
    syncs: Cadence,
}

/// Work that can be cut anywhere without changing its result.
pub struct Parts {
    left: Range<u64>,
    size: u64,
}

impl Parts {
    pub fn new(work: Range<u64>, smallest: usize) -> Self {
        Self { left: work, size: smallest as u64 }
    }
}

impl<'a> Journal<'a> {
    /// One that stores nothing.
    pub fn unkept(progress: &'a dyn Progress) -> Self {
        Self { progress, tape: None, recalled: false.into() }
    }

    /// One that stores nothing and tells nobody.
    pub fn silent() -> Self {
        Self::unkept(&())
    }

    pub fn open(path: &Path, progress: &'a dyn Progress) -> Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let tape = Tape { file: file.map_err(Error::io(path))?, syncs: Cadence::of_saving(5.0) };
        super::sync_folder(super::files::folder(path));
        Ok(Self { tape: Some((path.to_owned(), tape.into())), ..Self::unkept(progress) })
    }

    fn on_tape<T: Default>(&self, work: impl FnOnce(&mut Tape) -> std::io::Result<T>) -> Result<T> {
        let Some((path, tape)) = &self.tape else { return Ok(T::default()) };
        work(&mut tape.lock().unwrap_or_else(PoisonError::into_inner)).map_err(Error::io(path))
    }

    /// The result of the next step, if an earlier start took it. What follows a damaged record is dropped.
    pub fn recall<T: DeserializeOwned>(&self, label: &str) -> Result<Option<T>> {
        let value = self.on_tape(|Tape { file, .. }| {
            let start = file.stream_position()?;
            let record = unseal::<(String, T)>(&*file)?.filter(|(found, _)| found == label);
            if record.is_none() && file.stream_position()? > start {
                file.set_len(start)?;
                file.seek(SeekFrom::Start(start))?;
            }
            Ok(record.map(|(_, value)| value))
        })?;
        self.recalled.store(value.is_some(), Relaxed);
        Ok(value)
    }

    /// Stores the result that [`Self::recall`] lacked. This is where a job that is asked to stop does so.
    pub fn keep(&self, label: &str, value: &impl Serialize) -> Result<()> {
        let stopping = self.progress.stopping();
        self.on_tape(|Tape { file, syncs }| {
            file.write_all(&seal(&(label, value)))?;
            if stopping || syncs.is_due() { file.sync_data() } else { Ok(()) }
        })?;
        if stopping { Err(Error::Stopped) } else { Ok(()) }
    }

    /// Makes the steps so far last through a crash.
    pub fn sync(&self) -> Result<()> {
        self.on_tape(|tape| tape.file.sync_data())
    }

    pub fn step<T: Serialize + DeserializeOwned>(
        &self,
        label: &str,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(value) = self.recall(label)? {
            return Ok(value);
        }
        let value = compute()?;
        self.keep(label, &value).map(|()| value)
    }

    /// A step on the next of `parts`, unless none is left.
    pub fn part<T: Serialize + DeserializeOwned>(
        &self,
        label: &str,
        Parts { left, size }: &mut Parts,
        compute: impl FnOnce(Range<u64>) -> Result<T>,
    ) -> Result<Option<T>> {
        if left.is_empty() {
            return Ok(None);
        }
        let (end, value) = self.step(label, || {
            let (started, end) = (Instant::now(), left.end.min(left.start + *size));
            let value = compute(left.start..end)?;
            *size *= if started.elapsed() < PART_TIME { 2 } else { 1 };
            Ok((end, value))
        })?;
        left.start = end;
        Ok(Some(value))
    }
}

impl Progress for Journal<'_> {
    fn begin(&self, stage: &str, total: u64) {
        self.progress.begin(stage, total);
    }

    fn advance(&self, units: u64) {
        if self.recalled.load(Relaxed) { self.progress.skip(units) } else { self.progress.advance(units) }
    }

    fn skip(&self, units: u64) {
        self.progress.skip(units);
    }

    fn note(&self, text: &str) {
        self.progress.note(text);
    }
}
