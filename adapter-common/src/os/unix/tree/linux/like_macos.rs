//! For tests: the functions of `sys/libproc.rs`, from `/proc`. They tell no more than macOS does:
//!
//! - The variables of the system's own programs are hidden.
//! - Nothing but its entry is told of another user's process.
//! - An orphan's former parent is not told. macOS tells it until the orphan's next `exec`.

use std::os::fd::RawFd;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, Signal, test_kill_process};
use unwedge_core::run::internal::{Measure, Pipe, Process};

use super::stat::{Stat, ThreadState};
use super::{memory, procfs, snapshot};
use crate::os::sys;
use crate::os::unix::tree::listing::{Entry, UniqueIds, Usage};
use crate::os::unix::tree::pids::{signal_pid, to_core};

pub(crate) fn now() -> u64 {
    procfs::ticks_now()
}

pub(crate) fn ticks_to_time(ticks: u64) -> Duration {
    procfs::ticks_to_time(ticks)
}

pub(crate) fn all_pids() -> io::Result<Vec<Pid>> {
    if !procfs::shows_our_namespace() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    procfs::all_pids()
}

pub(crate) fn entry(pid: Pid) -> Option<Entry> {
    let stat = Stat::of(pid).filter(|stat| !stat.is_secondary_thread)?;
    Some(Entry {
        parent: stat.parent,
        group: stat.group,
        state: snapshot::process_state(pid, &stat),
        is_exiting: stat.is_exiting(),
        has_called_exec: !stat.has_fork_flag(),
    })
}

pub(crate) fn usage(pid: Pid) -> Option<Usage> {
    test_kill_process(pid).ok()?;
    let stat = Stat::of(pid)?;
    Some(Usage {
        started: stat.started,
        cpu_time: ticks_to_time(stat.own_cpu_ticks),
        children_cpu_time: ticks_to_time(stat.cpu_ticks - stat.own_cpu_ticks),
    })
}

pub(crate) fn memory(pid: Pid) -> u64 {
    memory::measure(&[Process::unknown(to_core(pid))], Measure::Proportional)
}

pub(crate) fn is_running(pid: Pid) -> bool {
    let mut threads = procfs::threads(pid).into_iter().filter_map(|id| Stat::of_thread(pid, id));
    threads.any(|stat| matches!(stat.state, ThreadState::Running | ThreadState::Uninterruptible))
}

pub(crate) fn is_in_foreground(pid: Pid) -> bool {
    Stat::of(pid).is_some_and(|stat| stat.is_in_foreground)
}

pub(crate) fn ignores(pid: Pid, signal: Signal) -> bool {
    Stat::of(pid).is_some_and(|stat| stat.ignores(signal))
}

pub(crate) fn unique_ids(pid: Pid) -> Option<UniqueIds> {
    /// No pid has more bits.
    const PID_BITS: u32 = 22;

    let id = |pid: Pid| Some(Stat::of(pid)?.started << PID_BITS | u64::from(to_core(pid).0));
    Some(UniqueIds { own: id(pid)?, parent: procfs::parent_of(pid).and_then(id).unwrap_or(0) })
}

pub(crate) fn invocation(pid: Pid) -> Option<Vec<u8>> {
    let program = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let arguments = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let count = i32::try_from(arguments.iter().filter(|&&byte| byte == 0).count()).ok()?;

    let mut bytes = count.to_ne_bytes().to_vec();
    bytes.extend(program.as_os_str().as_encoded_bytes());
    bytes.extend([0; 3]);
    bytes.extend(arguments);
    if !program.starts_with("/bin") && !program.starts_with("/usr/bin") {
        bytes.extend(fs::read(format!("/proc/{pid}/environ")).ok()?);
    }
    Some(bytes)
}

pub(crate) fn inherited_file_offsets(pid: Pid, lowest: RawFd) -> Vec<u64> {
    let offset_of = |entry: fs::DirEntry| {
        if entry.file_name().to_str()?.parse::<RawFd>().ok()? < lowest {
            return None;
        }
        let info = fs::read_to_string(entry.path()).ok()?;
        let flags = i32::from_str_radix(procfs::field(&info, "flags:")?, 8).ok()?;
        if flags & libc::O_CLOEXEC != 0 {
            return None;
        }
        procfs::field(&info, "pos:")?.parse().ok()
    };
    let Ok(entries) = fs::read_dir(format!("/proc/{pid}/fdinfo")) else { return Vec::new() };
    entries.flatten().filter_map(offset_of).collect()
}

pub(crate) fn pipe_at(pid: Pid, descriptor: RawFd) -> Option<Pipe> {
    snapshot::pipe_at(pid, descriptor)
}

/// macOS gives a signal to the first thread that does not block it, even in a stopped process.
pub(crate) fn signal(pid: Pid, signal: Signal) -> bool {
    if signal == Signal::TERM && procfs::main_thread_accepts(pid, signal) {
        return sys::signal_main_thread(pid, signal);
    }
    signal_pid(pid, signal)
}
