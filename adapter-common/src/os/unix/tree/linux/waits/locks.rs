//! [`Locks`]: the file lock that a process waits for, and who holds it.
//!
//! `/proc/locks` lists each lock, and below it those who wait for it. But its pid is that of the process
//! that *took* the lock. Only a POSIX lock belongs to that process. The other two classes belong to an
//! open file, which can outlive the taker: after `flock 9` in a script, the shell holds the lock, and the
//! pid may by now be a stranger's. So for those, the holder is a process whose `fdinfo` shows the lock.

use std::os::fd::RawFd;

use rustix::process::Pid;
use unwedge_core::run::internal::snapshot::Lock;

use super::open_files::{OpenFile, OpenFiles};
use super::read_text;
use crate::os::unix::tree::linux::procfs;
use crate::os::unix::tree::pids::to_core;

/// What is known of the system call with which a thread waits for a lock.
#[derive(Clone, Copy)]
pub(super) enum LockRequest {
    /// `flock` on this descriptor.
    WholeFile(RawFd),
    /// `fcntl` on this descriptor.
    Range(RawFd),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Posix,
    Flock,
    OpenFileDescription,
}

/// A lock that is held or wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    class: Class,
    /// The kernel gives none for an open file description's lock.
    taker: Option<Pid>,
    inode: u64,
    /// The first and the last byte, as in `0 EOF`.
    range: String,
}

/// A wait, and the lock that is in its way.
struct Conflict {
    wanted: Entry,
    held: Entry,
}

#[derive(Default)]
pub(super) struct Locks {
    /// `None` until it is needed, as reading `/proc/locks` blocks for some milliseconds.
    conflicts: Option<Vec<Conflict>>,
}

impl Locks {
    pub(super) fn awaited(
        &mut self,
        waiter: Pid,
        request: LockRequest,
        open_files: &mut OpenFiles,
    ) -> Lock {
        let files: Vec<OpenFile> = match request {
            LockRequest::WholeFile(fd) | LockRequest::Range(fd) => {
                OpenFile::of(waiter, fd).into_iter().collect()
            }
            LockRequest::Unknown => open_files.of(waiter).to_vec(),
        };

        for file in files.iter().filter(|file| file.has_path()) {
            if let Some(held) = self.lock_in_the_way(file, request) {
                let holder = find_holder(&held, file, open_files).map(to_core);
                return Lock { path: Some(file.link.clone()), holder };
            }
        }
        match &files[..] {
            [only] => Lock { path: Some(only.link.clone()), holder: None },
            _ => Lock::default(),
        }
    }

    fn lock_in_the_way(&mut self, file: &OpenFile, request: LockRequest) -> Option<Entry> {
        // Files are matched by their inodes alone. On btrfs and overlayfs, `stat` gives another device.
        let inode = file.inode()?;
        if self.conflicts.is_none() {
            self.conflicts = Some(parse_conflicts(&read_text("/proc/locks").unwrap_or_default()));
        }
        let is_ours = |wanted: &Entry| {
            let may_be_ours =
                wanted.taker == Some(file.process) || wanted.class == Class::OpenFileDescription;
            may_be_ours && wanted.inode == inode
        };
        if let Some(conflict) = self.conflicts.as_ref()?.iter().find(|entry| is_ours(&entry.wanted))
        {
            return Some(conflict.held.clone());
        }

        // In a container, the table leaves out a lock whose taker has exited. But whoever has an `flock`
        // on this file is in the way of another.
        match request {
            LockRequest::WholeFile(_) => {
                Some(Entry { class: Class::Flock, taker: None, inode, range: "0 EOF".into() })
            }
            LockRequest::Range(_) | LockRequest::Unknown => None,
        }
    }
}

/// A process that has the lock `held`, for which a process waits on the descriptor `waiting`.
fn find_holder(held: &Entry, waiting: &OpenFile, open_files: &mut OpenFiles) -> Option<Pid> {
    if held.class == Class::Posix {
        return held.taker;
    }
    let shows_lock = |file: &OpenFile| {
        let is_waiting = file.process == waiting.process && file.fd == waiting.fd;
        file.has_path() && !is_waiting && holds(file, held)
    };

    // The taker is the best one to name, and may have opened the file under another name.
    if let Some(taker) = held.taker
        && open_files.of(taker).iter().any(shows_lock)
    {
        return Some(taker);
    }
    Some(open_files.find(waiting.process, &waiting.link, shows_lock)?.files.first()?.process)
}

fn holds(file: &OpenFile, lock: &Entry) -> bool {
    let Some(info) = file.info() else { return false };
    let mut entries = info.lines().filter_map(|line| parse_entry(line.strip_prefix("lock:")?));
    entries.any(|entry| {
        entry.class == lock.class && entry.inode == lock.inode && entry.range == lock.range
    })
}

fn parse_conflicts(table: &str) -> Vec<Conflict> {
    let mut conflicts = Vec::new();
    let mut held = None;
    for line in table.lines() {
        if !line.contains("->") {
            held = parse_entry(line);
        } else if let Some(held) = &held
            && let Some(wanted) = parse_entry(line)
        {
            conflicts.push(Conflict { wanted, held: held.clone() });
        }
    }
    conflicts
}

/// Parses a line such as `3: -> FLOCK  ADVISORY  WRITE 4242 fe:00:131 0 EOF`. Only a waiter has the arrow.
fn parse_entry(line: &str) -> Option<Entry> {
    let fields: Vec<&str> = line.split_ascii_whitespace().filter(|field| *field != "->").collect();
    let [_number, class, _advisory, _mode, pid, file, start, end] = fields[..] else { return None };
    let class = match class {
        "POSIX" => Class::Posix,
        "FLOCK" => Class::Flock,
        "OFDLCK" => Class::OpenFileDescription,
        _ => return None,
    };
    let (_device, inode) = file.rsplit_once(':')?;
    let range = format!("{start} {end}");
    Some(Entry { class, taker: procfs::parse_pid(pid), inode: inode.parse().ok()?, range })
}
