//! The one error type of the library.

use std::path::{Path, PathBuf};

/// The result of anything that can fail in this library.
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong, worded for the person who ran the job.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// The operating system refused to read or write a path.
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: std::io::Error },
    /// A file does not hold what it should, or is in the way.
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    /// A setting or a request that cannot be met.
    #[error("{0}")]
    Invalid(String),
    /// A GPU is missing, unusable or gave a wrong answer.
    #[error("{0}")]
    Device(String),
    /// A computation left the range of finite numbers.
    #[error("{0}")]
    Diverged(String),
    /// The caller's [`Target`](crate::Target) failed, or gave NaN.
    #[error("the energy callback failed: {0}")]
    Callback(crate::TargetError),
    /// The caller's progress callback asked to stop.
    #[error("cancelled by the progress callback")]
    Cancelled,
    /// A command was asked to stop. What it had done is stored.
    #[doc(hidden)]
    #[error("stopped before the end, with the work so far stored; the same command goes on from there")]
    Stopped,
    /// Another rank of the team failed, with this message.
    #[doc(hidden)]
    #[error("{0}")]
    Team(String),
}

impl Error {
    /// For `map_err`: attaches the path to an operating-system error.
    pub(crate) fn io(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }

    /// A problem with the contents of `path`.
    pub(crate) fn file(path: &Path, problem: impl ToString) -> Self {
        Self::File { path: path.to_owned(), problem: problem.to_string() }
    }
}

/// The variant of an enum that files give this name, in any letter case.
pub(crate) fn by_name<T: serde::de::DeserializeOwned>(what: &str, name: &str) -> Result<T> {
    serde_json::from_value(name.to_lowercase().into())
        .map_err(|problem| Error::Invalid(format!("{what}: {problem}")))
}

/// Returns [`Error::Invalid`] with the formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::Error::Invalid(format!($($message)+))),
        }
    };
}
pub(crate) use require;
