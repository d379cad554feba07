//! [`OpenFiles`]: which processes have a given pipe, socket or file open.
//!
//! The kernel has no index for that, so one is built from the links in each `/proc/PID/fd`. For a whole
//! machine that takes tens of milliseconds. So the search widens in stages, and stops at the first that
//! finds anyone: the tree's members and this process, and then all others.

use std::collections::HashMap;
use std::fs;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{AtFlags, CWD, FileType, Mode, Statx, StatxFlags, statx};
use rustix::process::{Pid, getpid};
use unwedge_core::run::internal::snapshot::Direction;

use super::{Budget, read_text};
use crate::os::tree::linux::procfs;

/// The most descriptors of one process that are read. Four times the usual limit on open files.
const MAX_PER_PROCESS: usize = 4096;

/// One descriptor of one process.
#[derive(Clone, Debug)]
pub(super) struct OpenFile {
    pub(super) process: Pid,
    pub(super) fd: RawFd,
    /// The target of its link: a path, or a name such as `pipe:[4711]`.
    pub(super) link: String,
}

impl OpenFile {
    pub(super) fn of(process: Pid, fd: RawFd) -> Option<Self> {
        let link = fs::read_link(format!("/proc/{process}/fd/{fd}")).ok()?;
        Some(Self { process, fd, link: link.to_string_lossy().into_owned() })
    }

    /// The path of the descriptor's link, which leads to the open file itself.
    pub(super) fn link_path(&self) -> String {
        format!("/proc/{}/fd/{}", self.process, self.fd)
    }

    /// The content of its `fdinfo`.
    pub(super) fn info(&self) -> Option<String> {
        read_text(&format!("/proc/{}/fdinfo/{}", self.process, self.fd))
    }

    pub(super) fn has_path(&self) -> bool {
        self.link.starts_with('/')
    }

    pub(super) fn socket_inode(&self) -> Option<u32> {
        self.link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    }

    /// Whether it is a pipe or a FIFO.
    pub(super) fn is_pipe(&self) -> bool {
        let is_fifo = |status: Statx| FileType::from_raw_mode(status.stx_mode.into()).is_fifo();
        self.link.starts_with("pipe:") || (self.has_path() && self.status().is_some_and(is_fifo))
    }

    pub(super) fn inode(&self) -> Option<u64> {
        Some(self.status()?.stx_ino)
    }

    /// Whether it was opened for this direction, which the permissions of its link tell.
    pub(super) fn allows(&self, direction: Direction) -> bool {
        let permission = match direction {
            Direction::Read => Mode::RUSR,
            Direction::Write => Mode::WUSR,
        };
        let link = fs::symlink_metadata(self.link_path());
        link.is_ok_and(|link| Mode::from_raw_mode(link.mode()).contains(permission))
    }

    /// Takes only what the kernel has cached, so that a remote file system that hangs cannot block this.
    fn status(&self) -> Option<Statx> {
        let wanted = StatxFlags::TYPE | StatxFlags::INO;
        statx(CWD, self.link_path(), AtFlags::STATX_DONT_SYNC, wanted).ok()
    }
}

/// The distinct processes that have these files, in the order in which they first appear.
pub(super) fn processes_of(files: &[OpenFile]) -> Vec<Pid> {
    // The files of one process are always next to each other.
    let mut processes: Vec<Pid> = files.iter().map(|file| file.process).collect();
    processes.dedup();
    processes
}

pub(super) struct OpenFiles {
    /// The processes of the search's first stage, until that has been indexed.
    nearby: Vec<Pid>,
    has_indexed_all: bool,
    by_process: HashMap<Pid, Vec<OpenFile>>,
    by_link: HashMap<String, Vec<OpenFile>>,
    budget: Budget,
    is_partial: bool,
}

impl OpenFiles {
    pub(super) fn new(mut members: Vec<Pid>, budget: Budget) -> Self {
        members.push(getpid());
        Self {
            nearby: members,
            has_indexed_all: false,
            by_process: HashMap::new(),
            by_link: HashMap::new(),
            budget,
            is_partial: false,
        }
    }

    /// Whether a limit has kept some descriptors out of the index.
    pub(super) fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// A process's descriptors. The list is empty if they are hidden from us.
    pub(super) fn of(&mut self, process: Pid) -> &[OpenFile] {
        if !self.by_process.contains_key(&process) {
            self.index(process);
        }
        &self.by_process[&process]
    }

    /// One descriptor for each pipe or FIFO that a process has open in this direction.
    pub(super) fn pipes_of(&mut self, process: Pid, direction: Direction) -> Vec<RawFd> {
        let mut pipes: Vec<&OpenFile> = Vec::new();
        for file in self.of(process) {
            let is_new = !pipes.iter().any(|known| known.link == file.link);
            if is_new && file.is_pipe() && file.allows(direction) {
                pipes.push(file);
            }
        }
        pipes.into_iter().map(|file| file.fd).collect()
    }

    /// The descriptors with this link that are wanted, from the first stage that has any. Returns `None`
    /// if the budget ran out before the first stage was complete.
    pub(super) fn find(
        &mut self,
        link: &str,
        is_wanted: impl Fn(&OpenFile) -> bool,
    ) -> Option<Vec<OpenFile>> {
        if !self.index_all(&self.nearby.clone()) {
            return None;
        }
        self.nearby.clear();

        let mut found = self.look_up(link, &is_wanted);
        if found.is_empty() && !self.has_indexed_all {
            self.has_indexed_all = true;
            // The newest processes are the most likely to be involved, in case the budget runs out.
            let mut everyone = procfs::all_pids().unwrap_or_default();
            everyone.reverse();
            self.index_all(&everyone);
            found = self.look_up(link, &is_wanted);
            found.sort_by_key(|file| file.process.as_raw_pid());
        }
        Some(found)
    }

    fn look_up(&self, link: &str, is_wanted: impl Fn(&OpenFile) -> bool) -> Vec<OpenFile> {
        let Some(files) = self.by_link.get(link) else { return Vec::new() };
        files.iter().filter(|file| is_wanted(file)).cloned().collect()
    }

    /// Returns whether the budget was enough.
    fn index_all(&mut self, processes: &[Pid]) -> bool {
        for &process in processes {
            if self.budget.is_spent() {
                self.is_partial = true;
                return false;
            }
            self.of(process);
        }
        true
    }

    fn index(&mut self, process: Pid) {
        let mut files = Vec::new();
        for entry in fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten() {
            if files.len() == MAX_PER_PROCESS {
                self.is_partial = true;
                break;
            }
            if let Ok(fd) = entry.file_name().to_string_lossy().parse()
                && let Some(file) = OpenFile::of(process, fd)
            {
                self.by_link.entry(file.link.clone()).or_default().push(file.clone());
                files.push(file);
            }
        }
        self.by_process.insert(process, files);
    }
}
