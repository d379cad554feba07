//! Safe wrappers for the calls to Windows that std lacks. No other module has `unsafe` code.

#![allow(unsafe_code)]

pub mod console;
mod file;
mod job;
mod named_pipe;
mod pipe;
mod process;
mod security;
mod spawn;

use std::ffi::{OsStr, c_int};
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{FromRawHandle, OwnedHandle};

use windows_sys::Win32::Foundation::{
    HANDLE, INVALID_HANDLE_VALUE, NTSTATUS, RtlNtStatusToDosError,
};
use windows_sys::core::BOOL;

pub use self::file::end_stdout;
pub(crate) use self::file::{change_time, file_id, link_count, name_of, set_inheritable};
pub(crate) use self::job::JobObject;
pub(crate) use self::named_pipe::{Access, BUFFER_BYTES, create_pipe, peer_pid};
pub use self::named_pipe::{is_peer_gone, unread_len_of};
pub use self::pipe::Pipe;
pub(crate) use self::process::Process;
pub use self::security::copy_access_list;
pub(crate) use self::security::{Owner, make_private, owner_of};
pub(crate) use self::spawn::{Spawn, spawn_with_std};

/// Windows has no signals that could interrupt a thread.
pub(crate) fn block_signals() {}

/// Has `hook` run when this process returns from `main`. As on Unix, a failure to register is ignored.
pub(crate) fn at_exit(hook: extern "C" fn()) {
    unsafe extern "C" {
        safe fn atexit(hook: extern "C" fn()) -> c_int;
    }
    atexit(hook);
}

/// Whether an error is the one with this number.
pub(crate) fn is_error(error: &io::Error, code: u32) -> bool {
    error.raw_os_error() == Some(code.cast_signed())
}

/// Turns the 0 with which most functions fail into the thread's last error.
fn checked(result: BOOL) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// For a function that returns its error's number.
fn checked_code(code: u32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code.cast_signed())) }
}

/// For a function whose name begins with `Nt`.
fn checked_status(status: NTSTATUS) -> io::Result<()> {
    // SAFETY: it takes an integer, and touches no memory.
    if status >= 0 { Ok(()) } else { checked_code(unsafe { RtlNtStatusToDosError(status) }) }
}

/// # Safety
///
/// `handle` must be the result of a function that has just opened it, or has failed to.
unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it is open, and nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// Text in UTF-16. If it has a NUL, this fails with the same error as std does.
fn to_utf16(text: impl AsRef<OsStr>) -> io::Result<Vec<u16>> {
    let units: Vec<u16> = text.as_ref().encode_wide().collect();
    if units.contains(&0) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "nul byte found in provided data"));
    }
    Ok(units)
}

/// As [`to_utf16`], with a NUL at the end.
fn to_wide_string(text: impl AsRef<OsStr>) -> io::Result<Vec<u16>> {
    let mut units = to_utf16(text)?;
    units.push(0);
    Ok(units)
}

/// The size of a structure, as most functions take it.
const fn size_u32<T>() -> u32 {
    size_of::<T>() as u32
}
