//! The `ForeignChild` trait: a child process that the user has spawned with a runtime's own API.

use std::io;
use std::os::fd::OwnedFd;
use std::process::ExitStatus;

/// A runtime's handle on a child that is to be adopted. The child must be reaped only through this
/// handle, or the runtime would later wait for a pid that may belong to another process.
pub trait ForeignChild: Send + Sync + 'static {
    /// The child's pid, unless it has been reaped.
    fn id(&mut self) -> Option<u32>;

    /// Closes the child's stdin, and takes our ends of its output pipes out of the handle.
    fn take_outputs(&mut self) -> io::Result<OutputPipes>;

    /// Reaps the child if it has ended, and returns its status.
    fn try_wait(&mut self) -> io::Result<Option<ExitStatus>>;
}

/// Our ends of a child's output pipes. A stream that is not piped, or was taken earlier, has none.
#[derive(Debug)]
pub struct OutputPipes {
    /// The reading end of its stdout.
    pub stdout: Option<OwnedFd>,
    /// The reading end of its stderr.
    pub stderr: Option<OwnedFd>,
}
