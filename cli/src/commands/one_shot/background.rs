//! Whether this command is in the background of the process from which it has inherited a parent.

use std::time::Duration;

use unwedge_adapter::internal::parents::{self, Process};
use unwedge_cli_common::ancestors::{ancestors, describe, environment};
use unwedge_cli_common::disk;
use unwedge_tokio::SessionInfo;

use crate::shared::signals;

/// The process that would wait for this command.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    /// The one that has set the first of these variables that we have.
    Variable(&'static [&'static str]),
    /// That of a session, which need not be an ancestor of ours.
    Session(Option<u32>),
}

pub async fn is_in_background(origin: Origin, listed: &[SessionInfo]) -> bool {
    let look = move || Some((describe(std::process::id())?.0, ancestors_up_to(origin)));
    let Some((me, ancestors)) = disk::within(Duration::from_secs(1), look).await.flatten() else {
        return signals::ignored_keys();
    };
    // What counts is how we were started, and not the handlers that we have set since.
    let me = Process { ignores_keys: signals::ignored_keys(), ..me };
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
