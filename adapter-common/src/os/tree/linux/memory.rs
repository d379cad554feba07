//! The memory that processes hold: what the kernel cannot drop, so no files that are on a disk.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::fs::makedev;
use rustix::process::Pid;
use unwedge_core::run::internal::{Measure, Process, Usage, total_memory};

use super::procfs;
use crate::os::tree::system::from_core;

/// Files that live only in memory and have no name, by device and inode, with their sizes.
type MemoryFiles = BTreeMap<(u64, u64), u64>;

pub(super) fn of(processes: &[Process], how: Measure) -> u64 {
    let mut files = MemoryFiles::new();
    for pid in processes.iter().filter_map(|process| from_core(process.pid)) {
        add_memory_files(pid, &mut files);
    }
    let usages: Vec<Usage> =
        processes.iter().filter_map(|process| usage(process, how, &files)).collect();
    total_memory(&usages) + files.values().sum::<u64>()
}

fn usage(process: &Process, how: Measure, files: &MemoryFiles) -> Option<Usage> {
    let pid = from_core(process.pid)?;
    let (mut anonymous, mut shared) = in_a_live_thread(pid, "status", |status| {
        match (sum(status, &["RssAnon:", "VmSwap:"]), sum(status, &["RssShmem:"])) {
            (Some(anonymous), Some(shared)) => Some((anonymous, shared)),
            // gVisor tells no more than this.
            _ => Some((sum(status, &["VmRSS:"]).filter(|bytes| *bytes > 0)?, 0)),
        }
    })?;
    let mut share = Some(anonymous + shared);
    if how == Measure::Proportional {
        if procfs::is_vforked(pid) {
            return None;
        }
        // This is hidden for a process that is not dumpable, and missing on gVisor.
        let names = ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"];
        share = in_a_live_thread(pid, "smaps_rollup", |rollup| sum(rollup, &names));
        // The files are counted whole, so not again where they are mapped.
        if !files.is_empty()
            && let Some(mapped) = in_a_live_thread(pid, "smaps", |maps| share_of_files(maps, files))
        {
            match &mut share {
                Some(share) => *share = share.saturating_sub(mapped),
                None if shared > 0 => shared = shared.saturating_sub(mapped),
                None => anonymous = anonymous.saturating_sub(mapped),
            }
        }
    }
    let is_fork = share.is_none() && procfs::is_fork(pid);
    let faults = if is_fork { procfs::Stat::of(pid)?.minor_faults } else { 0 };
    let touched = faults * rustix::param::page_size() as u64;
    let &Process { pid, parent, group, .. } = process;
    Some(Usage { pid, parent, group, is_fork, touched, anonymous, shared, share })
}

/// What is written to a memfd is in no process's resident memory until it is mapped.
fn add_memory_files(pid: Pid, files: &mut MemoryFiles) {
    for descriptor in fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten() {
        // The link is read first, since looking at a file can hang with its disk.
        let Ok(target) = fs::read_link(descriptor.path()) else { continue };
        let target = target.to_string_lossy();
        let is_in_memory = target.starts_with("/memfd:")
            || (target.starts_with("/dev/shm/") && target.ends_with(" (deleted)"));
        if is_in_memory && let Ok(file) = fs::metadata(descriptor.path()) {
            files.insert((file.dev(), file.ino()), file.blocks() * 512);
        }
    }
}

/// A process's share of the shared mappings of these files, from its `smaps`.
fn share_of_files(maps: &str, files: &MemoryFiles) -> Option<u64> {
    let mut share = None;
    let mut is_counted = false;
    for line in maps.lines() {
        let fields: Vec<&str> = line.split_ascii_whitespace().take(5).collect();
        match fields[..] {
            [range, access, _offset, device, inode] if !range.ends_with(':') => {
                let (major, minor) = device.split_once(':')?;
                let major = u32::from_str_radix(major, 16).ok()?;
                let minor = u32::from_str_radix(minor, 16).ok()?;
                let file = (makedev(major, minor), inode.parse().ok()?);
                is_counted = access.ends_with('s') && files.contains_key(&file);
            }
            ["Pss:", size, "kB"] if is_counted => {
                *share.get_or_insert(0) += size.parse::<u64>().ok()? << 10;
            }
            _ => {}
        }
    }
    share
}

/// Parses one of a process's files. A main thread that has ended shows nothing in it, while the
/// others run on.
fn in_a_live_thread<T>(pid: Pid, file: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let read = |thread: Pid| {
        let bytes = fs::read(format!("/proc/{pid}/task/{thread}/{file}")).ok()?;
        parse(&String::from_utf8_lossy(&bytes))
    };
    read(pid).or_else(|| procfs::threads(pid).find_map(read))
}

/// The bytes on the lines with these names. `None` if one is missing.
fn sum(text: &str, names: &[&str]) -> Option<u64> {
    let mut bytes = 0;
    for name in names {
        let size = procfs::field(text, name)?.trim_end_matches("kB").trim_end();
        bytes += size.parse::<u64>().ok()? << 10;
    }
    Some(bytes)
}
