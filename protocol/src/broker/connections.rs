//! The connections: their buffers and back-pressure, their time to register, and their closing.

use super::{Event, Need};
use crate::ConnId;
use crate::frame::{BrokerFrame, Decoder, Dialect, Malformed, Outbox};
use crate::limits;
use crate::pi::RateLimit;
use crate::prelude::*;
use crate::store::JobId;

/// Enough for the largest `register`, and for all that a socket can hold.
const LAST_READS: u8 = 64;

/// Why the broker closes a connection.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum CloseReason {
    #[error("malformed frame: {0}")]
    Malformed(#[from] Malformed),
    /// The one kind that a stock client is told.
    #[error("{0}")]
    Limit(String),
    #[error("it did not register in time")]
    Unregistered,
    #[error("another connection registered with the same id")]
    Replaced,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Unregistered,
    /// Its `register` is good, and waits for this job to resolve its folder.
    Registering(JobId),
    Registered(SessionId),
    Closing,
    /// Its input has ended too.
    Ended,
}

/// What has happened to a connection that concerns the other parts.
#[derive(Clone, Copy, Debug)]
pub(super) enum Change {
    /// This session's connection has ended.
    Lost(SessionId),
    /// A registration has waited long enough for this job.
    Overdue(JobId),
}

#[derive(Clone, Debug, Default)]
struct Conn {
    phase: Phase,
    /// When its phase ends.
    due: Option<Instant>,
    dialect: Dialect,
    rate: RateLimit,
    decoder: Decoder,
    outbox: Outbox,
    /// Bytes queued since the backlog was last within its limit.
    overflow: usize,
    /// Bytes of messages that one of our clients has been sent and has not yet read.
    unread: usize,
    /// It is to be closed once what it has already sent is handled, in this many reads at most.
    last_reads: Option<u8>,
    waits_for_disk: bool,
    write_failed: bool,
    /// Whether an [`Event::Attend`] for it is queued.
    flagged: bool,
}

impl Conn {
    fn is_open(&self) -> bool {
        !matches!(self.phase, Phase::Closing | Phase::Ended)
    }

    fn is_paused(&self) -> bool {
        // Its last reads are few, and it cannot be closed before they are done.
        let flooded = self.overflow >= limits::OVERFLOW_PAUSE && self.last_reads.is_none();
        self.waits_for_disk || flooded
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Connections {
    all: Map<ConnId, Conn>,
    accepted: u64,
    deadlines: BTreeSet<(Instant, ConnId)>,
    /// By deadline, so the oldest is first.
    unregistered: BTreeSet<(Instant, ConnId)>,
    overflowed: Vec<ConnId>,
    /// The bytes in all outboxes.
    backlog: usize,
    events: VecDeque<Event>,
    changes: VecDeque<Change>,
}

/// Opening, reading and closing.
impl Connections {
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn accept(&mut self, now: Instant) -> ConnId {
        self.accepted += 1;
        let id = ConnId(self.accepted);
        self.all.insert(id, Conn::default());
        self.enter(now, id, Phase::Unregistered);
        id
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        if let Event::Attend(id) = event {
            self.update(id, |conn| conn.flagged = false);
        }
        Some(event)
    }

    /// Stalled readers are closed only here, so that no session leaves in another's step.
    pub(super) fn poll_change(&mut self, now: Instant) -> Option<Change> {
        while self.changes.is_empty() {
            let id = self.overflowed.pop()?;
            let reason = CloseReason::Limit("this connection has stopped reading".into());
            self.close_for(now, id, &reason);
        }
        self.changes.pop_front()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(due, _)| due)
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(due, id)) = self.deadlines.first().filter(|(due, _)| now >= *due) {
            self.deadlines.remove(&(due, id));
            self.expire(id);
        }
    }

    fn expire(&mut self, id: ConnId) {
        let Some(conn) = self.all.get_mut(&id) else { return };
        match conn.phase {
            // Its `register` may be in the socket, unread.
            Phase::Unregistered => _ = conn.last_reads.get_or_insert(LAST_READS),
            Phase::Registering(job) => self.changes.push_back(Change::Overdue(job)),
            Phase::Registered(_) => {}
            Phase::Closing | Phase::Ended => self.remove(id),
        }
        self.attend(id);
    }

    pub(super) fn session(&self, id: ConnId) -> Option<SessionId> {
        let Phase::Registered(session) = self.all.get(&id)?.phase else { return None };
        Some(session)
    }

    /// Moves a connection to a phase, with that phase's deadline.
    pub(super) fn enter(&mut self, now: Instant, id: ConnId, phase: Phase) {
        let Some(conn) = self.all.get_mut(&id) else { return };
        let due = match phase {
            Phase::Unregistered | Phase::Registering(_) => Some(now + limits::REGISTER_TIME),
            Phase::Registered(_) => None,
            Phase::Closing | Phase::Ended => Some(now + limits::CLOSE_TIME),
        };
        if let Some(former) = mem::replace(&mut conn.due, due) {
            self.deadlines.remove(&(former, id));
            self.unregistered.remove(&(former, id));
        }
        (conn.phase, conn.unread) = (phase, 0);
        conn.last_reads.take_if(|_| !conn.write_failed);
        self.deadlines.extend(due.map(|due| (due, id)));
        self.unregistered.extend(due.filter(|_| phase == Phase::Unregistered).map(|due| (due, id)));
        self.attend(id);
        if self.unregistered.len() > limits::UNREGISTERED
            && let Some((_, oldest)) = self.unregistered.pop_first()
        {
            self.expire(oldest);
        }
    }

    pub(super) fn set_dialect(&mut self, id: ConnId, dialect: Dialect) {
        self.update(id, |conn| conn.dialect = dialect);
    }

    /// Counts a frame against pi's rate limit, from which our clients are exempt.
    pub(super) fn is_within_rate(&mut self, now: Instant, id: ConnId) -> bool {
        let stock = self.all.get_mut(&id).filter(|conn| conn.dialect == Dialect::Stock);
        stock.is_none_or(|conn| conn.rate.allows(now))
    }

    /// Holds a connection's further frames back, or lets them go on.
    pub(super) fn set_waits_for_disk(&mut self, id: ConnId, waits: bool) {
        self.update(id, |conn| conn.waits_for_disk = waits);
    }

    pub(super) fn need(&self, id: ConnId) -> Need {
        let Some(conn) = self.all.get(&id) else { return Need::Nothing };
        match conn.phase {
            Phase::Ended => Need::Nothing,
            Phase::Closing if conn.outbox.pending().is_empty() => Need::Shutdown,
            Phase::Closing => Need::Input,
            _ if conn.is_paused() => Need::Nothing,
            _ if conn.decoder.is_ready() => Need::Turn,
            _ if conn.last_reads.is_some() => Need::LastInput,
            _ => Need::Input,
        }
    }

    /// Adds bytes to a connection's input, and lends all of that out until [`Self::end_turn`].
    pub(super) fn begin_turn(&mut self, now: Instant, id: ConnId, bytes: &[u8]) -> Option<Decoder> {
        let conn = self.all.get_mut(&id).filter(|conn| conn.is_open())?;
        // A turn without bytes is no read: frames that each wait for the disk take many.
        if let Some(left) = conn.last_reads.as_mut().filter(|_| !bytes.is_empty()) {
            if *left == 0 {
                self.give_up(now, id);
                return None;
            }
            *left -= 1;
        }
        conn.decoder.push(bytes);
        Some(mem::take(&mut conn.decoder))
    }

    pub(super) fn is_open(&self, id: ConnId) -> bool {
        self.all.get(&id).is_some_and(Conn::is_open)
    }

    pub(super) fn may_go_on(&self, id: ConnId) -> bool {
        self.all.get(&id).is_some_and(|conn| conn.is_open() && !conn.is_paused())
    }

    pub(super) fn end_turn(&mut self, id: ConnId, decoder: Decoder) {
        if let Some(conn) = self.all.get_mut(&id).filter(|conn| conn.is_open()) {
            conn.decoder = decoder;
        }
    }

    pub(super) fn handle_silence(&mut self, now: Instant, id: ConnId) {
        if self.need(id) == Need::LastInput {
            self.give_up(now, id);
        }
    }

    /// Closes a connection whose last reads are over.
    fn give_up(&mut self, now: Instant, id: ConnId) {
        match self.is_writable(id) {
            true => self.close_for(now, id, &CloseReason::Unregistered),
            false => self.close(now, id),
        }
    }

    pub(super) fn handle_eof(&mut self, now: Instant, id: ConnId) {
        self.close(now, id);
        self.update(id, |conn| conn.phase = Phase::Ended);
        self.remove_if_finished(id);
    }

    /// Closes a connection, and tells it why if it can use that.
    pub(super) fn close_for(&mut self, now: Instant, id: ConnId, reason: &CloseReason) {
        let Some(conn) = self.all.get_mut(&id).filter(|conn| conn.is_open()) else { return };
        let (error, replaced) = (reason.to_string(), matches!(reason, CloseReason::Replaced));
        if replaced {
            // Its session goes on.
            conn.phase = Phase::Unregistered;
        }
        // Slowness is no refusal: our client just connects again.
        let told = match reason {
            CloseReason::Limit(_) => true,
            CloseReason::Malformed(_) | CloseReason::Replaced => conn.dialect == Dialect::Unwedge,
            CloseReason::Unregistered => false,
        };
        if told {
            self.send(id, &BrokerFrame::Error { error: error.clone(), replaced }.encode());
        }
        self.events.push_back(Event::Note(format!("connection closed: {error}")));
        self.close(now, id);
    }

    fn close(&mut self, now: Instant, id: ConnId) {
        let Some(conn) = self.all.get_mut(&id).filter(|conn| conn.is_open()) else { return };
        conn.decoder = Decoder::default();
        if let Phase::Registered(session) = conn.phase {
            self.changes.push_back(Change::Lost(session));
        }
        self.enter(now, id, Phase::Closing);
    }

    fn remove_if_finished(&mut self, id: ConnId) {
        let ended = self.all.get(&id).is_some_and(|it| it.phase == Phase::Ended);
        if ended && self.output(id).is_empty() {
            self.remove(id);
        }
    }

    fn remove(&mut self, id: ConnId) {
        let Some(conn) = self.all.remove(&id) else { return };
        self.backlog -= conn.outbox.pending().len();
        conn.due.map(|due| self.deadlines.remove(&(due, id)));
        self.events.push_back(Event::Drop(id));
    }

    pub(super) fn attend(&mut self, id: ConnId) {
        if self.all.get_mut(&id).is_some_and(|conn| !mem::replace(&mut conn.flagged, true)) {
            self.events.push_back(Event::Attend(id));
        }
    }

    fn update(&mut self, id: ConnId, change: impl FnOnce(&mut Conn)) {
        self.all.get_mut(&id).map(change);
    }
}

/// Writing.
impl Connections {
    pub(super) fn output(&self, id: ConnId) -> &[u8] {
        self.all.get(&id).map_or(&[], |conn| conn.outbox.pending())
    }

    /// Returns the connection's session, which may now have room for more.
    pub(super) fn handle_written(&mut self, id: ConnId, count: usize) -> Option<SessionId> {
        let limit = self.backlog_limit();
        let conn = self.all.get_mut(&id)?;
        conn.outbox.advance(count);
        self.backlog -= count;
        if conn.outbox.pending().len() < limit {
            conn.overflow = 0;
        }
        if let Phase::Registered(session) = conn.phase {
            return Some(session);
        }
        self.remove_if_finished(id);
        None
    }

    pub(super) fn handle_write_error(&mut self, id: ConnId) {
        let Some(conn) = self.all.get_mut(&id) else { return };
        self.backlog -= conn.outbox.pending().len();
        conn.outbox.discard();
        (conn.write_failed, conn.overflow) = (true, 0);
        conn.last_reads.get_or_insert(LAST_READS);
        self.remove_if_finished(id);
    }

    /// Queues a frame. One that is over the limit is dropped, as it would disconnect its receiver;
    /// whatever matters has been measured before it gets here.
    pub(super) fn send(&mut self, id: ConnId, frame: &str) {
        let limit = self.backlog_limit();
        let writable = self.all.get_mut(&id).filter(|conn| conn.is_open() && !conn.write_failed);
        let Some(conn) = writable else { return };
        let before = conn.outbox.pending().len();
        if conn.outbox.push(frame).is_ok() {
            let size = conn.outbox.pending().len() - before;
            self.backlog += size;
            conn.overflow += if before >= limit { size } else { 0 };
            self.attend(id);
        }
    }

    /// Queues a frame that the connection did not ask for, and that nobody can be refused.
    pub(super) fn notify(&mut self, id: ConnId, frame: &str) {
        match self.all.get(&id) {
            Some(conn) if conn.overflow >= limits::OVERFLOW_CLOSE => self.overflowed.push(id),
            _ => self.send(id, frame),
        }
    }

    /// Queues a frame that a slow reader can do without.
    pub(super) fn offer(&mut self, id: ConnId, frame: &str) {
        if self.has_room(id) {
            self.send(id, frame);
        }
    }

    /// Queues a `message` frame. With our clients, it counts as unread until [`Self::credit`].
    pub(super) fn deliver(&mut self, id: ConnId, frame: &str) {
        if let Some(conn) = self.all.get_mut(&id).filter(|conn| conn.dialect == Dialect::Unwedge) {
            conn.unread += frame.len();
        }
        self.send(id, frame);
    }

    pub(super) fn credit(&mut self, id: ConnId, bytes: u64) {
        let bytes = bytes.try_into().unwrap_or(usize::MAX);
        self.update(id, |conn| conn.unread = conn.unread.saturating_sub(bytes));
    }

    pub(super) fn is_writable(&self, id: ConnId) -> bool {
        self.all.get(&id).is_some_and(|conn| !conn.write_failed)
    }

    /// Whether a connection may be given a frame that could also be refused.
    pub(super) fn has_room(&self, id: ConnId) -> bool {
        let limit = self.backlog_limit();
        self.all.get(&id).is_some_and(|it| !it.write_failed && it.outbox.pending().len() < limit)
    }

    /// As [`Self::has_room`], for a message that will wait in its client's inbox.
    pub(super) fn has_room_in_inbox(&self, id: ConnId) -> bool {
        self.has_room(id) && self.all.get(&id).is_some_and(|conn| conn.unread < limits::BACKLOG)
    }

    /// How many bytes have been written to a connection in all.
    pub(super) fn written(&self, id: ConnId) -> u64 {
        self.all.get(&id).map_or(0, |conn| conn.outbox.written())
    }

    fn backlog_limit(&self) -> usize {
        if self.backlog < limits::ALL_BACKLOG { limits::BACKLOG } else { limits::TIGHT_BACKLOG }
    }
}
