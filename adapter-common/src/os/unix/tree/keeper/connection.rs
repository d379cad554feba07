//! [`KeeperConnection`]: the host's hold on one keeper process.
//!
//! A keeper is a copy of the host's own program, since a library has no other program to hand. A small
//! host with one thread forks it. On Linux, any other host runs its executable again: see `reexec`.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, getpid, waitpid};

use super::message::Message;
use super::process;
#[cfg(target_os = "linux")]
use super::reexec;
use crate::os::sys;
use crate::os::unix::ipc::socket;
use crate::os::unix::tree::pids::signal_pid;

/// If a write to the keeper blocks for this long, the keeper is taken to be stopped, and is replaced. It
/// is a generous guess, as a keeper that runs empties its socket within milliseconds.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

/// How long the host's exit waits for the keeper to end the open runs and exit. It is a generous
/// guess. A keeper that needs longer carries on after the host has gone.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// A keeper process, and the host's end of the socket to it.
pub(super) struct KeeperConnection {
    pid: Pid,
    /// Shared with the thread that watches for the keeper's death.
    socket: Arc<UnixStream>,
}

impl KeeperConnection {
    /// Starts a keeper process.
    pub(super) fn start() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if !cfg!(feature = "like-macos") && reexec::is_better_than_fork() {
            match reexec::start() {
                Ok((pid, socket)) => return Self::new(pid, socket),
                Err(error) => {
                    tracing::debug!(%error, "cannot run the executable again; forking the keeper");
                }
            }
        }

        let (host_end, keeper_end) = sys::between_spawns(UnixStream::pair)?;
        // The keeper's loop in `process` needs reads that do not block.
        keeper_end.set_nonblocking(true)?;
        let host = getpid();
        let pid = sys::fork_keeper(keeper_end.into(), |socket| {
            process::detach_from_host();
            process::run(socket, host);
        })?;
        Self::new(pid, host_end)
    }

    fn new(pid: Pid, socket: UnixStream) -> io::Result<Self> {
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        Ok(Self { pid, socket: Arc::new(socket) })
    }

    pub(super) fn socket(&self) -> &Arc<UnixStream> {
        &self.socket
    }

    pub(super) fn send(&self, message: &Message) -> io::Result<()> {
        let bytes = message.encode();
        let mut unsent = bytes.as_slice();
        while !unsent.is_empty() {
            let count = socket::send(&self.socket, unsent)?;
            unsent = &unsent[count..];
        }
        Ok(())
    }

    /// Gets rid of a keeper after [`Self::send`] has failed with `error`.
    pub(super) fn discard(self, error: &io::Error) {
        let has_died =
            matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset);
        if has_died {
            self.reap_if_ended();
            return;
        }

        // The keeper is alive but stuck. It must be dead before its socket closes, or it would take
        // that for the host's death and kill the runs.
        let was_killed = signal_pid(self.pid, Signal::KILL);
        if was_killed {
            sys::wait_and_reap(self.pid);
        }
    }

    /// Reaps a keeper whose socket has closed.
    ///
    /// This must not block: other code in the host may have reaped the keeper long ago, and its pid may
    /// now be that of another child, which could run for hours.
    pub(super) fn reap_if_ended(self) {
        if let Err(error) = waitpid(Some(self.pid), WaitOptions::NOHANG) {
            tracing::debug!(%error, "a dead keeper was already reaped");
        }
    }

    /// Has the keeper end the open runs and exit, and reaps it. A keeper that outlived the host would
    /// stay a zombie in a container whose first process reaps nothing.
    pub(super) fn shut_down(self) {
        // After an error, the keeper has died earlier or is still at work, and is not waited for.
        if self.close_and_await_exit().is_ok() {
            sys::wait_and_reap(self.pid);
        }
    }

    fn close_and_await_exit(&self) -> io::Result<()> {
        // An empty write fails if the keeper has died earlier. Other code in the host may then have
        // reaped it, and its pid may be another child's, for which the caller must not wait.
        socket::send(&self.socket, &[])?;
        self.socket.set_read_timeout(Some(EXIT_TIMEOUT))?;
        self.socket.shutdown(Shutdown::Write)?;
        // The keeper's end of the socket closes as it exits.
        self.socket.as_ref().read_to_end(&mut Vec::new())?;
        Ok(())
    }
}
