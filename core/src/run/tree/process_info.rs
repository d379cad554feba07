//! `ProcessInfo`, a process as a report names it.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::command_line::show_command;
use super::processes::{Pid, Process, Processes};

/// A process that was alive when its run had to be stopped, or that the run has left running.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProcessInfo {
    pid: u32,
    command: String,
    innermost: bool,
}

impl ProcessInfo {
    /// One with no children, for a report in a test.
    pub fn new(pid: u32, command: impl Into<String>) -> Self {
        Self { pid, command: command.into(), innermost: true }
    }

    /// Its id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Its program and those of its arguments that are clearly harmless, cut at 200 characters. `…`
    /// stands for the others, which could be secrets.
    pub fn command(&self) -> &str {
        &self.command
    }

    /// Whether it had no live children, and so is likely to be what the others waited for.
    pub fn is_innermost(&self) -> bool {
        self.innermost
    }

    /// Names at most `most` of these processes, with the innermost first. A keeper is only a part of
    /// its host, and is left out.
    pub(super) fn list<'a>(
        alive: impl Iterator<Item = &'a Process>,
        most: usize,
        system: &mut impl Processes,
    ) -> Vec<Self> {
        let mut alive: Vec<&Process> = alive.filter(|process| !process.is_keeper).collect();
        let parents: BTreeSet<Pid> = alive.iter().filter_map(|process| process.parent).collect();
        alive.sort_by_key(|process| parents.contains(&process.pid));
        alive.truncate(most);

        let mut named = Vec::new();
        for &Process { pid, .. } in alive {
            let arguments = system.arguments(pid);
            let command = if arguments.is_empty() {
                format!("pid {}", pid.0)
            } else {
                show_command(&arguments)
            };
            named.push(Self { pid: pid.0, command, innermost: !parents.contains(&pid) });
        }
        named
    }
}
