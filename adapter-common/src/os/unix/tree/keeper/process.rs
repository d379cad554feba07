//! What the keeper's own process does: it follows the host's messages until the host ends, and then
//! kills the runs that are still open, and deletes the host's temporary folders.
//!
//! The keeper may be a `fork` of a host with threads, one of which may have held any lock at the time.
//! So nothing that runs here may log, or take a lock other than the allocator's.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, chdir, getppid};
use unwedge_core::run::Reach;
use unwedge_core::run::internal::TreeCommand;

use super::message::{Duties, Message};
use crate::os::tree::driver::TreeDriver;
use crate::os::tree::{Mark, SystemKind};

/// While runs are open, how often the keeper checks that the host is still its parent. The socket alone
/// would not always show the host's death, since a `fork` of the host can keep it open. The
/// interval is a compromise between ending the runs promptly and waking an idle keeper.
const CHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// How long the keeper lets messages gather, so that a host with many short runs need not wake it for
/// each. The length is a guess.
const BATCH_DELAY: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

/// The event that cuts that delay short: the host has shut its end of the socket. Only Linux has one.
#[cfg(target_os = "linux")]
const HOST_SHUT_DOWN: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const HOST_SHUT_DOWN: PollFlags = PollFlags::empty();

/// The most messages that one read takes. Any number works, as the keeper reads until none is left.
const MESSAGES_PER_READ: usize = 64;

/// How long the keeper goes on killing, a generous guess. A process that is left then is most likely
/// stuck in the kernel, or another user's.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// Leaves the host's working folder, so as to keep no file system busy, and drops the host's name.
#[expect(
    clippy::let_underscore_must_use,
    reason = "a keeper cannot log, and does its work in any folder and under any name"
)]
pub(super) fn detach_from_host() {
    let _ = chdir(c"/");
    #[cfg(target_os = "linux")]
    let _ = crate::os::unix::tree::linux::keeper_name::rename_this_process();
    #[cfg(target_os = "macos")]
    let _ = crate::os::sys::overwrite_arguments(b"run/keeper");
    SystemKind::Native.get().show_as_keeper();
}

/// The keeper's main function. It returns once the host is gone, and the host's runs have ended or
/// outlasted [`KILL_TIMEOUT`].
pub(super) fn run(socket: OwnedFd, host: Pid) {
    let duties = follow_host(&socket, host);

    let mut drivers = Vec::new();
    for record in duties.runs.into_values() {
        let mut driver = TreeDriver::for_record(record);
        // Scans take time, so each run's group is stopped before the first scan begins.
        driver.stop_group();
        drivers.push(driver);
    }
    TreeDriver::execute_on_all(&mut drivers, TreeCommand::Kill, KILL_TIMEOUT);

    // This comes last, when no run is left that could write there again.
    for folder in duties.folders.into_values() {
        #[expect(
            clippy::let_underscore_must_use,
            reason = "a keeper has nobody to tell of a failure"
        )]
        let _ = fs::remove_dir_all(folder);
    }
}

/// Applies the host's messages until the host ends, and returns the duties that were left then.
///
/// The host has made `socket` non-blocking, so a read that finds no message fails with `WouldBlock`.
fn follow_host(socket: &OwnedFd, host: Pid) -> Duties {
    let mut state = KeeperState::default();
    let mut buffer = [0; MESSAGES_PER_READ * Message::HEADER_SIZE];
    loop {
        // This is checked before the read, so that none of a dead host's last messages is missed.
        let host_is_alive = getppid() == Some(host);
        match crate::os::ipc::recv(socket.as_fd(), &mut buffer) {
            Ok(0) => break,
            Ok(count) => state.handle_bytes(&buffer[..count]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && host_is_alive => {
                // With no duty, the host's death would leave nothing to do, so no check is needed.
                let timeout = if state.duties.is_empty() { None } else { Some(&CHECK_INTERVAL) };
                let timed_out = wait_for_messages(socket, timeout);
                if timed_out {
                    state.check_for_exited_children();
                }
            }
            // Either a dead host's messages have all been read, or the socket is broken, as after
            // `ECONNRESET`. In both cases the host will say no more.
            Err(_) => break,
        }
    }
    state.duties
}

/// Waits out [`BATCH_DELAY`], and then blocks until the socket is readable. Returns whether the timeout
/// passed first. A failed wait gives `false`, after which the caller simply reads again.
fn wait_for_messages(socket: &OwnedFd, timeout: Option<&Timespec>) -> bool {
    #[expect(
        clippy::let_underscore_must_use,
        reason = "this is only a delay, and the next read shows what has ended it"
    )]
    let _ = poll(&mut [PollFd::new(socket, HOST_SHUT_DOWN)], Some(&BATCH_DELAY));

    let ready_count = poll(&mut [PollFd::new(socket, PollFlags::IN)], timeout);
    ready_count == Ok(0)
}

/// What the keeper knows of its host.
#[derive(Default)]
struct KeeperState {
    duties: Duties,
    /// The start of a message whose rest has not arrived yet.
    unparsed: Vec<u8>,
    /// The runs whose child had exited at the previous check.
    exited_at_last_check: BTreeSet<Mark>,
}

impl KeeperState {
    fn handle_bytes(&mut self, bytes: &[u8]) {
        self.unparsed.extend_from_slice(bytes);
        let mut rest = &self.unparsed[..];
        while let Some((message, later)) = Message::decode(rest) {
            self.duties.apply(&message);
            rest = later;
        }
        self.unparsed = rest.to_vec();
    }

    /// Spares the daemons of each run whose child has exited by itself. It does so by setting the run's
    /// [`Reach`], which says whether daemons are killed with the run, to [`Reach::Attached`].
    ///
    /// The host normally reports such an exit, but a stalled host cannot. A child can also exit because
    /// its host is dying, and its daemons must then be killed. So an exit counts only if the host is
    /// still there at the next check, which is at least [`CHECK_INTERVAL`] later.
    fn check_for_exited_children(&mut self) {
        let mut exited_now = BTreeSet::new();
        for (mark, record) in &mut self.duties.runs {
            if !record.exit_spares_daemons {
                continue;
            }
            if self.exited_at_last_check.contains(mark) {
                record.reach = Reach::Attached;
            }
            let system = record.system.get();
            if record.origin.child.is_some_and(|child| !system.is_alive(child)) {
                exited_now.insert(*mark);
            }
        }
        self.exited_at_last_check = exited_now;
    }
}
