//! Process trees on a system that only lists its processes, as macOS does.
//!
//! | Module | Does |
//! | --- | --- |
//! | [`reader`] | Reads the process table. This is all that is only for macOS. |
//! | [`search`] | Lists the processes that have started lately, for several runs at once |
//! | [`view`] | Finds a run's processes among those |
//! | [`tag`] | Carries a run's mark in an open file |
//! | [`observe`] | Tells which processes are working or stopped |
//!
//! With the feature `like-macos`, Linux runs all of this too, over a reader that tells only what macOS
//! would. `.ci/macos` tests it in that way.
//!
//! A sandbox may deny the list. A run is then only its child and the child's group.

mod observe;
mod search;
mod tag;
mod view;

use std::ffi::OsString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, getpid};
use unwedge_core::run::internal::snapshot::Snapshot;
use unwedge_core::run::internal::{Process, ProcessState};
use unwedge_core::session::parents;

use self::search::Found;
use self::tag::Tags;
use self::view::ListingView;
use super::Mark;
#[cfg(target_os = "linux")]
use super::linux::like_macos as reader;
use super::origin::{Origin, StartTime};
use super::pids::to_core;
use super::system::{Portable, ProcessView, System};
use crate::os::sys;
#[cfg(target_os = "macos")]
use crate::os::sys::libproc as reader;
use crate::os::tree::Effort;
use crate::os::tree::ancestry::Description;

/// For how long a process that has not called `exec` is expected to. It is a generous guess.
const TIME_TO_EXEC: Duration = Duration::from_millis(500);

/// What the system tells of any user's process.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) parent: Option<Pid>,
    pub(crate) group: Option<Pid>,
    pub(crate) state: ProcessState,
    pub(crate) is_exiting: bool,
    pub(crate) has_called_exec: bool,
}

/// What the system tells of a process of our own user.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    /// Its start, in the ticks of `reader::now`.
    pub(crate) started: u64,
    pub(crate) cpu_time: Duration,
    /// The processor time of the children that it has reaped.
    pub(crate) children_cpu_time: Duration,
}

/// Numbers that no other process ever has.
#[derive(Clone, Copy)]
pub(crate) struct UniqueIds {
    pub(crate) own: u64,
    /// That of its parent at its latest `fork` or `exec`, even if that has exited since.
    pub(crate) parent: u64,
}

/// What a process was started with. macOS hides the variables of its own programs.
#[derive(Default)]
pub(crate) struct Invocation {
    pub(crate) arguments: Vec<String>,
    pub(crate) variables: Vec<(OsString, OsString)>,
}

impl Invocation {
    fn of(pid: Pid) -> Self {
        reader::invocation(pid).and_then(|bytes| Self::parse(&bytes)).unwrap_or_default()
    }

    /// Parses the count of the arguments, the program's path, NULs as padding, the arguments and then the
    /// variables. Each string ends in a NUL.
    fn parse(bytes: &[u8]) -> Option<Self> {
        use std::os::unix::ffi::OsStringExt;

        let (count, rest) = bytes.split_first_chunk()?;
        let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
        let mut strings = rest.split(|&byte| byte == 0).skip(1).skip_while(|text| text.is_empty());

        let mut invocation = Self::default();
        for argument in strings.by_ref().take(count) {
            invocation.arguments.push(String::from_utf8_lossy(argument).into());
        }
        // A process that has written a title over its arguments leaves empty strings behind it.
        while invocation.arguments.last().is_some_and(String::is_empty) {
            invocation.arguments.pop();
        }
        for variable in strings {
            let Some(equals) = variable.iter().position(|&byte| byte == b'=') else { continue };
            let name = OsString::from_vec(variable[..equals].into());
            invocation.variables.push((name, OsString::from_vec(variable[equals + 1..].into())));
        }
        Some(invocation)
    }

    fn variable(&self, wanted: &str) -> Option<&OsString> {
        let (_, value) = self.variables.iter().find(|(name, _)| name == wanted)?;
        Some(value)
    }
}

pub(super) struct Listing;

impl System for Listing {
    fn now(&self) -> StartTime {
        StartTime { ticks: reader::now(), freed_pids: None }
    }

    fn start_of(&self, child: Pid) -> StartTime {
        // If the child is gone, the host's own start is certainly early enough.
        let usage = reader::usage(child).or_else(|| reader::usage(getpid()));
        StartTime { ticks: usage.map_or(0, |usage| usage.started), freed_pids: None }
    }

    fn view(&self, origin: Origin) -> Box<dyn ProcessView> {
        Box::new(ListingView::new(origin))
    }

    fn lists_processes(&self) -> bool {
        reader::all_pids().is_ok()
    }

    fn observe(&self, members: &[Process], _effort: Effort) -> Snapshot {
        observe::observe(members)
    }

    fn parents(&self) -> io::Result<Vec<(Pid, Pid)>> {
        let pids = reader::all_pids()?.into_iter();
        Ok(pids.filter_map(|pid| Some((pid, reader::entry(pid)?.parent?))).collect())
    }

    fn look_up(&self, pid: Pid) -> Option<Process> {
        Some(Found::at(pid, 0)?.process)
    }

    fn describe(&self, pid: Pid) -> Option<Description> {
        let id_or_zero = |id: Option<Pid>| id.map_or(0, |id| to_core(id).0);
        let entry = reader::entry(pid)?;
        let ignores = |signal| reader::ignores(pid, signal);
        let process = parents::Process {
            pid: to_core(pid).0,
            sid: id_or_zero(sys::session_of(pid)),
            group: id_or_zero(entry.group),
            is_in_foreground: reader::is_in_foreground(pid),
            ignores_sigint_and_sigquit: ignores(Signal::INT) && ignores(Signal::QUIT),
            is_forked_without_exec: !entry.has_called_exec,
        };
        Some(Description { process, parent: entry.parent.map(|parent| to_core(parent).0) })
    }

    /// Callers ask about our ancestors, to find the one that has set a variable. Inside a run that is
    /// mostly the host, so a shell that hides its variables there is taken to have passed on ours.
    fn environment(&self, pid: Pid) -> Option<Vec<(OsString, OsString)>> {
        let variables = Invocation::of(pid).variables;
        if !variables.is_empty() {
            return Some(variables);
        }
        if Tags::of(pid).show_a_run() { Some(std::env::vars_os().collect()) } else { None }
    }

    fn is_exiting(&self, pid: Pid) -> bool {
        reader::entry(pid).is_some_and(|entry| entry.is_exiting)
    }

    fn unique_id(&self, pid: Pid) -> Option<u64> {
        Some(reader::unique_ids(pid)?.own)
    }

    /// A pipe's id is made from its address in the kernel.
    fn reuses_pipe_ids(&self) -> bool {
        true
    }

    fn show_as_keeper(&self) {
        tag::show_as_keeper();
    }

    fn tag_for(&self, mark: Mark) -> Option<OwnedFd> {
        tag::open_for(mark)
    }

    /// Only a scan can tell.
    fn may_have_marked(&self, _origin: Origin, _run_age: Duration) -> bool {
        true
    }

    fn signal_group(
        &self,
        group: Pid,
        _pidfd: Option<BorrowedFd<'_>>,
        signal: Option<Signal>,
    ) -> rustix::io::Result<()> {
        let is_live_member = |pid| {
            reader::entry(pid).is_some_and(|entry| {
                entry.group == Some(group) && entry.state != ProcessState::Zombie
            })
        };
        match Portable.signal_group(group, None, signal) {
            // macOS gives this for a group of zombies too, and not only for another user's processes.
            Err(Errno::PERM) => match reader::all_pids() {
                Ok(pids) if !pids.iter().copied().any(is_live_member) => Err(Errno::SRCH),
                _ => Err(Errno::PERM),
            },
            result => result,
        }
    }

    fn is_alive(&self, pid: Pid) -> bool {
        match reader::entry(pid) {
            Some(entry) => entry.state != ProcessState::Zombie,
            None => Portable.is_alive(pid),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(count: i32, strings: &[u8]) -> Invocation {
        Invocation::parse(&[&count.to_ne_bytes(), strings].concat()).unwrap()
    }

    #[test]
    fn arguments_are_told_from_variables_by_their_count() {
        let invocation = parse(3, b"/bin/env\0\0\0\0env\0\0A=1\0B=2=3\0\0\0");
        assert_eq!(invocation.arguments, ["env", "", "A=1"]);
        assert_eq!(invocation.variables, [("B".into(), "2=3".into())]);
    }

    #[test]
    fn a_title_hides_no_variable() {
        let invocation = parse(2, b"/bin/node\0\0npm test\0\0\0\0\0\0B=2\0");
        assert_eq!(invocation.arguments, ["npm test"]);
        assert_eq!(invocation.variable("B").unwrap(), "2");
    }

    #[test]
    fn the_reader_knows_this_process_and_its_child() {
        use std::os::fd::AsRawFd;

        let (output, child_end) = io::pipe().unwrap();
        let before = reader::now();
        let mut sleep = std::process::Command::new("sleep");
        let mut child = sleep.arg("60").stdout(child_end).spawn().unwrap();
        let pid = Pid::from_child(&child);
        let process = Found::at(pid, before).map(|found| found.process);
        let ids = [pid, getpid()].map(reader::unique_ids);
        let is_listed = reader::all_pids().unwrap().contains(&pid);
        child.kill().unwrap();
        child.wait().unwrap();

        let process = process.unwrap();
        assert!(is_listed && process.started.is_some() && process.is_alive());
        assert_eq!(process.parent, Some(to_core(getpid())));
        assert_eq!(ids[0].unwrap().parent, ids[1].unwrap().own);
        assert!(process.outputs[0].is_some());
        assert_eq!(Invocation::of(getpid()).arguments, std::env::args().collect::<Vec<_>>());
        // Every Rust program ignores SIGPIPE.
        assert!(
            reader::ignores(getpid(), Signal::PIPE) && !reader::ignores(getpid(), Signal::KILL)
        );
        assert!(reader::memory(getpid()) > 0 && reader::is_running(getpid()));
        assert_eq!(process.outputs[0], reader::pipe_at(getpid(), output.as_raw_fd()));
    }
}
