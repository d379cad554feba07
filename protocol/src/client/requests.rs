//! A client's open requests. Each gets one last outcome; a declared wait or a slot outlives a
//! connection.

use unwedge_core::{Graph, Pool};

use super::connection::Connection;
use super::inbound::AskId;
use super::{
    Answer, Direction, Event, Failure, HOLD_TIME, Options, Outcome, Recipient, Request, RequestId,
};
use crate::frame::{
    Acquire, BrokerFrame, ClientFrame, Code, Content, DeclareAny, DeclareWait, Delivery, Lenient,
    NewMessage, Raw, Refusal, Send, Text, encode,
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
    /// A wait by this session, for as long as its call with this id lasts.
    CallWait(String, Peer),
    Call(String),
    /// A wait for any that has not been admitted yet.
    DeclaringAny,
    /// A wait for any of these very sessions.
    Any(Vec<Peer>),
    /// A wait for any that ends with its asks, and so with the connection.
    AnyAsk,
    /// A released ask's return to blocking.
    Block,
    /// A claim that has no slot yet.
    Acquiring(Pool),
    /// With the time by which a broker must have confirmed it, if the last one was lost.
    Slot(Pool, Option<Instant>),
    /// With the pages so far, if it is for the graph.
    Query(Graph),
}

impl Open {
    fn new(kind: Kind, name: &str) -> Self {
        Self { kind, name: name.into(), answers: None }
    }
}

impl Kind {
    fn outlives_connection(&self) -> bool {
        matches!(
            self,
            Self::Wait(..) | Self::CallWait(..) | Self::Call(_) | Self::Any(_) | Self::Slot(..)
        )
    }

    /// The frame that makes it again on a new connection.
    fn again(&self, wait_id: String) -> Option<ClientFrame<'static>> {
        Some(match self {
            Self::Wait(direction, peer) => {
                let wait = declaration(wait_id, *direction, peer.id());
                ClientFrame::DeclareWait(DeclareWait { exact: true, ..wait })
            }
            Self::CallWait(call, _) => {
                ClientFrame::DeclareWait(declaration(wait_id, Direction::ByCall, call))
            }
            Self::Call(call) => ClientFrame::BeginCall { wait_id, call: call.clone() },
            Self::Any(peers) => {
                let to = peers.iter().map(|peer| peer.id().into()).collect();
                ClientFrame::DeclareAny(DeclareAny { wait_id, to, asks: Vec::new(), exact: true })
            }
            Self::Slot(pool, _) => {
                ClientFrame::Acquire(Acquire { reclaim: true, ..claim(wait_id, pool, None) })
            }
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Requests {
    prefix: String,
    open: BTreeMap<RequestId, Open>,
    redeclare: BTreeSet<(Instant, RequestId)>,
    redeclare_until: Instant,
    /// The slots that a broker has yet to confirm. An entry may be stale.
    unconfirmed: BTreeSet<(Instant, RequestId)>,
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

    pub(super) fn holds_a_slot(&self) -> bool {
        self.open.values().any(|open| matches!(open.kind, Kind::Slot(..)))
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
            Request::Send(to, text, Options { timeout, durable, no_wake, released, ends }) => {
                if durable && conn.is_stock() {
                    return Err(Failure::Unsupported);
                }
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
                if let Some(any) = ends.and_then(|any| self.open.get_mut(&any)) {
                    any.kind = Kind::AnyAsk;
                }
                ClientFrame::Send(Send {
                    to: to.into(),
                    message: Raw(&json),
                    timeout_ms: timeout
                        .filter(|_| conn.has_additions())
                        .map(|it| millis(it).into()),
                    durable: Lenient(durable.then_some(true)),
                    released: Lenient((released && conn.has_additions()).then_some(true)),
                    wait_id: Lenient(ends.map(|any| self.wire_id(any))),
                })
            }
            Request::Declare(direction, name) => {
                open = Open::new(Kind::Declaring(direction), name);
                ClientFrame::DeclareWait(declaration(wire_id, direction, name))
            }
            Request::Call(call) => {
                open = Open::new(Kind::Call(call.into()), "");
                ClientFrame::BeginCall { wait_id: wire_id, call: call.into() }
            }
            Request::DeclareAny(names) => {
                open = Open::new(Kind::DeclaringAny, "");
                let (wait_id, to) = (wire_id, names.into());
                ClientFrame::DeclareAny(DeclareAny { wait_id, to, ..DeclareAny::default() })
            }
            Request::Block(ask) => {
                open = Open::new(Kind::Block, "");
                ClientFrame::BlockAsk { wait_id: wire_id, message_id: self.wire_id(ask) }
            }
            Request::BlockAny(asks) => {
                open = Open::new(Kind::AnyAsk, "");
                let (wait_id, asks) = (wire_id, asks.iter().map(|&it| self.wire_id(it)).collect());
                ClientFrame::DeclareAny(DeclareAny { wait_id, asks, ..DeclareAny::default() })
            }
            Request::Acquire(pool, timeout) => {
                open = Open::new(Kind::Acquiring(pool.clone()), "");
                ClientFrame::Acquire(claim(wire_id, pool, timeout))
            }
            Request::Sessions | Request::Graph | Request::Status => {
                open = Open::new(Kind::Query(Graph::default()), "");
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
            (None | Some(Kind::Message | Kind::Block | Kind::Query(_)), _) => return,
            (Some(_), wait_id) => ClientFrame::EndWait { wait_id },
        });
    }

    /// Gives a request its last outcome.
    pub(super) fn finish(&mut self, id: RequestId, outcome: Outcome) -> Option<Event> {
        self.open.remove(&id).map(|_| Event::Outcome(id, outcome))
    }

    pub(super) fn fail_all(&mut self, failure: Failure) -> impl Iterator<Item = Event> {
        self.redeclare.clear();
        self.unconfirmed.clear();
        let ids = mem::take(&mut self.open).into_keys();
        ids.map(move |id| Event::Outcome(id, Err(failure.clone())))
    }

    /// Ends every request but the admitted waits and the slots, which are made again on the next
    /// connection.
    pub(super) fn disconnected(&mut self, now: Instant) -> Vec<Event> {
        self.redeclare.clear();
        for (&id, open) in &mut self.open {
            if let Kind::Slot(_, due) = &mut open.kind {
                self.unconfirmed.insert((*due.get_or_insert(now + HOLD_TIME), id));
            }
        }
        let lost = self.open.iter().filter(|(_, open)| !open.kind.outlives_connection());
        let lost = Vec::from_iter(lost.map(|(&id, _)| id));
        lost.into_iter().filter_map(|id| self.finish(id, Err(Failure::BrokerLost))).collect()
    }

    pub(super) fn reconnected(&mut self, now: Instant) {
        self.redeclare = self.open.keys().map(|&id| (now, id)).collect();
        self.redeclare_until = now + REDECLARE_TIME;
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.redeclare.first().into_iter().chain(self.unconfirmed.first()).map(|it| it.0).min()
    }

    /// Gives up the slots that no broker has confirmed in time, and makes again what is due for it.
    pub(super) fn handle_timeout(&mut self, now: Instant, conn: &mut Connection) -> Vec<Event> {
        let mut failed = Vec::new();
        while let Some((due, id)) = take_due(&mut self.unconfirmed, now) {
            if let Some(Kind::Slot(pool, own)) = self.open.get(&id).map(|it| &it.kind)
                && *own == Some(due)
            {
                let lost = Failure::SlotLost(pool.clone(), "the broker was lost".into());
                self.withdraw(conn, id);
                failed.push(Event::Outcome(id, Err(lost)));
            }
        }
        while let Some((_, id)) = take_due(&mut self.redeclare, now) {
            let frame = self.open.get(&id).and_then(|open| open.kind.again(self.wire_id(id)));
            let failure = frame.and_then(|frame| conn.send(&frame).err());
            failed.extend(failure.and_then(|failure| self.finish(id, Err(failure))));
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
                BrokerFrame::DeliveryFailed {
                    code,
                    reason,
                    suggestion,
                    cycle,
                    candidates,
                    dependencies,
                    target,
                    ..
                },
                _,
            ) => {
                let code = code.unwrap_or(Code::Unknown);
                let refusal =
                    Refusal { code, reason, suggestion, cycle, candidates, dependencies, target };
                return self.refused(now, id, refusal);
            }
            (BrokerFrame::WaitDeclared { .. }, Kind::Block) => Ok(Answer::Done),
            (BrokerFrame::AnyDeclared { peers, .. }, Kind::DeclaringAny | Kind::AnyAsk) => {
                let peers = Vec::from_iter(peers.into_iter().map(Peer::from));
                if *kind == Kind::DeclaringAny {
                    *kind = Kind::Any(peers.clone());
                }
                return Some(Event::Outcome(id, Ok(Answer::DeclaredAny(peers))));
            }
            (BrokerFrame::WaitEnded { peer, .. }, Kind::Any(_) | Kind::AnyAsk) => {
                Err(Failure::PeerLeft(peer.into()))
            }
            (BrokerFrame::SlotGranted { .. }, Kind::Acquiring(pool)) => {
                *kind = Kind::Slot(pool.clone(), None);
                return Some(Event::Outcome(id, Ok(Answer::Granted)));
            }
            (BrokerFrame::SlotGranted { .. }, Kind::Slot(_, due)) => {
                self.unconfirmed.remove(&(due.take()?, id));
                return None;
            }
            (BrokerFrame::WaitDeclared { peer, .. }, &mut Kind::Declaring(direction)) => {
                *kind = match direction {
                    Direction::ByCall => Kind::CallWait(name.clone(), peer.clone().into()),
                    Direction::For | Direction::By => Kind::Wait(direction, peer.clone().into()),
                };
                return Some(Event::Outcome(id, Ok(Answer::Declared(peer.into()))));
            }
            // Another session has begun a call with the same id.
            (BrokerFrame::WaitDeclared { wait_id, peer }, Kind::CallWait(_, own))
                if peer.id != own.id() =>
            {
                let (_, own) = (conn.send(&ClientFrame::EndWait { wait_id }), own.clone());
                return self.peer_is_absent(now, id, own);
            }
            (BrokerFrame::WaitEnded { peer, .. }, Kind::Wait(_, own) | Kind::CallWait(_, own))
                if peer.id == own.id() =>
            {
                Err(Failure::PeerLeft(peer.into()))
            }
            (BrokerFrame::AskEnded { peer, .. }, _) => {
                Err(peer.map_or(Failure::TimedOut, |peer| Failure::PeerLeft(peer.into())))
            }
            (BrokerFrame::Sessions { sessions, .. }, _) => {
                Ok(Answer::Sessions(sessions.iter().filter_map(|it| it.info(false).ok()).collect()))
            }
            (
                BrokerFrame::Graph { sessions, edges, any_waits, pools, open_asks, more, .. },
                Kind::Query(graph),
            ) => {
                graph.append(
                    sessions.into_iter().map(Into::into).collect(),
                    edges,
                    any_waits,
                    pools,
                    open_asks,
                );
                Ok(Answer::Graph((!more).then(|| mem::take(graph))?))
            }
            (BrokerFrame::Status { status, .. }, _) => Ok(Answer::Status(status)),
            _ => return None,
        };
        self.finish(id, outcome)
    }

    fn refused(&mut self, now: Instant, id: RequestId, refusal: Refusal) -> Option<Event> {
        use Code::*;
        let Open { kind, name, .. } = self.open.get(&id)?;
        let is_absent =
            matches!(refusal.code, ETargetNotFound | ETargetDisconnected | EAmbiguousTarget);
        let outcome = match (kind, refusal.code) {
            (Kind::Wait(_, peer) | Kind::CallWait(_, peer), _) if is_absent => {
                return self.peer_is_absent(now, id, peer.clone());
            }
            (Kind::Any(peers), _) if is_absent => {
                let peer = peers.iter().find(|it| Some(it.id()) == refusal.target.as_deref());
                return self.peer_is_absent(now, id, peer.or(peers.first())?.clone());
            }
            (Kind::Block | Kind::AnyAsk, EAskEnded) => Ok(Answer::Done),
            (Kind::Acquiring(_), ENoSlot) => Err(Failure::TimedOut),
            (Kind::Slot(pool, _), code) if code != EMutualAsk => {
                Err(Failure::SlotLost(pool.clone(), refusal.reason))
            }
            _ => Err(Failure::Refused(
                refusal.target.as_ref().unwrap_or(name).clone(),
                refusal.into(),
            )),
        };
        self.finish(id, outcome)
    }

    fn peer_is_absent(&mut self, now: Instant, id: RequestId, peer: Peer) -> Option<Event> {
        if now >= self.redeclare_until {
            return self.finish(id, Err(Failure::PeerLeft(peer)));
        }
        self.redeclare.insert((now + REDECLARE_PAUSE, id));
        None
    }
}

fn take_due(
    timers: &mut BTreeSet<(Instant, RequestId)>,
    now: Instant,
) -> Option<(Instant, RequestId)> {
    timers.first().filter(|(due, _)| now >= *due)?;
    timers.pop_first()
}

/// Rounded up, so that the edge does not end before the wait.
fn millis(timeout: Duration) -> u64 {
    timeout.as_nanos().div_ceil(1_000_000).clamp(1, crate::limits::HALF_EXACT.into()) as u64
}

fn claim(wait_id: String, pool: &Pool, timeout: Option<Duration>) -> Acquire {
    // A size that JSON cannot hold is to be refused as too large, not as malformed.
    let (pool, slots) = (pool.name().into(), (pool.slots() as u64).min(crate::limits::HALF_EXACT));
    Acquire { wait_id, pool, slots, timeout_ms: timeout.map(millis), reclaim: false }
}

fn declaration(wait_id: String, direction: Direction, other: &str) -> DeclareWait {
    let other = |wanted| (direction == wanted).then(|| other.into());
    let [to, from, call] = [Direction::For, Direction::By, Direction::ByCall].map(other);
    DeclareWait { wait_id, to, from, call, exact: false }
}
