//! Describing one process for the core: above all, whether it can still fork.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use unwedge_core::run::internal::{Pipe, Process, ProcessState};

use super::procfs;
use super::stat::{Stat, ThreadState};
use crate::os::unix::tree::pids::{look_up_basic, to_core};

/// The process with this pid, unless it started before the time `min_start_ticks`.
///
/// Threads take their ids from the same numbers as processes. The id of any thread but a process's main
/// thread gives `None`.
///
/// `is_marked` is always `false` in the result, since that depends on the run that asks.
pub(super) fn look_up(pid: Pid, min_start_ticks: u64) -> Option<Process> {
    let Some(stat) = Stat::of(pid) else { return look_up_without_proc(pid) };
    if stat.is_secondary_thread || stat.started < min_start_ticks {
        return None;
    }
    Some(Process {
        pid: to_core(pid),
        started: Some(stat.started),
        parent: stat.parent.map(to_core),
        group: stat.group.map(to_core),
        session: stat.session.map(to_core),
        state: process_state(pid, &stat),
        outputs: [pipe_at(pid, libc::STDOUT_FILENO), pipe_at(pid, libc::STDERR_FILENO)],
        is_marked: false,
        is_starting: is_starting(&stat),
        is_keeper: stat.is_keeper,
    })
}

/// What can be learned of a process that `/proc` does not show: its group, its Unix session, and
/// whether it has ended. This does not block.
pub(super) fn look_up_without_proc(pid: Pid) -> Option<Process> {
    let process = look_up_basic(pid)?;
    let has_ended = match pidfd_open(pid, PidfdFlags::empty()) {
        Ok(pidfd) => {
            // A pidfd is readable once its process has ended.
            let no_wait = Timespec::default();
            let ready_count = poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&no_wait));
            ready_count == Ok(1)
        }
        // The process is gone, or the id is that of a thread.
        Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => return None,
        // We are out of descriptors, or the kernel has no pidfds. Taking the process for alive is the
        // safe guess, as a run then goes on signalling it.
        Err(_) => false,
    };
    let state = if has_ended { ProcessState::Zombie } else { ProcessState::Unknown };
    Some(Process { state, ..process })
}

/// Whether a process has not called `exec` since it was forked.
pub(super) fn is_fork(pid: Pid) -> bool {
    let Some(stat) = Stat::of(pid) else { return false };
    if stat.flags != 0 {
        return stat.has_fork_flag();
    }
    // The gVisor sandbox shows no flags. There, a fork is recognised by having its parent's arguments.
    stat.parent.is_some_and(|parent| procfs::arguments(parent) == procfs::arguments(pid))
}

/// Whether a process runs in its parent's memory, while the parent waits in `vfork`.
///
/// No flag says so. But such a child shows the same resident size as its parent, and one of the
/// parent's threads is blocked. The child of a plain `fork` shows a smaller size.
pub(super) fn is_vforked(pid: Pid) -> bool {
    /// The two sizes are not read at the same moment, so they may differ by one part in this many.
    /// The number is a guess.
    const TOLERANCE: u64 = 16;

    let Some(child) = Stat::of(pid) else { return false };
    if !child.has_fork_flag() {
        return false;
    }
    let Some(parent_pid) = child.parent else { return false };
    let Some(parent) = Stat::of(parent_pid) else { return false };

    let difference = parent.resident_pages.abs_diff(child.resident_pages);
    let has_same_size = difference <= child.resident_pages / TOLERANCE;
    has_same_size && thread_states(parent_pid, &parent).contains(&ThreadState::Uninterruptible)
}

/// The state of a whole process, from the states of its threads.
pub(super) fn process_state(pid: Pid, stat: &Stat) -> ProcessState {
    match stat.state {
        ThreadState::Running | ThreadState::Sleeping => return ProcessState::Running,
        _ if stat.has_ended() => return ProcessState::Zombie,
        // Otherwise the main thread's state is not enough, and each thread is looked at.
        _ => {}
    }

    let mut active = thread_states(pid, stat);
    active.retain(|state| !matches!(state, ThreadState::Stopped | ThreadState::Ended));
    if active.is_empty() {
        return ProcessState::Stopped;
    }

    // A thread in `vfork` cannot stop until its child has called `exec`, and a freeze stops that child.
    // `Unknown` keeps the freeze from waiting in vain for such a parent.
    let all_are_blocked = active.iter().all(|state| *state == ThreadState::Uninterruptible);
    if all_are_blocked && procfs::children(pid).into_iter().any(is_vforked) {
        return ProcessState::Unknown;
    }
    ProcessState::Running
}

fn thread_states(pid: Pid, stat: &Stat) -> Vec<ThreadState> {
    if stat.threads <= 1 {
        return vec![stat.state];
    }
    let stats = procfs::threads(pid).into_iter().filter_map(|thread| Stat::of_thread(pid, thread));
    stats.map(|stat| stat.state).collect()
}

/// Whether a process is at most half a second old and is at work, so that it may be about to `exec`.
///
/// Half a second is a generous guess at the time from `fork` to `exec` on a busy machine.
fn is_starting(stat: &Stat) -> bool {
    let is_at_work = matches!(stat.state, ThreadState::Running | ThreadState::Uninterruptible);
    let age = procfs::ticks_now().saturating_sub(stat.started);
    is_at_work && age <= procfs::ticks_per_second() / 2
}

/// The pipe or terminal that a process has open as this descriptor, if it is either.
pub(super) fn pipe_at(pid: Pid, descriptor: libc::c_int) -> Option<Pipe> {
    let link = format!("/proc/{pid}/fd/{descriptor}");
    let target = fs::read_link(&link).ok()?;
    if target.starts_with("/dev/pts") {
        let terminal = fs::metadata(&link).ok()?;
        return Some(Pipe::Terminal(terminal.dev(), terminal.ino()));
    }

    // The link of a pipe reads `pipe:[INODE]`.
    let inode = target.to_str()?.strip_prefix("pipe:[")?.strip_suffix(']')?;
    Some(Pipe::Unnamed(inode.parse().ok()?))
}
