//! The `System` trait on Linux: pidfds, marks in limits, `/proc` and cheaper draining.

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::ExitStatus;
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};
use rustix::process::{Pid, PidfdFlags, Signal, getpid, pidfd_open};

use super::limits::{Carrier, Evidence, Limits};
use super::view::ProcView;
use super::{procfs, scan};
use crate::os::sys::{self, SoftLimit};
use crate::os::tree::mark::Mark;
use crate::os::tree::system::{Origin, Portable, Start, System, View};

const FLOODED_PIPE_SIZE: usize = 1 << 20;

pub(crate) struct Linux;

impl System for Linux {
    fn now(&self) -> Start {
        scan::start_now()
    }

    /// If the child is gone, our own start is early enough.
    fn start_of(&self, child: Pid) -> Start {
        let stat = procfs::Stat::of(child).or_else(|| procfs::Stat::of(getpid()));
        Start { ticks: stat.map_or(0, |stat| stat.started), forks: None }
    }

    fn view(&self, origin: Origin) -> Box<dyn View> {
        Box::new(ProcView::new(origin))
    }

    fn require_listing(&self) -> io::Result<()> {
        if procfs::is_ours() { Ok(()) } else { Portable.require_listing() }
    }

    fn limit_for(&self, mark: Mark) -> Option<SoftLimit> {
        Carrier::of_this_host().map(|carrier| carrier.with(mark))
    }

    fn may_have_marked(&self, origin: Origin, age: Duration) -> bool {
        let is_suspect = |pid| {
            Limits::of(pid).evidence(pid, origin.mark, Carrier::of_this_host()) != Evidence::Against
        };
        !origin.child.is_some_and(|child| scan::none_since(child, age, is_suspect))
    }

    fn has_pidfds(&self) -> bool {
        // A lack of descriptors at this one moment says nothing.
        static HAS: LazyLock<bool> = LazyLock::new(|| {
            !matches!(pidfd_open(getpid(), PidfdFlags::empty()), Err(Errno::NOSYS | Errno::PERM))
        });
        *HAS
    }

    fn pidfd(&self, child: Pid) -> Option<OwnedFd> {
        pidfd_open(child, PidfdFlags::empty()).ok()
    }

    fn lost_status(&self, pidfd: BorrowedFd<'_>) -> Option<ExitStatus> {
        // The status appears once the reaper is through with the process, a moment after `waitpid`
        // has first denied knowing it. In that moment it can also be missing once.
        let mut has_failed = false;
        for _ in 0..1000 {
            match sys::pidfd_exit_status(pidfd) {
                Ok(Some(status)) => return Some(status),
                Ok(None) => std::thread::sleep(Duration::from_micros(100)),
                Err(_) if has_failed => break,
                Err(_) => has_failed = true,
            }
        }
        None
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
