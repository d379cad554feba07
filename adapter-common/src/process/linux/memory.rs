//! The memory that a process holds: what the kernel cannot drop, so no files that are on a disk.

use std::fs;

use rustix::process::Pid;
use unwedge_core::run::internal::Measure;

use super::procfs;

pub(super) fn of(pid: Pid, how: Measure) -> u64 {
    let resident = || sum(pid, "status", ["RssAnon:", "RssShmem:", "VmSwap:"]);
    let proportional = || sum(pid, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]);
    match how {
        Measure::Resident => resident(),
        Measure::Proportional if procfs::is_vforked(pid) => None,
        // The shares of a process that is not dumpable cannot be read.
        Measure::Proportional => proportional().or_else(resident),
    }
    .unwrap_or(0)
}

/// The bytes on the lines with these names. `None` if one is missing.
fn sum(pid: Pid, file: &str, names: [&str; 3]) -> Option<u64> {
    // A main thread that has ended shows nothing, while the others run on.
    let others = std::iter::once_with(|| procfs::threads(pid)).flatten();
    let mut threads = std::iter::once(pid).chain(others);
    threads.find_map(|id| sum_in(&format!("/proc/{pid}/task/{id}/{file}"), names))
}

fn sum_in(path: &str, names: [&str; 3]) -> Option<u64> {
    let bytes = fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let size = |name| {
        let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
        Some(rest.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
    };
    names.into_iter().map(size).sum()
}
