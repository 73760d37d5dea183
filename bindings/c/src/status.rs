//! Errors and panics, as a status and a message.

use boltzjump::{Error, Result};
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

#[repr(C)]
pub enum boltzjump_status {
    BOLTZJUMP_OK = 0,
    /// A null pointer, a wrong size or a request that cannot be met.
    BOLTZJUMP_INVALID = 1,
    /// A file is missing, damaged or in the way.
    BOLTZJUMP_FILE = 2,
    /// A GPU is missing, unusable or gave a wrong answer.
    BOLTZJUMP_DEVICE = 3,
    /// The energy callback failed, or gave NaN.
    BOLTZJUMP_CALLBACK = 4,
    /// The progress callback asked to stop.
    BOLTZJUMP_CANCELLED = 5,
    /// Training or HMC left the range of finite numbers.
    BOLTZJUMP_DIVERGED = 6,
    /// A bug in the engine.
    BOLTZJUMP_INTERNAL = 7,
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

pub fn guard(work: impl FnOnce() -> Result<()>) -> boltzjump_status {
    use boltzjump_status::*;
    let (status, message) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return BOLTZJUMP_OK,
        Ok(Err(error)) => {
            let status = match error {
                Error::Io { .. } | Error::File { .. } => BOLTZJUMP_FILE,
                Error::Device(_) => BOLTZJUMP_DEVICE,
                Error::Callback(_) => BOLTZJUMP_CALLBACK,
                Error::Cancelled => BOLTZJUMP_CANCELLED,
                Error::Diverged(_) => BOLTZJUMP_DIVERGED,
                _ => BOLTZJUMP_INVALID,
            };
            (status, error.to_string())
        }
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            (BOLTZJUMP_INTERNAL, format!("a bug in boltzjump: {}", text.unwrap_or("a panic")))
        }
    };
    // A thread that is ending has no message any more.
    let _ =
        MESSAGE.try_with(|slot| slot.replace(CString::new(message.replace('\0', "")).unwrap_or_default()));
    status
}

/// What went wrong in this thread's last call that failed, in UTF-8. It is valid until the next one that fails.
#[unsafe(no_mangle)]
pub extern "C" fn boltzjump_last_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// For a wrapper in another language that finds a fault itself: makes `message` this thread's last error, and
/// returns BOLTZJUMP_INVALID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boltzjump_refuse(message: *const c_char) -> boltzjump_status {
    guard(|| Err(Error::Invalid(unsafe { crate::pointers::path("message", message) }?.display().to_string())))
}

/// Such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn boltzjump_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
