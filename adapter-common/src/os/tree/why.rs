//! Diagnoses a tree of processes: takes a snapshot from the system, and has the core judge it.
//!
//! All of this blocks, for some milliseconds.

use std::io;
use std::time::Duration;

use rustix::process::getpid;
use unwedge_core::run::Diagnosis;
use unwedge_core::run::internal::{Circumstances, Process, Tense, diagnose};

use super::SystemKind;
use super::pids::{from_number, to_core};
use super::system::{Effort, System};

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
    system: &dyn System,
    members: impl Iterator<Item = &'a Process>,
    circumstances: &Circumstances,
    effort: Effort,
) -> Diagnosis {
    // A keeper is only a helper of another member. And we are among the members if we were asked about
    // one of our own ancestors.
    let is_subject = |member: &&Process| !member.is_keeper && member.pid != to_core(getpid());
    let members: Vec<Process> = members.filter(is_subject).copied().collect();
    diagnose(&system.observe(&members, effort), circumstances)
}

/// Diagnoses any process of this user, with its descendants.
pub(crate) fn diagnose_descendants(pid: u32, effort: Effort) -> io::Result<Diagnosis> {
    let root = from_number(pid).ok_or_else(|| no_such_process(pid))?;
    let system = SystemKind::Native.get();
    let tree = system.with_descendants(root)?;
    if tree.is_empty() {
        return Err(no_such_process(pid));
    }
    let circumstances = Circumstances { tense: Tense::Present, ..Circumstances::default() };
    Ok(diagnose_members(system, tree.iter(), &circumstances, effort))
}

fn no_such_process(pid: u32) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("no live process has the pid {pid}"))
}
