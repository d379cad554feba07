//! The errors of asking and of joining a hub.

use std::time::Duration;

use unwedge_core::{Cycle, Inert, Peer, Pool, show_duration};

/// Why an ask, a send, a reply, a declared wait or a claim on a slot failed.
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
    #[error("no session is named {name:?}{}", did_you_mean(suggestion.as_deref()))]
    #[non_exhaustive]
    NotFound {
        /// What was asked for.
        name: String,
        /// The closest name, if any is close.
        suggestion: Option<String>,
    },
    /// Several sessions match.
    #[error("several sessions match {name:?}; use a session's id instead{}", list(candidates))]
    #[non_exhaustive]
    Ambiguous {
        /// What was asked for.
        name: String,
        /// Those sessions, or some of them. pi-intercom's broker names none.
        candidates: Vec<Peer>,
    },
    /// The session has left. A send would be queued for it, but nobody may wait for it.
    #[error("{name:?} is not connected, and asks are not queued; send a message instead")]
    #[non_exhaustive]
    NotConnected {
        /// What was asked for.
        name: String,
    },
    /// The other session left during the wait, or ended the call through which that was declared.
    #[error("{peer} left without answering")]
    #[non_exhaustive]
    PeerLeft {
        /// Who left.
        peer: Peer,
    },
    /// No reply or no slot came in time. A reply that comes later arrives as a late message.
    #[error("timed out: {} within {}", awaited(pool.as_ref()), show_duration(*after))]
    #[non_exhaustive]
    TimedOut {
        /// The timeout.
        after: Duration,
        /// The pool, if the wait was for a slot.
        pool: Option<Pool>,
    },
    /// The target replied that it failed.
    #[error("{peer} failed: {reason}")]
    #[non_exhaustive]
    Failed {
        /// Who failed.
        peer: Peer,
        /// Its own words, as they came.
        reason: String,
    },
    /// The message is not an ask that this session may answer.
    #[error("the message is not an ask to this session, so it takes no reply")]
    NotAsked,
    /// The message does not fit in a broker's frame of 1 MiB.
    #[error("{}", Inert(reason))]
    #[non_exhaustive]
    TooLarge {
        /// The sizes.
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
    /// It takes an unwedge broker, and this session has pi-intercom's, or a hub.
    #[error("this needs an unwedge broker")]
    Unsupported,
    /// The broker refused for another reason.
    #[error("the broker refused: {}", Inert(reason))]
    #[non_exhaustive]
    Rejected {
        /// The broker's words.
        reason: String,
    },
    /// The target is a pi session that confirms what it gets, and has not. It may have the message.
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
    /// The connection to the broker broke, and the slot could not be reclaimed. Another may have it.
    #[error("the slot of {pool} was lost: {}", Inert(reason))]
    #[non_exhaustive]
    SlotLost {
        /// The slot's pool.
        pool: Pool,
        /// Why not.
        reason: String,
    },
}

/// What a link reports. The request's future knows the rest.
pub(crate) const TIMED_OUT: AskError = AskError::TimedOut { after: Duration::ZERO, pool: None };

fn awaited(pool: Option<&Pool>) -> String {
    pool.map_or("no reply".into(), |pool| format!("no slot of {pool}"))
}

fn list(candidates: &[Peer]) -> String {
    let line =
        |peer: &Peer| format!("\n  {}  {}", Inert(peer.id()), Inert(peer.name().unwrap_or("-")));
    candidates.iter().map(line).collect()
}

fn did_you_mean(suggestion: Option<&str>) -> String {
    suggestion.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}

/// Why a session could not join a hub.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// The name is empty, or only white space.
    #[error("a session's name cannot be blank")]
    BlankName,
    /// Another session has the name, in some letter case.
    #[error("the name {name:?} is taken")]
    #[non_exhaustive]
    NameTaken {
        /// The name.
        name: String,
    },
    /// The hub has been closed.
    #[error("the hub is closed")]
    Closed,
}
