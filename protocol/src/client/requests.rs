//! A client's open requests. Each gets one last outcome, and a declared wait outlives a connection.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use unwedge_core::{Graph, Instant, Peer};

use super::connection::{Connection, Phase};
use super::inbound::AskId;
use super::types::{Answer, Direction, Failure, Recipient, Request, RequestId};
use crate::frame::{
    ClientFrame, Code, Content, DeclareWait, Delivery, Dialect, NewMessage, Raw, Refusal, Send,
    Text, encode,
};

/// Starts the text of a failed reply, for receivers that do not know the `failed` field.
pub(super) const FAILED: &str = "[failed] ";
/// How long, and how often, a wait is declared again for a session that is not back yet.
const REDECLARE_TIME: Duration = Duration::from_secs(30);
const REDECLARE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
enum Open {
    Message {
        to: String,
        is_ask: bool,
        answers: Option<AskId>,
    },
    /// A wait that has not been admitted yet.
    Declaring(Direction, String),
    /// A wait for this very session, whoever takes its name. `until` ends the attempts to declare it again.
    Wait {
        direction: Direction,
        peer: Peer,
        until: Instant,
    },
    /// With the pages so far, if it is for the graph.
    Query(Graph),
}

#[derive(Clone, Debug)]
pub(super) struct Requests {
    prefix: String,
    open: BTreeMap<RequestId, Open>,
    redeclare: BTreeSet<(Instant, RequestId)>,
    outcomes: VecDeque<(RequestId, Result<Answer, Failure>)>,
}

impl Requests {
    pub(super) fn new(prefix: &str) -> Self {
        let (open, redeclare, outcomes) = Default::default();
        Self { prefix: format!("{prefix}-"), open, redeclare, outcomes }
    }

    pub(super) fn wire_id(&self, id: RequestId) -> String {
        format!("{}{}", self.prefix, id.0)
    }

    /// The open request with this id on the wire.
    pub(super) fn find(&self, wire_id: &str) -> Option<RequestId> {
        let id = RequestId(wire_id.strip_prefix(&self.prefix)?.parse().ok()?);
        self.open.contains_key(&id).then_some(id)
    }

    pub(super) fn is_ask(&self, id: RequestId) -> bool {
        matches!(self.open.get(&id), Some(Open::Message { is_ask: true, .. }))
    }

    pub(super) fn poll_outcome(&mut self) -> Option<(RequestId, Result<Answer, Failure>)> {
        self.outcomes.pop_front()
    }

    pub(super) fn submit(
        &mut self,
        now_ms: u64,
        conn: &mut Connection,
        id: RequestId,
        request: Request,
    ) -> Result<(), Failure> {
        let wire_id = self.wire_id(id);
        let mut query = |frame: fn(Text) -> ClientFrame| {
            conn.request(&frame(Text(Raw(&encode(&wire_id)))))
                .map(|()| Open::Query(Graph::default()))
        };
        let open = match request {
            Request::Sessions => query(|request_id| ClientFrame::List { request_id })?,
            Request::Graph => query(|request_id| ClientFrame::Graph { request_id })?,
            Request::Status => query(|request_id| ClientFrame::Status { request_id })?,
            Request::Send { to, text, timeout } => send(now_ms, conn, &wire_id, to, text, timeout)?,
            Request::Declare(direction, name) => {
                conn.request(&ClientFrame::DeclareWait(declaration(wire_id, direction, name)))?;
                Open::Declaring(direction, name.into())
            }
        };
        self.open.insert(id, open);
        Ok(())
    }

    /// Forgets a request, and ends its wait. A lost connection has ended that already.
    pub(super) fn withdraw(&mut self, conn: &mut Connection, id: RequestId) {
        let frame = match self.open.remove(&id) {
            Some(Open::Message { is_ask: true, .. }) => {
                ClientFrame::CancelAsk { message_id: self.wire_id(id) }
            }
            Some(Open::Declaring(..) | Open::Wait { .. }) => {
                ClientFrame::EndWait { wait_id: self.wire_id(id) }
            }
            _ => return,
        };
        let _ = conn.send(&frame);
    }

    /// Gives a request its last outcome.
    pub(super) fn finish(&mut self, id: RequestId, outcome: Result<Answer, Failure>) {
        self.outcomes.extend(self.open.remove(&id).map(|_| (id, outcome)));
    }

    pub(super) fn fail_all(&mut self, failure: &Failure) {
        let ids = core::mem::take(&mut self.open).into_keys();
        self.outcomes.extend(ids.map(|id| (id, Err(failure.clone()))));
        self.redeclare.clear();
    }

    /// Ends every request but the admitted waits, which are declared again on the next connection.
    pub(super) fn disconnected(&mut self) {
        let lost = self.open.iter().filter(|(_, open)| !matches!(open, Open::Wait { .. }));
        for id in Vec::from_iter(lost.map(|(&id, _)| id)) {
            self.finish(id, Err(Failure::BrokerLost));
        }
        self.redeclare.clear();
    }

    pub(super) fn reconnected(&mut self, now: Instant) {
        for (&id, open) in &mut self.open {
            if let Open::Wait { until, .. } = open {
                *until = now + REDECLARE_TIME;
                self.redeclare.insert((now, id));
            }
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.redeclare.first().map(|&(due, _)| due)
    }

    /// Declares again the waits that are due for it.
    pub(super) fn handle_timeout(&mut self, now: Instant, conn: &mut Connection) {
        while let Some(&(due, id)) = self.redeclare.first().filter(|(due, _)| now >= *due) {
            self.redeclare.remove(&(due, id));
            let Some(Open::Wait { direction, peer, .. }) = self.open.get(&id) else { continue };
            let wait =
                DeclareWait { exact: true, ..declaration(self.wire_id(id), *direction, peer.id()) };
            if let Err(failure) = conn.send(&ClientFrame::DeclareWait(wait)) {
                self.finish(id, Err(failure));
            }
        }
    }

    /// Takes a `delivered`, and returns the ask that this message answered.
    pub(super) fn delivered(&mut self, id: RequestId, delivery: Delivery) -> Option<AskId> {
        let Open::Message { is_ask, answers, .. } = self.open.get_mut(&id)? else { return None };
        let answered = answers.take();
        if !*is_ask {
            self.finish(id, Ok(Answer::Sent(delivery)));
        }
        answered
    }

    pub(super) fn refused(&mut self, now: Instant, me: &Peer, id: RequestId, mut refusal: Refusal) {
        use Code::{EAmbiguousTarget, ETargetDisconnected, ETargetNotFound};
        let name = match self.open.get(&id) {
            Some(Open::Wait { .. })
                if matches!(
                    refusal.code,
                    ETargetNotFound | ETargetDisconnected | EAmbiguousTarget
                ) =>
            {
                return self.peer_is_absent(now, id);
            }
            Some(Open::Wait { peer, .. }) => peer.id().to_string(),
            Some(Open::Message { to: name, .. } | Open::Declaring(_, name)) => name.clone(),
            Some(Open::Query(_)) | None => return,
        };
        if refusal.code == Code::EMutualAsk && refusal.cycle.is_none() {
            // A stock broker sees only cycles of two, and names nobody.
            refusal.cycle =
                Some([me, &Peer::new(name.clone(), None, false)].map(Into::into).into());
        }
        self.finish(id, Err(Failure::Refused(name, Box::new(refusal))));
    }

    pub(super) fn declared(
        &mut self,
        now: Instant,
        conn: &mut Connection,
        id: RequestId,
        with: Peer,
    ) {
        match self.open.get(&id) {
            Some(&Open::Declaring(direction, _)) => {
                self.open.insert(id, Open::Wait { direction, peer: with.clone(), until: now });
                self.outcomes.push_back((id, Ok(Answer::Declared(with))));
            }
            // A broker that does not know `exact` has taken the id for another's name.
            Some(Open::Wait { peer, .. }) if peer.id() != with.id() => {
                let _ = conn.send(&ClientFrame::EndWait { wait_id: self.wire_id(id) });
                self.peer_is_absent(now, id);
            }
            _ => {}
        }
    }

    pub(super) fn wait_ended(&mut self, id: RequestId, left: Peer) {
        if matches!(self.open.get(&id), Some(Open::Wait { peer, .. }) if peer.id() == left.id()) {
            self.finish(id, Err(Failure::PeerLeft(left)));
        }
    }

    fn peer_is_absent(&mut self, now: Instant, id: RequestId) {
        let Some(Open::Wait { peer, until, .. }) = self.open.get(&id) else { return };
        match now < *until {
            true => _ = self.redeclare.insert((now + REDECLARE_PAUSE, id)),
            false => self.finish(id, Err(Failure::PeerLeft(peer.clone()))),
        }
    }

    pub(super) fn graph_page(&mut self, id: RequestId, page: Graph, more: bool) {
        let Some(Open::Query(graph)) = self.open.get_mut(&id) else { return };
        graph.append(page);
        if !more {
            let graph = core::mem::take(graph);
            self.finish(id, Ok(Answer::Graph(graph)));
        }
    }
}

fn send(
    now_ms: u64,
    conn: &mut Connection,
    id: &str,
    to: Recipient,
    text: &str,
    timeout: Option<Duration>,
) -> Result<Open, Failure> {
    let (address, shown, reply_to, failed) = match to {
        Recipient::Named(name) => (name, name.into(), None, false),
        Recipient::Asker { peer, id, failed } => (peer.id(), peer.to_string(), Some(id), failed),
    };
    let text = if failed { &[FAILED, text].concat() } else { text };
    let (content, expects_reply) = (Content { text, attachments: None }, timeout.is_some());
    let message =
        encode(&NewMessage { id, timestamp: now_ms, content, expects_reply, reply_to, failed });
    // Rounded up, so that the edge does not end before the wait.
    let millis =
        |span: Duration| (span.as_nanos().div_ceil(1_000_000).clamp(1, 1 << 52) as u64).into();
    conn.request(&ClientFrame::Send(Send {
        to: address.into(),
        message: Raw(&message),
        timeout_ms: timeout
            .filter(|_| conn.phase() == Phase::Registered(Dialect::Unwedge))
            .map(millis),
        target_id: None,
        target_epoch: None,
    }))?;
    let answers = reply_to.map(|ask| (address.into(), ask.into()));
    Ok(Open::Message { to: shown, is_ask: expects_reply, answers })
}

fn declaration(wait_id: String, direction: Direction, other: &str) -> DeclareWait {
    let other = |wanted| (direction == wanted).then(|| other.into());
    DeclareWait { wait_id, to: other(Direction::For), from: other(Direction::By), exact: false }
}
