//! The caller's pointers, checked as far as that is possible. All functions need them to be null or valid.

use crate::status::{boltzjump_status, guard};
use boltzjump::{Error, Result};
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;

pub fn check<T>(name: &str, pointer: *const T, length: usize) -> Result<()> {
    let problem = if pointer.is_null() {
        "is null".into()
    } else if !pointer.is_aligned() {
        "is not aligned".into()
    } else if length > isize::MAX as usize / size_of::<T>() {
        format!("cannot have a length of {length}")
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!("`{name}` {problem}")))
}

pub unsafe fn one<'a, T>(name: &str, pointer: *const T) -> Result<&'a T> {
    check(name, pointer, 1).map(|()| unsafe { &*pointer })
}

/// The pointer may be null if the length is zero.
pub unsafe fn many<'a, T>(name: &str, pointer: *const T, length: usize) -> Result<&'a [T]> {
    if length == 0 {
        Ok(&[])
    } else {
        check(name, pointer, length).map(|()| unsafe { std::slice::from_raw_parts(pointer, length) })
    }
}

/// Likewise.
pub unsafe fn room<'a, T>(name: &str, pointer: *mut T, length: usize) -> Result<&'a mut [T]> {
    if length == 0 {
        Ok(&mut [])
    } else {
        check(name, pointer, length).map(|()| unsafe { std::slice::from_raw_parts_mut(pointer, length) })
    }
}

pub unsafe fn put<T>(name: &str, pointer: *mut T, value: T) -> Result<()> {
    check(name, pointer, 1).map(|()| unsafe { pointer.write(value) })
}

pub unsafe fn path<'a>(name: &str, text: *const c_char) -> Result<&'a Path> {
    check(name, text, 1).map(|()| OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()).as_ref())
}

/// There is none for a null or empty text.
pub unsafe fn word<T: FromStr<Err = Error>>(text: *const c_char) -> Result<Option<T>> {
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    text.filter(|text| !text.is_empty()).map(|text| text.parse()).transpose()
}

/// Stores a new handle, or null.
pub unsafe fn make<T>(
    name: &str,
    handle: *mut *mut T,
    value: impl FnOnce() -> Result<T>,
) -> boltzjump_status {
    guard(|| unsafe {
        put(name, handle, std::ptr::null_mut())?;
        put(name, handle, Box::into_raw(value()?.into()))
    })
}

pub unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        guard(|| {
            drop(unsafe { Box::from_raw(handle) });
            Ok(())
        });
    }
}
