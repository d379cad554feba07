//! `ProcessInfo`, a process as a report names it.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use super::processes::{Pid, Process};

/// A process that was alive when its run had to be stopped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProcessInfo {
    pid: u32,
    command: String,
    innermost: bool,
}

impl ProcessInfo {
    /// The most processes that a report names.
    const MAX_LISTED: usize = 32;
    const MAX_CHARS: usize = 200;

    /// One with no children, for a report in a test.
    pub fn new(pid: u32, command: impl Into<String>) -> Self {
        Self { pid, command: command.into(), innermost: true }
    }

    /// Its id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Its arguments with spaces between them, cut at 200 characters. They may hold secrets.
    pub fn command(&self) -> &str {
        &self.command
    }

    /// Whether it had no live children, and so is likely to be what the others waited for.
    pub fn is_innermost(&self) -> bool {
        self.innermost
    }

    /// Names the first of `alive`, with the innermost first.
    pub(super) fn list<'a>(
        alive: impl Iterator<Item = &'a Process>,
        mut command: impl FnMut(Pid) -> String,
    ) -> Vec<Self> {
        let mut alive = Vec::from_iter(alive);
        let parents = BTreeSet::from_iter(alive.iter().filter_map(|process| process.parent));
        alive.sort_by_key(|process| parents.contains(&process.pid));
        let name = |&Process { pid, .. }| {
            let mut command = command(pid);
            if let Some((end, _)) = command.char_indices().nth(Self::MAX_CHARS) {
                command.replace_range(end.., "…");
            }
            Self { pid: pid.0, command, innermost: !parents.contains(&pid) }
        };
        alive.into_iter().take(Self::MAX_LISTED).map(name).collect()
    }
}
