//! Tells whether this command is a background job of a would-be parent, which then does not wait
//! for it.
//!
//! The *origin* is the process that the would-be parent runs in. This module finds the chain of our
//! ancestors up to the origin. The pure rule in `unwedge_core::session::parents` then looks in that
//! chain for the signs of a `&` job or of an orphan. Ancestors above the origin do not matter: an
//! agent that is itself a background job still waits for its own tools.

use std::ffi::OsString;
use std::time::Duration;

use unwedge_adapter::internal::ancestry::{ancestors, environment, this_process};
use unwedge_adapter::internal::parents::{self as rules, Process};
use unwedge_tokio::SessionInfo;

use crate::{disk, signals};

/// How long reading the ancestors from `/proc` may take. Reading a process's environment waits for
/// its page faults, and so can hang with its disk. The value is a generous guess.
const READ_TIMEOUT: Duration = Duration::from_secs(1);

/// How to recognise the origin among our ancestors.
#[derive(Clone, Copy, Debug)]
pub(super) enum Origin {
    /// It has set a variable for us: the first of these that is in our environment.
    Variable(&'static [&'static str]),
    /// It is the process of a session, which need not be an ancestor of ours.
    Session { pid: Option<u32> },
}

/// This process, and its ancestors from its parent process up to the origin.
struct Chain {
    command: Process,
    ancestors: Vec<Process>,
}

/// Whether we are a background job of `origin`. `listed` has the broker's sessions.
pub(super) async fn is_in_background(origin: Origin, listed: &[SessionInfo]) -> bool {
    // What counts is how we were started, and not the signal handlers that we have installed since.
    let ignores_sigint_and_sigquit = signals::started_ignoring_int_and_quit();

    let chain = disk::within(READ_TIMEOUT, move || read_chain(origin)).await.flatten();
    let Some(Chain { command, ancestors }) = chain else {
        // `/proc` is missing or hangs, so only one sign is left: a shell without job control starts
        // its `&` jobs with these two signals ignored.
        return ignores_sigint_and_sigquit;
    };
    rules::is_in_background(Process { ignores_sigint_and_sigquit, ..command }, &ancestors, listed)
}

/// `None` if `/proc` does not describe this process.
fn read_chain(origin: Origin) -> Option<Chain> {
    let command = this_process()?;
    let ancestors = ancestors();

    let origin_index = match origin {
        Origin::Session { pid } => index_of_session(&ancestors, pid),
        Origin::Variable(names) => match first_variable(names) {
            Some(variable) => index_of_setter(&ancestors, |pid| was_started_with(pid, &variable)),
            // No ancestor has passed a variable on to us, so our parent process stands for the
            // origin.
            None => 0,
        },
    };
    Some(Chain { command, ancestors: up_to_origin(ancestors, origin_index) })
}

/// How many generations above our parent process the ancestor is that has set one of our variables. It may
/// block.
pub(crate) fn distance_to_setter(name: &str, value: &str) -> usize {
    let variable = (name.into(), value.into());
    index_of_setter(&ancestors(), |pid| was_started_with(pid, &variable))
}

/// The name and value of the first of these variables that is in our environment.
fn first_variable(names: &[&str]) -> Option<(OsString, OsString)> {
    for name in names {
        if let Some(value) = std::env::var_os(name) {
            return Some((name.into(), value));
        }
    }
    None
}

/// False also if the process's environment cannot be read, as for that of another user.
fn was_started_with(pid: u32, variable: &(OsString, OsString)) -> bool {
    environment(pid).is_some_and(|variables| variables.contains(variable))
}

/// The index of a session's process. If that is no ancestor of ours, our parent process stands for
/// it.
fn index_of_session(ancestors: &[Process], pid: Option<u32>) -> usize {
    ancestors.iter().position(|ancestor| Some(ancestor.pid) == pid).unwrap_or(0)
}

/// The index of the ancestor that has set a variable: the nearest that has not `inherited` it. If all
/// have inherited it, the index is past the end.
fn index_of_setter(ancestors: &[Process], inherited: impl Fn(u32) -> bool) -> usize {
    ancestors.iter().position(|ancestor| !inherited(ancestor.pid)).unwrap_or(ancestors.len())
}

/// Drops the ancestors above the origin.
///
/// `/proc` shows a subshell with the variables that its shell was started with, and not those that
/// the shell has exported since. So in `export UNWEDGE_SESSION=a; (unwedge ask b hi; true) &` the
/// subshell seems to have set the variable. If such a subshell is at `origin_index`, the real
/// origin is the shell above it.
fn up_to_origin(mut ancestors: Vec<Process>, mut origin_index: usize) -> Vec<Process> {
    while ancestors.get(origin_index).is_some_and(|ancestor| ancestor.is_job_subshell()) {
        origin_index += 1;
    }
    ancestors.truncate(origin_index + 1);
    ancestors
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ancestors with the pids 30, 20 and 10.
    fn three_ancestors() -> Vec<Process> {
        let this = Process {
            pid: 40,
            sid: 1,
            group: 1,
            is_in_foreground: false,
            ignores_sigint_and_sigquit: false,
            is_forked_without_exec: false,
        };
        [30, 20, 10].map(|pid| Process { pid, ..this }).to_vec()
    }

    fn pids(processes: &[Process]) -> Vec<u32> {
        processes.iter().map(|process| process.pid).collect()
    }

    #[test]
    fn the_setter_is_the_nearest_ancestor_that_has_not_inherited_the_variable() {
        assert_eq!(index_of_setter(&three_ancestors(), |pid| pid != 20), 1);
        assert_eq!(index_of_setter(&three_ancestors(), |_| true), 3);
    }

    #[test]
    fn our_parent_stands_for_a_session_that_is_no_ancestor() {
        assert_eq!(index_of_session(&three_ancestors(), Some(10)), 2);
        assert_eq!(index_of_session(&three_ancestors(), Some(99)), 0);
        assert_eq!(index_of_session(&three_ancestors(), None), 0);
    }

    #[test]
    fn the_chain_ends_with_the_origin() {
        assert_eq!(pids(&up_to_origin(three_ancestors(), 0)), [30]);
        assert_eq!(pids(&up_to_origin(three_ancestors(), 3)), [30, 20, 10]);
    }

    #[test]
    fn the_chain_goes_on_from_a_jobs_subshell_to_its_shell() {
        let mut ancestors = three_ancestors();
        ancestors[0] = Process {
            is_forked_without_exec: true,
            ignores_sigint_and_sigquit: true,
            ..ancestors[0]
        };
        assert_eq!(pids(&up_to_origin(ancestors, 0)), [30, 20]);
    }
}
