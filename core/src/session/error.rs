//! `AskError`, the error of every request that a session makes.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use crate::{Cycle, Inert, Peer, Pool, show_duration};

/// Why an ask, a send, a reply, a declared wait or a claim on a slot failed.
///
/// Variants may gain fields, so match them with `{ .. }`. To make an error in your own tests, use
/// the function that is named after its variant:
///
/// ```
/// # use unwedge_core::session::AskError;
/// let error = AskError::not_found("wroker", Some("worker".into()));
/// assert!(matches!(error, AskError::NotFound { .. }));
/// assert_eq!(error.to_string(), r#"no session is named "wroker"; did you mean "worker"?"#);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AskError {
    /// Waiting would have left some session stuck, so nothing was sent or claimed.
    #[error("{}", cycle.refusal())]
    #[non_exhaustive]
    Deadlock {
        /// The cycle, from this session on.
        cycle: Cycle,
    },
    /// No session has that name or id.
    #[error("{}", describe_not_found(name, suggestion.as_deref(), *has_left))]
    #[non_exhaustive]
    NotFound {
        /// The name or id that was given.
        name: String,
        /// The closest name, if any is close.
        suggestion: Option<String>,
        /// Whether a hub had such a session, which has left. A broker reports that case as
        /// [`Self::NotConnected`].
        has_left: bool,
    },
    /// Several sessions match.
    #[error(
        "several sessions match {name:?}; use a session's id instead{}",
        list_peers(candidates)
    )]
    #[non_exhaustive]
    Ambiguous {
        /// The name or id that was given.
        name: String,
        /// Those sessions, or some of them. pi-intercom's broker names none.
        candidates: Vec<Peer>,
    },
    /// The session has left. A send would be queued for it, but nobody may wait for it.
    #[error(
        "{name:?} has left: it is not connected, and asks are not queued; send a message instead"
    )]
    #[non_exhaustive]
    NotConnected {
        /// The name or id that was given.
        name: String,
    },
    /// The other session left during the wait, or ended the call through which the wait was
    /// declared.
    #[error("{peer} left without answering")]
    #[non_exhaustive]
    PeerLeft {
        /// Who left.
        peer: Peer,
    },
    /// No reply or no slot came in time. A reply that comes later arrives as a late message.
    #[error("timed out: {} within {}", describe_missing(pool.as_ref()), show_duration(*after))]
    #[non_exhaustive]
    TimedOut {
        /// The timeout.
        after: Duration,
        /// The pool, if the wait was for a slot.
        pool: Option<Pool>,
    },
    /// The target replied that it failed, or dropped the ask unanswered.
    #[error("{peer} failed: {reason}")]
    #[non_exhaustive]
    Failed {
        /// Who failed.
        peer: Peer,
        /// The text of its reply, unchanged.
        reason: String,
    },
    /// A person has ended the ask or the wait for a slot, with `unwedge cancel`.
    #[error("a person cancelled this wait")]
    Cancelled,
    /// The message is not an ask that this session may answer.
    #[error("the message is not an ask to this session, so it takes no reply")]
    NotAsked,
    /// The message does not fit in a broker's frame of 1 MiB.
    #[error("{}", Inert(reason))]
    #[non_exhaustive]
    TooLarge {
        /// The message's size and the limit, in words.
        reason: String,
    },
    /// A limit was reached: a full inbox or mailbox, or too many open asks, waits or slots.
    #[error("{}", Inert(reason))]
    #[non_exhaustive]
    Limit {
        /// Which limit.
        reason: String,
    },
    /// The broker went away or does not answer. A message in flight may or may not have arrived.
    #[error("the broker was lost")]
    BrokerLost,
    /// This session, or its hub, has been closed.
    #[error("the session is closed")]
    Closed,
    /// The request needs an unwedge broker, and this session is on a hub or on pi-intercom's broker.
    #[error("this needs an unwedge broker")]
    Unsupported,
    /// The broker refused for another reason.
    #[error("the broker refused: {}", Inert(reason))]
    #[non_exhaustive]
    Rejected {
        /// The broker's words.
        reason: String,
    },
    /// The target is a pi session that normally confirms each message, and it has not confirmed
    /// this one. The message may have arrived all the same.
    #[error("the message may or may not have arrived: {}", Inert(reason))]
    #[non_exhaustive]
    Unconfirmed {
        /// The broker's words.
        reason: String,
    },
    /// The pool is in use with another size, or its name or size is out of bounds.
    #[error("{}", Inert(reason))]
    #[non_exhaustive]
    InvalidPool {
        /// Which of those, with the numbers.
        reason: String,
    },
    /// The connection to the broker broke, and the slot could not be reclaimed. Another session
    /// may hold it now.
    #[error("the slot of {pool} was lost: {}", Inert(reason))]
    #[non_exhaustive]
    SlotLost {
        /// The slot's pool.
        pool: Pool,
        /// Why it could not be reclaimed.
        reason: String,
    },
}

impl AskError {
    /// Makes a [`Deadlock`](Self::Deadlock).
    pub fn deadlock(cycle: Cycle) -> Self {
        Self::Deadlock { cycle }
    }

    /// Makes a [`NotFound`](Self::NotFound) for a name that no session is known to have had.
    pub fn not_found(name: impl Into<String>, suggestion: Option<String>) -> Self {
        Self::NotFound { name: name.into(), suggestion, has_left: false }
    }

    /// Makes a [`NotFound`](Self::NotFound) for a session that has left its hub.
    pub fn has_left(name: impl Into<String>) -> Self {
        Self::NotFound { name: name.into(), suggestion: None, has_left: true }
    }

    /// Makes an [`Ambiguous`](Self::Ambiguous).
    pub fn ambiguous(name: impl Into<String>, candidates: Vec<Peer>) -> Self {
        Self::Ambiguous { name: name.into(), candidates }
    }

    /// Makes a [`NotConnected`](Self::NotConnected).
    pub fn not_connected(name: impl Into<String>) -> Self {
        Self::NotConnected { name: name.into() }
    }

    /// Makes a [`PeerLeft`](Self::PeerLeft).
    pub fn peer_left(peer: Peer) -> Self {
        Self::PeerLeft { peer }
    }

    /// Makes a [`TimedOut`](Self::TimedOut), with a `pool` if the wait was for a slot.
    pub fn timed_out(after: Duration, pool: Option<Pool>) -> Self {
        Self::TimedOut { after, pool }
    }

    /// Makes a [`Failed`](Self::Failed).
    pub fn failed(peer: Peer, reason: impl Into<String>) -> Self {
        Self::Failed { peer, reason: reason.into() }
    }

    /// Makes a [`TooLarge`](Self::TooLarge).
    pub fn too_large(reason: impl Into<String>) -> Self {
        Self::TooLarge { reason: reason.into() }
    }

    /// Makes a [`Limit`](Self::Limit).
    pub fn limit(reason: impl Into<String>) -> Self {
        Self::Limit { reason: reason.into() }
    }

    /// Makes a [`Rejected`](Self::Rejected).
    pub fn rejected(reason: impl Into<String>) -> Self {
        Self::Rejected { reason: reason.into() }
    }

    /// Makes an [`Unconfirmed`](Self::Unconfirmed).
    pub fn unconfirmed(reason: impl Into<String>) -> Self {
        Self::Unconfirmed { reason: reason.into() }
    }

    /// Makes an [`InvalidPool`](Self::InvalidPool).
    pub fn invalid_pool(reason: impl Into<String>) -> Self {
        Self::InvalidPool { reason: reason.into() }
    }

    /// Makes a [`SlotLost`](Self::SlotLost).
    pub fn slot_lost(pool: Pool, reason: impl Into<String>) -> Self {
        Self::SlotLost { pool, reason: reason.into() }
    }
}

/// A timeout as a hub or a client reports it. The request's future knows the timeout and the pool,
/// and fills them in before a user sees the error.
pub const TIMED_OUT: AskError = AskError::TimedOut { after: Duration::ZERO, pool: None };

/// What has not come in time.
fn describe_missing(pool: Option<&Pool>) -> String {
    match pool {
        Some(pool) => format!("no slot of {pool}"),
        None => "no reply".into(),
    }
}

/// An indented line with the id and the name of each peer.
fn list_peers(peers: &[Peer]) -> String {
    let mut lines = String::new();
    for peer in peers {
        let name = peer.name().unwrap_or("-");
        lines += &format!("\n  {}  {}", Inert(peer.id()), Inert(name));
    }
    lines
}

fn describe_not_found(name: &str, suggestion: Option<&str>, has_left: bool) -> String {
    if has_left {
        return format!("{name:?} has left");
    }
    match suggestion {
        Some(suggestion) => format!("no session is named {name:?}; did you mean {suggestion:?}?"),
        None => format!("no session is named {name:?}"),
    }
}
