//! The `System` trait on Linux: pidfds, a kill on a crash, `/proc` and cheaper draining.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Command;
use std::sync::OnceLock;

use rustix::fs::{OFlags, fchmod, fcntl_setfl};
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open};

use super::scan::Start;
use super::view::ProcView;
use super::{procfs, subreaper};
use crate::process::system::{CrashGuard, Outset, Portable, System, View};
use crate::sys;

const FLOODED_PIPE_SIZE: usize = 1 << 20;

pub(in crate::process) struct Linux;

impl System for Linux {
    fn outset(&self) -> Outset {
        let start = Start::now();
        Box::new(move |child| Box::new(ProcView::new(start, child)))
    }

    fn view_of(&self, child: Pid) -> Box<dyn View> {
        Box::new(ProcView::new(Start::of(child), child))
    }

    fn require_listing(&self) -> io::Result<()> {
        if procfs::is_ours() { Ok(()) } else { Portable.require_listing() }
    }

    fn add_subreaper(&self, command: &mut Command, link: OwnedFd) -> io::Result<()> {
        self.require_listing().map(|()| subreaper::add(command, link))
    }

    fn pidfd(&self, child: Pid) -> Option<OwnedFd> {
        pidfd_open(child, PidfdFlags::empty()).ok()
    }

    fn signal_group(
        &self,
        group: Pid,
        pidfd: Option<BorrowedFd<'_>>,
        signal: Option<Signal>,
    ) -> rustix::io::Result<()> {
        match pidfd.map(|pidfd| sys::pidfd_signal_group(pidfd, signal)) {
            Some(result @ (Ok(()) | Err(Errno::SRCH))) => result,
            // Before Linux 6.9, or under a filter that forbids the call.
            _ => Portable.signal_group(group, None, signal),
        }
    }

    fn is_alive(&self, pid: Pid) -> bool {
        procfs::look_up_hidden(pid).is_some_and(|process| process.is_alive())
    }

    fn crash_guard(&self, group: Pid) -> Option<CrashGuard> {
        match KillPipe::arm(group) {
            Ok(pipe) => return Some(Box::new(pipe)),
            // A subreaper has already reaped it.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => {}
            Err(error) => tracing::warn!(
                "process group {group} would outlive a crash of this process: {error}"
            ),
        }
        None
    }

    fn mark(&self, pipe: BorrowedFd<'_>) {
        let _ = fchmod(pipe, procfs::RUN_PIPE_MODE);
    }

    fn grow(&self, pipe: BorrowedFd<'_>) {
        // Pipe memory is a quota per user, and the small pipe works too.
        let _ = fcntl_setpipe_size(pipe, FLOODED_PIPE_SIZE);
    }

    fn discard(&self, pipe: BorrowedFd<'_>, count: usize) -> io::Result<usize> {
        static NULL: OnceLock<Option<File>> = OnceLock::new();
        let null = NULL.get_or_init(|| File::options().write(true).open("/dev/null").ok());
        let null = null.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        Ok(splice(pipe, None, null, None, count, SpliceFlags::NONBLOCK)?)
    }
}

/// A pipe that only this process holds. Whichever end the kernel closes first when we die, the
/// other sends SIGKILL to the group. `PR_SET_PDEATHSIG` would follow a thread, and reach only the
/// child.
struct KillPipe([OwnedFd; 2]);

impl KillPipe {
    fn arm(group: Pid) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let pipe = Self([reader.into(), writer.into()]);
        for end in &pipe.0 {
            sys::kill_group_on_io(end.as_fd(), group)?;
            fcntl_setfl(end, OFlags::ASYNC)?;
        }
        Ok(pipe)
    }
}

impl Drop for KillPipe {
    fn drop(&mut self) {
        for end in &self.0 {
            let _ = fcntl_setfl(end, OFlags::empty());
        }
    }
}
