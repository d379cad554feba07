// Included in a module that supplies `unwedge`, `block_on`, `NativeCommand`, `reap` and the runtime's I/O traits.

mod adopting;
mod api;
mod cancelling;
mod crowd;
mod detached;
mod environment;
mod fallback;
mod handle;
mod host;
mod interacting;
mod keeper;
mod leftovers;
mod memory;
mod output;
mod piped;
mod random_trees;
mod reports;
mod shell;
mod signals;
#[cfg(target_os = "linux")]
mod slow_scans;
mod stalls;
mod starting;
mod stopping;
mod terminal;

use std::time::Duration;

use self::unwedge::*;
use crate::processes::native;
use crate::support::{self, AGES, HAS_LINUX_AIDS, Site, TIMEOUT, eventually, pause};

trait Shell {
    fn shell(&self, script: &str) -> Command;
}

impl Shell for Site {
    fn shell(&self, script: &str) -> Command {
        Command::shell(script).current_dir(self.path("")).timeout(AGES)
    }
}

fn run(command: Command) -> Report {
    block_on(command.run()).unwrap()
}

/// Starts the command, and waits for its first output.
async fn when_ready(command: Command) -> Running {
    let running = command.spawn().unwrap();
    running.chunks().next().await.expect("it ended without output");
    running
}

/// Asserts the outcome and stdout, and that the run did not wait for a limit of `AGES`.
#[track_caller]
fn check(report: &Report, outcome: Outcome, stdout: &str) {
    assert_eq!((report.outcome(), &*report.stdout().text()), (outcome, stdout), "{report:?}");
    assert!(report.duration() < AGES && report.survivors().is_empty(), "{report:?}");
}
