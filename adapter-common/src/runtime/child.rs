//! The `ForeignChild` trait: a child process that a runtime has spawned.

use std::io;
use std::os::fd::OwnedFd;
use std::process::ExitStatus;

/// A child that a runtime has spawned. Only that runtime may reap it.
pub trait ForeignChild: Send + 'static {
    /// Its pid, unless it has been reaped.
    fn id(&mut self) -> Option<u32>;

    /// Closes its stdin, and gives up its stdout and stderr where they are piped.
    fn take_outputs(&mut self) -> [Option<io::Result<OwnedFd>>; 2];

    /// Reaps it, if it has ended.
    fn try_wait(&mut self) -> io::Result<Option<ExitStatus>>;
}
