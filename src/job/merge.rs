//! Joining the shards of a job array into the run that one process would have drawn.

use super::Summary;
use super::run::conclude;
use super::sample::Record;
use crate::error::require;
use crate::io::{Folder, Ledger};
use crate::run::{Shard, Store};
use crate::target::System;
use crate::team::ALONE;
use crate::{Error, Progress, Result};
use std::collections::BTreeMap;
use std::path::Path;

/// A shard's ledger, with the plan of the whole run.
fn read(path: &Path) -> Result<(Shard, Ledger)> {
    std::fs::metadata(path).map_err(Error::io(path))?;
    let other = || Error::file(path, "not a shard; expected a folder that `sample --shard` wrote");
    let mut ledger = Ledger::read(path)?.ok_or_else(other)?;
    let shard = ledger.plan.settings.get_mut("shard").map(serde_json::Value::take).ok_or_else(other)?;
    Ok((serde_json::from_value(shard).map_err(|_| other())?, ledger))
}

/// As `sbatch --array` takes them, such as `2,5-7`.
fn list(numbers: &[u64]) -> String {
    let span = |span: &[u64]| match span {
        [first, .., last] => format!("{first}-{last}"),
        _ => span[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(span).collect::<Vec<_>>().join(",")
}

/// The ledger that the shards have in common, and the shards in order, if they are all there and finished.
fn survey<'a>(paths: &[&'a Path]) -> Result<(Ledger, Vec<(Shard, &'a Path)>)> {
    require!(!paths.is_empty(), "merge needs the folders of the shards");
    let ((first, mut common), mut found, mut unfinished) = (read(paths[0])?, BTreeMap::new(), Vec::new());
    for &path in paths {
        let (shard, ledger) = read(path)?;
        let mismatch = match common.plan.difference(&ledger.plan) {
            None if shard.count() != first.count() => {
                Some(format!("the shard is {first} there and {shard} here, which overlap"))
            }
            None if ledger.goal != common.goal => {
                Some(format!("`samples` is {} there and {} here", common.goal, ledger.goal))
            }
            None if ledger.is_finished() && common.is_finished() && ledger.chosen != common.chosen => Some(
                "each tuned other times; store them with `boltzjump tune`, and draw the shards again".into(),
            ),
            difference => difference,
        };
        if let Some(mismatch) = mismatch {
            return Err(Error::file(
                path,
                format!("not of the same run as {}: {mismatch}", paths[0].display()),
            ));
        }
        if let Some((_, twin)) = found.insert(shard.index(), (shard, path)) {
            return Err(Error::file(path, format!("it overlaps {}: both are shard {shard}", twin.display())));
        }
        unfinished.extend((!ledger.is_finished()).then_some(shard.index()));
        ledger.workers.into_iter().for_each(|worker| common.add_worker(worker));
    }
    unfinished.sort_unstable();
    let missing: Vec<u64> = (0..first.count()).filter(|index| !found.contains_key(index)).collect();
    let faults = [("missing", missing), ("unfinished", unfinished)]
        .into_iter()
        .filter(|(_, shards)| !shards.is_empty());
    let faults: Vec<_> = faults.map(|(fault, shards)| format!("{fault}: {}", list(&shards))).collect();
    require!(
        faults.is_empty(),
        "of the shards 0 to {}, these are {}. Run their `sample` commands, and merge again",
        first.count() - 1,
        faults.join(", and these are ")
    );
    Ok((common, found.into_values().collect()))
}

/// Writes the whole run into `out`, or goes on there, and leaves the shards as they are.
pub fn merge(shards: &[&Path], out: &Path, progress: &dyn Progress) -> Result<(System, Summary)> {
    let (common, shards) = survey(shards)?;
    let record = Record::of(&common, shards[0].1)?;
    let mut folder = Folder::claim(&ALONE, out, common.plan, common.goal)?;
    if !folder.ledger.chosen.is_null() && folder.ledger.chosen != common.chosen {
        return Err(Error::file(out, "this folder holds a run with other tuned times; choose another --out"));
    }
    folder.update(|ledger| {
        ledger.chosen = common.chosen;
        common.workers.into_iter().for_each(|worker| ledger.add_worker(worker));
    })?;
    let mut store = Store::open(&ALONE, progress, out, record.layout(common.goal))?;
    if store.missing() > 0 {
        store.merge(&shards)?;
    }
    let summary = record.summary(&folder, store.finish()?);
    conclude(&ALONE, &mut folder, &summary).map(|()| (record.chosen.system, summary))
}
