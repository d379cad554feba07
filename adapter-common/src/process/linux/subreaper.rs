//! The process between a host and a child whose daemons must not escape. It adopts the run's
//! orphans, so they stay its descendants, and it kills them if the host dies.
//!
//! It is a `fork` of the host with no `exec`, so nothing here may allocate or take a lock.

use std::ops::ControlFlow;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, read, write};
use rustix::process::{Pid, Signal, WaitOptions, chdir, getpid, wait};

use super::brokers::is_broker;
use super::procfs::{each_word, parse_pid};
use crate::process::system::signal_pid;
use crate::sys;

/// How long it waits for a child that it has killed, before it lists its children again.
const RECHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

pub(super) fn add(command: &mut Command, link: OwnedFd) {
    sys::under_subreaper(command, link, supervise);
}

/// Returns once it has no descendants left to look after.
fn supervise(program: Pid, [link, ended]: [BorrowedFd<'_>; 2]) {
    // It must keep no file system busy.
    let _ = chdir(c"/");
    let _ = write(link, &program.as_raw_pid().to_ne_bytes());
    let mut has_host = true;
    loop {
        let _ = read(ended, &mut [0; 128]);
        let mut has_reaped = false;
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == program => {
                    let _ = write(link, &status.as_raw().to_ne_bytes());
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => break,
                Err(_) => return,
            }
            has_reaped = true;
        }
        let mut events = [ended, link].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        if has_host {
            let _ = poll(&mut events, None);
            has_host = events[1].revents().is_empty();
        } else if kill_children(program) || has_reaped {
            let _ = poll(&mut events[..1], Some(&RECHECK));
        } else {
            return;
        }
    }
}

/// Kills all its children but brokers, and tells whether there were any. Theirs become its own.
fn kill_children(program: Pid) -> bool {
    let mut has_killed = false;
    let is_spared = |pid| sys::session_of(pid) != Some(program) && is_broker(pid);
    each_word(format_args!("/proc/self/task/{}/children", getpid()), b' ', |word| {
        let child = str::from_utf8(word).ok().and_then(parse_pid).filter(|&pid| !is_spared(pid));
        has_killed |= child.is_some_and(|pid| signal_pid(pid, Signal::KILL));
        ControlFlow::<()>::Continue(())
    });
    has_killed
}
