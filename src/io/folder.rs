//! The folder of a job that can resume: who may write it, and which job it belongs to.

use super::files::DRAFT_PREFIX;
use super::{Journal, remove, replace, sync_folder};
use crate::backend::Precision;
use crate::team::{ALONE, Team};
use crate::{Error, Progress, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

const FORMAT_VERSION: u32 = 1;
const LEDGER: &str = "run.json";
const LOCK: &str = ".lock";
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// All that decides a job's result, apart from how far it goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub command: String,
    pub settings: Value,
}

/// Who did some of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub version: String,
    /// As `--device` names it.
    pub device: String,
    pub hardware: String,
    pub precision: Option<Precision>,
    pub ranks: usize,
    /// Of each rank.
    pub threads: usize,
}

/// The contents of `run.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ledger {
    format_version: u32,
    #[serde(flatten)]
    pub plan: Plan,
    /// How far the job is to go.
    pub goal: u64,
    /// The last goal that it reached.
    pub reached: Option<u64>,
    pub workers: Vec<Worker>,
    /// What the first start chose, for later ones to follow.
    pub chosen: Value,
}

fn leaves(name: String, value: &Value, found: &mut BTreeMap<String, String>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| {
            leaves(if name.is_empty() { key.clone() } else { format!("{name}.{key}") }, value, found);
        }),
        Value::Null => {}
        Value::String(text) => _ = found.insert(name, text.clone()),
        other => _ = found.insert(name, other.to_string()),
    }
}

impl Plan {
    pub fn new(command: &str, settings: Value) -> Self {
        Self { command: command.into(), settings }
    }

    /// How this one, "there", differs from `other`, "here".
    pub fn difference(&self, other: &Self) -> Option<String> {
        if self.command != other.command {
            return Some(format!("the command is `{}` there and `{}` here", self.command, other.command));
        }
        let [there, here] = [self, other].map(|plan| {
            let mut found = BTreeMap::new();
            leaves(String::new(), &plan.settings, &mut found);
            found
        });
        let names: BTreeSet<_> = there.keys().chain(here.keys()).collect();
        let differences = names.into_iter().filter(|&name| there.get(name) != here.get(name)).map(|name| {
            let [there, here] = [&there, &here].map(|all| all.get(name).map_or("not set", String::as_str));
            format!("`{name}` is {there} there and {here} here")
        });
        differences.reduce(|all, next| format!("{all}, {next}"))
    }
}

impl Ledger {
    /// That of a folder, if it has one.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(LEDGER);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(Error::io(&path))?,
        };
        let damaged =
            |problem| Error::file(&path, format!("not the record of a run, or a damaged one ({problem})"));
        let fields: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        match fields["format_version"].as_u64() {
            Some(version) if version > FORMAT_VERSION.into() => Err(Error::file(
                &path,
                format!(
                    "the run has format version {version} and this program reads {FORMAT_VERSION}; use a newer boltzjump"
                ),
            )),
            _ => serde_json::from_value(fields).map(Some).map_err(damaged),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.reached == Some(self.goal)
    }

    pub fn add_worker(&mut self, worker: Worker) {
        if !self.workers.contains(&worker) {
            self.workers.push(worker);
        }
    }

    /// The workers' devices, in words.
    pub fn devices(&self) -> String {
        let name = |Worker { device, ranks, .. }: &Worker| match ranks {
            1 => device.clone(),
            _ => format!("{device} ({ranks} ranks)"),
        };
        Vec::from_iter(self.workers.iter().map(name).collect::<BTreeSet<_>>()).join(", ")
    }
}

fn names(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: std::io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    fs::read_dir(folder).and_then(|entries| entries.map(name).collect()).map_err(Error::io(folder))
}

/// Makes a folder, or refuses one that holds anything but what a killed process may leave.
pub fn check_empty(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(Error::io(folder))?;
    match names(folder)?.iter().find(|name| *name != LOCK && !name.starts_with(DRAFT_PREFIX)) {
        None => super::check_free(&folder.join("summary.json")),
        Some(name) => Err(Error::file(
            folder,
            format!("this folder holds another run or other files, such as {name}; choose another --out"),
        )),
    }
}

/// A folder that belongs to one plan. All ranks know its ledger, and the leader alone holds its lock and writes
/// through it.
pub struct Folder {
    pub path: PathBuf,
    pub ledger: Ledger,
    lock: Option<File>,
}

impl Folder {
    /// Takes a folder that is new, empty or of the same plan. `goal` may have grown.
    pub fn claim(team: &Team, path: &Path, plan: Plan, goal: u64) -> Result<Self> {
        let mut lock = None;
        let (text, token) = team.lead(|| {
            let file = lock.insert(Self::lock(path)?);
            let token = format!("{:?}", SystemTime::now());
            if team.size() > 1 {
                let marked = file
                    .set_len(0)
                    .and_then(|()| file.write_all(token.as_bytes()))
                    .and_then(|()| file.sync_data());
                marked.map_err(Error::io(&path.join(LOCK)))?;
            }
            Ok((serde_json::json!(Self::resume(path, &plan, goal)?).to_string(), token))
        })?;
        if !team.leads() && !fs::read(path.join(LOCK)).is_ok_and(|found| found == token.as_bytes()) {
            return Err(Error::file(
                path,
                "this is not the first rank's folder; choose an --out that all nodes share",
            ));
        }
        let ledger: Ledger = serde_json::from_str(&text).map_err(|problem| Error::file(path, problem))?;
        let other_goal =
            (ledger.goal != goal).then(|| format!("`samples` is {} there and {goal} here", ledger.goal));
        if let Some(difference) = ledger.plan.difference(&plan).or(other_goal) {
            return Err(Error::Invalid(format!(
                "the first rank has other inputs than this one: {difference}"
            )));
        }
        Ok(Self { path: path.to_owned(), ledger, lock })
    }

    /// Lowers the goal of the run in a folder, if it is higher. Its next start drops the work past that.
    pub fn shrink(path: &Path, goal: u64) -> Result<()> {
        let Some(ledger) = Ledger::read(path)?.filter(|ledger| ledger.goal > goal) else { return Ok(()) };
        Self::claim(&ALONE, path, ledger.plan, ledger.goal)?
            .update(|ledger| (ledger.goal, ledger.reached) = (goal, None))
    }

    fn lock(path: &Path) -> Result<File> {
        if !path.join(LEDGER).exists() {
            // A process that has just taken the folder may have written its ledger by now.
            check_empty(path)
                .or_else(|error| if path.join(LEDGER).exists() { Ok(()) } else { Err(error) })?;
        }
        let name = path.join(LOCK);
        let file = File::options().append(true).create(true).open(&name).map_err(Error::io(&name))?;
        Self::await_lock(path, || file.try_lock()).map(|()| file)
    }

    /// Locks a file in `folder`. It waits a moment for ranks of an earlier start that are just ending.
    pub fn await_lock(
        folder: &Path,
        attempt: impl Fn() -> std::result::Result<(), TryLockError>,
    ) -> Result<()> {
        let (started, mut outcome) = (Instant::now(), attempt());
        while matches!(outcome, Err(TryLockError::WouldBlock)) && started.elapsed() < LOCK_PATIENCE {
            std::thread::sleep(LOCK_PATIENCE / 100);
            outcome = attempt();
        }
        outcome.map_err(|refusal| match refusal {
            TryLockError::WouldBlock => Error::file(
                folder,
                "another process is writing this folder; wait for it, or choose another --out",
            ),
            TryLockError::Error(error) => Error::file(
                folder,
                format!("cannot lock this folder ({error}); choose a file system that has file locks"),
            ),
        })
    }

    /// Whether a process holds this folder.
    pub fn is_in_use(path: &Path) -> bool {
        File::open(path.join(LOCK)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    fn resume(path: &Path, plan: &Plan, goal: u64) -> Result<Ledger> {
        let mut holds_work = false;
        for name in names(path)? {
            match name.starts_with(DRAFT_PREFIX) {
                true => remove(&path.join(name))?,
                false => {
                    holds_work |= name != LEDGER
                        && name != LOCK
                        && path.join(name).metadata().is_ok_and(|file| file.len() > 0)
                }
            }
        }
        let Some(mut ledger) = Ledger::read(path)?.filter(|ledger| {
            holds_work || (!ledger.chosen.is_null() && ledger.plan == *plan && ledger.goal <= goal)
        }) else {
            let (plan, workers) = (plan.clone(), Vec::new());
            let ledger = Ledger {
                format_version: FORMAT_VERSION,
                plan,
                goal,
                reached: None,
                workers,
                chosen: Value::Null,
            };
            Self::store(path, &ledger)?;
            sync_folder(super::files::folder(path));
            return Ok(ledger);
        };
        if let Some(difference) = ledger.plan.difference(plan) {
            let problem = format!(
                "this folder holds another run: {difference}. Repeat its settings, or choose another --out"
            );
            return Err(Error::file(path, problem));
        }
        if goal < ledger.goal {
            let way_out = if plan.command == "mcmc" { "" } else { " drop the others with --shrink," };
            let problem = format!(
                "`samples` is {} there and {goal} here, which would lose work. Ask for at least as many,{way_out} or choose another --out",
                ledger.goal
            );
            return Err(Error::file(path, problem));
        }
        if std::mem::replace(&mut ledger.goal, goal) != goal {
            Self::store(path, &ledger)?;
        }
        Ok(ledger)
    }

    fn store(path: &Path, ledger: &Ledger) -> Result<()> {
        replace(&path.join(LEDGER), |file| writeln!(file, "{}", serde_json::to_string_pretty(ledger)?))
    }

    /// Changes the ledger on this rank and, if that leads, in the file.
    pub fn update(&mut self, change: impl FnOnce(&mut Ledger)) -> Result<()> {
        let before = serde_json::json!(self.ledger);
        change(&mut self.ledger);
        let is_new = self.lock.is_some() && serde_json::json!(self.ledger) != before;
        if is_new { Self::store(&self.path, &self.ledger) } else { Ok(()) }
    }

    pub fn finish(&mut self) -> Result<()> {
        self.update(|ledger| ledger.reached = Some(ledger.goal))
    }

    /// The journal in the file of this name. Other ranks get one that stores nothing.
    pub fn journal<'a>(&self, name: &str, progress: &'a dyn Progress) -> Result<Journal<'a>> {
        match self.lock {
            Some(_) => Journal::open(&self.path.join(name), progress),
            None => Ok(Journal::unkept(progress)),
        }
    }

    /// Removes the files that `is_spent` picks by name, if this rank leads.
    pub fn remove(&self, is_spent: impl Fn(&str) -> bool) -> Result<()> {
        let names = if self.lock.is_some() { names(&self.path)? } else { Vec::new() };
        names.iter().filter(|name| is_spent(name)).try_for_each(|name| remove(&self.path.join(name)))
    }

    /// Moves a finished file out of the folder, to a free name unless it is to go `over` an older one.
    pub fn deliver(&self, name: &str, to: &Path, over: bool) -> Result<()> {
        let from = self.path.join(name);
        let mut file = tempfile::TempPath::try_from_path(&from).map_err(Error::io(&from))?;
        file.disable_cleanup(true);
        if over { file.persist(to) } else { file.persist_noclobber(to) }.map_err(|refusal| {
            Error::file(to, format!("{}; the new contents are kept in {}", refusal.error, from.display()))
        })?;
        sync_folder(super::files::folder(to));
        Ok(())
    }

    /// Removes the ledger, and the folder too unless it holds other files.
    pub fn discard(mut self) -> Result<()> {
        self.remove(|name| name == LEDGER)?;
        // An open file keeps a name on NFS.
        if self.lock.take().is_some() {
            remove(&self.path.join(LOCK))?;
            let _ = fs::remove_dir(&self.path);
        }
        Ok(())
    }
}
