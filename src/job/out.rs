//! Where a run goes.

use super::Job;
use crate::backend::Backend;
use crate::io::{Folder, Ledger, Plan};
use crate::run::Shard;
use crate::target::System;
use crate::{Error, Result};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug)]
pub enum Out<'a> {
    Folder(&'a Path),
    /// `SYSTEM-N` in this folder: the first with an unfinished run of the same settings, or else a new one. A
    /// shard takes `SYSTEM-shard-I-of-COUNT`.
    Under(&'a Path),
}

impl<'a, P: AsRef<Path> + ?Sized> From<&'a P> for Out<'a> {
    fn from(path: &'a P) -> Self {
        Self::Folder(path.as_ref())
    }
}

fn numbered(parent: &Path, name: &str, plan: &Plan, goal: u64) -> Result<PathBuf> {
    let is_unfinished = |path: &Path| {
        let fits = |ledger: Ledger| {
            !ledger.is_finished() && ledger.goal <= goal && ledger.plan.difference(plan).is_none()
        };
        Ledger::read(path).is_ok_and(|ledger| ledger.is_some_and(fits)) && !Folder::is_in_use(path)
    };
    let prefix = format!("{name}-");
    let path = |number: u64| parent.join(format!("{prefix}{number}"));
    let entries = std::fs::create_dir_all(parent)
        .and_then(|()| std::fs::read_dir(parent))
        .map_err(Error::io(parent))?;
    let taken =
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.strip_prefix(&prefix)?.parse().ok());
    if let Some(number) = taken.filter(|&number| is_unfinished(&path(number))).min() {
        return Ok(path(number));
    }
    let mut number = 1;
    // Of two processes that try one name, only one succeeds.
    while let Err(error) = std::fs::create_dir(path(number)) {
        if error.kind() != std::io::ErrorKind::AlreadyExists {
            return Err(Error::io(&path(number))(error));
        }
        number += 1;
    }
    Ok(path(number))
}

impl<B: Backend> Job<'_, B> {
    pub(super) fn claim(
        &self,
        out: Out,
        (system, shard): (&System, Option<Shard>),
        plan: Plan,
        goal: u64,
    ) -> Result<Folder> {
        // The name comes from a file, so it may not steer the path.
        let name = system.name().replace(|c: char| !c.is_alphanumeric(), "-");
        let path = match (out, shard) {
            (Out::Folder(path), _) => path.to_owned(),
            (Out::Under(parent), Some(shard)) => {
                parent.join(format!("{name}-shard-{}-of-{}", shard.index(), shard.count()))
            }
            (Out::Under(parent), None) => self.team.lead(|| numbered(parent, &name, &plan, goal))?,
        };
        let folder = Folder::claim(self.team, &path, plan, goal)?;
        if matches!(out, Out::Under(_)) {
            self.progress.note(&format!("the run's folder is {}", path.display()));
        }
        Ok(folder)
    }
}
