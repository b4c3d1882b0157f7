//! Takes C's arguments, and keeps errors and panics on this side.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::{ptr, slice};

use tosac_manifest::error;
use tosac_vulkan::Result;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

#[unsafe(no_mangle)]
pub extern "C" fn tosac_vk_error() -> *const c_char {
    LAST_ERROR.try_with(|error| error.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Returns whether `work` succeeded, and otherwise keeps the cause.
pub(crate) fn guarded(work: impl FnOnce() -> Result<()>) -> bool {
    let result = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(error!(Internal: "a bug in tosac: {}", message.unwrap_or("a panic")))
    });
    // While a thread ends, it has no place for the cause.
    result.map_err(|error| LAST_ERROR.try_with(|last| last.replace(c_string(&error.to_string())))).is_ok()
}

/// Sets `*out` to what `make` gives, or to null.
pub(crate) fn create<T>(out: Option<&mut *mut T>, make: impl FnOnce() -> Result<Box<T>>) -> bool {
    guarded(|| {
        let out = given(out, "the place for the result")?;
        *out = ptr::null_mut();
        *out = Box::into_raw(make()?);
        Ok(())
    })
}

pub(crate) fn destroy<T>(object: Option<Box<T>>) {
    guarded(|| {
        drop(object);
        Ok(())
    });
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

pub(crate) fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| error!(Input: "{name} is NULL"))
}

/// # Safety
/// `start` is null, or points at `count` items.
pub(crate) unsafe fn items<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    given((!start.is_null()).then_some(()), name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { slice::from_raw_parts(start, count) })
}

/// # Safety
/// `text` is null, or a C string.
pub(crate) unsafe fn text<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// # Safety
/// As for [`text`].
pub(crate) unsafe fn path<'a>(path: *const c_char) -> Result<Option<&'a Path>> {
    #[cfg(unix)]
    let convert =
        |text: &'a CStr| Ok(Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(text.to_bytes())));
    #[cfg(not(unix))]
    let convert = |text: &'a CStr| text.to_str().map(Path::new).map_err(|_| error!(Input: "{text:?} is not UTF-8"));
    // SAFETY: the caller's promise.
    unsafe { text(path) }.map(convert).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        assert!(!guarded(|| panic!("a\0{}", 1 + 1)));
        // SAFETY: the result is a C string, until the next failure.
        assert_eq!(unsafe { text(tosac_vk_error()) }.unwrap().to_str(), Ok("a bug in tosac: a\u{fffd}2"));
    }
}
