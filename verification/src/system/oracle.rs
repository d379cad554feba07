//! What the users of the clients may see, judged from what they did. It sees no frame.
//!
//! Users cannot tell when the broker handles a request, so an edge *may* exist from its request until
//! it has surely gone. A refusal needs a path of such edges. When all is calm nothing is in doubt, and
//! the broker's graph must be exactly what the users hold.

use std::collections::BTreeSet;
use std::sync::Arc;

use unwedge_core::session::{Answer, AskError, Body, Delivery, Direction, Response};
use unwedge_core::{Graph, Instant, MAX_ATTEMPTS, Peer, TaskKind};

use super::action::LASTING;
use super::cycles::{Actor, Edge, closes_a_cycle};
use super::network::SocketNo;
use super::slots::{Slots, is_remote, state_of};
use crate::asks::assertions::nobody_stuck;
use crate::asks::state::{members, set_of};
use crate::asks::{Claim, POOLS, PoolNo, State};

/// The kinds of outcome that users saw.
pub type Reached = BTreeSet<&'static str>;

/// When something happened, in steps.
type Moment = usize;
/// A set of sessions, a bit for each.
type Sessions = u64;
/// The two that share a name and a folder, and so may get each other's mail.
const TWINS: Sessions = 0b110;

/// Where a request is made.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Origin {
    pub(super) process: usize,
    pub(super) session: usize,
    pub(super) socket: Option<SocketNo>,
    /// The number of the task, unless the session itself makes it.
    pub(super) task: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Kind {
    #[default]
    Message,
    Ask {
        due: Instant,
    },
    Wait(Direction),
    Call,
    Task(TaskKind),
    /// A wait for any of the others.
    Any,
    /// This released ask's return to blocking.
    Block(usize),
    /// A claim that has no slot yet. Without a deadline, it does not wait.
    Claim {
        pool: PoolNo,
        due: Option<Instant>,
    },
    Slot(PoolNo),
}

impl Kind {
    pub(super) fn due(self) -> Option<Instant> {
        match self {
            Self::Ask { due } => Some(due),
            Self::Claim { due, .. } => due,
            _ => None,
        }
    }

    fn pool(self) -> Option<PoolNo> {
        if let Self::Claim { pool, .. } | Self::Slot(pool) = self { Some(pool) } else { None }
    }
}

/// A request, and all that is known of its fate. Its number is its id, and starts its text.
#[derive(Clone, Debug, Default)]
struct Record {
    origin: Origin,
    kind: Kind,
    /// When it was made, or last declared again.
    made: Moment,
    /// Whom its address may mean.
    other: Sessions,
    /// The ask that it replies to.
    answers: Option<usize>,
    /// The call that it is declared through.
    call: Option<usize>,
    /// Its user is waiting for its outcome.
    open: bool,
    /// It is an ask that does not block, or a task that has been detached.
    released: bool,
    /// It is a part of an `ask_any`, which sees to it.
    is_a_part: bool,
    /// Its user has been told that its wait was admitted, or its slot granted.
    admitted: bool,
    /// Its slot was held when its connection was replaced.
    is_reclaimed: bool,
    /// When a user said on this socket that its edge is to go.
    ending: Option<(Moment, SocketNo)>,
    /// From when the broker has surely known of it.
    heard: Option<Moment>,
    /// From when its edge has surely gone.
    gone: Option<Moment>,
    /// Its target has tried to answer, perhaps in vain.
    unanswered: bool,
    /// Its delivery status, if it is a message that was accepted.
    accepted: Option<Delivery>,
    /// Its user has been told that it was refused, so it must have had no effect.
    refused: bool,
    /// The processes that it has come to, and when a user last read it.
    receivers: Vec<usize>,
    read: Option<Moment>,
    /// How often users have failed to handle it.
    fumbles: u32,
    /// The broker has surely heard that it was read.
    settled: bool,
    /// Its sender has heard that it will not be handled.
    bounced: bool,
    /// A broker has died since it was sent.
    crashed: bool,
}

#[derive(Clone, Debug)]
struct Session {
    id: String,
    /// Since when it has surely been connected, on one socket.
    steady: Option<Moment>,
}

#[derive(Clone, Debug)]
pub(super) struct Oracle {
    step: Moment,
    sessions: Vec<Session>,
    records: Vec<Record>,
    disk_failed: bool,
    pub(super) slots: Slots,
    reached: Reached,
}

/// What users do.
impl Oracle {
    pub(super) fn new() -> Self {
        let sessions = LASTING.map(|(id, _)| Session { id: id.into(), steady: None }).into();
        Self {
            step: 0,
            sessions,
            records: Vec::new(),
            disk_failed: false,
            slots: Slots::default(),
            reached: Reached::new(),
        }
    }

    pub(super) fn tick(&mut self) {
        self.step += 1;
    }

    pub(super) fn reached(&self) -> &Reached {
        &self.reached
    }

    pub(super) fn sessions(&self) -> usize {
        self.sessions.len()
    }

    pub(super) fn id(&self, session: usize) -> &str {
        &self.sessions[session].id
    }

    /// The session with this id, which is added if it is new.
    pub(super) fn session(&mut self, id: &str) -> usize {
        if let Some(session) = self.sessions.iter().position(|known| known.id == id) {
            return session;
        }
        self.sessions.push(Session { id: id.into(), steady: None });
        self.sessions.len() - 1
    }

    /// Something has happened that may cost a session, or all of them, its connection.
    pub(super) fn disturb(&mut self, session: Option<usize>) {
        match session {
            Some(session) => self.sessions[session].steady = None,
            None => {
                for session in &mut self.sessions {
                    session.steady = None;
                }
            }
        }
    }

    pub(super) fn disk_fails(&mut self) {
        self.disk_failed = true;
    }

    pub(super) fn broker_dies(&mut self, power_cut: bool) {
        for record in &mut self.records {
            record.crashed = true;
            record.settled = record.settled && !power_cut;
        }
    }

    /// Notes a request to `address`, and returns its number.
    pub(super) fn request(
        &mut self,
        origin: Origin,
        kind: Kind,
        address: &str,
        answers: Option<usize>,
    ) -> usize {
        let number = self.record(origin, kind, self.meanings(address));
        self.records[number].answers = answers;
        if let Some(ask) = answers {
            self.end_edge(ask, origin.socket);
        }
        number
    }

    pub(super) fn request_any(&mut self, origin: Origin, addresses: &[String]) -> usize {
        let others = addresses.iter().fold(0, |all, address| all | self.meanings(address));
        self.record(origin, Kind::Any, others)
    }

    /// Notes a wait for the end of any of these asks.
    pub(super) fn request_any_of(&mut self, origin: Origin, asks: &[usize]) -> usize {
        let targets = asks.iter().fold(0, |all, &ask| all | self.records[ask].other);
        self.record(origin, Kind::Any, targets)
    }

    pub(super) fn make_a_part(&mut self, number: usize) {
        self.records[number].is_a_part = true;
    }

    pub(super) fn is_a_part(&self, number: usize) -> bool {
        self.records[number].is_a_part
    }

    pub(super) fn is_open(&self, number: usize) -> bool {
        self.records[number].open
    }

    /// Whether a request is a task that has open requests, which keep it from ending.
    pub(super) fn is_in_use(&self, number: usize) -> bool {
        self.records.iter().any(|record| record.open && record.origin.task == Some(number))
    }

    /// Notes a wait through one of the last calls. Returns both numbers.
    pub(super) fn declare_by_call(
        &mut self,
        origin: Origin,
        pick: usize,
    ) -> Option<(usize, usize)> {
        let calls =
            self.records.iter().enumerate().rev().filter(|(_, record)| record.kind == Kind::Call);
        let (call, owner) =
            calls.map(|(call, record)| (call, record.origin.session)).take(pick % 3 + 1).last()?;
        let number = self.record(origin, Kind::Wait(Direction::AwaitedByCall), 1 << owner);
        self.records[number].call = Some(call);
        Some((number, call))
    }

    /// Notes that one of a process's released asks is to block again. Returns both numbers.
    pub(super) fn block(&mut self, origin: Origin, pick: usize) -> Option<(usize, usize)> {
        let asks = self.open(origin.process).map(|(number, _)| number);
        let asks =
            Vec::from_iter(asks.filter(|&ask| self.records[ask].released && !self.is_a_part(ask)));
        let ask = asks[pick.checked_rem(asks.len())?];
        let record = &mut self.records[ask];
        record.released = false;
        record.ending = None;
        record.gone = None;
        let other = record.other;
        let origin = Origin { task: record.origin.task, ..origin };
        Some((self.record(origin, Kind::Block(ask), other), ask))
    }

    pub(super) fn record(&mut self, origin: Origin, kind: Kind, other: Sessions) -> usize {
        let made = self.step;
        self.records.push(Record { origin, kind, made, other, open: true, ..Record::default() });
        self.records.len() - 1
    }

    /// Whom an address may mean.
    fn meanings(&self, address: &str) -> Sessions {
        let means = |number: usize| {
            self.id(number).starts_with(address)
                || LASTING.get(number).is_some_and(|(_, name)| *name == address)
        };
        let exact =
            self.sessions.iter().position(|known| known.id == address && known.steady.is_some());
        set_of((0..self.sessions.len()).filter(|&session| match exact {
            Some(exact) => exact == session,
            None => means(session),
        }))
    }

    /// The open requests of a process.
    pub(super) fn open(&self, process: usize) -> impl Iterator<Item = (usize, Kind)> {
        let records = self.records.iter().enumerate();
        records
            .filter(move |(_, record)| record.open && record.origin.process == process)
            .map(|(n, record)| (n, record.kind))
    }

    pub(super) fn withdraw(&mut self, number: usize, socket: Option<SocketNo>) {
        self.records[number].open = false;
        self.unanswer(number);
        self.end_edge(number, socket);
    }

    /// `None` if the ask is about to block again, since `Ask::block` borrows it meanwhile.
    pub(super) fn release(&mut self, number: usize, socket: Option<SocketNo>) -> Option<()> {
        if self.records.iter().any(|record| record.open && record.kind == Kind::Block(number)) {
            return None;
        }
        self.records[number].released = true;
        self.end_edge(number, socket);
        Some(())
    }

    pub(super) fn never_blocks(&mut self, number: usize) {
        self.records[number].released = true;
        self.records[number].gone = Some(0);
    }

    /// A reply has been refused, or its user will never know.
    fn unanswer(&mut self, reply: usize) {
        if let Some(ask) = self.records[reply].answers {
            self.records[ask].ending = None;
            self.records[ask].unanswered = true;
        }
    }

    fn end_edge(&mut self, number: usize, socket: Option<SocketNo>) {
        let ending = &mut self.records[number].ending;
        *ending = ending.or(socket.map(|socket| (self.step, socket)));
    }

    /// A process has a new socket, on which it declares its waits again.
    pub(super) fn reconnected(&mut self, origin: Origin) {
        self.reached.insert("reconnected");
        for wait in self
            .records
            .iter_mut()
            .filter(|record| record.open && record.origin.process == origin.process)
        {
            let may_last = match wait.kind {
                Kind::Call | Kind::Task(_) | Kind::Slot(_) => true,
                Kind::Claim { due, .. } => due.is_some(),
                Kind::Wait(_) | Kind::Any => wait.admitted,
                Kind::Message | Kind::Ask { .. } | Kind::Block(_) => false,
            };
            assert!(may_last, "it outlived its connection: {wait:?}");
            match wait.kind {
                Kind::Claim { .. } => {
                    self.reached.insert("queued again");
                }
                Kind::Slot(_) => wait.is_reclaimed = true,
                _ => {}
            }
            wait.origin.socket = origin.socket;
            wait.made = self.step;
        }
    }
}

/// What users see.
impl Oracle {
    pub(super) fn outcome(&mut self, now: Instant, number: usize, outcome: Response) {
        let record = &mut self.records[number];
        assert!(std::mem::take(&mut record.open), "a second outcome of {record:?}: {outcome:?}");
        let kind = record.kind;
        let step = self.step;
        let seen = match (outcome, kind) {
            (Ok(Answer::Declared(peer)), Kind::Wait(_)) => {
                assert!(!record.admitted, "admitted twice: {record:?}");
                record.open = true;
                record.admitted = true;
                self.learn_target(number, &peer);
                if kind == Kind::Wait(Direction::AwaitedByCall) {
                    "declared by a call"
                } else {
                    "declared"
                }
            }
            (Ok(Answer::DeclaredAny(peers)), Kind::Any) => {
                assert!(!record.admitted, "admitted twice: {record:?}");
                record.open = true;
                record.admitted = true;
                self.records[number].other =
                    set_of(peers.iter().map(|peer| self.session(peer.id())));
                "declared for any"
            }
            (Ok(Answer::Done), Kind::Block(_)) => "blocking again",
            (Ok(Answer::Done), Kind::Any) if record.is_a_part => "an ask had ended",
            (Ok(Answer::Granted), Kind::Claim { pool, .. }) => {
                record.open = true;
                record.admitted = true;
                record.kind = Kind::Slot(pool);
                let holders = self
                    .records
                    .iter()
                    .filter(|record| record.open && record.kind == Kind::Slot(pool));
                self.slots.granted(pool, holders.map(|record| record.origin.process));
                if self.records[number].origin.task.is_some() {
                    "granted to a task"
                } else {
                    "granted"
                }
            }
            (Ok(Answer::Sent(delivery)), Kind::Message) => {
                record.accepted = Some(delivery);
                if let Some(ask) = record.answers {
                    self.records[ask].gone.get_or_insert(step);
                }
                if delivery == Delivery::Queued { "queued" } else { "delivered" }
            }
            (Ok(Answer::Reply(reply)), Kind::Ask { .. }) => {
                record.gone.get_or_insert(step);
                let origin = record.origin;
                let answer = self.arrives(origin, &reply, 0);
                assert_eq!(self.records[answer].answers, Some(number), "another ask's reply");
                self.records[answer].read = Some(step);
                "reply"
            }
            (Err(failure), _) => self.failure(now, number, failure),
            (Ok(answer), _) => panic!("{answer:?} is no answer to {record:?}"),
        };
        self.reached.insert(seen);
    }

    /// An `ask_any` has ended, which has made these requests.
    pub(super) fn first_answer(&mut self, parts: &[usize], reply: &Result<Arc<Body>, AskError>) {
        let is_ask = |number: usize| matches!(self.records[number].kind, Kind::Ask { .. });
        let any_is_open = parts.iter().any(|&part| is_ask(part) && self.is_open(part));
        match reply {
            Ok(reply) => {
                let ask = self.records[number_of(reply)].answers;
                assert!(ask.is_some_and(|ask| parts.contains(&ask)), "another ask's reply");
                self.reached.insert("a first answer");
            }
            Err(AskError::Failed { .. } | AskError::PeerLeft { .. }) => {
                assert!(!any_is_open, "it gave up with an ask still open: {reply:?}");
            }
            Err(_) => {}
        }
    }

    /// A request has failed before it was sent.
    pub(super) fn unsent(&mut self, now: Instant, number: usize, failure: AskError) {
        self.outcome(now, number, Err(failure));
        self.records[number].gone = Some(0);
        self.unanswer(number);
    }

    fn failure(&mut self, now: Instant, number: usize, failure: AskError) -> &'static str {
        let Record { origin, kind, made, other, answers, admitted, .. } = self.records[number];
        // A reply is judged by all that has happened since its ask.
        let since = answers.map_or(made, |ask| self.records[ask].made);
        let is_cut_off = self.is_disturbed(1 << origin.session, since);
        let is_peer_cut_off = other == 0 || self.is_disturbed(other, since);
        let call = self.records[number].call.map(|call| &self.records[call]);
        let (seen, is_fair) = match &failure {
            AskError::PeerLeft { .. } if call.is_some_and(|call| !call.open) => {
                ("call ended", true)
            }
            // The broker may not have heard of it yet.
            AskError::NotFound { .. }
                if call.is_some_and(|call| !call.open || call.heard.is_none_or(|at| at > made)) =>
            {
                ("no such call", true)
            }
            AskError::BrokerLost => ("broker lost", is_cut_off),
            AskError::Closed => ("closed", is_cut_off),
            AskError::TimedOut { .. } => match kind {
                Kind::Claim { pool, due: None } => {
                    let rivals = self
                        .possible_waits(number)
                        .filter(|(_, rival)| rival.kind.pool() == Some(pool));
                    ("no slot", rivals.count() >= POOLS[pool].1 || self.slots.has_restarted())
                }
                _ => ("timed out", kind.due().is_some_and(|due| now >= due)),
            },
            // On the broker's machine, only a power cut takes a slot from its holder.
            AskError::SlotLost { .. } if is_remote(origin.process) => {
                ("slot lost", is_cut_off || self.slots.has_stalled)
            }
            AskError::SlotLost { .. } => ("slot lost with the power", self.slots.has_lost_power),
            // One that belongs to an `ask_any` also ends with each of its asks.
            AskError::PeerLeft { .. } if kind == Kind::Any => {
                ("peer left", is_peer_cut_off || self.is_a_part(number))
            }
            AskError::PeerLeft { peer, .. } => {
                self.learn_target(number, peer);
                ("peer left", is_peer_cut_off)
            }
            AskError::Deadlock { .. } => {
                let record = &self.records[number];
                assert!(self.may_close_a_cycle(number), "a false refusal of {record:?}");
                if origin.task.is_some() {
                    self.reached.insert("a task refused");
                }
                (if admitted { "deadlock on declaring again" } else { "deadlock" }, true)
            }
            AskError::NotFound { .. } => ("not found", is_peer_cut_off),
            AskError::NotConnected { .. } => ("not connected", is_peer_cut_off),
            AskError::Ambiguous { .. } => ("ambiguous", other.count_ones() > 1),
            AskError::NotAsked => ("not asked", is_cut_off || is_peer_cut_off),
            AskError::Limit { reason, .. } if reason.contains("disk") => {
                ("disk full", self.disk_failed)
            }
            _ => ("another error", false),
        };
        assert!(is_fair, "{failure:?} has no cause: {:?}", self.records[number]);
        if let Kind::Block(ask) = kind {
            self.records[ask].released = true;
        }
        let record = &mut self.records[number];
        match failure {
            // The broker may not know yet, or may keep its slot for a while.
            AskError::BrokerLost | AskError::Closed | AskError::SlotLost { .. } => {}
            _ if matches!(kind, Kind::Slot(_)) => {}
            AskError::PeerLeft { .. } | AskError::TimedOut { .. } => {
                record.gone.get_or_insert(self.step);
            }
            // It may have been admitted on an earlier connection.
            _ if admitted || kind.pool().is_some() && is_cut_off => {
                record.gone.get_or_insert(self.step);
            }
            _ => {
                record.refused = true;
                record.gone = Some(0);
                assert!(record.receivers.is_empty(), "refused, and delivered: {record:?}");
                self.unanswer(number);
            }
        }
        seen
    }

    /// A message comes to a process. Returns its number.
    pub(super) fn arrives(&mut self, at: Origin, message: &Body, attempts: u32) -> usize {
        let number = number_of(message);
        let record = &self.records[number];
        assert_eq!(message.from.id(), self.id(record.origin.session), "the wrong sender");
        assert!(!record.refused, "refused, and delivered: {record:?}");
        let successors =
            if record.other & TWINS != 0 && record.kind == Kind::Message { TWINS } else { 0 };
        // An id that a new broker has not heard of yet may be taken for a name.
        let addressed = (record.other | successors) >> at.session & 1 == 1
            || self.is_disturbed(record.other, record.made);
        assert!(addressed, "{at:?} got another's message: {record:?}");
        // Only mail may come again, and only to another process.
        let is_mail = message.is_mail() || record.accepted == Some(Delivery::Queued);
        let is_new =
            record.receivers.is_empty() || (is_mail && !record.receivers.contains(&at.process));
        assert!(is_new && !record.settled, "delivered twice: {record:?}");
        assert!(attempts <= record.fumbles, "attempts that nobody made: {record:?}");
        let may_be_old = record.crashed && !record.receivers.is_empty();
        if !may_be_old && record.other == 1 << at.session && successors == 0 {
            // An awaited reply passes the inbox.
            let same_way = |later: &&Record| {
                later.origin.socket == record.origin.socket
                    && later.other == record.other
                    && later.answers.is_none()
            };
            let mut later = self.records[number + 1..].iter().filter(same_way);
            assert!(
                !later.any(|later| later.receivers.contains(&at.process)),
                "overtaken: {record:?}"
            );
        }
        if !record.receivers.is_empty() {
            self.reached.insert("mail again");
        }
        if message.late {
            self.reached.insert("late reply");
        }
        let record = &mut self.records[number];
        record.receivers.push(at.process);
        if record.kind != Kind::Message {
            record.other = 1 << at.session;
        }
        number
    }

    pub(super) fn read(&mut self, message: &Body, attempts: u32) {
        self.records[number_of(message)].read = Some(self.step);
        if attempts > 0 {
            self.reached.insert("handled at a later attempt");
        }
    }

    pub(super) fn fumble(&mut self, message: &Body) {
        self.records[number_of(message)].fumbles += 1;
    }

    pub(super) fn bounced(&mut self, at: Origin, number: usize) {
        let record = &self.records[number];
        assert_eq!(at.session, record.origin.session, "news of another's message: {record:?}");
        let cause = self.cause_to_bounce(record);
        self.reached.insert(cause.unwrap_or_else(|| panic!("bounced for nothing: {record:?}")));
        self.records[number].bounced = true;
    }

    /// Why the broker may be unable to keep a message.
    fn cause_to_bounce(&self, message: &Record) -> Option<&'static str> {
        let receiver_left = self.is_disturbed(message.other, message.made);
        if message.fumbles >= MAX_ATTEMPTS {
            Some("dead letter")
        } else if receiver_left && is_one_shot(message.other) {
            Some("no mailbox")
        } else {
            None
        }
    }

    /// Whether an ask's target should find it wanted, unless a lost connection leaves that open.
    pub(super) fn is_wanted(&self, ask: &Body) -> Option<bool> {
        let ask = &self.records[number_of(ask)];
        let both_ends = ask.other | 1 << ask.origin.session;
        if self.is_disturbed(both_ends, ask.made) { None } else { Some(ask.open) }
    }

    /// Nothing is under way, and these sessions are connected.
    pub(super) fn calm(&mut self, now: Instant, connected: &[usize], graph: &Graph) {
        let present = set_of(connected.iter().copied());
        let state = state_of(graph, |id| self.sessions.iter().position(|known| known.id == id));
        // The graph shows what a task does as its session's, and so may look stuck.
        if !self.records.iter().any(|record| record.open && matches!(record.kind, Kind::Task(_))) {
            nobody_stuck(&state);
        }
        self.assert_no_cycle(present);
        self.assert_same_waits_for_any(present, &state);
        self.assert_same_claims(now, &state);
        self.assert_same_edges(present, &state, graph);
        self.note_certainties(present);
    }

    fn open_records(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.open)
    }

    /// The broker has exactly the waits for any that users hold.
    fn assert_same_waits_for_any(&self, present: Sessions, state: &State) {
        // A wait is declared again for some time, if a peer is not back.
        let mut held: Vec<_> = self
            .open_records()
            .filter(|record| record.kind == Kind::Any && record.other & !present == 0)
            .map(|record| (record.origin.session, record.other))
            .collect();
        let mut in_graph: Vec<_> = state.any.iter().map(|wait| (wait.from, wait.among)).collect();
        held.sort_unstable();
        in_graph.sort_unstable();
        assert_eq!(held, in_graph, "a wait for any is missing or a phantom");
    }

    /// The broker has exactly the claims that users hold.
    fn assert_same_claims(&mut self, now: Instant, state: &State) {
        let mut held = Vec::new();
        for record in self.open_records() {
            let Some(pool) = record.kind.pool() else { continue };
            let is_queued = matches!(record.kind, Kind::Claim { .. });
            let deadline = if is_queued { Some(0) } else { None };
            held.push(Claim { number: 0, by: record.origin.session, pool, deadline });
        }
        if self.open_records().any(|record| record.is_reclaimed) {
            self.reached.insert("reclaimed");
        }
        self.slots.calm(now, state, held);
    }

    /// The broker has exactly the edges of the asks and declared waits that users hold.
    fn assert_same_edges(&self, present: Sessions, state: &State, graph: &Graph) {
        let is_edge = |record: &&Record| {
            let has_its_call = record.call.is_none_or(|call| self.records[call].open);
            has_its_call
                && !record.released
                && !matches!(record.kind, Kind::Any | Kind::Call | Kind::Task(_))
                && record.kind.pool().is_none()
        };
        let mut held = Vec::from_iter(self.open_records().filter(is_edge));
        // A request with few possible targets is matched first, so that no other takes its edge.
        held.sort_by_key(|record| record.other.count_ones());

        let mut unmatched = Vec::from_iter(&state.waits);
        for record in held {
            let is_ask = matches!(record.kind, Kind::Ask { .. });
            assert!(record.kind != Kind::Message, "no outcome of {record:?}");
            assert!(is_ask || record.admitted, "no outcome of {record:?}");
            // A wait is declared again for some time, if its peer is not back.
            if !is_ask && record.other & present == 0 {
                continue;
            }

            let (from, to) = record.edge();
            let index = unmatched.iter().position(|edge| {
                from >> edge.from & 1 == 1
                    && to >> edge.to & 1 == 1
                    && edge.deadline.is_some() == is_ask
            });
            let Some(index) = index else {
                panic!("an edge is missing or a phantom: {record:?} in {graph:?}")
            };
            unmatched.remove(index);
        }
        assert!(
            unmatched.is_empty(),
            "an edge is missing or a phantom: {unmatched:?} in {graph:?}"
        );
    }

    /// Records what is no longer in doubt, now that the broker has handled all that was sent.
    fn note_certainties(&mut self, present: Sessions) {
        for record in self.records.iter_mut().filter(|record| !record.open || record.released) {
            record.gone.get_or_insert(self.step);
        }
        for number in 0..self.records.len() {
            self.records[number].heard.get_or_insert(self.step);
            let Record { read, other, .. } = self.records[number];
            // Between the twins, mail can move on while its acknowledgement is under way.
            let heard = other & TWINS == 0 && read.is_some_and(|at| !self.is_disturbed(other, at));
            self.records[number].settled |= heard;
        }
        for (number, session) in self.sessions.iter_mut().enumerate() {
            if present >> number & 1 == 0 {
                session.steady = None;
            } else if session.steady.is_none() {
                session.steady = Some(self.step);
            }
        }
    }

    /// No cycle runs through what surely blocks: asks, declared waits, awaited tasks and locks.
    fn assert_no_cycle(&self, present: Sessions) {
        let open =
            Vec::from_iter(self.records.iter().enumerate().filter(|(_, record)| record.open));
        let holders = Vec::from_iter(
            open.iter().copied().filter(|(_, record)| matches!(record.kind, Kind::Slot(_))),
        );
        let is_sure = |record: &Record| match record.kind {
            Kind::Ask { .. } | Kind::Wait(_) => {
                let has_its_call = record.call.is_none_or(|call| self.records[call].open);
                let is_one = record.other.count_ones() == 1 && record.other & present != 0;
                is_one && has_its_call && !record.released
            }
            Kind::Claim { pool, .. } => POOLS[pool].1 == 1,
            Kind::Task(_) | Kind::Call => !record.released,
            _ => false,
        };
        let sure = open.iter().filter(|(_, record)| is_sure(record));
        let edges =
            Vec::from_iter(sure.flat_map(|&(number, record)| record.edges(number, &holders)));
        let closing = edges.iter().find(|&&edge| closes_a_cycle(&edges, edge));
        assert_eq!(closing, None, "a deadlock was missed: {edges:?}");
    }

    /// Everyone has answered all that they were asked. If a connection has lost an ask, its asker knows.
    pub(super) fn assert_answered(&self) {
        for ask in self
            .records
            .iter()
            .filter(|record| record.open && matches!(record.kind, Kind::Ask { .. }))
        {
            assert!(ask.unanswered, "no outcome of {ask:?}");
        }
    }

    /// The messages that were accepted, and that nobody has read.
    fn unread(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| record.accepted.is_some() && record.read.is_none())
    }

    /// The lasting sessions for which mail may still be waiting.
    pub(super) fn awaiting_mail(&self) -> Vec<usize> {
        let all = self.unread().fold(0, |all, mail| all | mail.other);
        members(all).filter(|&session| session < LASTING.len()).collect()
    }

    /// Every lasting session has come back, and has read its inbox. This is the broker's promise.
    pub(super) fn assert_nothing_was_lost(&self) {
        for message in self.unread().filter(|record| !record.bounced) {
            let in_memory = !message.is_on_disk();
            let sender_left = self.is_disturbed(1 << message.origin.session, message.made);
            // An awaited reply is no plain message: it ends with its ask.
            let asker_left =
                message.answers.is_some() && self.is_disturbed(message.other, message.made);
            let excused = (in_memory && (message.crashed || asker_left))
                || (sender_left && self.cause_to_bounce(message).is_some());
            assert!(excused, "accepted, and lost: {message:?}");
        }
        assert_eq!(
            self.records.iter().position(|record| record.open),
            None,
            "a request is still open"
        );
    }

    fn learn_target(&mut self, number: usize, peer: &Peer) {
        let session = self.session(peer.id());
        let Record { other, made, .. } = self.records[number];
        let fits = other >> session & 1 == 1 || self.is_disturbed(other, made);
        assert!(fits, "{peer} is not the other end of {:?}", self.records[number]);
        self.records[number].other = 1 << session;
    }

    /// Whether any of these sessions may have lacked its connection at some time since then.
    fn is_disturbed(&self, sessions: Sessions, since: Moment) -> bool {
        let mut all = self.sessions.iter().enumerate();
        all.any(|(number, session)| {
            sessions >> number & 1 == 1 && session.steady.is_none_or(|from| from > since)
        })
    }

    /// The other waits and claims that the broker may have had, when it handled a request.
    fn possible_waits(&self, number: usize) -> impl Iterator<Item = (usize, &Record)> {
        let request = &self.records[number];
        // What a client says on one socket is handled in order.
        let has_gone = |wait: &Record| {
            let said = wait.ending.filter(|&(_, socket)| Some(socket) == request.origin.socket);
            wait.gone.is_some_and(|at| at < request.made)
                || said.is_some_and(|(at, _)| at <= request.made)
        };
        let others = self.records.iter().enumerate().filter(move |&(other, _)| other != number);
        others.filter(move |(_, record)| record.kind != Kind::Message && !has_gone(record))
    }

    fn may_close_a_cycle(&self, number: usize) -> bool {
        let refused = &self.records[number];
        let waits = Vec::from_iter(self.possible_waits(number).chain([(number, refused)]));
        let edges =
            Vec::from_iter(waits.iter().flat_map(|&(number, record)| record.edges(number, &waits)));
        refused.edges(number, &waits).into_iter().any(|edge| closes_a_cycle(&edges, edge))
    }
}

impl Record {
    /// Whether its sender has been promised that it survives the broker.
    fn is_on_disk(&self) -> bool {
        self.answers.is_none() || self.accepted == Some(Delivery::Queued)
    }

    fn actor(&self) -> Actor {
        self.origin.task.map_or(Actor::Session(self.origin.session), Actor::Task)
    }

    /// The edges that the request with this `number` may have. A claim may wait for any of the
    /// `others` that is on its pool.
    fn edges(&self, number: usize, others: &[(usize, &Self)]) -> Vec<Edge> {
        let actor = self.actor();
        let session = Actor::Session(self.origin.session);
        let peers = members(self.other).map(Actor::Session);
        match (self.kind, self.call) {
            (Kind::Task(TaskKind::Background), _) => Vec::new(),
            (Kind::Task(TaskKind::Awaited) | Kind::Call, _) => vec![(actor, Actor::Task(number))],
            (_, Some(call)) => vec![(Actor::Task(call), session)],
            (Kind::Wait(Direction::AwaitedBy), _) => peers.map(|peer| (peer, session)).collect(),
            (Kind::Claim { pool, .. } | Kind::Slot(pool), _) => {
                let rivals = others
                    .iter()
                    .filter(|(other, rival)| *other != number && rival.kind.pool() == Some(pool));
                rivals.map(|(_, rival)| (actor, rival.actor())).collect()
            }
            _ => peers.map(|peer| (actor, peer)).collect(),
        }
    }

    /// Its edge as the graph shows it, between sessions.
    fn edge(&self) -> (Sessions, Sessions) {
        match (1 << self.origin.session, self.kind) {
            (session, Kind::Wait(Direction::AwaitedBy | Direction::AwaitedByCall)) => {
                (self.other, session)
            }
            (session, _) => (session, self.other),
        }
    }
}

pub(super) fn number_of(message: &Body) -> usize {
    message.text.trim_end().parse().expect("a text is its request's number")
}

fn is_one_shot(sessions: Sessions) -> bool {
    sessions >> LASTING.len() != 0
}
