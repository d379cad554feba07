//! Telling a broker from other daemons.

use rustix::process::Pid;

use super::procfs;
use crate::process::environment::SHARED_BROKER;

/// Whether a client started this process as a broker, or it is `unwedge broker`.
pub(super) fn is_broker(pid: Pid) -> bool {
    is_broker_command(&procfs::arguments(pid))
        || procfs::variable(pid, SHARED_BROKER).is_some_and(|value| value == "1")
}

fn is_broker_command(arguments: &[String]) -> bool {
    let mut words = arguments.iter();
    if words.next().and_then(|program| program.rsplit('/').next()) != Some("unwedge") {
        return false;
    }
    while let Some(word) = words.next() {
        if !word.starts_with('-') {
            return word == "broker";
        }
        // Each flag before the subcommand takes a value.
        if !word.contains('=') {
            words.next();
        }
    }
    false
}
