//! Telling a broker from other daemons. Nothing here allocates, since the subreaper uses it too.

use std::ops::ControlFlow;

use rustix::process::Pid;

use super::procfs::each_word;
use crate::process::environment::SHARED_BROKER;

/// Whether a client started this process as a broker, or it is `unwedge broker`.
pub(super) fn is_broker(pid: Pid) -> bool {
    let is_mark = |var: &[u8]| var.strip_prefix(SHARED_BROKER.as_bytes()) == Some(b"=1");
    let marked = |var: &[u8]| match is_mark(var) {
        true => ControlFlow::Break(true),
        false => ControlFlow::Continue(()),
    };
    let (mut is_first, mut is_value) = (true, false);
    let subcommand = |word: &[u8]| {
        match word {
            _ if std::mem::take(&mut is_first) => match word.rsplit(|byte| *byte == b'/').next() {
                Some(b"unwedge") => {}
                _ => return ControlFlow::Break(false),
            },
            _ if std::mem::take(&mut is_value) => {}
            [b'-', ..] => is_value = !word.contains(&b'='),
            _ => return ControlFlow::Break(word == b"broker"),
        }
        ControlFlow::Continue(())
    };
    each_word(format_args!("/proc/{pid}/cmdline"), 0, subcommand) == Some(true)
        || each_word(format_args!("/proc/{pid}/environ"), 0, marked) == Some(true)
}
