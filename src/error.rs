//! The one error type of the library.

use std::path::{Path, PathBuf};

/// The result of anything that can fail in this library.
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong, worded for the person who ran the job.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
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
    /// The caller asked the job to stop. What it had done is stored.
    #[error("stopped before the end, with the work so far stored; the same command goes on from there")]
    Stopped,
    /// Another rank of the team failed, with this message.
    #[error("{0}")]
    Team(String),
}

impl Error {
    /// For `map_err`: attaches the path to an operating-system error.
    pub fn io(path: &Path) -> impl Fn(std::io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }

    /// A problem with the contents of `path`.
    pub fn file(path: &Path, problem: impl ToString) -> Self {
        Self::File { path: path.to_owned(), problem: problem.to_string() }
    }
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
