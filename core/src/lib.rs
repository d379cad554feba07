//! Every decision that unwedge makes, with no clock and no I/O.
//!
//! Most programs want `unwedge-tokio` or `unwedge-smol`, which bind these state machines to real
//! processes and sockets.
//!
//! # Driving a state machine
//!
//! Each takes its inputs together with the current [`Instant`], and does what is due first. After
//! an input, drain its `poll_*` output, then arrange to call `handle_timeout` at the instant that
//! `poll_timeout` names. A timer that fires early, late or twice does no harm.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod time;
mod units;

pub use time::Instant;
pub use units::{ParseError, parse_duration, parse_size};

#[doc(hidden)]
pub use units::{parse_millis, show_duration};
