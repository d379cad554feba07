//! [`ProcessInfo`]: a process as a run's report names it.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::command_line::show_command;
use super::process_table::{Pid, Process, ProcessTable};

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
pub struct ProcessInfo {
    pid: u32,
    command: String,
    innermost: bool,
}

impl ProcessInfo {
    /// Describes a process that has no children. It is for building a report in a test.
    pub fn new(pid: u32, command: impl Into<String>) -> Self {
        Self { pid, command: command.into(), innermost: true }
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

    /// Describes up to `max_count` of these live processes, those without children first.
    ///
    /// Keepers are left out: a keeper is only a helper of another process in the list.
    pub(super) fn describe_all<'a>(
        processes: impl IntoIterator<Item = &'a Process>,
        max_count: usize,
        table: &mut impl ProcessTable,
    ) -> Vec<Self> {
        let mut processes: Vec<&Process> =
            processes.into_iter().filter(|process| !process.is_keeper).collect();
        let parents: BTreeSet<Pid> =
            processes.iter().filter_map(|process| process.parent).collect();
        let has_children = |process: &Process| parents.contains(&process.pid);
        processes.sort_by_key(|process| has_children(process));
        processes.truncate(max_count);

        let mut described = Vec::new();
        for process in processes {
            let pid = process.pid.0;
            let arguments = table.arguments(process.pid);
            let command =
                if arguments.is_empty() { format!("pid {pid}") } else { show_command(&arguments) };
            described.push(Self { pid, command, innermost: !has_children(process) });
        }
        described
    }
}
