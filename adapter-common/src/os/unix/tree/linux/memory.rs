//! Measuring the memory that processes hold.
//!
//! Only memory that the kernel cannot simply drop counts: anonymous, shared and swapped pages, but not
//! the pages of files on a disk.
//!
//! A file from `memfd_create`, or a deleted file in `/dev/shm`, takes memory even while no process has it
//! mapped. So each such *memory file* that the processes hold open counts in full. The proportional
//! measure then subtracts its mappings, so as not to count them twice. The resident measure is allowed
//! to be too high, and skips that slow step.
//!
//! A process's *proportional* size, `Pss` in `/proc`, counts a page that n processes share as 1/n.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::fs::makedev;
use rustix::process::Pid;
use unwedge_core::run::internal::{Measure, MemoryUsage, Process, total_memory};

use super::stat::Stat;
use super::{procfs, snapshot};
use crate::os::unix::tree::pids::from_core;

/// The unit of the sizes in `/proc`, which it calls `kB`.
const KIBIBYTE: u64 = 1024;

/// The unit of a file's count of blocks.
const BLOCK_SIZE: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FileId {
    device: u64,
    inode: u64,
}

/// The size in bytes of each memory file.
type MemoryFiles = BTreeMap<FileId, u64>;

/// The bytes of memory that these processes hold together.
pub(super) fn measure(processes: &[Process], measure: Measure) -> u64 {
    let mut files = MemoryFiles::new();
    for pid in processes.iter().filter_map(|process| from_core(process.pid)) {
        files.extend(open_memory_files(pid));
    }
    let bytes_in_files: u64 = files.values().sum();

    let usages: Vec<MemoryUsage> =
        processes.iter().filter_map(|process| usage(process, measure, &files)).collect();
    total_memory(&usages) + bytes_in_files
}

/// The memory of one process, or `None` if it has ended or has no memory of its own.
fn usage(process: &Process, measure: Measure, files: &MemoryFiles) -> Option<MemoryUsage> {
    let pid = from_core(process.pid)?;
    let resident = read_from_a_live_thread(pid, "status", Resident::parse)?;
    let usage = MemoryUsage {
        pid: process.pid,
        parent: process.parent,
        group: process.group,
        measured: None,
        anonymous: resident.anonymous,
        shared: resident.shared,
        is_fork: false,
        touched: 0,
    };

    match measure {
        Measure::Resident => {
            Some(MemoryUsage { measured: Some(resident.anonymous + resident.shared), ..usage })
        }
        Measure::Proportional => proportional_usage(pid, usage, files),
    }
}

/// Completes a process's `usage`, so that pages which it shares with others count once in all.
fn proportional_usage(
    pid: Pid,
    mut usage: MemoryUsage,
    files: &MemoryFiles,
) -> Option<MemoryUsage> {
    // A child of `vfork` runs in its parent's memory, so its pages are counted with the parent.
    if snapshot::is_vforked(pid) {
        return None;
    }

    let proportional = read_from_a_live_thread(pid, "smaps_rollup", |rollup| {
        sum_of_sizes(rollup, &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"])
    });
    let in_memory_files = mapped_from_memory_files(pid, files);
    if let Some(proportional) = proportional {
        usage.measured = Some(proportional.saturating_sub(in_memory_files));
        return Some(usage);
    }

    // `smaps_rollup` is hidden for a process that forbids inspection, as `ssh-agent` does, and the gVisor
    // sandbox lacks it. What follows fills in the fields from which `total_memory` makes an estimate.
    if usage.shared > 0 {
        usage.shared = usage.shared.saturating_sub(in_memory_files);
    } else {
        // Under gVisor, shared pages show as anonymous.
        usage.anonymous = usage.anonymous.saturating_sub(in_memory_files);
    }
    usage.is_fork = snapshot::is_fork(pid);
    if usage.is_fork {
        // A fork takes one minor page fault for each page that it copies from its parent on a write.
        usage.touched = Stat::of(pid)?.minor_faults * procfs::page_size();
    }
    Some(usage)
}

/// A process's pages in bytes, each counted in full even if others share it.
struct Resident {
    anonymous: u64,
    shared: u64,
}

impl Resident {
    /// Parses a `status` file. That of a thread which has ended gives `None`.
    fn parse(status: &str) -> Option<Self> {
        if let Some(anonymous) = sum_of_sizes(status, &["RssAnon:", "VmSwap:"])
            && let Some(shared) = sum_of_sizes(status, &["RssShmem:"])
        {
            return Some(Self { anonymous, shared });
        }

        // gVisor gives only the total, which includes mapped files. A total of 0 is taken to mean that
        // this thread has ended.
        let total = sum_of_sizes(status, &["VmRSS:"])?;
        if total > 0 { Some(Self { anonymous: total, shared: 0 }) } else { None }
    }
}

/// The memory files that a process has open. None are counted if its descriptors are hidden from us.
fn open_memory_files(pid: Pid) -> MemoryFiles {
    let mut files = MemoryFiles::new();
    let Ok(descriptors) = fs::read_dir(format!("/proc/{pid}/fd")) else { return files };
    for descriptor in descriptors.flatten() {
        // The link's text is checked first, since asking for the size of a file on a disk can hang.
        let Ok(target) = fs::read_link(descriptor.path()) else { continue };
        let target = target.to_string_lossy();
        let is_memfd = target.starts_with("/memfd:");
        let is_deleted_shm = target.starts_with("/dev/shm/") && target.ends_with(" (deleted)");
        if !is_memfd && !is_deleted_shm {
            continue;
        }

        if let Ok(file) = fs::metadata(descriptor.path()) {
            let id = FileId { device: file.dev(), inode: file.ino() };
            files.insert(id, file.blocks() * BLOCK_SIZE);
        }
    }
    files
}

/// The bytes of a process's proportional size that lie in shared mappings of memory files.
fn mapped_from_memory_files(pid: Pid, files: &MemoryFiles) -> u64 {
    if files.is_empty() {
        return 0;
    }
    // `None` means that no such file is mapped, or that `smaps` is hidden. If it is hidden, nothing is
    // subtracted, and pages that are mapped from a memory file count twice.
    read_from_a_live_thread(pid, "smaps", |smaps| sum_mappings_of(files, smaps)).unwrap_or(0)
}

/// Adds up the proportional sizes of the shared mappings of `files`, or gives `None` if there are none.
///
/// In `smaps`, each mapping has a header line, and then lines of the form `Name: SIZE kB`.
fn sum_mappings_of(files: &MemoryFiles, smaps: &str) -> Option<u64> {
    /// A header's addresses, permissions, offset, device and inode. A path may follow them.
    const HEADER_COLUMNS: usize = 5;

    let mut total = None;
    let mut mapping_counts = false;
    for line in smaps.lines() {
        let columns: Vec<&str> = line.split_ascii_whitespace().take(HEADER_COLUMNS).collect();
        match columns[..] {
            [addresses, permissions, _offset, device, inode] if !addresses.ends_with(':') => {
                let file = FileId { device: parse_device(device)?, inode: inode.parse().ok()? };
                let is_shared = permissions.ends_with('s');
                mapping_counts = is_shared && files.contains_key(&file);
            }
            ["Pss:", size, "kB"] if mapping_counts => {
                let bytes = size.parse::<u64>().ok()? * KIBIBYTE;
                total = Some(total.unwrap_or(0) + bytes);
            }
            _ => {}
        }
    }
    total
}

/// Parses a device's number from `MAJOR:MINOR` in hexadecimal.
fn parse_device(text: &str) -> Option<u64> {
    let (major, minor) = text.split_once(':')?;
    let major = u32::from_str_radix(major, 16).ok()?;
    let minor = u32::from_str_radix(minor, 16).ok()?;
    Some(makedev(major, minor))
}

/// Reads and parses one of a process's files about memory.
///
/// If the main thread has ended while others run on, its files show no memory. So if `parse` finds
/// nothing there, this tries the files of the other threads.
fn read_from_a_live_thread<T>(
    pid: Pid,
    file_name: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Option<T> {
    let read_from = |thread: Pid| {
        let bytes = fs::read(format!("/proc/{pid}/task/{thread}/{file_name}")).ok()?;
        parse(&String::from_utf8_lossy(&bytes))
    };
    if let Some(value) = read_from(pid) {
        return Some(value);
    }
    procfs::threads(pid).into_iter().find_map(read_from)
}

/// Adds up the sizes on the lines with these names, in bytes. It gives `None` if a line is missing.
fn sum_of_sizes(text: &str, names: &[&str]) -> Option<u64> {
    let mut bytes = 0;
    for name in names {
        let size = procfs::field(text, name)?.trim_end_matches("kB").trim_end();
        bytes += size.parse::<u64>().ok()? * KIBIBYTE;
    }
    Some(bytes)
}
