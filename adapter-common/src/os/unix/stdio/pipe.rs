//! System calls on our end of a child's pipe. They work on our side of its terminal too.
//!
//! Every end is made non-blocking when it is [registered](register), so no signal can interrupt a
//! read or a write, and each fails with `WouldBlock` if it cannot go ahead.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Command, Stdio};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::fstat;
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::process::Signal;
use rustix::termios::isatty;
use unwedge_core::run::internal::Pipe;

use crate::os::sys;
use crate::os::unix::tree::without_reaping_orphans;
use crate::runtime::Io;

/// A generous guess at the most that a terminal buffers. On Linux, that is well under half of this.
const MAX_TERMINAL_BYTES: usize = 256 << 10;

/// Where `cat` is looked for, so that it does not depend on this process's `PATH`. The last folder
/// is for NixOS.
const SYSTEM_PATH: &str = "/bin:/usr/bin:/run/current-system/sw/bin";

/// A new pipe for a child's stdin.
pub(crate) struct StdinPipe {
    pub(crate) our_end: OwnedFd,
    pub(crate) child_end: OwnedFd,
    /// Must be held for as long as `our_end` is written to.
    pub(crate) sigpipe_guard: SigpipeGuard,
}

impl StdinPipe {
    pub(crate) fn open() -> io::Result<Self> {
        let (reader, writer) = sys::between_spawns(io::pipe)?;
        let spare_reader =
            if sys::is_ignored(Signal::PIPE) { None } else { Some(reader.try_clone()?) };
        Ok(Self {
            our_end: writer.into(),
            child_end: reader.into(),
            sigpipe_guard: SigpipeGuard { _spare_reader: spare_reader },
        })
    }
}

/// Keeps a write to a pipe from killing this process once the child has closed its end.
///
/// Only a pipe with no reader raises SIGPIPE. So unless this process ignores that signal anyway, the
/// guard holds a reading end, which it never reads. The price is that we then cannot tell when the
/// child has closed its stdin: the pipe just fills up.
pub(crate) struct SigpipeGuard {
    _spare_reader: Option<PipeReader>,
}

/// Opens a pipe for a child's output, and returns our end and the child's.
pub(crate) fn open_output() -> io::Result<(OwnedFd, OwnedFd)> {
    let (our_end, child_end) = sys::between_spawns(io::pipe)?;
    Ok((our_end.into(), child_end.into()))
}

/// Internal: a text by which two processes can tell that they have the same pipe.
pub fn identity(pipe: impl AsFd) -> io::Result<String> {
    Ok(fstat(pipe)?.st_ino.to_string())
}

/// Opens a stdin that is always at its end.
pub(crate) fn empty_input() -> io::Result<OwnedFd> {
    Ok(File::open("/dev/null")?.into())
}

/// Makes an end non-blocking, and registers it with the runtime's reactor.
pub(crate) fn register<I: Io>(end: OwnedFd) -> io::Result<I> {
    ioctl_fionbio(&end, true)?;
    I::new(end)
}

/// The identity by which a pipe or terminal is recognised among another process's open files.
/// Returns `None` for any other kind of file, or if the system cannot tell. The run's processes are
/// then still found by their parent, group or mark, but not by holding this output.
#[cfg(not(target_os = "macos"))]
#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
pub(crate) fn id(end: BorrowedFd<'_>) -> Option<Pipe> {
    use rustix::fs::FileType;

    let stat = fstat(end).ok()?;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Fifo => Some(Pipe::Unnamed(stat.st_ino as u64)),
        FileType::CharacterDevice => Some(Pipe::Terminal(stat.st_dev as u64, stat.st_ino as u64)),
        _ => None,
    }
}

/// The identity by which a pipe or terminal is recognised among another process's open files.
#[cfg(target_os = "macos")]
pub(crate) fn id(end: BorrowedFd<'_>) -> Option<Pipe> {
    sys::libproc::pipe_at(rustix::process::getpid(), std::os::fd::AsRawFd::as_raw_fd(&end))
}

/// Reads once, and returns the number of bytes, which is zero at the stream's end.
pub(crate) fn read(end: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    hangup_as_end(rustix::io::read(end, buffer))
}

/// As [`read`], but appends to `buffer` within its capacity, which saves zeroing that memory.
pub(crate) fn read_appending(end: BorrowedFd<'_>, buffer: &mut Vec<u8>) -> io::Result<usize> {
    hangup_as_end(rustix::io::read(end, spare_capacity(buffer)))
}

/// On Linux, reading a terminal fails with `EIO` once nobody has its other side.
fn hangup_as_end(read: Result<usize, Errno>) -> io::Result<usize> {
    match read {
        Ok(count) => Ok(count),
        Err(Errno::IO) => Ok(0),
        Err(error) => Err(error.into()),
    }
}

/// Writes once, and returns how many of the bytes were taken.
pub(crate) fn write(end: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    match rustix::io::write(end, bytes) {
        Ok(count) => Ok(count),
        // A pipe with no reader fails with `EPIPE`, but a full terminal with no reader goes on
        // giving `EAGAIN`. It is made to fail as a pipe does, or the writer would wait for ever.
        Err(Errno::AGAIN) if !has_peer(end) => Err(Errno::PIPE.into()),
        Err(error) => Err(error.into()),
    }
}

/// How many bytes are waiting to be read. This is zero if the system cannot tell, which a pipe or
/// a live terminal always can. Callers then take the stream for empty: no bytes are skipped, and
/// the child counts as silent until a read gives bytes.
pub(crate) fn unread_len(end: BorrowedFd<'_>) -> usize {
    ioctl_fionread(end).unwrap_or(0) as usize
}

/// The most bytes that can be waiting to be read now.
pub(crate) fn max_unread_len(end: BorrowedFd<'_>) -> usize {
    // A terminal's output passes through several buffers in the kernel, and `unread_len` counts only
    // the last.
    if isatty(end) { MAX_TERMINAL_BYTES } else { unread_len(end) }
}

/// Whether any process still has the other end of an output pipe or a terminal open. If the system
/// cannot tell, one is assumed to, so that a leftover is looked for rather than overlooked.
pub(crate) fn has_peer(end: BorrowedFd<'_>) -> bool {
    let mut polled = [PollFd::from_borrowed_fd(end, PollFlags::IN)];
    let no_wait = Timespec::default();
    match poll(&mut polled, Some(&no_wait)) {
        Ok(_) => !polled[0].revents().contains(PollFlags::HUP),
        Err(_) => true,
    }
}

/// Starts a detached `cat` that discards all that is written to this pipe. It outlives this process,
/// and ends when the last writer has closed the pipe.
pub(crate) fn discard_in_background(end: BorrowedFd<'_>) -> io::Result<()> {
    // `cat` shares this flag with us, and would fail on an empty pipe that is non-blocking.
    ioctl_fionbio(end, false)?;

    let mut cat = Command::new("cat");
    cat.env_clear().env("PATH", SYSTEM_PATH).current_dir("/");
    cat.stdin(end.try_clone_to_owned()?).stdout(Stdio::null()).stderr(Stdio::null());
    sys::daemonize(&mut cat);

    without_reaping_orphans(|| {
        // Our own child only forks `cat` and exits, so this wait is short.
        if let Err(error) = sys::between_spawns(|| cat.spawn())?.wait() {
            tracing::debug!(%error, "the process that started cat was reaped elsewhere");
        }
        Ok(())
    })
}
