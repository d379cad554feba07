//! What concerns no single run. The methods are described in the `System` trait for Unix.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::sync::LazyLock;
use std::time::Duration;

use unwedge_core::run::internal::snapshot::Snapshot;
use unwedge_core::run::internal::{Pid, Process};
use unwedge_core::session::parents;

use crate::os::sys::{self, Pipe};
use crate::os::tree::ancestry::Description;
use crate::os::tree::{Effort, Mark, unobserved};

/// The pid of this process's parent, or 0 once that has ended.
pub fn parent_id() -> u32 {
    static PARENT: LazyLock<Option<sys::Process>> =
        LazyLock::new(|| sys::Process::open(std::process::id()).ok()?.parent());

    match &*PARENT {
        Some(parent) if !parent.has_ended() => parent.pid(),
        _ => 0,
    }
}

/// Where a run began. Its job knows all else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    /// The name of its job in the keeper.
    pub(crate) mark: Mark,
    pub(crate) child: Option<Pid>,
}

impl Origin {
    pub(crate) fn now(_system: SystemKind) -> Self {
        Self { mark: Mark::random(), child: None }
    }

    pub(crate) fn set_child(&mut self, child: Pid, _system: SystemKind) {
        self.child = Some(child);
    }
}

/// There is one way to run things here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SystemKind {
    Native,
}

impl SystemKind {
    pub(crate) fn get(self) -> Windows {
        Windows
    }
}

pub(crate) struct Windows;

impl Windows {
    pub(crate) fn lists_processes(&self) -> bool {
        true
    }

    pub(crate) fn observe(&self, members: &[Process], _effort: Effort) -> Snapshot {
        let mut snapshot = unobserved(members);
        for process in &mut snapshot.processes {
            let arguments = super::table::arguments(process.pid);
            process.command = unwedge_core::run::internal::show_process(process.pid, &arguments);
        }
        snapshot
    }

    pub(crate) fn with_descendants(&self, _root: Pid) -> io::Result<Vec<Process>> {
        Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "Windows does not tell what a process waits for",
        ))
    }

    /// Nothing here tells a shell's background job.
    pub(crate) fn describe(&self, pid: Pid) -> Option<Description> {
        let parent = sys::Process::open(pid.0).ok()?.parent();
        let process = parents::Process {
            pid: pid.0,
            sid: 0,
            group: 0,
            is_in_foreground: true,
            ignores_sigint_and_sigquit: false,
            is_forked_without_exec: false,
        };
        Some(Description { process, parent: parent.map(|parent| parent.pid()) })
    }

    pub(crate) fn environment(&self, pid: Pid) -> Option<Vec<(OsString, OsString)>> {
        let entries = sys::Process::open(pid.0).ok()?.environment()?;
        Some(entries.iter().filter_map(|entry| split_variable(entry)).collect())
    }

    pub(crate) fn is_alive(&self, pid: Pid) -> bool {
        match sys::Process::open(pid.0) {
            Ok(process) => !process.has_ended(),
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        }
    }

    /// The child's group is asked about first, and that covers the whole job.
    pub(crate) fn may_have_marked(&self, _origin: Origin, _run_age: Duration) -> bool {
        false
    }

    pub(crate) fn reuses_pipe_ids(&self) -> bool {
        false
    }

    /// A pipe's size is fixed when it is made.
    pub(crate) fn grow(&self, _pipe: &Pipe) {}

    pub(crate) fn discard(&self, _pipe: &Pipe, _count: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn split_variable(entry: &OsStr) -> Option<(OsString, OsString)> {
    let units: Vec<u16> = entry.encode_wide().collect();
    let equals = units.iter().position(|&unit| unit == u16::from(b'='))?;
    Some((OsString::from_wide(&units[..equals]), OsString::from_wide(&units[equals + 1..])))
}
