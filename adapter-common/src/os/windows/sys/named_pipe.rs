//! Creating and opening named pipes, and asking about their state.

use std::fs::File;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle};
use std::path::Path;
use std::{io, ptr};

use windows_sys::Wdk::Storage::FileSystem::{
    FILE_PIPE_CLOSING_STATE, FILE_PIPE_LOCAL_INFORMATION, FilePipeLocalInformation,
    NtQueryInformationFile,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_FIRST_PIPE_INSTANCE, FILE_FLAG_OVERLAPPED, PIPE_ACCESS_DUPLEX, PIPE_ACCESS_INBOUND,
    PIPE_ACCESS_OUTBOUND, SECURITY_IDENTIFICATION,
};
use windows_sys::Win32::System::IO::IO_STATUS_BLOCK;
use windows_sys::Win32::System::Pipes::{
    CreateNamedPipeW, GetNamedPipeClientProcessId, GetNamedPipeInfo, GetNamedPipeServerProcessId,
    PIPE_REJECT_REMOTE_CLIENTS, PIPE_SERVER_END, PIPE_UNLIMITED_INSTANCES, PeekNamedPipe,
};

use super::security::PrivateDescriptor;
use super::{Pipe, checked, checked_status, owned, size_u32, to_wide_string};

/// What a pipe holds in each direction. It is the usual size on Unix.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;

/// What a new pipe is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// We read, and one child writes.
    FromChild,
    /// We write, and one child reads.
    ToChild,
    /// It is one of any number of instances, each for a client of this user's.
    Clients,
}

/// Creates an instance of the pipe with this name.
pub(crate) fn create_pipe(name: &Path, access: Access) -> io::Result<Pipe> {
    let name = to_wide_string(name)?;
    let (mode, instances) = match access {
        Access::FromChild => (PIPE_ACCESS_INBOUND | FILE_FLAG_FIRST_PIPE_INSTANCE, 1),
        Access::ToChild => (PIPE_ACCESS_OUTBOUND | FILE_FLAG_FIRST_PIPE_INSTANCE, 1),
        Access::Clients => (PIPE_ACCESS_DUPLEX, PIPE_UNLIMITED_INSTANCES),
    };
    // By default, everyone may read a pipe. That does no harm to a child's, whose only instance we open
    // ourselves, or else fail.
    let descriptor =
        if access == Access::Clients { Some(PrivateDescriptor::for_pipe()?) } else { None };
    let attributes = descriptor.as_ref().map(PrivateDescriptor::attributes);

    let size = BUFFER_BYTES as u32;
    // SAFETY: the name and the attributes outlast the call. The handle is new and overlapped.
    unsafe {
        Pipe::from_overlapped(owned(CreateNamedPipeW(
            name.as_ptr(),
            mode | FILE_FLAG_OVERLAPPED,
            PIPE_REJECT_REMOTE_CLIENTS,
            instances,
            size,
            size,
            0,
            attributes.as_ref().map_or(ptr::null(), ptr::from_ref),
        ))?)
    }
}

impl Pipe {
    /// Opens a pipe as its client. The server can learn who we are, but cannot act as us.
    pub(crate) fn open(name: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).custom_flags(FILE_FLAG_OVERLAPPED);
        let file = options.security_qos_flags(SECURITY_IDENTIFICATION).open(name)?;
        // SAFETY: the handle is new and overlapped.
        unsafe { Self::from_overlapped(file.into()) }
    }
}

/// The process at a pipe's other end.
pub(crate) fn peer_pid(pipe: BorrowedHandle<'_>) -> io::Result<u32> {
    let handle = pipe.as_raw_handle();
    let mut flags = 0;
    let mut pid = 0;
    // SAFETY: each pointer is to a live integer, or is null where that is allowed.
    unsafe {
        checked(GetNamedPipeInfo(
            handle,
            &mut flags,
            ptr::null_mut(),
            ptr::null_mut(),
            ptr::null_mut(),
        ))?;
        if flags & PIPE_SERVER_END == 0 {
            checked(GetNamedPipeServerProcessId(handle, &mut pid))?;
        } else {
            checked(GetNamedPipeClientProcessId(handle, &mut pid))?;
        }
    }
    Ok(pid)
}

/// How many bytes are waiting to be read. It fails at the stream's end.
pub(super) fn peek(pipe: BorrowedHandle<'_>) -> io::Result<usize> {
    let none = ptr::null_mut();
    let mut count = 0;
    // SAFETY: `count` is live, and the other pointers may be null.
    checked(unsafe {
        PeekNamedPipe(pipe.as_raw_handle(), ptr::null_mut(), 0, none, &mut count, none)
    })?;
    Ok(count as usize)
}

/// Internal: how many bytes are waiting in any pipe, or zero if the system cannot tell. Unless the pipe is
/// overlapped, this waits for a read that is under way on the same end, even in another process.
pub fn unread_len_of(pipe: impl AsHandle) -> usize {
    peek(pipe.as_handle()).unwrap_or(0)
}

/// Internal: whether this is a pipe whose other end is known to be closed. It waits as [`unread_len_of`] does.
pub fn is_peer_gone(pipe: impl AsHandle) -> bool {
    let mut status = IO_STATUS_BLOCK::default();
    let mut info = FILE_PIPE_LOCAL_INFORMATION::default();
    // SAFETY: this class fills in this structure, and does so before the call returns.
    let result = checked_status(unsafe {
        NtQueryInformationFile(
            pipe.as_handle().as_raw_handle(),
            &mut status,
            (&raw mut info).cast(),
            size_u32::<FILE_PIPE_LOCAL_INFORMATION>(),
            FilePipeLocalInformation,
        )
    });
    result.is_ok() && info.NamedPipeState == FILE_PIPE_CLOSING_STATE
}
