//! Turns the number of a descriptor into the core's [`Descriptor`].

use std::os::fd::RawFd;

use rustix::process::Pid;
use unwedge_core::run::internal::snapshot::{Descriptor, Direction, PipeEnd};

use super::open_files::{Holders, OpenFile};
use super::sockets::Socket;
use super::{Inspector, read_text, sock_diag};
use crate::os::unix::tree::linux::procfs;
use crate::os::unix::tree::pids::to_core;

/// The most descriptors in one wait that are looked at. A wait on more is unknown, as any of the others
/// could be the one that matters.
pub(super) const MAX_WATCHED: usize = 256;

pub(super) const EPOLL_LINK: &str = "anon_inode:[eventpoll]";

/// A descriptor that a thread waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Watch {
    pub(super) fd: RawFd,
    /// `None` if the thread may be waiting for either.
    pub(super) direction: Option<Direction>,
}

impl Watch {
    pub(super) fn new(fd: RawFd, direction: Direction) -> Self {
        Self { fd, direction: Some(direction) }
    }

    /// What an `epoll` watches. Each line of its `fdinfo` is like `tfd: 5 events: 19 data: …`.
    pub(super) fn all_in_epoll(process: Pid, epoll: RawFd) -> Option<Vec<Self>> {
        let info = read_text(&format!("/proc/{process}/fdinfo/{epoll}"))?;
        let mut watches = Vec::new();
        for line in info.lines().filter_map(|line| line.strip_prefix("tfd:")) {
            let mut fields = line.split_ascii_whitespace();
            let fd = fields.next()?.parse().ok()?;
            let events = u32::from_str_radix(fields.nth(1)?, 16).ok()?;
            let has = |flag: libc::c_int| events & flag.cast_unsigned() != 0;

            let direction = match (has(libc::EPOLLIN), has(libc::EPOLLOUT)) {
                (false, false) => continue,
                (true, false) => Some(Direction::Read),
                // Go and tokio register each descriptor once, for changes in both directions. Any other
                // loop asks about writing only while it has something to write.
                (_, true) if has(libc::EPOLLET) => None,
                (_, true) => Some(Direction::Write),
            };
            watches.push(Self { fd, direction });
        }
        Some(watches)
    }
}

impl Inspector {
    /// Returns `None` if there are too many.
    pub(super) fn describe_all(
        &mut self,
        process: Pid,
        watches: &[Watch],
    ) -> Option<Vec<Descriptor>> {
        if watches.len() > MAX_WATCHED {
            return None;
        }
        let mut descriptors = Vec::new();
        for &watch in watches {
            let is_wake_up = self.is_self_pipe(process, watch).unwrap_or(false);
            descriptors.push(if is_wake_up {
                Descriptor::WakeUp
            } else {
                self.describe(process, watch)
            });
        }
        Some(descriptors)
    }

    /// Whether a loop reads a pipe or a socket pair whose other end its own process has. Nearly every loop
    /// wakes itself that way, so this spares most snapshots a search among other processes.
    fn is_self_pipe(&mut self, process: Pid, watch: Watch) -> Option<bool> {
        let file = OpenFile::of(process, watch.fd)?;
        if watch.direction == Some(Direction::Write) || !file.allows(Direction::Read) {
            return Some(false);
        }
        let other_end = match file.socket_inode() {
            Some(inode) => format!("socket:[{}]", sock_diag::unix_socket(inode)?.peer_inode?),
            None if file.link.starts_with("pipe:") => file.link,
            None => return Some(false),
        };
        let is_other_end = |own: &OpenFile| own.link == other_end && own.allows(Direction::Write);
        Some(self.open_files.of(process).iter().any(is_other_end))
    }

    pub(super) fn describe(&mut self, process: Pid, watch: Watch) -> Descriptor {
        self.try_describe(process, watch).unwrap_or(Descriptor::Other)
    }

    fn try_describe(&mut self, process: Pid, watch: Watch) -> Option<Descriptor> {
        let file = OpenFile::of(process, watch.fd)?;
        if let Some(kind) = file.link.strip_prefix("anon_inode:") {
            return describe_anonymous(&file, kind);
        }
        if is_terminal(&file.link) {
            // Output to a terminal blocks only if its reader has stalled, which has no kind of its own.
            let is_input = watch.direction == Some(Direction::Read);
            return if is_input { Some(Descriptor::Terminal) } else { None };
        }

        if let Some(inode) = file.socket_inode() {
            return match self.sockets.describe(&file, inode, watch.direction)? {
                Socket::Known(descriptor) => Some(descriptor),
                Socket::Paired { peer_inode } => {
                    let holders =
                        self.open_files
                            .find(process, &format!("socket:[{peer_inode}]"), |_| true)?;
                    Some(pipe_end(&file, watch.direction.unwrap_or(Direction::Read), &holders))
                }
            };
        }

        if !file.is_pipe() {
            return None;
        }
        // A writing end that is merely registered says nothing: the loop may have nothing to write.
        let direction = match watch.direction {
            Some(direction) => direction,
            None if file.allows(Direction::Read) => Direction::Read,
            None => return None,
        };
        let opposite = match direction {
            Direction::Read => Direction::Write,
            Direction::Write => Direction::Read,
        };
        let holders = self.open_files.find(process, &file.link, |other| other.allows(opposite))?;
        Some(pipe_end(&file, direction, &holders))
    }
}

/// Describes a descriptor that has no file, and whose link names only its `kind`.
fn describe_anonymous(file: &OpenFile, kind: &str) -> Option<Descriptor> {
    match kind {
        // Node watches an io_uring for the completions of its own work.
        "[eventfd]" | "[signalfd]" | "[io_uring]" => Some(Descriptor::WakeUp),
        "[timerfd]" => Some(Descriptor::Timer),
        "[pidfd]" => {
            let pid = procfs::parse_pid(procfs::field(&file.info()?, "Pid:")?)?;
            Some(Descriptor::Process(to_core(pid)))
        }
        _ => None,
    }
}

fn is_terminal(link: &str) -> bool {
    let is_pseudo_terminal = link.starts_with("/dev/pts/") && link != "/dev/pts/ptmx";
    is_pseudo_terminal || link.starts_with("/dev/tty") || link == "/dev/console"
}

fn pipe_end(file: &OpenFile, direction: Direction, holders: &Holders) -> Descriptor {
    let stdin = OpenFile::of(file.process, libc::STDIN_FILENO);
    Descriptor::Pipe(PipeEnd {
        fifo: if file.has_path() { Some(file.link.clone()) } else { None },
        direction,
        // Node and Go often read a duplicate of their stdin.
        is_stdin: stdin.is_some_and(|stdin| stdin.link == file.link),
        peers: holders.processes().into_iter().map(to_core).collect(),
        has_all_peers: holders.are_all,
    })
}
