//! The ledger of waits and the run policy of unwedge, with no clock and no I/O.
//!
//! Most programs want `unwedge-tokio` or `unwedge-smol`, which bind these state machines to real
//! processes and sockets.
//!
//! # Driving a state machine
//!
//! An input that depends on the time takes the current [`Instant`], and the state machine first does
//! what is due. After an input, drain its `poll_*` output, then arrange to call `handle_timeout` at
//! the instant that `poll_timeout` names. A timer that fires early, late or twice does no harm.
//!
//! This program, `examples/embed.rs`, drives a [`Ledger`] with threads and channels:
//!
#![doc = concat!("```\n", include_str!("../examples/embed.rs"), "```")]
#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod cycle;
mod graph;
mod info;
mod ledger;
mod list;
mod peer;
mod pool;
pub mod run;
#[doc(hidden)]
pub mod session;
mod suggest;
mod time;
mod units;

pub use cycle::{Cycle, Dependency};
pub use graph::{Activity, ActivityKind, AnyEdge, Edge, Graph, OpenAsk, PoolState};
#[doc(hidden)]
pub use info::SessionDetails;
pub use info::{BrokerStatus, SessionInfo};
pub use ledger::{
    AnyWait, Claim, EdgeKind, Ended, Ending, Ledger, LedgerEvent, MAX_MEMBERS, MAX_POOL_NAME,
    MAX_POOLS, MAX_QUEUE, MAX_SLOTS, MAX_WAITS, Refusal, SessionId, TaskKind, Wait, WaitId,
};
#[doc(hidden)]
pub use list::{MAX_SHOWN, show_first_few};
pub use peer::{Inert, Peer};
pub use pool::Pool;
#[doc(hidden)]
pub use suggest::{closest_name, edit_distance};
pub use time::Instant;
#[doc(hidden)]
pub use units::parse_millis;
pub use units::{ParseError, parse_duration, parse_size, show_duration};

/// How long an ask waits for its reply, unless it is told otherwise.
pub const DEFAULT_ASK_TIMEOUT: core::time::Duration = core::time::Duration::from_secs(600);

/// How many times a message is taken and not acknowledged, before it becomes a dead letter.
pub const MAX_ATTEMPTS: u32 = 5;
