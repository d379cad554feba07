//! What the keeper's own process does.
//!
//! It may be a `fork` of a host with threads. So nothing that it calls takes a lock, other than the
//! allocator's.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, chdir, getppid};
use unwedge_core::run::Reach;
use unwedge_core::run::internal::Order;

use super::record::{Message, Record};
use crate::os::tree::mark::Mark;
use crate::os::tree::sweeper::Sweeper;

/// How often it checks that the host is still its parent, while runs are open. A `fork` of the host
/// can keep the socket open.
const CHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// How long it lets messages gather, so that a host with many short runs need not wake it for each.
const GATHER: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

/// What ends that early: the host's shutting its end. Elsewhere, that takes until the time is over.
#[cfg(target_os = "linux")]
const SHUT: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const SHUT: PollFlags = PollFlags::empty();

/// How long it goes on killing. What is left then is stuck in the kernel, or not ours to signal.
const PATIENCE: Duration = Duration::from_secs(5);

/// Leaves the host's folder and name behind.
pub(super) fn move_out() {
    // It must keep no file system busy, but can do its work from anywhere.
    let _ = chdir(c"/");
    // Under its host's name, it is only easier to kill by mistake.
    #[cfg(target_os = "linux")]
    let _ = crate::os::tree::linux::procfs::take_the_keepers_name();
}

/// Returns once the host is gone, and its runs too.
pub(super) fn keep(link: OwnedFd, host: Pid) {
    let mut sweepers = Vec::new();
    for record in take_notes(&link, host).into_values() {
        let mut sweeper = Sweeper::of_record(record);
        sweeper.stop_group();
        sweepers.push(sweeper);
    }
    Sweeper::order_all(&mut sweepers, Order::Kill, PATIENCE);
}

/// Gives the runs that were open when the host ended.
fn take_notes(link: &OwnedFd, host: Pid) -> BTreeMap<Mark, Record> {
    let mut runs = BTreeMap::new();
    let mut exited = BTreeSet::new();
    let mut unread = Vec::new();
    let mut buffer = [0; 64 * Message::SIZE];
    loop {
        // Before the read, so that none of its last messages is missed.
        let host_has_died = getppid() != Some(host);
        match crate::runtime::recv(link.as_fd(), &mut buffer) {
            Ok(0) => return runs,
            Ok(count) => unread.extend_from_slice(&buffer[..count]),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::AGAIN) && !host_has_died => {
                // Whatever ends either wait, the next read tells what has happened.
                let _ = poll(&mut [PollFd::new(link, SHUT)], Some(&GATHER));
                let timeout = if runs.is_empty() { None } else { Some(&CHECK_INTERVAL) };
                if poll(&mut [PollFd::new(link, PollFlags::IN)], timeout) == Ok(0) {
                    exited = notice_exits(&mut runs, &exited);
                }
            }
            Err(_) => return runs,
        }
        let (messages, rest) = unread.as_chunks();
        for message in messages.iter().filter_map(Message::decode) {
            match message {
                Message::Watch(record) => runs.insert(record.origin.mark, record),
                Message::Forget(mark) => runs.remove(&mark),
            };
        }
        unread = rest.to_vec();
    }
}

/// Spares the daemons of runs whose child has exited by itself, while a stalled host says nothing of it.
/// It gives the runs whose child has exited, and acts on those of the check before: a child can also
/// exit because its host is just dying.
fn notice_exits(runs: &mut BTreeMap<Mark, Record>, exited: &BTreeSet<Mark>) -> BTreeSet<Mark> {
    let mut exited_now = BTreeSet::new();
    for (mark, record) in runs.iter_mut().filter(|(_, record)| record.exit_spares_daemons) {
        if exited.contains(mark) {
            record.reach = Reach::Attached;
        }
        if record.origin.child.is_some_and(|child| !record.system.get().is_alive(child)) {
            exited_now.insert(*mark);
        }
    }
    exited_now
}
