//! [`ProcessInfo`]: a process as a run's report names it.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::command_line::show_command;
use super::process_table::{Pid, Process, ProcessTable};
use crate::run::{Diagnosis, WaitingFor};
use crate::{Inert, show_first_few};

/// A process that was alive when its run had to be stopped, or that the run has left running.
///
/// ```
/// use unwedge_core::run::ProcessInfo;
///
/// let process = ProcessInfo::new(4243, "sleep 99");
/// assert_eq!(process.pid(), 4243);
/// assert_eq!(process.command(), "sleep 99");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct ProcessInfo {
    pid: u32,
    command: String,
    #[cfg_attr(feature = "serde", serde(skip))]
    innermost: bool,
    waiting_for: WaitingFor,
}

impl ProcessInfo {
    /// Describes a process that has no children. It is for building a report in a test.
    pub fn new(pid: u32, command: impl Into<String>) -> Self {
        Self { pid, command: command.into(), innermost: true, waiting_for: WaitingFor::default() }
    }

    /// Sets what the process is waiting for.
    #[must_use]
    pub fn with_waiting_for(self, waiting_for: WaitingFor) -> Self {
        Self { waiting_for, ..self }
    }

    pub(in crate::run) fn with_innermost(self, innermost: bool) -> Self {
        Self { innermost, ..self }
    }

    /// The process's id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The program, and those of its arguments that are clearly harmless, cut at 200 characters.
    ///
    /// Reports reach models and logs, so this shows only the names of flags, common subcommands such
    /// as `test`, small numbers and plain paths. `…` stands for all else, and for whatever follows a
    /// flag such as `--token`.
    ///
    /// | Command | Shown as |
    /// | --- | --- |
    /// | `cargo test --release` | `cargo test --release` |
    /// | `curl -H "Authorization: Bearer abc" --user=ann:xyz https://host` | `curl -H … --user=… …` |
    pub fn command(&self) -> &str {
        &self.command
    }

    /// Whether the process had no live children. If so, it is likely what the others waited for.
    pub fn is_innermost(&self) -> bool {
        self.innermost
    }

    /// What the process was waiting for. It is unknown unless the run was stopped by a timeout or a
    /// cancel, or was asked why.
    pub fn waiting_for(&self) -> &WaitingFor {
        &self.waiting_for
    }

    /// Describes up to `max_count` of these live processes: first those that the diagnosis has found to
    /// hold up the others, and then those without children.
    ///
    /// Keepers are left out: a keeper is only a helper of another process in the list.
    pub(super) fn describe_all<'a>(
        processes: impl IntoIterator<Item = &'a Process>,
        max_count: usize,
        diagnosis: &Diagnosis,
        table: &mut impl ProcessTable,
    ) -> Vec<Self> {
        let mut processes: Vec<&Process> =
            processes.into_iter().filter(|process| !process.is_keeper).collect();
        let parents: BTreeSet<Pid> =
            processes.iter().filter_map(|process| process.parent).collect();
        let has_children = |process: &Process| parents.contains(&process.pid);
        processes.sort_by_key(|process| diagnosis.sort_key(process.pid, has_children(process)));
        processes.truncate(max_count);

        let mut described = Vec::new();
        for process in processes {
            described.push(Self {
                pid: process.pid.0,
                command: show_process(process.pid, &table.arguments(process.pid)),
                innermost: !has_children(process),
                waiting_for: diagnosis.waiting_for(process.pid),
            });
        }
        described
    }

    /// Internal: names the first few of these processes, as in `42 (sleep 9), 43 (vite)`.
    #[doc(hidden)]
    pub fn show_list(processes: &[Self]) -> String {
        // A process chooses its own name, which must not be able to control a terminal.
        let name = |process: &Self| format!("{} ({})", process.pid(), Inert(process.command()));
        show_first_few(processes.iter().map(name))
    }
}

/// The [command](ProcessInfo::command) of a process with these arguments, which may be unknown.
pub fn show_process(pid: Pid, arguments: &[String]) -> String {
    if arguments.is_empty() { format!("pid {}", pid.0) } else { show_command(arguments) }
}
