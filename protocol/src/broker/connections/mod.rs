//! The connections: their buffers and back-pressure, their time to register, and their closing.
//!
//! This file has a connection's life, from `accept` to its removal. `input.rs` decides when to read
//! from a connection, and `output.rs` how much may wait to be written to it.
//!
//! # Closing
//!
//! A connection that the broker closes stays in [`Phase::Closing`] while its queued output is
//! written. It is removed once its input has ended too, or after [`limits::CLOSE_TIMEOUT`].
//!
//! A connection that is late to register, or that cannot be written to, is not closed at once. Its
//! socket may still hold frames that count, such as its `register` or its last messages. So it
//! first gets its *last reads*, and is closed when one of those finds nothing, or after
//! [`LAST_READS`] of them.

mod input;
mod output;

use alloc::collections::{BTreeSet, VecDeque};
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use unwedge_core::{Instant, SessionId};

pub(crate) use self::input::Pause;
use super::Event;
use crate::frame::{BrokerFrame, Decoder, Dialect, Malformed, Outbox};
use crate::hash::Map;
use crate::pi::RateLimit;
use crate::store::JobId;
use crate::{ConnId, limits};

/// The most last reads, so that a client cannot keep its connection open by writing on. At the 64
/// KiB that our driver reads at a time they make 4 MiB, a generous guess at what a socket can hold,
/// and four times the largest `register`.
const LAST_READS: u8 = 64;

/// Why the broker closes a connection.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum CloseReason {
    #[error("malformed frame: {0}")]
    Malformed(#[from] Malformed),
    #[error("{0}")]
    Limit(String),
    #[error("it did not register in time")]
    RegisterTimeout,
    #[error("another connection registered with the same id")]
    Replaced,
    #[error("a live process holds its session id")]
    IdHeld,
}

impl CloseReason {
    /// Whether a client of this dialect is sent the reason in an `error` frame.
    fn is_sent_to(&self, dialect: Dialect) -> bool {
        match self {
            Self::Limit(_) => true,
            // These two errors are among unwedge's additions to pi-intercom's protocol.
            Self::Malformed(_) | Self::Replaced => dialect == Dialect::Unwedge,
            // An unwedge client would take an error as a refusal, when it should just connect
            // again.
            Self::RegisterTimeout => false,
            // The client has already been sent an error that names the process.
            Self::IdHeld => false,
        }
    }
}

/// Where a connection is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Unregistered,
    /// Its `register` is valid, and waits for this disk job.
    Registering(JobId),
    Registered(SessionId),
    /// Its remaining output is being written, and its input is discarded.
    Closing,
    /// As `Closing`, and its input has ended.
    InputEnded,
}

impl Phase {
    /// How long a connection may stay in this phase.
    fn deadline(self, now: Instant) -> Option<Instant> {
        match self {
            Self::Unregistered | Self::Registering(_) => Some(now + limits::REGISTER_TIMEOUT),
            Self::Registered(_) => None,
            Self::Closing | Self::InputEnded => Some(now + limits::CLOSE_TIMEOUT),
        }
    }
}

/// Something that has happened to a connection, and that the router must act on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    /// This session's connection has ended.
    SessionDropped(SessionId),
    /// A registration has waited long enough for this job.
    JobOverdue(JobId),
}

#[derive(Clone, Debug, Default)]
struct Connection {
    phase: Phase,
    /// When its phase ends.
    deadline: Option<Instant>,
    dialect: Dialect,
    /// The process at its other end, if the system tells.
    peer_pid: Option<u32>,
    /// Whether an [`Event::Attend`] for it is queued.
    attend_queued: bool,

    decoder: Decoder,
    pause: Pause,
    /// How many last reads it has left, once those have begun.
    last_reads: Option<u8>,
    rate_limit: RateLimit,
    /// Its next frame was put back, and so has been counted against the rate limit already.
    next_frame_counted: bool,

    outbox: Outbox,
    write_failed: bool,
    /// The bytes that have been queued since its backlog was last within the limit.
    overflow_bytes: usize,
    /// The bytes of messages that an unwedge client has been sent, and has not reported as read.
    unread_bytes: usize,
    /// Present while it is *stalled*, which means that the driver has had a chance to write to it,
    /// and output is left. It is the [`Connections::write_clock`] of its last progress.
    stalled_since: Option<u64>,

    /// The connection whose session it has taken over, until its own `registered` is written.
    replaces: Option<ConnId>,
    /// Its session has been taken over, and it must not be shut down before the new connection's
    /// `registered` is written.
    awaits_replacement: bool,
}

impl Connection {
    fn is_open(&self) -> bool {
        !matches!(self.phase, Phase::Closing | Phase::InputEnded)
    }

    fn begin_last_reads(&mut self) {
        if self.last_reads.is_none() {
            self.last_reads = Some(LAST_READS);
        }
    }
}

/// All connections. A method does nothing for a connection that has been removed.
///
/// # Invariants
///
/// - `total_backlog` is the sum of all outboxes' sizes.
/// - A stalled connection has output, so evicting it lowers `total_backlog`.
/// - Each entry of `deadlines` and of `unregistered` is its connection's current deadline.
/// - `unregistered` has at most [`limits::UNREGISTERED`] entries, all in [`Phase::Unregistered`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Connections {
    by_id: Map<ConnId, Connection>,
    /// How many connections have ever been accepted, which numbers them.
    accepted_count: u64,
    deadlines: BTreeSet<(Instant, ConnId)>,
    /// The connections that have yet to register, by deadline, so the oldest is first.
    unregistered: BTreeSet<(Instant, ConnId)>,
    /// The connections that are to be closed because they have stopped reading.
    overflowed: Vec<ConnId>,
    total_backlog: usize,
    /// Counts the chances to write that connections have had, to tell which has stalled longest.
    write_clock: u64,
    /// For the driver.
    events: VecDeque<Event>,
    /// For the router.
    changes: VecDeque<Change>,
}

impl Connections {
    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn is_open(&self, id: ConnId) -> bool {
        self.by_id.get(&id).is_some_and(Connection::is_open)
    }

    pub(crate) fn peer_pid(&self, id: ConnId) -> Option<u32> {
        self.by_id.get(&id)?.peer_pid
    }

    /// The session that is registered on a connection.
    pub(crate) fn session(&self, id: ConnId) -> Option<SessionId> {
        match self.by_id.get(&id)?.phase {
            Phase::Registered(session) => Some(session),
            _ => None,
        }
    }

    /// Each registered connection, with its session.
    pub(crate) fn registered(&self) -> impl Iterator<Item = (ConnId, SessionId)> {
        self.by_id.keys().filter_map(|&id| Some((id, self.session(id)?)))
    }

    pub(crate) fn accept(&mut self, now: Instant, peer_pid: Option<u32>) -> ConnId {
        self.accepted_count += 1;
        let id = ConnId(self.accepted_count);
        self.by_id.insert(id, Connection { peer_pid, ..Connection::default() });
        self.set_phase(now, id, Phase::Unregistered);
        id
    }

    pub(crate) fn set_dialect(&mut self, id: ConnId, dialect: Dialect) {
        if let Some(conn) = self.by_id.get_mut(&id) {
            conn.dialect = dialect;
        }
    }

    /// Moves a connection to a phase, with that phase's deadline.
    pub(crate) fn set_phase(&mut self, now: Instant, id: ConnId, phase: Phase) {
        let Some(conn) = self.by_id.get_mut(&id) else { return };
        conn.phase = phase;
        // Only a registered session has unread messages, and each registration starts with none.
        conn.unread_bytes = 0;
        // A connection that was only late to register need not be closed any more.
        if !conn.write_failed {
            conn.last_reads = None;
        }

        if let Some(old_deadline) = conn.deadline {
            self.deadlines.remove(&(old_deadline, id));
            self.unregistered.remove(&(old_deadline, id));
        }
        conn.deadline = phase.deadline(now);
        if let Some(deadline) = conn.deadline {
            self.deadlines.insert((deadline, id));
            if phase == Phase::Unregistered {
                self.unregistered.insert((deadline, id));
            }
        }
        self.attend(id);

        if self.unregistered.len() > limits::UNREGISTERED
            && let Some((_, oldest)) = self.unregistered.pop_first()
        {
            self.expire(oldest);
        }
    }

    /// Has the driver look at a connection's output and its need.
    pub(crate) fn attend(&mut self, id: ConnId) {
        if let Some(conn) = self.by_id.get_mut(&id)
            && !conn.attend_queued
        {
            conn.attend_queued = true;
            self.events.push_back(Event::Attend(id));
        }
    }

    /// The next event for the driver.
    pub(crate) fn poll_event(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        if let Event::Attend(id) = event {
            self.begin_attending(id);
        }
        Some(event)
    }

    /// Notes that the driver is about to write to a connection. Until it reports progress, the
    /// connection counts as stalled.
    fn begin_attending(&mut self, id: ConnId) {
        self.write_clock += 1;
        let Some(conn) = self.by_id.get_mut(&id) else { return };
        conn.attend_queued = false;
        if conn.stalled_since.is_none() && !conn.outbox.pending().is_empty() {
            conn.stalled_since = Some(self.write_clock);
        }
    }

    /// The next change for the router.
    ///
    /// Connections that have stopped reading are closed here, and not where their output is queued,
    /// so that no session leaves in the middle of another session's request.
    pub(crate) fn poll_change(&mut self, now: Instant) -> Option<Change> {
        self.evict_stalled_readers();
        while self.changes.is_empty()
            && let Some(id) = self.overflowed.pop()
        {
            let reason = CloseReason::Limit("this connection has stopped reading".into());
            self.close_with_reason(now, id, &reason);
        }
        self.changes.pop_front()
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(deadline, id)) = self.deadlines.first()
            && now >= deadline
        {
            self.deadlines.pop_first();
            self.expire(id);
        }
    }

    /// Acts on a connection that has been in its phase for too long, or is the oldest of too many
    /// unregistered ones.
    fn expire(&mut self, id: ConnId) {
        let Some(conn) = self.by_id.get_mut(&id) else { return };
        match conn.phase {
            Phase::Unregistered => conn.begin_last_reads(),
            Phase::Registering(job) => self.changes.push_back(Change::JobOverdue(job)),
            // This phase has no deadline.
            Phase::Registered(_) => {}
            Phase::Closing | Phase::InputEnded => self.remove(id),
        }
        self.attend(id);
    }

    pub(crate) fn handle_eof(&mut self, now: Instant, id: ConnId) {
        self.close(now, id);
        // The phase is set directly, to keep the deadline that `Closing` has. `set_phase` would
        // start a new one.
        if let Some(conn) = self.by_id.get_mut(&id) {
            conn.phase = Phase::InputEnded;
        }
        self.remove_if_finished(id);
    }

    /// Closes `old`, whose session `new` takes over.
    ///
    /// pi's client must read `registered` on the new connection before it sees the old one end, so
    /// the old one is not shut down until then.
    pub(crate) fn replace(&mut self, now: Instant, old: ConnId, new: ConnId) {
        // If `new` cannot be written to, its `registered` never goes out, and `old` must not wait.
        let new_is_writable = self.is_writable(new);
        if let Some(conn) = self.by_id.get_mut(&old) {
            conn.awaits_replacement = new_is_writable;
        }
        if let Some(conn) = self.by_id.get_mut(&new) {
            conn.replaces = Some(old);
        }
        self.close_with_reason(now, old, &CloseReason::Replaced);
    }

    /// Lets the connection that `new` has replaced be shut down, if there is one.
    fn finish_replacement(&mut self, new: ConnId) {
        let Some(conn) = self.by_id.get_mut(&new) else { return };
        let Some(old) = conn.replaces.take() else { return };
        if let Some(old_conn) = self.by_id.get_mut(&old) {
            old_conn.awaits_replacement = false;
        }
        self.attend(old);
    }

    /// Closes a connection, logs the reason, and sends it to the client if the client can use it.
    pub(crate) fn close_with_reason(&mut self, now: Instant, id: ConnId, reason: &CloseReason) {
        let Some(conn) = self.open_mut(id) else { return };
        let replaced = matches!(reason, CloseReason::Replaced);
        if replaced {
            // The session goes on with its new connection, so `close` must not report it as
            // dropped.
            conn.phase = Phase::Unregistered;
        }

        if reason.is_sent_to(conn.dialect) {
            self.send(id, &BrokerFrame::Error { error: reason.to_string(), replaced }.encode());
        }
        self.events.push_back(Event::Log(format!("connection closed: {reason}")));
        self.close(now, id);
    }

    fn close(&mut self, now: Instant, id: ConnId) {
        let Some(conn) = self.open_mut(id) else { return };
        conn.decoder = Decoder::default();
        if let Phase::Registered(session) = conn.phase {
            self.changes.push_back(Change::SessionDropped(session));
        }
        self.set_phase(now, id, Phase::Closing);
    }

    /// Removes a connection that has nothing left to read or to write.
    fn remove_if_finished(&mut self, id: ConnId) {
        let Some(conn) = self.by_id.get(&id) else { return };
        if conn.phase == Phase::InputEnded && conn.outbox.pending().is_empty() {
            self.remove(id);
        }
    }

    fn remove(&mut self, id: ConnId) {
        let Some(conn) = self.by_id.remove(&id) else { return };
        debug_assert!(!conn.is_open(), "a connection is closed before it is removed");
        self.total_backlog -= conn.outbox.size();
        if let Some(deadline) = conn.deadline {
            self.deadlines.remove(&(deadline, id));
        }
        self.events.push_back(Event::Drop(id));
    }

    /// A connection that has not been closed.
    fn open_mut(&mut self, id: ConnId) -> Option<&mut Connection> {
        let conn = self.by_id.get_mut(&id)?;
        if conn.is_open() { Some(conn) } else { None }
    }

    pub(crate) fn assert_invariants(&self) {
        let backlog: usize = self.by_id.values().map(|conn| conn.outbox.size()).sum();
        assert_eq!(self.total_backlog, backlog, "the total backlog is miscounted");

        for (id, conn) in &self.by_id {
            let is_stalled = conn.stalled_since.is_some();
            assert!(!is_stalled || conn.outbox.size() > 0, "{id:?} is stalled with no output");
        }
        for (deadline, id) in self.deadlines.iter().chain(&self.unregistered) {
            assert_eq!(self.by_id[id].deadline, Some(*deadline), "{id:?} has a stale deadline");
        }

        assert!(self.unregistered.len() <= limits::UNREGISTERED);
        for (_, id) in &self.unregistered {
            assert_eq!(self.by_id[id].phase, Phase::Unregistered);
        }
    }
}
