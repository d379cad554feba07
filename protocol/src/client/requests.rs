//! A client's open requests. Each gets one last outcome, and a declared wait outlives a connection.

use unwedge_core::Graph;

use super::connection::Connection;
use super::inbound::AskId;
use super::{Answer, Direction, Event, Failure, Options, Outcome, Recipient, Request, RequestId};
use crate::frame::{
    BrokerFrame, ClientFrame, Code, Content, DeclareWait, Delivery, Lenient, NewMessage, Raw,
    Refusal, Send, Text, encode,
};
use crate::prelude::*;

/// Starts the text of a failed reply, for receivers that do not know the `failed` field.
pub(super) const FAILED: &str = "[failed] ";
/// How long, and how often, a wait is declared again for a session that is not back yet.
const REDECLARE_TIME: Duration = Duration::from_secs(30);
const REDECLARE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
struct Open {
    kind: Kind,
    /// The other session, as an error is to name it.
    name: String,
    /// The ask that it answers.
    answers: Option<AskId>,
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Message,
    Ask,
    /// A wait that has not been admitted yet.
    Declaring(Direction),
    /// A wait for this very session, whoever takes its name.
    Wait(Direction, Peer),
    /// With the pages so far, if it is for the graph.
    Query(Graph),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Requests {
    prefix: String,
    open: BTreeMap<RequestId, Open>,
    redeclare: BTreeSet<(Instant, RequestId)>,
    redeclare_until: Instant,
}

impl Requests {
    pub(super) fn new(prefix: &str) -> Self {
        Self { prefix: format!("{prefix}-"), ..Self::default() }
    }

    pub(super) fn wire_id(&self, id: RequestId) -> String {
        format!("{}{}", self.prefix, id.0)
    }

    pub(super) fn parse_id(&self, wire_id: &str) -> Option<RequestId> {
        wire_id.strip_prefix(&self.prefix)?.parse().ok().map(RequestId)
    }

    pub(super) fn is_ask(&self, id: RequestId) -> bool {
        self.open.get(&id).is_some_and(|open| open.kind == Kind::Ask)
    }

    pub(super) fn submit(
        &mut self,
        now_ms: u64,
        conn: &mut Connection,
        id: RequestId,
        request: Request,
    ) -> Result<(), Failure> {
        let wire_id = self.wire_id(id);
        let (open, json);
        let frame = match request {
            Request::Send(to, text, Options { timeout, durable, no_wake }) => {
                let (to, name, reply_to, failed) = match to {
                    Recipient::Named(name) => (name, name.into(), None, false),
                    Recipient::Asker { peer, id, failed } => {
                        (peer.id(), peer.to_string(), Some(id), failed)
                    }
                };
                let (id, timestamp, expects_reply) = (&*wire_id, now_ms, timeout.is_some());
                let kind = if expects_reply { Kind::Ask } else { Kind::Message };
                open = Open { kind, name, answers: reply_to.map(|ask| (to.into(), ask.into())) };
                let text = if failed { &[FAILED, text].concat() } else { text };
                let content = Content { text, attachments: None };
                let new =
                    NewMessage { id, timestamp, content, expects_reply, reply_to, failed, no_wake };
                json = encode(&new);
                let timeout_ms = timeout.filter(|_| conn.has_additions()).map(millis);
                let durable = Lenient(durable.then_some(true));
                ClientFrame::Send(Send { to: to.into(), message: Raw(&json), timeout_ms, durable })
            }
            Request::Declare(direction, name) => {
                open = Open { kind: Kind::Declaring(direction), name: name.into(), answers: None };
                ClientFrame::DeclareWait(declaration(wire_id, direction, name))
            }
            Request::Sessions | Request::Graph | Request::Status => {
                open = Open { kind: Kind::Query(Graph::default()), name: "".into(), answers: None };
                json = encode(&wire_id);
                let request_id = Text(Raw(&json));
                match request {
                    Request::Sessions => ClientFrame::List { request_id },
                    Request::Graph => ClientFrame::Graph { request_id },
                    _ => ClientFrame::Status { request_id },
                }
            }
        };
        conn.request(&frame).map(|()| _ = self.open.insert(id, open))
    }

    /// Forgets a request, and ends its wait. A lost connection has ended that already.
    pub(super) fn withdraw(&mut self, conn: &mut Connection, id: RequestId) {
        let _ = conn.send(&match (self.open.remove(&id).map(|it| it.kind), self.wire_id(id)) {
            (Some(Kind::Ask), message_id) => ClientFrame::CancelAsk { message_id },
            (Some(Kind::Declaring(_) | Kind::Wait(..)), wait_id) => {
                ClientFrame::EndWait { wait_id }
            }
            _ => return,
        });
    }

    /// Gives a request its last outcome.
    pub(super) fn finish(&mut self, id: RequestId, outcome: Outcome) -> Option<Event> {
        self.open.remove(&id).map(|_| Event::Outcome(id, outcome))
    }

    pub(super) fn fail_all(&mut self, failure: Failure) -> impl Iterator<Item = Event> {
        self.redeclare.clear();
        let ids = mem::take(&mut self.open).into_keys();
        ids.map(move |id| Event::Outcome(id, Err(failure.clone())))
    }

    /// Ends every request but the admitted waits, which are declared again on the next connection.
    pub(super) fn disconnected(&mut self) -> Vec<Event> {
        self.redeclare.clear();
        let lost = self.open.iter().filter(|(_, open)| !matches!(open.kind, Kind::Wait(..)));
        let lost = Vec::from_iter(lost.map(|(&id, _)| id));
        lost.into_iter().filter_map(|id| self.finish(id, Err(Failure::BrokerLost))).collect()
    }

    pub(super) fn reconnected(&mut self, now: Instant) {
        self.redeclare = self.open.keys().map(|&id| (now, id)).collect();
        self.redeclare_until = now + REDECLARE_TIME;
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.redeclare.first().map(|&(due, _)| due)
    }

    /// Declares again the waits that are due for it.
    pub(super) fn handle_timeout(&mut self, now: Instant, conn: &mut Connection) -> Vec<Event> {
        let mut failed = Vec::new();
        while let Some(&(due, id)) = self.redeclare.first().filter(|(due, _)| now >= *due) {
            self.redeclare.remove(&(due, id));
            let Some(Kind::Wait(direction, peer)) = self.open.get(&id).map(|it| &it.kind) else {
                continue;
            };
            let wait = declaration(self.wire_id(id), *direction, peer.id());
            let sent = conn.send(&ClientFrame::DeclareWait(DeclareWait { exact: true, ..wait }));
            failed.extend(sent.err().and_then(|failure| self.finish(id, Err(failure))));
        }
        failed
    }

    /// The ask that a message answers, once.
    pub(super) fn take_answered(&mut self, id: RequestId) -> Option<AskId> {
        self.open.get_mut(&id)?.answers.take()
    }

    /// Takes a frame that concerns the request `id`.
    pub(super) fn answer(
        &mut self,
        now: Instant,
        conn: &mut Connection,
        id: RequestId,
        frame: BrokerFrame,
    ) -> Option<Event> {
        let Open { kind, name, .. } = self.open.get_mut(&id)?;
        let outcome = match (frame, &mut *kind) {
            (BrokerFrame::Delivered { delivery, .. }, Kind::Message) => {
                Ok(Answer::Sent(delivery.unwrap_or(Delivery::SocketDelivered)))
            }
            (
                BrokerFrame::DeliveryFailed { code, reason, suggestion, cycle, candidates, .. },
                kind,
            ) => {
                let code = code.unwrap_or(Code::Unknown);
                let absent =
                    [Code::ETargetNotFound, Code::ETargetDisconnected, Code::EAmbiguousTarget];
                if matches!(kind, Kind::Wait(..)) && absent.contains(&code) {
                    return self.peer_is_absent(now, id);
                }
                let refusal = Box::new(Refusal { code, reason, suggestion, cycle, candidates });
                Err(Failure::Refused(name.clone(), refusal))
            }
            (BrokerFrame::WaitDeclared { peer, .. }, &mut Kind::Declaring(direction)) => {
                *kind = Kind::Wait(direction, peer.clone().into());
                return Some(Event::Outcome(id, Ok(Answer::Declared(peer.into()))));
            }
            // A broker that does not know `exact` has taken the id for another's name.
            (BrokerFrame::WaitDeclared { wait_id, peer }, Kind::Wait(_, own))
                if peer.id != own.id() =>
            {
                let _ = conn.send(&ClientFrame::EndWait { wait_id });
                return self.peer_is_absent(now, id);
            }
            (BrokerFrame::WaitEnded { peer, .. }, Kind::Wait(_, own)) if peer.id == own.id() => {
                Err(Failure::PeerLeft(peer.into()))
            }
            (BrokerFrame::AskEnded { peer, .. }, _) => {
                Err(peer.map_or(Failure::TimedOut, |peer| Failure::PeerLeft(peer.into())))
            }
            (BrokerFrame::Sessions { sessions, .. }, _) => {
                Ok(Answer::Sessions(sessions.iter().filter_map(|it| it.info(false).ok()).collect()))
            }
            (BrokerFrame::Graph { sessions, edges, more, .. }, Kind::Query(graph)) => {
                graph.append(Graph::new(sessions.into_iter().map(Into::into).collect(), edges));
                Ok(Answer::Graph((!more).then(|| mem::take(graph))?))
            }
            (BrokerFrame::Status { status, .. }, _) => Ok(Answer::Status(status)),
            _ => return None,
        };
        self.finish(id, outcome)
    }

    fn peer_is_absent(&mut self, now: Instant, id: RequestId) -> Option<Event> {
        let Kind::Wait(_, peer) = &self.open.get(&id)?.kind else { return None };
        if now >= self.redeclare_until {
            return self.finish(id, Err(Failure::PeerLeft(peer.clone())));
        }
        self.redeclare.insert((now + REDECLARE_PAUSE, id));
        None
    }
}

/// Rounded up, so that the edge does not end before the wait.
fn millis(timeout: Duration) -> serde_json::Number {
    (timeout.as_nanos().div_ceil(1_000_000).clamp(1, 1 << 52) as u64).into()
}

fn declaration(wait_id: String, direction: Direction, other: &str) -> DeclareWait {
    let other = |wanted| (direction == wanted).then(|| other.into());
    DeclareWait { wait_id, to: other(Direction::For), from: other(Direction::By), exact: false }
}
