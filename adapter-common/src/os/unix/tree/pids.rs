//! What every Unix can do with a bare pid, and conversions between the system's pids and the core's.

use rustix::process::{Pid, RawPid, Signal, getpid, kill_process};
use unwedge_core::run::internal::{self as core, Process};

use crate::os::sys;

/// The little that can be learned of a process without `/proc`, or `None` if it does not exist.
pub(crate) fn look_up_basic(pid: Pid) -> Option<Process> {
    if !sys::exists(pid) {
        return None;
    }
    let group = sys::group_of(pid).map(to_core);
    let session = sys::session_of(pid).map(to_core);
    Some(Process { group, session, ..Process::unknown(to_core(pid)) })
}

/// Whether a pid may be signalled at all. Init and this process never may.
pub(crate) fn may_signal(pid: Pid) -> bool {
    !pid.is_init() && pid != getpid()
}

/// Signals one process by its pid, if [`may_signal`] allows. Returns whether it was signalled.
pub(crate) fn signal_pid(pid: Pid, signal: Signal) -> bool {
    if !may_signal(pid) {
        return false;
    }
    kill_process(pid, signal).is_ok()
}

pub(crate) fn to_core(pid: Pid) -> core::Pid {
    core::Pid(pid.as_raw_pid().unsigned_abs())
}

pub(crate) fn from_core(pid: core::Pid) -> Option<Pid> {
    from_number(pid.0)
}

/// Returns `None` for 0 and for numbers that would turn negative. To `kill`, those name whole groups.
pub(crate) fn from_number(number: u32) -> Option<Pid> {
    let raw = RawPid::try_from(number).ok()?;
    Pid::from_raw(raw)
}

pub(crate) fn to_system_signal(signal: core::Signal) -> Signal {
    match signal {
        core::Signal::Stop => Signal::STOP,
        core::Signal::Continue => Signal::CONT,
        core::Signal::Terminate => Signal::TERM,
        core::Signal::Kill => Signal::KILL,
    }
}
