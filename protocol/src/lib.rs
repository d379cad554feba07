//! Internal: unwedge's wire protocol, with both of its ends as state machines.
//!
//! Depend on `unwedge-tokio` or `unwedge-smol` instead. Anything here may change in any release.
//!
//! | Module | Holds |
//! | --- | --- |
//! | [`frame`] | The frames, their JSON, and their framing on a stream |
//! | [`client`] | A session's end of a connection |
//! | [`broker`] | The broker's end of all connections |
//! | [`store`] | The broker's files, and the disk jobs that change them |
//! | [`limits`] | How much a client can make the broker hold, and for how long |
//!
//! Nothing here does I/O or reads a clock: each input comes with the time, and outputs are polled.
//! So one simulation can run the shipped clients against the shipped router.

#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod broker;
pub mod client;
pub mod frame;
mod hash;
pub mod limits;
mod pi;
pub mod store;

use unwedge_core::Instant;

/// The time of an input, on both clocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// The monotonic clock, for deadlines.
    pub instant: Instant,
    /// The wall clock in Unix milliseconds, for timestamps and for ages that outlast the broker.
    pub unix_ms: u64,
}

/// Identifies one of a broker's connections. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(u64);
