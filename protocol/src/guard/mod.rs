//! The decisions of `unwedge guard`, which stands between an MCP client and a stdio server.
//!
//! A *call* is a request from the client, and a *question* is one from the server.

mod calls;
mod client_queue;
mod clock;
mod compose;
mod handshake;
mod health;
mod lines;
mod log;
mod machine;
mod open;
mod questions;
mod rpc;
mod server_queue;

pub use client_queue::ToClient;
pub use machine::Guard;
pub use rpc::rewrite_tool_texts;

use crate::prelude::*;

/// The times and sizes that a [`Guard`] allows.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For a call, since it was sent or last reported progress.
    pub timeout: Duration,
    /// For a request in either direction, whatever its progress.
    pub max_time: Duration,
    /// For a server's first answer.
    pub startup_timeout: Duration,
    /// For a server to exit by itself, once its stdin is to be closed.
    pub grace: Duration,
    /// The longest line, and the most bytes that wait for the server.
    pub max_line: usize,
    /// The most open requests in each direction.
    pub max_open: usize,
}

impl Limits {
    pub const MAX_LINE: usize = 64 << 20;
    pub const MAX_OPEN: usize = 16 << 10;

    /// More than a pipe holds by default: 256 KiB, or less where a check has small limits.
    fn pipe_size(&self) -> u64 {
        self.max_line as u64 / 256
    }

    fn too_long(&self) -> String {
        format!("is over the guard's limit of {} bytes", self.max_line)
    }

    fn too_many(&self) -> String {
        format!("The guard's limit of {} open requests is reached.", self.max_open)
    }
}

/// What the driver must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Start a server. Each start is followed by one [`Guard::server_ended`].
    Start,
    /// Close the server's stdin.
    CloseInput,
    /// End the server's processes.
    Stop,
    /// There is no server, and there will be none. Write what is left for the client, and exit.
    Exit,
}
