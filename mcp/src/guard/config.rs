//! The guard's settings, and the limits that follow from them once the client is known.

use core::time::Duration;

use crate::client::{ClientKind, TYPESCRIPT_BUFFER};
use crate::rpc::MAX_BATCH;

/// The margin between the longest line that we send and the size of the client's buffer. The read
/// that completes a line may also bring some of the following lines into that buffer. This is a
/// generous guess at the size of one read.
const CLIENT_READ_SIZE: usize = 256 << 10;

/// The settings of a guard. A limit that is `None` gets a default that suits the client.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// How long a client request may go without a response or a report of progress.
    pub timeout: Option<Duration>,
    /// How long a request in either direction may be open, whatever its progress. A subscription is
    /// exempt from this and from `timeout`.
    pub max_time: Duration,
    /// How long a server may take over its first response, counted from its first request.
    pub startup_timeout: Option<Duration>,
    /// How long a server gets to exit by itself, once the client has left or the server has closed
    /// its stdout.
    pub grace: Duration,
    /// The most bytes in a line to the client.
    pub max_answer: Option<usize>,
    /// Whether the driver truncates long tool results.
    pub has_budget: bool,
    /// Whether the client seems to run on Node or Bun, and so to use the TypeScript SDK.
    pub client_is_javascript: bool,
    /// The most bytes in a line from either peer. The sizes of the queues are derived from this, so
    /// that a test can make them all small. Otherwise it is [`Self::MAX_LINE`].
    pub max_line: usize,
    /// The most open requests in each direction. Outside tests it is [`Self::MAX_OPEN`].
    pub max_open: usize,
}

impl Config {
    /// A generous guess: four times the longest line that Claude Code accepts. A tool result may be
    /// longer than the client accepts, and still fit once it is truncated to a budget.
    pub const MAX_LINE: usize = 64 << 20;
    /// Enough for all the requests of the largest batch.
    pub const MAX_OPEN: usize = MAX_BATCH;

    pub(super) fn limits_for(&self, client: ClientKind) -> Limits {
        let has_default_timeout = self.timeout.is_none();
        Limits {
            timeout: self.timeout.unwrap_or(client.timeout()),
            timeout_includes_startup: has_default_timeout && client.has_own_timeout(),
            // Only our default for a known client is chosen to expire before that client's timeout.
            client_may_time_out_first: !has_default_timeout || client == ClientKind::Other,
            max_time: self.max_time,
            // Some clients allow a server less time than this for its start, and then disconnect by
            // themselves. Our default does not copy those limits, so a user who raises the client's
            // limit need not raise `--startup-timeout` too.
            startup_timeout: self.startup_timeout.unwrap_or(client.timeout()),
            grace: self.grace,
            max_answer: self.max_answer.unwrap_or(self.default_max_answer(client)),
            max_line: self.max_line,
            max_open: self.max_open,
        }
    }

    fn default_max_answer(&self, client: ClientKind) -> usize {
        let client_buffer = match client {
            ClientKind::Other if self.client_is_javascript => Some(TYPESCRIPT_BUFFER),
            _ => client.max_line(),
        };
        match client_buffer {
            // Each buffer in `client.rs` has at least 10 MiB, far more than this margin.
            Some(size) => size - CLIENT_READ_SIZE,
            None => usize::MAX,
        }
    }
}

/// A [`Config`] with the defaults filled in for one client.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) timeout: Duration,
    /// Whether `timeout` also runs while a request waits for a server to start. It does if it is our
    /// default for a client with a timeout of its own. Ours must then expire first, and the client's
    /// does not pause for a restart.
    pub(super) timeout_includes_startup: bool,
    /// Whether the client's own timeout may be shorter than `timeout`.
    pub(super) client_may_time_out_first: bool,
    pub(super) max_time: Duration,
    pub(super) startup_timeout: Duration,
    pub(super) grace: Duration,
    pub(super) max_answer: usize,
    pub(super) max_line: usize,
    pub(super) max_open: usize,
}
