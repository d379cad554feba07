//! `ConnectError`.

use std::io;
use std::path::PathBuf;

use unwedge_core::{Inert, show_duration};
use unwedge_protocol::client::CONNECT_TIME;

use crate::place::PlaceError;

/// Why a session could not connect to a broker.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// Nothing serves the socket, and no broker was to be started.
    #[error("no broker answers at {}: {error}{}", socket.display(), if_denied(error))]
    #[non_exhaustive]
    NoBroker {
        /// The socket's path.
        socket: PathBuf,
        /// The system's error.
        error: io::Error,
    },
    /// A broker was to be started, and did not come up.
    #[error("cannot start a broker: {reason}")]
    #[non_exhaustive]
    NotStarted {
        /// The system's error, or the last line of the broker's log.
        reason: String,
    },
    /// The socket accepts, but nothing answers: the broker is frozen, or its tunnel is.
    #[error(
        "the broker at {} did not answer within {}{}",
        socket.display(), show_duration(CONNECT_TIME), what_to_end(*pid)
    )]
    #[non_exhaustive]
    Unresponsive {
        /// The socket's path.
        socket: PathBuf,
        /// The process that listens there, if that can be found out.
        pid: Option<u32>,
    },
    /// The broker is of an earlier release, and would not keep this one's promises.
    #[error(
        "the broker at {} is too old for this client: stop it{}, and start this release's; a \
         command of this release does that by itself. Its mail is kept",
        socket.display(), pid.map(|pid| format!(" with `kill {pid}`")).unwrap_or_default()
    )]
    #[non_exhaustive]
    TooOld {
        /// The socket's path.
        socket: PathBuf,
        /// The broker's process, if it is on this machine.
        pid: Option<u32>,
    },
    /// The broker refused the session.
    #[error("the broker refused the session: {}", Inert(reason))]
    #[non_exhaustive]
    Refused {
        /// The broker's words.
        reason: String,
    },
    /// The broker's place cannot be used.
    #[error(transparent)]
    Place(#[from] PlaceError),
}

pub(super) fn what_to_end(pid: Option<u32>) -> String {
    pid.map(|pid| format!("; it is pid {pid}, which may be stopped or stuck")).unwrap_or_default()
}

/// A file's permissions give EACCES. On a socket, EPERM comes from a filter on system calls.
fn if_denied(error: &io::Error) -> &'static str {
    match error.raw_os_error() == Some(rustix::io::Errno::PERM.raw_os_error()) {
        true => {
            "; a sandbox denies this process the socket. Use the tools of `unwedge mcp`, which runs \
             outside it, or allow the sandbox to use Unix sockets"
        }
        false => "",
    }
}
