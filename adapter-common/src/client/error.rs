//! [`ConnectError`], and the advice in its messages.

use std::io;
use std::path::PathBuf;

use unwedge_core::{Inert, show_duration};
use unwedge_protocol::client::CONNECT_TIME;

use crate::os::ipc;
use crate::place::PlaceError;

/// Why a session could not connect to a broker.
///
/// Variants may gain fields, so other crates cannot write them as literals. To make one, as in a
/// test, use the function of the same name.
///
/// ```
/// # use std::error::Error; use std::io; use unwedge_tokio::ConnectError;
/// let error = ConnectError::no_broker("/tmp/agents/broker.sock", io::ErrorKind::NotFound.into());
/// assert!(matches!(error, ConnectError::NoBroker { .. }));
/// assert!(error.source().is_some_and(|source| source.is::<io::Error>()));
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// Nothing serves the socket, and no broker was to be started.
    #[error("no broker answers at {}: {error}{}", socket.display(), no_broker_advice(error))]
    #[non_exhaustive]
    NoBroker {
        /// The socket's path.
        socket: PathBuf,
        /// The system's error, which is also this error's `source`.
        #[source]
        error: io::Error,
    },
    /// A broker was to be started, and did not come up.
    #[error("cannot start a broker: {reason}")]
    #[non_exhaustive]
    NotStarted {
        /// The system's error, or the last line of the broker's log.
        reason: String,
        /// The system's error, if the command could not be run at all.
        source: Option<io::Error>,
    },
    /// The socket accepts, but nothing answers: the broker is frozen, or a tunnel to it, such as
    /// SSH's, is.
    #[error(
        "the broker at {} did not answer within {}{}",
        socket.display(), show_duration(CONNECT_TIME), stuck_broker_advice(*pid)
    )]
    #[non_exhaustive]
    Unresponsive {
        /// The socket's path.
        socket: PathBuf,
        /// The process that listens there, if that can be found out.
        pid: Option<u32>,
    },
    /// The broker is of an earlier release, and lacks features that this client relies on.
    #[error(
        "the broker at {} is too old for this client: stop it{}, and start this release's; a \
         command of this release does that by itself. Its mail is kept",
        socket.display(), kill_advice(*pid)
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
        /// The reason that the broker gave.
        reason: String,
    },
    /// The broker's folder or socket path cannot be used.
    #[error(transparent)]
    Place(#[from] PlaceError),
}

impl ConnectError {
    /// Makes a [`NoBroker`](Self::NoBroker).
    pub fn no_broker(socket: impl Into<PathBuf>, error: io::Error) -> Self {
        Self::NoBroker { socket: socket.into(), error }
    }

    /// Makes a [`NotStarted`](Self::NotStarted).
    pub fn not_started(reason: impl Into<String>, source: Option<io::Error>) -> Self {
        Self::NotStarted { reason: reason.into(), source }
    }

    /// Makes an [`Unresponsive`](Self::Unresponsive).
    pub fn unresponsive(socket: impl Into<PathBuf>, pid: Option<u32>) -> Self {
        Self::Unresponsive { socket: socket.into(), pid }
    }

    /// Makes a [`TooOld`](Self::TooOld).
    pub fn too_old(socket: impl Into<PathBuf>, pid: Option<u32>) -> Self {
        Self::TooOld { socket: socket.into(), pid }
    }

    /// Makes a [`Refused`](Self::Refused).
    pub fn refused(reason: impl Into<String>) -> Self {
        Self::Refused { reason: reason.into() }
    }
}

pub(super) fn stuck_broker_advice(pid: Option<u32>) -> String {
    match pid {
        Some(pid) => format!("; it is pid {pid}, which may be stopped or stuck"),
        None => String::new(),
    }
}

fn kill_advice(pid: Option<u32>) -> String {
    match pid {
        Some(pid) => format!(" with `kill {pid}`"),
        None => String::new(),
    }
}

fn no_broker_advice(error: &io::Error) -> &'static str {
    if ipc::is_denied_by_sandbox(error) {
        "; a sandbox denies this process the socket. Use the tools of `unwedge mcp`, which runs \
         outside it, or allow the sandbox to use Unix sockets"
    } else {
        "; `unwedge broker` runs one"
    }
}
