//! What the user has set, and the limits that follow from that and from the client.

use crate::client::{ClientKind, TYPESCRIPT_BUFFER};
use crate::prelude::*;
use crate::rpc::MAX_BATCH;

/// A client's buffer holds a line and the rest of the read that has ended it.
const ONE_READ: usize = 256 << 10;

/// A limit that is `None` follows the client.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// For a call, since it was sent or last reported progress.
    pub timeout: Option<Duration>,
    /// For a request in either direction, whatever its progress.
    pub max_time: Duration,
    /// For a server's first answer.
    pub startup_timeout: Option<Duration>,
    /// For a server to exit by itself, once its stdin is to be closed.
    pub grace: Duration,
    /// The longest line that the client gets.
    pub max_answer: Option<usize>,
    /// Whether the driver cuts long results.
    pub has_budget: bool,
    /// Whether the client seems to run on Node or Bun, and so to use the TypeScript SDK.
    pub client_is_javascript: bool,
    /// The longest line, and the most bytes that wait for the server.
    pub max_line: usize,
    /// The most open requests in each direction.
    pub max_open: usize,
}

impl Config {
    pub const MAX_LINE: usize = 64 << 20;
    pub const MAX_OPEN: usize = MAX_BATCH;

    pub(super) fn limits_for(&self, client: ClientKind) -> Limits {
        let buffer = match client {
            ClientKind::Other if self.client_is_javascript => Some(TYPESCRIPT_BUFFER),
            known => known.buffer(),
        };
        Limits {
            timeout: self.timeout.unwrap_or(client.timeout()),
            timeout_includes_start: self.timeout.is_none() && client.gives_up(),
            client_may_be_hasty: self.timeout.is_some() || client == ClientKind::Other,
            max_time: self.max_time,
            // A client that allows less hangs up by itself, and its user can allow more.
            startup_timeout: self.startup_timeout.unwrap_or(client.timeout()),
            grace: self.grace,
            max_answer: self
                .max_answer
                .or(buffer.map(|size| size - ONE_READ))
                .unwrap_or(usize::MAX),
            max_line: self.max_line,
            max_open: self.max_open,
        }
    }
}

/// A [`Config`] with every limit decided.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) timeout: Duration,
    /// Whether a call's wait for a server to start counts, as it does on the client's own clock.
    pub(super) timeout_includes_start: bool,
    /// Whether its own timeout may come before ours.
    pub(super) client_may_be_hasty: bool,
    pub(super) max_time: Duration,
    pub(super) startup_timeout: Duration,
    pub(super) grace: Duration,
    pub(super) max_answer: usize,
    pub(super) max_line: usize,
    pub(super) max_open: usize,
}

impl Limits {
    /// More than a pipe holds by default: 256 KiB, or less where a check has small limits.
    pub(super) fn pipe_size(&self) -> u64 {
        self.max_line as u64 / 256
    }

    pub(super) fn too_long(&self) -> String {
        format!("is over the guard's limit of {} bytes", self.max_line)
    }

    pub(super) fn too_many(&self) -> String {
        format!("The guard's limit of {} open requests is reached.", self.max_open)
    }
}
