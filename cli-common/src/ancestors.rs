//! This process's ancestors, as far as `/proc` tells of them.
//!
//! Reading a process's memory waits for its page faults, so this is work for `disk::within`.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;

use rustix::process::Signal;
use unwedge_adapter::internal::parents::Process;

/// How far up it looks.
const GENERATIONS: usize = 16;

/// The flag of a process that has called no `exec` since its `fork`.
const PF_FORKNOEXEC: u64 = 0x40;

/// The parent first.
pub fn ancestors() -> impl Iterator<Item = Process> {
    let parent = describe(std::os::unix::process::parent_id());
    let all = std::iter::successors(parent, |&(_, parent)| describe(parent));
    all.map(|(process, _)| process).take(GENERATIONS)
}

/// A process, and the id of its parent.
pub fn describe(pid: u32) -> Option<(Process, u32)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The fields are numbered as in proc(5). The name, which is the second, may hold anything.
    let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
    let field = |number: usize| fields.get(number - 3).copied();
    let parent = field(4)?.parse().ok()?;
    let flags: u64 = field(9)?.parse().ok()?;
    let ignored: u64 = field(33)?.parse().ok()?;
    let ignores = |signal: Signal| ignored >> (signal.as_raw() - 1) & 1 == 1;
    let process = Process {
        pid,
        sid: field(6)?.parse().ok()?,
        group: field(5)?.parse().ok()?,
        is_in_foreground: field(8)? == field(5)?,
        ignores_keys: ignores(Signal::INT) && ignores(Signal::QUIT),
        is_a_fork: flags & PF_FORKNOEXEC != 0,
    };
    Some((process, parent))
}

/// The variables that a process was started with.
pub fn environment(pid: u32) -> Option<Vec<(OsString, OsString)>> {
    let bytes = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let variables = bytes.split(|&byte| byte == 0).filter_map(|variable| {
        let at = variable.iter().position(|&byte| byte == b'=')?;
        let [name, value] = [&variable[..at], &variable[at + 1..]].map(OsStr::from_bytes);
        Some((name.to_owned(), value.to_owned()))
    });
    Some(variables.collect())
}
