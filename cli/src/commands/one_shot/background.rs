//! Whether this command is in the background of the process from which it has inherited a parent.

use std::time::Duration;

use unwedge_adapter::internal::parents::{self, Process};
use unwedge_tokio::SessionInfo;

use crate::shared::ancestors::{ancestors, describe, environment};
use crate::shared::{disk, signals};

/// The process that would wait for this command.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    /// The one that has set the first of these variables that we have.
    Variable(&'static [&'static str]),
    /// That of a session, which need not be an ancestor of ours.
    Session(Option<u32>),
}

pub async fn is_in_background(origin: Origin, listed: &[SessionInfo]) -> bool {
    let (pid, ignores_keys) = (std::process::id(), signals::ignored_keys());
    let look = move || (describe(pid).map(|(me, _)| me.sid), ancestors_up_to(origin));
    let (sid, ancestors) = disk::within(Duration::from_secs(1), look).await.unwrap_or_default();
    let me = Process { pid, sid: sid.unwrap_or(pid), ignores_keys, is_a_fork: false };
    parents::is_in_background(me, &ancestors, listed)
}

fn ancestors_up_to(origin: Origin) -> Vec<Process> {
    let mut all = Vec::from_iter(ancestors());
    let last = match origin {
        Origin::Variable(names) => {
            let own = names.iter().find_map(|&name| Some((name.into(), std::env::var_os(name)?)));
            let has_it = |pid| {
                environment(pid).zip(own.as_ref()).is_some_and(|(all, own)| all.contains(own))
            };
            all.iter().position(|process| !has_it(process.pid)).unwrap_or(all.len())
        }
        Origin::Session(pid) => all.iter().position(|it| Some(it.pid) == pid).unwrap_or(0),
    };
    // A subshell shows the variables that its shell was started with, and not those set since.
    let subshells = all.iter().skip(last).take_while(|it| it.is_a_jobs_subshell()).count();
    all.truncate(last + subshells + 1);
    all
}
