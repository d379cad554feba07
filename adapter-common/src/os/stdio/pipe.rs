//! Calls on our end of a pipe or of a terminal.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::buffer::Buffer;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};
use rustix::termios::isatty;
use unwedge_core::run::internal::Pipe;

use crate::runtime::Io;

/// Reads or writes on one pipe before other tasks, and the clock, get their turn.
pub(crate) const TURN: usize = 4;

/// More than a terminal holds.
const TERMINAL_SIZE: usize = 256 << 10;

pub(crate) fn register<I: Io>(end: impl Into<OwnedFd>) -> io::Result<I> {
    let end = end.into();
    ioctl_fionbio(&end, true)?;
    I::new(end)
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
pub(crate) fn id(end: BorrowedFd<'_>) -> Option<Pipe> {
    let found = fstat(end).ok()?;
    match FileType::from_raw_mode(found.st_mode) {
        FileType::Fifo => Some(Pipe::Unnamed(found.st_ino as u64)),
        FileType::CharacterDevice => Some(Pipe::Terminal(found.st_dev as u64, found.st_ino as u64)),
        _ => None,
    }
}

/// One read, which gives nothing at the end. No signal can interrupt it, as it does not block.
pub(crate) fn read<B: Buffer<u8, Output = usize>>(
    end: BorrowedFd<'_>,
    buffer: B,
) -> io::Result<usize> {
    match rustix::io::read(end, buffer) {
        // That is how a terminal ends on Linux.
        Err(Errno::IO) => Ok(0),
        result => Ok(result?),
    }
}

pub(crate) fn bytes_held(end: BorrowedFd<'_>) -> usize {
    ioctl_fionread(end).map_or(0, |count| count as usize)
}

/// Calls `take` for what is there now, but does not chase a writer that goes on.
pub(crate) fn take_held(end: BorrowedFd<'_>, mut take: impl FnMut() -> io::Result<usize>) {
    // A terminal counts only the first of its buffers.
    let mut held = if isatty(end) { TERMINAL_SIZE } else { bytes_held(end) };
    while held > 0
        && let Ok(count @ 1..) = take()
    {
        held = held.saturating_sub(count);
    }
}

/// Whether any process still has the other end.
pub(crate) fn has_peer(end: BorrowedFd<'_>) -> bool {
    let mut events = [PollFd::from_borrowed_fd(end, PollFlags::IN)];
    let _ = poll(&mut events, Some(&Timespec::default()));
    !events[0].revents().contains(PollFlags::HUP)
}
