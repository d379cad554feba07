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
    #[error("a live process holds its session id")]
    Held,
}

/// What of a connection's input waits for the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pause {
    #[default]
    Nothing,
    /// What has not been read. More mail that has been read may join the same sync.
    Reads,
    Frames,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Unregistered,
    /// Its `register` is good, and waits for this job.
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
    /// The process at its other end, if the system tells.
    peer: Option<u32>,
    rate: RateLimit,
    /// Its next frame was put back, and has been counted against the rate.
    repeats: bool,
    decoder: Decoder,
    outbox: Outbox,
    /// Bytes queued since the backlog was last within its limit.
    overflow: usize,
    /// Bytes of messages that one of our clients has been sent and has not yet read.
    unread: usize,
    /// It is to be closed once what it has already sent is handled, in this many reads at most.
    last_reads: Option<u8>,
    pause: Pause,
    write_failed: bool,
    /// When it was last attended to or written to, by [`Connections::turns`], if it has output left.
    stalled: Option<u64>,
    /// The connection that it has replaced, until its own `registered` is out.
    replaces: Option<ConnId>,
    /// It has been replaced in that way, and must not end yet.
    lingers: bool,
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
        self.pause == Pause::Frames || flooded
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
    /// Counts the chances to write that connections have had.
    turns: u64,
    events: VecDeque<Event>,
    changes: VecDeque<Change>,
}

/// Opening, reading and closing.
impl Connections {
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn accept(&mut self, now: Instant, peer: Option<u32>) -> ConnId {
        self.accepted += 1;
        let id = ConnId(self.accepted);
        self.all.insert(id, Conn { peer, ..Conn::default() });
        self.enter(now, id, Phase::Unregistered);
        id
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        if let Event::Attend(id) = event {
            self.turns += 1;
            let turn = Some(self.turns);
            self.update(id, |conn| {
                conn.flagged = false;
                conn.stalled = conn.stalled.or(turn).filter(|_| !conn.outbox.pending().is_empty());
            });
        }
        Some(event)
    }

    /// Stalled readers are closed only here, so that no session leaves in another's step.
    pub(super) fn poll_change(&mut self, now: Instant) -> Option<Change> {
        while self.backlog > limits::BACKLOG_EVICT
            && let Some((_, id)) =
                self.all.iter().filter_map(|(&id, conn)| Some((conn.stalled?, id))).min()
        {
            self.evict(id);
        }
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

    pub(super) fn peer(&self, id: ConnId) -> Option<u32> {
        self.all.get(&id)?.peer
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
        stock.is_none_or(|conn| mem::take(&mut conn.repeats) || conn.rate.allows(now))
    }

    /// Holds more of a connection's input back.
    pub(super) fn pause(&mut self, id: ConnId, pause: Pause) {
        self.update(id, |conn| conn.pause = conn.pause.max(pause));
    }

    /// Notes that a connection's frame has been put back, until it resumes.
    pub(super) fn defer(&mut self, id: ConnId) {
        self.update(id, |conn| (conn.pause, conn.repeats) = (Pause::Frames, true));
    }

    pub(super) fn resume(&mut self, id: ConnId) {
        self.update(id, |conn| conn.pause = Pause::Nothing);
    }

    pub(super) fn need(&self, id: ConnId) -> Need {
        let Some(conn) = self.all.get(&id) else { return Need::Nothing };
        match conn.phase {
            Phase::Ended => Need::Nothing,
            Phase::Closing if conn.outbox.pending().is_empty() && !conn.lingers => Need::Shutdown,
            Phase::Closing => Need::Input,
            _ if conn.is_paused() => Need::Nothing,
            _ if conn.decoder.is_ready() => Need::Turn,
            _ if conn.pause == Pause::Reads => Need::Nothing,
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

    /// Closes `old` for `new`. pi's client must have `registered` on the one before the other ends.
    pub(super) fn replace(&mut self, now: Instant, old: ConnId, new: ConnId) {
        let lingers = self.is_writable(new);
        self.update(old, |conn| conn.lingers = lingers);
        self.update(new, |conn| conn.replaces = Some(old));
        self.close_for(now, old, &CloseReason::Replaced);
    }

    /// Lets the connection end that `id` has replaced, if there is one.
    fn end_replaced(&mut self, id: ConnId) {
        if let Some(old) = self.all.get_mut(&id).and_then(|conn| conn.replaces.take()) {
            self.update(old, |conn| conn.lingers = false);
            self.attend(old);
        }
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
            CloseReason::Unregistered | CloseReason::Held => false,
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
        self.backlog -= conn.outbox.size();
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

    /// How many bytes wait for a connection.
    pub(super) fn unwritten(&self, id: ConnId) -> usize {
        self.all.get(&id).map_or(0, |conn| conn.outbox.size())
    }

    /// Returns the connection's session, which may now have room for more.
    pub(super) fn handle_written(&mut self, id: ConnId, count: usize) -> Option<SessionId> {
        let limit = self.backlog_limit();
        let conn = self.all.get_mut(&id)?;
        conn.outbox.advance(count);
        self.backlog -= count;
        self.turns += 1;
        conn.stalled = Some(self.turns).filter(|_| !conn.outbox.pending().is_empty());
        if conn.outbox.size() < limit {
            conn.overflow = 0;
        }
        let phase = conn.phase;
        if conn.replaces.is_some() {
            self.end_replaced(id);
        }
        if let Phase::Registered(session) = phase {
            return Some(session);
        }
        self.remove_if_finished(id);
        None
    }

    pub(super) fn handle_write_error(&mut self, id: ConnId) {
        let Some(conn) = self.all.get_mut(&id) else { return };
        self.backlog -= conn.outbox.size();
        conn.outbox.discard();
        (conn.write_failed, conn.overflow, conn.stalled) = (true, 0, None);
        conn.last_reads.get_or_insert(LAST_READS);
        self.end_replaced(id);
        self.remove_if_finished(id);
    }

    /// Frees what waits for a stalled reader. Its input counts as after a failed write.
    fn evict(&mut self, id: ConnId) {
        let note = "connection dropped: it has stopped reading, and the total backlog is full";
        self.events.push_back(Event::Note(note.into()));
        self.handle_write_error(id);
        self.attend(id);
    }

    /// Queues a frame. One that is over the limit is dropped, as it would disconnect its receiver;
    /// whatever matters has been measured before it gets here.
    pub(super) fn send(&mut self, id: ConnId, frame: &str) {
        let limit = self.backlog_limit();
        let writable = self.all.get_mut(&id).filter(|conn| conn.is_open() && !conn.write_failed);
        let Some(conn) = writable else { return };
        if self.backlog > limits::BACKLOG_CEILING && conn.stalled.is_some() {
            return self.evict(id);
        }
        let before = conn.outbox.size();
        if conn.outbox.push(frame).is_ok() {
            let size = conn.outbox.size() - before;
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
        self.all.get(&id).is_some_and(|it| !it.write_failed && it.outbox.size() < limit)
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
