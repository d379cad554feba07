//! Internal: unwedge's wire protocol, with both of its ends as state machines.
//!
//! Depend on `unwedge-tokio` or `unwedge-smol` instead. Anything here may change in any release.

#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]
#![no_std]
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "frames and their fields are named as in docs/protocol.md")]

extern crate alloc;

pub mod broker;
pub mod client;
pub mod frame;
pub mod limits;
mod pi;
mod session;
pub mod store;

/// What std would give, and the core's names for time and sessions.
mod prelude {
    pub(crate) use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
    pub(crate) use alloc::string::{String, ToString};
    pub(crate) use alloc::{borrow::Cow, boxed::Box, format, sync::Arc, vec::Vec};
    pub(crate) use core::{mem, time::Duration};

    pub(crate) use serde::{Deserialize, Serialize};
    pub(crate) use unwedge_core::{Instant, Peer, SessionId};

    /// Only the broker's owner can connect, so a fixed hash is safe, and it keeps the router pure.
    pub(crate) type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;

    /// Stands for a value in a comparison. It is never stored on disk.
    pub(crate) fn digest(value: impl core::hash::Hash) -> u64 {
        core::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), value)
    }
}

/// The moment of an input.
#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// For deadlines.
    pub instant: prelude::Instant,
    /// For timestamps, and for ages that outlast the broker.
    pub unix_ms: u64,
}

/// A connection to a broker. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(u64);
