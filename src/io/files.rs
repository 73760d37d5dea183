//! Files that appear under their names whole or not at all.

use crate::{Error, Result};
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// Writes a file that does not exist yet, and any missing folders above it.
pub fn create_new(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    Draft::for_new(path)?.fill(write)?.publish()
}

/// Writes a file that may exist. A reader, or a crash, sees either the old contents or the new.
pub fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    Draft::over(path)?.fill(write)?.publish()
}

/// Fails now if [`create_new`] would fail after a long job. It creates any missing folders above `path`.
pub fn check_free(path: &Path) -> Result<()> {
    Draft::for_new(path).map(drop)
}

/// Removes a file, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io(path)(error)),
        _ => Ok(()),
    }
}

/// Makes the names in a folder last through a crash.
pub fn sync_folder(path: &Path) {
    // Some file systems cannot sync a folder, and the names are in place either way.
    let _ = File::open(path).and_then(|folder| folder.sync_all());
}

/// How the names of temporary files start.
pub(super) const DRAFT_PREFIX: &str = ".boltzjump-";

/// A temporary file in the folder of `path`, which is removed unless it is published.
pub(super) struct Draft {
    temporary: NamedTempFile,
    pub path: PathBuf,
    replaces: bool,
}

impl Draft {
    pub fn for_new(path: &Path) -> Result<Self> {
        match path.symlink_metadata() {
            Ok(_) => Err(Error::file(path, "already exists; choose another name, or remove it first")),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Self { replaces: false, ..Self::over(path)? })
            }
            Err(error) => Err(Error::io(path)(error)),
        }
    }

    pub fn over(path: &Path) -> Result<Self> {
        let text = path.as_os_str().as_encoded_bytes();
        if !path.file_name().is_some_and(|name| text.ends_with(name.as_encoded_bytes())) {
            return Err(Error::file(path, "expected the name of a file, found that of a folder"));
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(DRAFT_PREFIX).suffix(".partial");
        // The umask narrows this as for any other file. The default would shut out the user's group.
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let temporary = fs::create_dir_all(folder(path))
            .and_then(|()| builder.tempfile_in(folder(path)))
            .map_err(|error| Error::file(path, format!("cannot write in its folder: {}", error.kind())))?;
        Ok(Self { temporary, path: path.to_owned(), replaces: true })
    }

    /// The caller flushes it before publishing.
    pub fn writer(&self) -> Result<BufWriter<File>> {
        let file = self.temporary.as_file().try_clone().map_err(Error::io(&self.path))?;
        Ok(BufWriter::with_capacity(1 << 16, file))
    }

    fn fill(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Self> {
        let mut writer = self.writer()?;
        write(&mut writer).and_then(|()| writer.flush()).map_err(Error::io(&self.path))?;
        Ok(self)
    }

    pub fn publish(self) -> Result<()> {
        let Self { temporary, path, replaces } = self;
        temporary.as_file().sync_all().map_err(Error::io(&path))?;
        if let Err(mut refusal) =
            if replaces { temporary.persist(&path) } else { temporary.persist_noclobber(&path) }
        {
            // The contents may have taken hours to compute.
            refusal.file.disable_cleanup(true);
            let (reason, kept) = (refusal.error, refusal.file.path().display());
            return Err(Error::file(&path, format!("{reason}; the new contents are kept in {kept}")));
        }
        sync_folder(folder(&path));
        Ok(())
    }
}

pub(super) fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
