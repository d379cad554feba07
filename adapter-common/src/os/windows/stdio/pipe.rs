//! A child's pipes. Each is a named pipe with a random name, since an anonymous one cannot be overlapped.
//! Only our end is, as most programs expect to block on theirs.
//!
//! The functions are described in their twins for Unix.

use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::path::PathBuf;
use std::process::Command;

use unwedge_core::run::internal::Pipe as PipeId;
use uuid::Uuid;
use windows_sys::Win32::Foundation::{GENERIC_READ, GENERIC_WRITE};
use windows_sys::Win32::Storage::FileSystem::{FILE_READ_ATTRIBUTES, FILE_WRITE_ATTRIBUTES};

pub use crate::os::sys::Pipe;
use crate::os::sys::{self, Access};
use crate::os::windows::tree::{spawn_detached, system_folder};
use crate::runtime::Io;

pub(crate) struct StdinPipe {
    pub(crate) our_end: Pipe,
    pub(crate) child_end: OwnedHandle,
    pub(crate) sigpipe_guard: SigpipeGuard,
}

/// There is no SIGPIPE to guard against.
pub(crate) struct SigpipeGuard;

impl StdinPipe {
    pub(crate) fn open() -> io::Result<Self> {
        let (our_end, child_end) = open_input()?;
        Ok(Self { our_end, child_end, sigpipe_guard: SigpipeGuard })
    }
}

/// Internal: opens a pipe for a child's stdin, and returns our end and the child's.
pub fn open_input() -> io::Result<(Pipe, OwnedHandle)> {
    open(Access::ToChild, GENERIC_READ | FILE_WRITE_ATTRIBUTES)
}

pub(crate) fn open_output() -> io::Result<(Pipe, OwnedHandle)> {
    open(Access::FromChild, GENERIC_WRITE | FILE_READ_ATTRIBUTES)
}

fn open(access: Access, child_rights: u32) -> io::Result<(Pipe, OwnedHandle)> {
    let name = PathBuf::from(format!(r"\\.\pipe\unwedge-run-{}", Uuid::new_v4()));
    let our_end = sys::create_pipe(&name, access)?;
    let child_end = File::options().access_mode(child_rights).open(name)?;
    Ok((our_end, child_end.into()))
}

/// Internal: a text by which two processes can tell that they have the same pipe.
pub fn identity(pipe: impl AsHandle) -> io::Result<String> {
    sys::name_of(pipe.as_handle())
}

pub(crate) fn empty_input() -> io::Result<OwnedHandle> {
    Ok(File::open("NUL")?.into())
}

pub(crate) fn register<I: Io>(end: Pipe) -> io::Result<I> {
    I::new(end)
}

/// A job has all of a run's processes, so none is looked for by its pipes.
pub(crate) fn id(_end: &Pipe) -> Option<PipeId> {
    None
}

pub(crate) fn read(end: &Pipe, buffer: &mut [u8]) -> io::Result<usize> {
    end.read(buffer)
}

pub(crate) fn read_appending(end: &Pipe, buffer: &mut Vec<u8>) -> io::Result<usize> {
    let mut bytes = [0; sys::BUFFER_BYTES];
    let room = bytes.len().min(buffer.capacity() - buffer.len());
    let count = end.read(&mut bytes[..room])?;
    buffer.extend_from_slice(&bytes[..count]);
    Ok(count)
}

pub(crate) fn write(end: &Pipe, bytes: &[u8]) -> io::Result<usize> {
    end.write(bytes)
}

pub(crate) fn unread_len(end: &Pipe) -> usize {
    sys::unread_len_of(end.as_handle())
}

pub(crate) fn max_unread_len(end: &Pipe) -> usize {
    unread_len(end)
}

pub(crate) fn has_peer(end: &Pipe) -> bool {
    !sys::is_peer_gone(end.as_handle())
}

/// Windows has no `cat`, but its `find` reads all of its input too.
pub(crate) fn discard_in_background(end: &Pipe) -> io::Result<()> {
    let mut find = Command::new(system_folder().join("find.exe"));
    // The spaces get this quoted, which `find` insists on.
    find.arg("no line is wanted");
    spawn_detached(find, Some(end.as_handle().try_clone_to_owned()?), None)
}
