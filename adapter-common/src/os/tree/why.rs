//! Diagnoses a tree of processes: takes a snapshot from the system, and has the core judge it.
//!
//! All of this blocks, for some milliseconds.

use std::io;
use std::time::Duration;

use unwedge_core::run::Diagnosis;
use unwedge_core::run::internal::snapshot::{Observed, Role, Snapshot};
use unwedge_core::run::internal::{Circumstances, Process, Tense, diagnose, show_process};

use super::SystemKind;
use super::native::pids::from_number;

/// How far a system may go to find out what processes are waiting for.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has much to look at"))]
pub(crate) struct Effort {
    /// The processor time after which it looks at no further thread, and searches no further process.
    pub(crate) cpu_time: Duration,
    /// Whether it looks for the holders of each pipe among all processes. That is needed unless the members
    /// are a whole run: the other end may be with the parent of the first member.
    pub(crate) searches_everyone: bool,
    /// Only tests turn this off, to stand in for a system that hides what system call a thread is in.
    pub(crate) reads_system_calls: bool,
}

impl Effort {
    /// For a run that is about to be stopped, which must not be delayed by more than 50 ms. The second
    /// look at each thread, and the wait before it, come on top of this time.
    pub(super) const BEFORE_A_STOP: Self = Self {
        cpu_time: Duration::from_millis(20),
        searches_everyone: false,
        reads_system_calls: true,
    };

    /// For someone who has asked, and would rather wait than get half an answer.
    pub(crate) const ON_DEMAND: Self = Self {
        cpu_time: Duration::from_millis(500),
        searches_everyone: true,
        reads_system_calls: true,
    };
}

/// Diagnoses these live processes.
pub(super) fn diagnose_members<'a>(
    system: SystemKind,
    members: impl Iterator<Item = &'a Process>,
    circumstances: &Circumstances,
    effort: Effort,
) -> Diagnosis {
    // A keeper is only a helper of another member. And we are among the members if we were asked about
    // one of our own ancestors.
    let is_subject = |member: &&Process| !member.is_keeper && member.pid.0 != std::process::id();
    let members: Vec<Process> = members.filter(is_subject).copied().collect();
    diagnose(&system.get().observe(&members, effort), circumstances)
}

/// Diagnoses any process of this user, with its descendants.
pub(crate) fn diagnose_descendants(pid: u32, effort: Effort) -> io::Result<Diagnosis> {
    let root = from_number(pid).ok_or_else(|| no_such_process(pid))?;
    let system = SystemKind::Native;
    let tree = system.get().with_descendants(root)?;
    if tree.is_empty() {
        return Err(no_such_process(pid));
    }
    let circumstances = Circumstances { tense: Tense::Present, ..Circumstances::default() };
    Ok(diagnose_members(system, tree.iter(), &circumstances, effort))
}

fn no_such_process(pid: u32) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("no live process has the pid {pid}"))
}

/// The snapshot of a system that does not tell what processes are doing.
pub(crate) fn unobserved(members: &[Process]) -> Snapshot {
    let unseen = |member: &Process| {
        Observed::new(member.pid, member.parent, show_process(member.pid, &[]), Role::Member)
    };
    Snapshot { processes: members.iter().map(unseen).collect(), is_partial: true }
}
