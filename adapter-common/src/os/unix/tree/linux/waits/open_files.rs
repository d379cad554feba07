//! [`OpenFiles`]: which processes have a given pipe, socket or file open.
//!
//! The kernel has no index for that, so one is built from the links in each `/proc/PID/fd`. For a whole
//! machine that takes tens of milliseconds, which is too long before a stop. But what a run's process has
//! open was either made within the run, or handed in by its host. So such a search first tries the run's
//! members and this process, and goes on to all others only if it finds nobody.

use std::collections::HashMap;
use std::fs;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{AtFlags, CWD, FileType, Mode, Statx, StatxFlags, statx};
use rustix::process::{Pid, getpid};
use unwedge_core::run::internal::snapshot::Direction;

use super::{Budget, read_text};
use crate::os::unix::tree::linux::procfs;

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

pub(super) struct OpenFiles {
    /// The members and this process, if a search may stop at those.
    nearby: Vec<Pid>,
    /// Once the index has been tried for all of `nearby`, whether the budget was enough.
    has_nearby: Option<bool>,
    /// The same for all processes.
    has_everyone: Option<bool>,
    by_process: HashMap<Pid, Vec<OpenFile>>,
    by_link: HashMap<String, Vec<OpenFile>>,
    budget: Budget,
    /// Whether some process has had too many descriptors to index.
    has_skipped_descriptors: bool,
}

/// The result of [`OpenFiles::find`].
pub(super) struct Holders {
    pub(super) files: Vec<OpenFile>,
    /// Whether no limit has cut the search short.
    pub(super) are_all: bool,
}

impl Holders {
    /// The distinct processes, in the order in which they first appear.
    pub(super) fn processes(&self) -> Vec<Pid> {
        // The files of one process are always next to each other.
        let mut processes: Vec<Pid> = self.files.iter().map(|file| file.process).collect();
        processes.dedup();
        processes
    }
}

impl OpenFiles {
    /// `run_members` is empty if every search is to cover all processes.
    pub(super) fn new(run_members: Vec<Pid>, budget: Budget) -> Self {
        let mut nearby = run_members;
        nearby.push(getpid());
        Self {
            nearby,
            has_nearby: None,
            has_everyone: None,
            by_process: HashMap::new(),
            by_link: HashMap::new(),
            budget,
            has_skipped_descriptors: false,
        }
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

    /// Searches for the wanted descriptors with this link, on behalf of the process `asker`. Returns `None`
    /// if the budget ran out before even the members were searched.
    pub(super) fn find(
        &mut self,
        asker: Pid,
        link: &str,
        is_wanted: impl Fn(&OpenFile) -> bool,
    ) -> Option<Holders> {
        if self.nearby.contains(&asker) {
            if self.has_nearby.is_none() {
                self.has_nearby = Some(self.index_all(&self.nearby.clone()));
            }
            if self.has_nearby == Some(false) {
                return None;
            }
            let files = self.look_up(link, &is_wanted);
            if !files.is_empty() {
                return Some(Holders { files, are_all: !self.has_skipped_descriptors });
            }
        }

        if self.has_everyone.is_none() {
            // The newest processes are the most likely to be involved, in case the budget runs out.
            let mut everyone = procfs::all_pids().unwrap_or_default();
            everyone.reverse();
            self.has_everyone = Some(self.index_all(&everyone));
        }
        let mut files = self.look_up(link, &is_wanted);
        files.sort_by_key(|file| file.process.as_raw_pid());
        let are_all = self.has_everyone == Some(true) && !self.has_skipped_descriptors;
        Some(Holders { files, are_all })
    }

    fn look_up(&self, link: &str, is_wanted: impl Fn(&OpenFile) -> bool) -> Vec<OpenFile> {
        let Some(files) = self.by_link.get(link) else { return Vec::new() };
        files.iter().filter(|file| is_wanted(file)).cloned().collect()
    }

    /// Returns whether the budget was enough.
    fn index_all(&mut self, processes: &[Pid]) -> bool {
        for &process in processes {
            if self.budget.is_spent() {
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
                self.has_skipped_descriptors = true;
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
