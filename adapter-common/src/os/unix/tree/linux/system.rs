//! [`Linux`]: the `System` trait with pidfds, marks in resource limits, and `splice`.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::ExitStatus;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice};
use rustix::process::{Pid, PidfdFlags, Signal, getpid, pidfd_open};
use unwedge_core::run::internal::Process;
use unwedge_core::run::internal::snapshot::Snapshot;
use unwedge_core::session::parents;

use super::limits::{Carrier, Evidence, MarkLimits};
use super::stat::Stat;
use super::view::LinuxView;
use super::{pid_order, procfs, snapshot, waits};
use crate::os::sys::{self, SoftLimit};
use crate::os::tree::ancestry::Description;
use crate::os::tree::{Effort, Mark};
use crate::os::unix::tree::origin::{Origin, StartTime};
use crate::os::unix::tree::pids::to_core;
use crate::os::unix::tree::system::{Portable, ProcessView, System};

/// The size in bytes to which a flooded pipe grows: the most that Linux allows any user by default.
const FLOODED_PIPE_SIZE: usize = 1 << 20;

/// How many times, and at what interval, a pidfd is asked for the exit status of a child that other
/// code in the host has reaped. Together that is about 100 ms, a generous guess.
const STATUS_ATTEMPTS: usize = 1000;
const STATUS_INTERVAL: Duration = Duration::from_micros(100);

pub(crate) struct Linux;

impl System for Linux {
    fn now(&self) -> StartTime {
        let freed_pids = pid_order::cached_freed_pids();
        StartTime { ticks: procfs::ticks_now(), freed_pids }
    }

    fn start_of(&self, child: Pid) -> StartTime {
        // If the child is gone, the host's own start is certainly early enough. Nobody counted the forks
        // when the child started, so a search back to that moment has to list all of `/proc`.
        let stat = Stat::of(child).or_else(|| Stat::of(getpid()));
        match stat {
            Some(stat) => StartTime { ticks: stat.started, freed_pids: None },
            None => StartTime::default(),
        }
    }

    fn view(&self, origin: Origin) -> Box<dyn ProcessView> {
        Box::new(LinuxView::new(origin))
    }

    fn lists_processes(&self) -> bool {
        procfs::shows_our_namespace()
    }

    fn observe(&self, members: &[Process], effort: Effort) -> Snapshot {
        if self.lists_processes() {
            waits::observe(members, effort)
        } else {
            Portable.observe(members, effort)
        }
    }

    fn parents(&self) -> io::Result<Vec<(Pid, Pid)>> {
        if !self.lists_processes() {
            return Portable.parents();
        }
        let pids = procfs::all_pids()?.into_iter();
        Ok(pids.filter_map(|pid| Some((pid, procfs::parent_of(pid)?))).collect())
    }

    fn look_up(&self, pid: Pid) -> Option<Process> {
        snapshot::look_up(pid, 0)
    }

    fn describe(&self, pid: Pid) -> Option<Description> {
        // The kernel gives 0 for a group or a Unix session that lies outside our pid namespace.
        let id_or_zero = |id: Option<Pid>| id.map_or(0, |id| to_core(id).0);
        let stat = Stat::of(pid)?;
        let process = parents::Process {
            pid: to_core(pid).0,
            sid: id_or_zero(stat.session),
            group: id_or_zero(stat.group),
            is_in_foreground: stat.is_in_foreground,
            ignores_sigint_and_sigquit: stat.ignores(Signal::INT) && stat.ignores(Signal::QUIT),
            is_forked_without_exec: stat.has_fork_flag(),
        };
        Some(Description { process, parent: stat.parent.map(|parent| to_core(parent).0) })
    }

    fn environment(&self, pid: Pid) -> Option<Vec<(OsString, OsString)>> {
        procfs::environment(pid)
    }

    fn umask(&self, pid: Pid) -> Option<Mode> {
        procfs::umask(pid).map(Mode::from_raw_mode)
    }

    fn is_exiting(&self, pid: Pid) -> bool {
        Stat::of(pid).is_some_and(|stat| stat.is_exiting())
    }

    fn limit_for(&self, mark: Mark) -> Option<SoftLimit> {
        let carrier = Carrier::of_this_host()?;
        Some(carrier.limit_for(mark))
    }

    fn may_have_marked(&self, origin: Origin, run_age: Duration) -> bool {
        // Without the child's pid there is no telling which pids are newer, so nothing is sure.
        let Some(child) = origin.child else { return true };
        let may_be_marked = |pid| {
            MarkLimits::of(pid).evidence(origin.mark, Carrier::of_this_host()) != Evidence::Unmarked
        };
        pid_order::newer_process_may_match(child, run_age, may_be_marked)
    }

    fn has_pidfds(&self) -> bool {
        static HAS_PIDFDS: LazyLock<bool> = LazyLock::new(|| {
            // Any other error, such as a lack of descriptors, says nothing about later attempts.
            let attempt = pidfd_open(getpid(), PidfdFlags::empty());
            !matches!(attempt, Err(Errno::NOSYS | Errno::PERM))
        });
        *HAS_PIDFDS
    }

    fn pidfd(&self, child: Pid) -> Option<OwnedFd> {
        // Without a pidfd, a thread watches for the child's exit, and its group is signalled by id.
        pidfd_open(child, PidfdFlags::empty()).ok()
    }

    fn recover_status(&self, pidfd: BorrowedFd<'_>) -> Option<ExitStatus> {
        // The kernel stores the status a moment after `waitpid` first denies knowing the child. In that
        // moment the request can also fail once. A second failure means that the kernel is too old.
        let mut has_failed = false;
        for _ in 0..STATUS_ATTEMPTS {
            match sys::pidfd_exit_status(pidfd) {
                Ok(Some(status)) => return Some(status),
                Ok(None) => std::thread::sleep(STATUS_INTERVAL),
                Err(_) if has_failed => return None,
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
        if let Some(pidfd) = pidfd {
            let result = sys::pidfd_signal_group(pidfd, signal);
            // After any other error, as from a kernel before 6.9 or a filter on system calls, the
            // group's id is tried instead.
            if matches!(result, Ok(()) | Err(Errno::SRCH)) {
                return result;
            }
        }
        Portable.signal_group(group, None, signal)
    }

    fn is_alive(&self, pid: Pid) -> bool {
        snapshot::look_up_without_proc(pid).is_some_and(|process| process.is_alive())
    }

    fn grow(&self, pipe: BorrowedFd<'_>) {
        #[expect(
            clippy::let_underscore_must_use,
            reason = "each user has a quota of pipe memory, and the small pipe works too"
        )]
        let _ = fcntl_setpipe_size(pipe, FLOODED_PIPE_SIZE);
    }

    fn discard(&self, pipe: BorrowedFd<'_>, count: usize) -> io::Result<usize> {
        static DEV_NULL: LazyLock<Option<File>> =
            LazyLock::new(|| File::options().write(true).open("/dev/null").ok());

        // Without `/dev/null`, the caller reads the bytes and drops them itself.
        let dev_null = DEV_NULL.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        Ok(splice(pipe, None, dev_null, None, count, SpliceFlags::NONBLOCK)?)
    }
}
