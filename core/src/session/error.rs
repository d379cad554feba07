//! `AskError`.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use crate::{Cycle, Inert, Peer, Pool, show_duration};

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
    #[error("{}", not_found(name, suggestion.as_deref(), *has_left))]
    #[non_exhaustive]
    NotFound {
        /// What was asked for.
        name: String,
        /// The closest name, if any is close.
        suggestion: Option<String>,
        /// Whether a hub's session of that name has left. A broker's gives [`Self::NotConnected`].
        has_left: bool,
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
    #[error(
        "{name:?} has left: it is not connected, and asks are not queued; send a message instead"
    )]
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
    /// The target replied that it failed, or dropped the ask unanswered.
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

/// Declares a function for each variant that another crate of ours could not otherwise make.
macro_rules! constructors {
    ($($name:ident: $variant:ident($($field:ident: $type:ty),*);)*) => {
        #[doc(hidden)]
        impl AskError {
            $(pub fn $name($($field: $type),*) -> Self {
                Self::$variant { $($field),* }
            })*
        }
    };
}

constructors! {
    deadlock: Deadlock(cycle: Cycle);
    not_found: NotFound(name: String, suggestion: Option<String>, has_left: bool);
    ambiguous: Ambiguous(name: String, candidates: Vec<Peer>);
    not_connected: NotConnected(name: String);
    peer_left: PeerLeft(peer: Peer);
    timed_out: TimedOut(after: Duration, pool: Option<Pool>);
    failed: Failed(peer: Peer, reason: String);
    too_large: TooLarge(reason: String);
    limit: Limit(reason: String);
    rejected: Rejected(reason: String);
    unconfirmed: Unconfirmed(reason: String);
    invalid_pool: InvalidPool(reason: String);
    slot_lost: SlotLost(pool: Pool, reason: String);
}

/// What a hub or a client reports. The request's future knows the rest.
pub const TIMED_OUT: AskError = AskError::TimedOut { after: Duration::ZERO, pool: None };

fn awaited(pool: Option<&Pool>) -> String {
    pool.map_or("no reply".into(), |pool| format!("no slot of {pool}"))
}

fn list(candidates: &[Peer]) -> String {
    let line =
        |peer: &Peer| format!("\n  {}  {}", Inert(peer.id()), Inert(peer.name().unwrap_or("-")));
    candidates.iter().map(line).collect()
}

fn not_found(name: &str, suggestion: Option<&str>, has_left: bool) -> String {
    match suggestion {
        _ if has_left => format!("{name:?} has left"),
        Some(near) => format!("no session is named {name:?}; did you mean {near:?}?"),
        None => format!("no session is named {name:?}"),
    }
}
