//! The decisions of `unwedge guard`, which stands between an MCP client and a stdio server.
//!
//! A *call* is a request from the client, and a *question* is one from the server.

mod calls;
mod client_queue;
mod clock;
mod compose;
mod config;
mod handshake;
mod health;
mod held;
mod liveness;
mod log;
mod machine;
mod notice;
mod open;
mod questions;
mod server_queue;

pub use client_queue::ToClient;
pub use config::Config;
use config::Limits;
pub use machine::Guard;

/// What the driver must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Start a server. Each start is followed by one [`Guard::server_ended`].
    Start,
    /// Find the processor time of the server's processes, and tell [`Guard::handle_cpu_time`].
    Measure,
    /// Close the server's stdin.
    CloseInput,
    /// End the server's processes.
    Stop,
    /// There is no server, and there will be none. Write what is left for the client, and exit.
    Exit,
}
