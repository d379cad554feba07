//! Reads this process's ancestors from `/proc`. Where there is no `/proc`, it finds none.
//!
//! Reading another process's environment waits for that process's page faults, which can take
//! forever. So async code calls these functions through [`disk::within`](crate::disk::within).

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::parent_id;

use rustix::process::Signal;
use unwedge_adapter::internal::parents::Process;

/// The most ancestors that are read.
const MAX_GENERATIONS: usize = 16;

// The fields of `/proc/PID/stat`, numbered from 1 as in proc(5).
const FIRST_AFTER_NAME: usize = 3;
const PARENT: usize = 4;
const GROUP: usize = 5;
const SESSION: usize = 6;
const FOREGROUND_GROUP: usize = 8;
const FLAGS: usize = 9;
const IGNORED_SIGNALS: usize = 33;

/// The flag of a process that has not called `exec` since its `fork`.
const PF_FORKNOEXEC: u64 = 0x40;

/// What `/proc/PID/stat` says about a process.
struct Stat {
    process: Process,
    parent_pid: u32,
}

/// This process.
pub fn this_process() -> Option<Process> {
    Some(read_stat(std::process::id())?.process)
}

/// This process's ancestors, from its parent upwards, until one cannot be read.
pub fn ancestors() -> impl Iterator<Item = Process> {
    let parent = read_stat(parent_id());
    let chain = std::iter::successors(parent, |child| read_stat(child.parent_pid));
    chain.map(|stat| stat.process).take(MAX_GENERATIONS)
}

/// The names and values of the variables that a process was started with.
pub fn environment(pid: u32) -> Option<Vec<(OsString, OsString)>> {
    let bytes = fs::read(format!("/proc/{pid}/environ")).ok()?;

    let mut variables = Vec::new();
    for entry in bytes.split(|&byte| byte == 0) {
        if let Some(equals) = entry.iter().position(|&byte| byte == b'=') {
            let name = OsStr::from_bytes(&entry[..equals]);
            let value = OsStr::from_bytes(&entry[equals + 1..]);
            variables.push((name.to_owned(), value.to_owned()));
        }
    }
    Some(variables)
}

fn read_stat(pid: u32) -> Option<Stat> {
    let bytes = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let text = String::from_utf8_lossy(&bytes);

    // The second field is the process's name in parentheses. The name may itself hold spaces and
    // parentheses, so the other fields start after the last `)`.
    let (_, after_name) = text.rsplit_once(')')?;
    let fields: Vec<&str> = after_name.split_whitespace().collect();
    let field = |number: usize| fields.get(number - FIRST_AFTER_NAME).copied();

    let flags: u64 = field(FLAGS)?.parse().ok()?;
    // Signal N is bit N - 1 of the mask.
    let ignored_mask: u64 = field(IGNORED_SIGNALS)?.parse().ok()?;
    let ignores = |signal: Signal| ignored_mask & (1 << (signal.as_raw() - 1)) != 0;

    let process = Process {
        pid,
        sid: field(SESSION)?.parse().ok()?,
        group: field(GROUP)?.parse().ok()?,
        is_in_foreground: field(FOREGROUND_GROUP)? == field(GROUP)?,
        ignores_keys: ignores(Signal::INT) && ignores(Signal::QUIT),
        is_a_fork: flags & PF_FORKNOEXEC != 0,
    };
    Some(Stat { process, parent_pid: field(PARENT)?.parse().ok()? })
}
