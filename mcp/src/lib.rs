//! Internal: unwedge's MCP server, its tool files, and the guard for other people's servers.
//!
//! Use the `unwedge` command instead. Anything here may change in any release.
//!
//! The guard's decisions, and the reading of JSON-RPC that it shares with the server, are pure and need
//! no std. All that does I/O is behind the feature `stdio`.

#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]
#![cfg_attr(not(any(feature = "stdio", test)), no_std)]
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "it has no users but the command and its checks")]

extern crate alloc;

pub mod client;
pub mod guard;
pub mod rpc;
pub mod secrets;

#[cfg(feature = "stdio")]
pub mod agent;
#[cfg(feature = "stdio")]
pub mod budget;
#[cfg(feature = "stdio")]
mod json;
#[cfg(feature = "stdio")]
pub mod relay;
#[cfg(feature = "stdio")]
pub mod server;
#[cfg(feature = "stdio")]
pub mod setup;
#[cfg(feature = "stdio")]
mod spills;
#[cfg(feature = "stdio")]
pub mod tools;

/// What std would give to the pure modules, and the names for time and for JSON as text.
mod prelude {
    pub(crate) use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
    pub(crate) use alloc::string::{String, ToString};
    pub(crate) use alloc::{borrow::Cow, format, vec::Vec};
    pub(crate) use core::{mem, time::Duration};

    pub(crate) use unwedge_core::Instant;
    pub(crate) use unwedge_protocol::frame::{Object, Raw, Text, encode};

    /// Both peers are the user's own programs, so a fixed hash is safe, and it keeps the guard pure.
    pub(crate) type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;
}
