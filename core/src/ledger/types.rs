//! The ledger's limits, ids, waits, events and refusals.

use alloc::vec::Vec;

use super::any::AnyWait;
use super::pools::Claim;
use super::slab::Key;
use crate::{Dependency, Instant, Pool};

// These limits bound the memory and the work that one client can cause. The values are generous
// guesses, far above what agents need.

/// The most asks and declared waits that one session may have open. It may have as many waits for
/// any, as many claims on slots, and as many tasks.
pub const MAX_WAITS: usize = 4096;
/// The most sessions that a wait for any may name.
pub const MAX_MEMBERS: usize = 1024;
/// The most pools that may be in use at one time.
pub const MAX_POOLS: usize = 16_384;
/// The most slots that a pool may have.
pub const MAX_SLOTS: usize = 65_536;
/// The most claims that may wait in one pool's queue.
pub const MAX_QUEUE: usize = 65_536;
/// The most bytes in a pool's name.
pub const MAX_POOL_NAME: usize = 1024;

/// A session or a task in a [`Ledger`](super::Ledger). Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub(super) Key);

impl SessionId {
    /// A number that no other session or task of its ledger has.
    pub(crate) fn serial(self) -> u64 {
        self.0.serial()
    }

    /// Its slab index: a small number for a table, which is used again once the session has left.
    #[doc(hidden)]
    #[inline]
    pub fn index(self) -> usize {
        self.0.index()
    }
}

/// An ask, a declared wait, a wait for any or a claim in a [`Ledger`](super::Ledger). Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaitId(pub(super) Key);

impl WaitId {
    /// Its index in the slab of asks and declared waits, or in that of claims. A wait for any has
    /// none.
    #[inline]
    pub(super) fn index(self) -> usize {
        self.0.index()
    }
}

/// What makes one session wait for one other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EdgeKind {
    /// An ask that has had no reply.
    Ask,
    /// A declared wait.
    Wait,
}

impl<S> From<EdgeKind> for Dependency<S> {
    fn from(kind: EdgeKind) -> Self {
        match kind {
            EdgeKind::Ask => Self::Ask,
            EdgeKind::Wait => Self::Wait,
        }
    }
}

/// An ask or a declared wait.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wait<T> {
    pub(super) from: SessionId,
    pub(super) to: SessionId,
    pub(super) kind: EdgeKind,
    since: Instant,
    /// Present exactly if it is an ask.
    pub(super) deadline: Option<Instant>,
    /// False for a released ask, which the rule for deadlock ignores.
    pub(super) blocking: bool,
    tag: T,
}

impl<T> Wait<T> {
    pub(super) fn ask(
        from: SessionId,
        to: SessionId,
        since: Instant,
        due: Instant,
        tag: T,
    ) -> Self {
        Self { kind: EdgeKind::Ask, deadline: Some(due), ..Self::declared(from, to, since, tag) }
    }

    pub(super) fn declared(from: SessionId, to: SessionId, since: Instant, tag: T) -> Self {
        Self { from, to, kind: EdgeKind::Wait, since, deadline: None, blocking: true, tag }
    }

    pub(super) fn released(self) -> Self {
        Self { blocking: false, ..self }
    }

    /// Whether it is an ask or a declared wait.
    pub fn kind(&self) -> EdgeKind {
        self.kind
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

    /// Whether it is an edge of the graph, which it is unless it is released.
    pub fn is_blocking(&self) -> bool {
        self.blocking
    }

    /// What the caller attached to it.
    pub fn tag(&self) -> &T {
        &self.tag
    }
}

/// A wait that has ended. If its waiter or its target was a task, it names that task's session.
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

/// What has become of a claim, or of a wait for any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LedgerEvent<T> {
    /// This claim has left the queue, and has its slot.
    Granted(WaitId),
    /// This claim has ended, in the queue or with its slot.
    ClaimEnded(WaitId, Ending, Claim<T>),
    /// This wait for any has ended. If that is because one of the sessions that it waited for has
    /// left, or because the ask to one has ended, the last field is that session.
    AnyEnded(WaitId, Ending, AnyWait<T>, Option<SessionId>),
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
    /// The claim was queued while grants were paused, and then a holder reclaimed a slot and gave the
    /// pool another size.
    OtherSize,
}

/// Why the ledger refused a command. A refused command changes nothing, except that it too first
/// ends the waits that have expired.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The wait would leave some session stuck.
    #[error("it would close a cycle of {} waits", cycle.len())]
    #[non_exhaustive]
    Deadlock {
        /// The waiter, its target, and so on to the session that waits for the waiter.
        cycle: Vec<SessionId>,
        /// How each session of `cycle` waits for the next.
        dependencies: Vec<Dependency<SessionId>>,
    },
    /// The waiter has [`MAX_WAITS`] open already.
    #[error("a session may have at most {MAX_WAITS} asks and waits open")]
    TooManyWaits,
    /// The session has [`MAX_WAITS`] tasks already.
    #[error("a session may have at most {MAX_WAITS} tasks")]
    TooManyTasks,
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
    /// A wait for any names no session, or more than [`MAX_MEMBERS`].
    #[error("a wait for any must name from 1 to {MAX_MEMBERS} sessions")]
    InvalidMembers,
    /// A pool's name or size is out of bounds.
    #[error(
        "a pool must have from 1 to {MAX_SLOTS} slots, and a name that is not blank, of at most \
         {MAX_POOL_NAME} bytes"
    )]
    InvalidPool,
    /// The pool is in use with another size.
    #[error("{pool} is in use with a size of {}, not {wanted}", pool.slots())]
    #[non_exhaustive]
    OtherSize {
        /// The pool as it is in use.
        pool: Pool,
        /// The size that was given.
        wanted: usize,
    },
    /// No slot can be had without waiting.
    #[error("no slot is free")]
    NoSlot,
    /// A slot can be reclaimed only while grants are paused.
    #[error("the slot has been free for others to take")]
    NotPaused,
    /// The session has [`MAX_WAITS`] claims already.
    #[error("a session may hold or wait for at most {MAX_WAITS} slots")]
    TooManyClaims,
    /// [`MAX_QUEUE`] claims wait for the pool already.
    #[error("at most {MAX_QUEUE} may wait for one pool")]
    QueueFull,
    /// [`MAX_POOLS`] are in use already.
    #[error("at most {MAX_POOLS} pools may be in use")]
    TooManyPools,
}
