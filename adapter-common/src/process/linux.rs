//! The `System` trait on Linux: pidfds, a kill on a crash, `/proc` and cheaper draining.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};
use rustix::time::{ClockId, clock_gettime};

use super::procfs;
use super::system::{CrashGuard, Criteria, Portable, Process, System};
use crate::sys;

const FLOODED_PIPE_SIZE: usize = 1 << 20;

pub(super) struct Linux;

impl System for Linux {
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

    fn crash_guard(&self, group: Pid) -> Option<CrashGuard> {
        let pipe = KillPipe::arm(group).inspect_err(|error| {
            tracing::warn!("process group {group} would outlive a crash of this process: {error}");
        });
        Some(Box::new((pipe.ok()?, procfs::RegisteredGroup::new(group))))
    }

    fn clock(&self) -> u64 {
        let (now, rate) =
            (clock_gettime(ClockId::Boottime), rustix::param::clock_ticks_per_second());
        now.tv_sec as u64 * rate + now.tv_nsec as u64 * rate / 1_000_000_000
    }

    fn scan(&self, criteria: &Criteria<'_>) -> Option<Vec<Process>> {
        let found = procfs::scan(criteria);
        found.inspect_err(|error| tracing::debug!("cannot read /proc: {error}")).ok()
    }

    fn refresh(&self, process: &Process) -> Option<Process> {
        procfs::look_up(process).unwrap_or(Some(*process))
    }

    fn signal(&self, process: &Process, signal: Signal) {
        // Open first and check after, so that the descriptor is known to be the process's.
        let pidfd = self.pidfd(process.pid);
        if matches!(procfs::look_up(process), Ok(Some(_))) {
            // A process that we may not signal shows up as a survivor.
            let _ = match pidfd {
                Some(pidfd) => pidfd_send_signal(pidfd, signal),
                None => kill_process(process.pid, signal),
            };
        }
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
