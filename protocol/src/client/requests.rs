//! A client's open requests, but for its claims. Each gets one last outcome; a task or a declared
//! wait outlives a connection.

use unwedge_core::session::{
    Answer, AskError, Body, Delivery, Direction, Id, Outgoing, Recipient, Request, Requester,
    Response, TIMED_OUT, Token,
};
use unwedge_core::{Graph, TaskKind};

use super::connection::Connection;
use super::{Outcomes, RequestIds, errors, millis};
use crate::frame::{
    self, BeginTask, BrokerFrame, ClientFrame, Code, Content, DeclareAny, DeclareWait, Lenient,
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
    /// The task that has made it.
    task: Option<Token>,
    /// The other session, as an error is to name it.
    name: String,
    /// The ask that it answers, until its verdict.
    answers: Option<Arc<Body>>,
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
    /// With its id, if it is a call.
    Task(TaskKind, Option<String>),
    /// A wait for any that has not been admitted yet.
    DeclaringAny,
    /// A wait for any of these very sessions.
    Any(Vec<Peer>),
    /// A wait for any that ends with its asks, and so with the connection.
    AnyAsk,
    /// A released ask's return to blocking.
    Block,
    /// With the pages so far, if it is for the graph.
    Query(Graph),
}

impl Open {
    fn outlives_connection(&self) -> bool {
        matches!(self.kind, Kind::Wait(..) | Kind::CallWait(..) | Kind::Task(..) | Kind::Any(_))
    }

    /// The frame that makes it again on a new connection, and that begins a task.
    fn again(&self, ids: &RequestIds, token: Token) -> Option<ClientFrame<'static>> {
        let (wait_id, task) = (ids.wire(token), self.task.map(|task| ids.wire(task)));
        Some(match &self.kind {
            Kind::Wait(direction, peer) => {
                let wait = declaration(wait_id, task, *direction, peer.id());
                ClientFrame::DeclareWait(DeclareWait { exact: true, ..wait })
            }
            Kind::CallWait(call, _) => {
                ClientFrame::DeclareWait(declaration(wait_id, task, Direction::ByCall, call))
            }
            Kind::Task(kind, call) => {
                let background = *kind == TaskKind::Background;
                ClientFrame::BeginTask(BeginTask { wait_id, task, background, call: call.clone() })
            }
            Kind::Any(peers) => {
                let to = peers.iter().map(|peer| peer.id().into()).collect();
                let asks = Vec::new();
                ClientFrame::DeclareAny(DeclareAny { wait_id, task, to, asks, exact: true })
            }
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Requests {
    ids: RequestIds,
    open: BTreeMap<Token, Open>,
    redeclare: BTreeSet<(Instant, Token)>,
    redeclare_until: Instant,
}

impl Requests {
    pub(super) fn new(ids: RequestIds) -> Self {
        Self { ids, ..Self::default() }
    }

    pub(super) fn ids(&self) -> &RequestIds {
        &self.ids
    }

    pub(super) fn is_ask(&self, token: Token) -> bool {
        self.open.get(&token).is_some_and(|open| open.kind == Kind::Ask)
    }

    pub(super) fn submit(
        &mut self,
        now_ms: u64,
        conn: &mut Connection,
        by: Requester,
        request: &Request,
    ) -> Result<(), AskError> {
        let (wait_id, task) = (self.ids.wire(by.token), by.task.map(|task| self.ids.wire(task)));
        let json;
        let (kind, name, frame) = match request {
            Request::Send(outgoing) => return self.send(now_ms, conn, by, outgoing),
            Request::Task(kind) => return self.begin_task(conn, by, *kind, None),
            Request::Call(id) => return self.begin_task(conn, by, TaskKind::Awaited, Some(id)),
            Request::Acquire(..) => unreachable!("a claim goes to `Claims`"),
            Request::Declare(direction, name) => {
                let wait = declaration(wait_id, task, *direction, name);
                (Kind::Declaring(*direction), name.clone(), ClientFrame::DeclareWait(wait))
            }
            Request::DeclareAny(names) => {
                let wait = DeclareAny { wait_id, task, to: names.clone(), ..DeclareAny::default() };
                (Kind::DeclaringAny, String::new(), ClientFrame::DeclareAny(wait))
            }
            Request::Block(ask) => {
                let message_id = self.ids.wire(*ask);
                (Kind::Block, String::new(), ClientFrame::BlockAsk { wait_id, message_id })
            }
            Request::BlockAny(asks) => {
                let asks = asks.iter().map(|&ask| self.ids.wire(ask)).collect();
                let wait = DeclareAny { wait_id, task, asks, ..DeclareAny::default() };
                (Kind::AnyAsk, String::new(), ClientFrame::DeclareAny(wait))
            }
            Request::Sessions | Request::Graph | Request::Status => {
                json = encode(&wait_id);
                let request_id = Text(Raw(&json));
                let frame = match request {
                    Request::Sessions => ClientFrame::List { request_id },
                    Request::Graph => ClientFrame::Graph { request_id },
                    _ => ClientFrame::Status { request_id },
                };
                (Kind::Query(Graph::default()), String::new(), frame)
            }
        };
        conn.request(&frame)?;
        self.open.insert(by.token, Open { kind, task: by.task, name, answers: None });
        Ok(())
    }

    fn send(
        &mut self,
        now_ms: u64,
        conn: &mut Connection,
        by: Requester,
        outgoing: &Outgoing,
    ) -> Result<(), AskError> {
        let &Outgoing { ref to, ref text, timeout, durable, no_wake, released, ends } = outgoing;
        if durable && conn.is_stock() {
            return Err(AskError::Unsupported);
        }
        let (to, name, reply_to, answers, failed) = match to {
            Recipient::Named(name) => (&**name, name.clone(), None, None, false),
            Recipient::Asker { ask, failed } => match (&ask.id.0, ask.due) {
                (Id::Wire(id), Some(_)) => {
                    (ask.from.id(), ask.from.to_string(), Some(&**id), Some(ask), *failed)
                }
                _ => return Err(AskError::NotAsked),
            },
        };
        let (id, timestamp, expects_reply) = (&self.ids.wire(by.token), now_ms, timeout.is_some());
        let text: &str = if failed { &[FAILED, text].concat() } else { text };
        let content = Content { text, attachments: None };
        let message = encode(&NewMessage {
            id,
            timestamp,
            content,
            expects_reply,
            reply_to,
            failed,
            no_wake,
        });
        let is_ours = conn.has_additions();
        conn.request(&ClientFrame::Send(Send {
            to: to.into(),
            message: Raw(&message),
            timeout_ms: timeout.filter(|_| is_ours).map(|it| millis(it).into()),
            durable: Lenient(durable.then_some(true)),
            released: Lenient((released && is_ours).then_some(true)),
            wait_id: Lenient(ends.map(|any| self.ids.wire(any))),
            task: Lenient(by.task.filter(|_| is_ours).map(|task| self.ids.wire(task))),
        }))?;

        if let Some(any) = ends.and_then(|any| self.open.get_mut(&any)) {
            any.kind = Kind::AnyAsk;
        }
        if let Some(ask) = answers {
            ask.answered.set(true);
        }
        let kind = if expects_reply { Kind::Ask } else { Kind::Message };
        self.open.insert(by.token, Open { kind, task: by.task, name, answers: answers.cloned() });
        Ok(())
    }

    fn begin_task(
        &mut self,
        conn: &mut Connection,
        by: Requester,
        kind: TaskKind,
        call: Option<&String>,
    ) -> Result<(), AskError> {
        let (kind, name) = (Kind::Task(kind, call.cloned()), String::new());
        let open = Open { kind, task: by.task, name, answers: None };
        let sent = open.again(&self.ids, by.token).map_or(Ok(()), |frame| conn.send(&frame));
        // Only others need a call at once. A task is begun on the next connection that has tasks.
        if call.is_some() {
            sent?;
        }
        self.open.insert(by.token, open);
        Ok(())
    }

    /// Forgets a request, and ends its wait. A lost connection has ended that already.
    pub(super) fn withdraw(&mut self, conn: &mut Connection, token: Token) {
        let _ =
            conn.send(&match (self.open.remove(&token).map(|it| it.kind), self.ids.wire(token)) {
                (Some(Kind::Ask), message_id) => ClientFrame::CancelAsk { message_id },
                (None | Some(Kind::Message | Kind::Block | Kind::Query(_)), _) => return,
                (Some(_), wait_id) => ClientFrame::EndWait { wait_id },
            });
    }

    /// Gives a request its last outcome.
    pub(super) fn finish(&mut self, token: Token, outcome: Response) -> Option<Response> {
        self.open.remove(&token).map(|_| outcome)
    }

    pub(super) fn fail_all(&mut self, error: &AskError) -> Outcomes {
        self.redeclare.clear();
        mem::take(&mut self.open).into_keys().map(|token| (token, Err(error.clone()))).collect()
    }

    /// Ends every request but the tasks and the admitted waits, which are made again on the next
    /// connection.
    pub(super) fn disconnected(&mut self) -> Outcomes {
        self.redeclare.clear();
        let mut outcomes = Vec::new();
        self.open.retain(|&token, open| {
            if !open.outlives_connection() {
                outcomes.push((token, Err(AskError::BrokerLost)));
            }
            open.outlives_connection()
        });
        outcomes
    }

    /// Begins the tasks again at once, each after its parent, and has the waits follow.
    pub(super) fn reconnected(&mut self, now: Instant, conn: &mut Connection) {
        self.redeclare_until = now + REDECLARE_TIME;
        for (&token, open) in &self.open {
            match (&open.kind, open.again(&self.ids, token)) {
                // A stock broker has none.
                (Kind::Task(..), Some(frame)) => _ = conn.send(&frame),
                _ => _ = self.redeclare.insert((now, token)),
            }
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.redeclare.first().map(|&(due, _)| due)
    }

    /// Declares again the waits that are due for it.
    pub(super) fn handle_timeout(&mut self, now: Instant, conn: &mut Connection) -> Outcomes {
        let mut failed = Vec::new();
        while let Some(&(due, token)) = self.redeclare.first()
            && now >= due
        {
            self.redeclare.pop_first();
            let frame = self.open.get(&token).and_then(|open| open.again(&self.ids, token));
            if let Some(Err(error)) = frame.map(|frame| conn.send(&frame)) {
                self.open.remove(&token);
                failed.push((token, Err(error)));
            }
        }
        failed
    }

    /// The ask that a message answers, once.
    pub(super) fn take_answered(&mut self, token: Token) -> Option<Arc<Body>> {
        self.open.get_mut(&token)?.answers.take()
    }

    /// Takes a frame that concerns the request `id`.
    pub(super) fn answer(
        &mut self,
        now: Instant,
        conn: &mut Connection,
        me: &Peer,
        id: Token,
        frame: BrokerFrame,
    ) -> Option<Response> {
        let Open { kind, name, .. } = self.open.get_mut(&id)?;
        let outcome = match (frame, &mut *kind) {
            (BrokerFrame::Delivered { delivery, .. }, Kind::Message) => {
                let is_queued = delivery == Some(frame::Delivery::Queued);
                Ok(Answer::Sent(if is_queued { Delivery::Queued } else { Delivery::Delivered }))
            }
            (frame @ BrokerFrame::DeliveryFailed { .. }, _) => {
                let mut refusal = frame.into_refusal()?;
                // A stock broker sees only cycles of two, and names nobody.
                if refusal.code == Code::EMutualAsk && refusal.cycle.is_none() {
                    let other = Peer::new(name.clone(), None, false);
                    refusal.cycle = Some(Vec::from([me.into(), (&other).into()]));
                }
                return self.refused(now, id, refusal);
            }
            (BrokerFrame::WaitDeclared { .. }, Kind::Block) => Ok(Answer::Done),
            (BrokerFrame::AnyDeclared { peers, .. }, Kind::DeclaringAny | Kind::AnyAsk) => {
                let peers = Vec::from_iter(peers.into_iter().map(Peer::from));
                if *kind == Kind::DeclaringAny {
                    *kind = Kind::Any(peers.clone());
                }
                return Some(Ok(Answer::DeclaredAny(peers)));
            }
            (BrokerFrame::WaitEnded { peer, .. }, Kind::Any(_) | Kind::AnyAsk) => {
                Err(AskError::peer_left(peer.into()))
            }
            (BrokerFrame::WaitDeclared { peer, .. }, &mut Kind::Declaring(direction)) => {
                *kind = match direction {
                    Direction::ByCall => Kind::CallWait(name.clone(), peer.clone().into()),
                    Direction::For | Direction::By => Kind::Wait(direction, peer.clone().into()),
                };
                return Some(Ok(Answer::Declared(peer.into())));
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
                Err(AskError::peer_left(peer.into()))
            }
            (BrokerFrame::AskEnded { peer, .. }, _) => {
                Err(peer.map_or(TIMED_OUT, |peer| AskError::peer_left(peer.into())))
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
                Ok(Answer::Graph((!more).then(|| mem::take(graph))?.into()))
            }
            (BrokerFrame::Status { status, .. }, _) => Ok(Answer::Status(status.into())),
            _ => return None,
        };
        self.finish(id, outcome)
    }

    fn refused(&mut self, now: Instant, id: Token, refusal: Refusal) -> Option<Response> {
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
            _ => Err(errors::of_refusal(name, refusal)),
        };
        self.finish(id, outcome)
    }

    fn peer_is_absent(&mut self, now: Instant, id: Token, peer: Peer) -> Option<Response> {
        if now >= self.redeclare_until {
            return self.finish(id, Err(AskError::peer_left(peer)));
        }
        self.redeclare.insert((now + REDECLARE_PAUSE, id));
        None
    }
}

fn declaration(
    wait_id: String,
    task: Option<String>,
    direction: Direction,
    other: &str,
) -> DeclareWait {
    let other = |wanted| (direction == wanted).then(|| other.into());
    let [to, from, call] = [Direction::For, Direction::By, Direction::ByCall].map(other);
    DeclareWait { wait_id, task, to, from, call, exact: false }
}
