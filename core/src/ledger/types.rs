//! The ledger's ids, waits, endings and refusals.

use alloc::vec::Vec;

use crate::Instant;

/// The most asks and declared waits that one session may have open.
pub const MAX_WAITS: usize = 4096;

/// A session in a [`Ledger`](super::Ledger). Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub(super) u64);

/// An ask or a declared wait in a [`Ledger`](super::Ledger). Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaitId(pub(super) u64);

/// An ask or a declared wait.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wait<T> {
    pub(super) from: SessionId,
    pub(super) to: SessionId,
    since: Instant,
    pub(super) deadline: Option<Instant>,
    pub(super) blocking: bool,
    tag: T,
}

impl<T> Wait<T> {
    pub(super) fn new(
        from: SessionId,
        to: SessionId,
        since: Instant,
        deadline: Option<Instant>,
        tag: T,
    ) -> Self {
        Self { from, to, since, deadline, blocking: true, tag }
    }

    /// The session that waits.
    pub fn from(&self) -> SessionId {
        self.from
    }

    /// The session that it waits for.
    pub fn to(&self) -> SessionId {
        self.to
    }

    /// When it began.
    pub fn since(&self) -> Instant {
        self.since
    }

    /// When an ask expires. A declared wait has no deadline.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Whether it is an edge of the graph, which it is until it is released.
    pub fn is_blocking(&self) -> bool {
        self.blocking
    }

    /// What the caller attached to it.
    pub fn tag(&self) -> &T {
        &self.tag
    }
}

/// A wait that has ended.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ended<T> {
    pub(super) id: WaitId,
    pub(super) ending: Ending,
    pub(super) wait: Wait<T>,
}

impl<T> Ended<T> {
    /// Which wait.
    pub fn id(&self) -> WaitId {
        self.id
    }

    /// How it ended.
    pub fn ending(&self) -> Ending {
        self.ending
    }

    /// The wait as it was at the end.
    pub fn wait(&self) -> &Wait<T> {
        &self.wait
    }

    /// What the caller attached to the wait, by value.
    pub fn into_tag(self) -> T {
        self.wait.tag
    }
}

/// How a wait ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Ending {
    /// The target replied.
    Replied,
    /// The waiter withdrew it.
    Cancelled,
    /// Its deadline came.
    TimedOut,
    /// The waiter left, or lost its connection.
    WaiterLeft,
    /// The target left.
    TargetLeft,
}

/// Why the ledger refused a command. A refused command changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The wait would close a cycle.
    #[error("it would close a cycle of {} waits", cycle.len())]
    #[non_exhaustive]
    Deadlock {
        /// The waiter, its target, and so on to the session that waits for the waiter.
        cycle: Vec<SessionId>,
    },
    /// The waiter has [`MAX_WAITS`] open already.
    #[error("a session may have at most {MAX_WAITS} asks and waits open")]
    TooManyWaits,
    /// One of the sessions has left.
    #[error("no such session")]
    UnknownSession,
    /// The wait has ended.
    #[error("the wait has ended")]
    NotOpen,
    /// Only a target may reply, and only a waiter may cancel or release.
    #[error("the wait is another session's")]
    WrongSession,
    /// A declared wait cannot be answered or released.
    #[error("a declared wait is not an ask")]
    NotAnAsk,
}
