//! A client's open requests, other than its claims on slots.
//!
//! A request is recorded when its frame is queued ([`submit`]), and removed when one of the broker's
//! frames gives it its final response ([`respond`]), or when it is withdrawn.
//!
//! Most requests fail when the connection is lost. Tasks and admitted waits outlive it, and this file
//! repeats them on the next connection. The other session of a wait may take longer to reconnect, so
//! the wait is declared again every [`REDECLARE_INTERVAL`], for up to [`REDECLARE_WINDOW`].

mod respond;
mod submit;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use unwedge_core::session::{AskError, Body, Direction, Requester, Token};
use unwedge_core::{Graph, Instant, Peer, TaskKind};

use super::connection::Connection;
use super::{Outcome, RequestIds};
use crate::frame::{BeginTask, ClientFrame, DeclareAny, DeclareWait};

/// Starts the text of a failed reply, for receivers that do not know the `failed` field.
pub(super) const FAILED_PREFIX: &str = "[failed] ";

/// For how long after a reconnect a wait is declared again, while its other session is not back.
/// It is a generous guess: a client that is still running retries at least every 2 s.
const REDECLARE_WINDOW: Duration = Duration::from_secs(30);
/// The pause between those attempts. It is short, since a deadlock can go unseen until one succeeds.
const REDECLARE_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
struct OpenRequest {
    kind: Kind,
    /// The task that has made the request, unless the session itself has.
    task: Option<Token>,
    /// How the user has named the other session or the call, for errors. It is empty if the request
    /// has no single target.
    target: String,
    /// If the request sends a reply, the ask that it answers, until the broker accepts or refuses it.
    answered_ask: Option<Arc<Body>>,
}

/// What a request is, and how far it has got.
#[derive(Clone, Debug, PartialEq)]
enum Kind {
    /// A plain message or reply, which waits for its delivery status.
    Message,
    /// An ask, which waits for its reply.
    Ask,
    /// A task. It has an id if it is a call.
    Task { kind: TaskKind, call_id: Option<String> },

    /// A declared wait that has not been admitted yet. It then becomes a `Wait`.
    Declaring(Direction),
    /// An admitted wait. It is tied to `peer`'s id, even if another session takes that name.
    Wait { direction: Direction, peer: Peer },

    /// A wait for any that has not been admitted yet. It then becomes a `WaitForAny`.
    DeclaringAny,
    /// An admitted wait for any, which is tied to the ids of these sessions.
    WaitForAny(Vec<Peer>),
    /// A wait for any that has asks attached. It ends with them, and so with the connection.
    WaitForAsks,

    /// The request to make a released ask block again.
    Block,
    /// A request for the sessions, the status or the graph. The graph comes in pages, which are
    /// gathered here.
    Query(Graph),
    /// A report or a cancel, which the broker only confirms.
    Command,
}

impl Kind {
    fn outlives_connection(&self) -> bool {
        matches!(self, Self::Task { .. } | Self::Wait { .. } | Self::WaitForAny(_))
    }
}

impl OpenRequest {
    fn new(kind: Kind, task: Option<Token>) -> Self {
        Self { kind, task, target: String::new(), answered_ask: None }
    }

    /// The frame that declares this request again on a new connection, if it is an admitted wait.
    fn redeclare_frame(&self, ids: &RequestIds, token: Token) -> Option<ClientFrame<'static>> {
        let wait_id = ids.to_wire(token);
        let task = self.task.map(|task| ids.to_wire(task));
        match &self.kind {
            // This wait names a call, by the id in `target`. `wait_declared` then checks that the
            // call is still the same session's.
            Kind::Wait { direction: direction @ Direction::AwaitedByCall, .. } => {
                let wait = declare_wait(wait_id, task, *direction, &self.target);
                Some(ClientFrame::DeclareWait(wait))
            }
            Kind::Wait { direction, peer } => {
                // `exact` has the broker match only the whole id, and no name or start of an id.
                let wait = declare_wait(wait_id, task, *direction, peer.id());
                Some(ClientFrame::DeclareWait(DeclareWait { exact: true, ..wait }))
            }
            Kind::WaitForAny(peers) => {
                let to = peers.iter().map(|peer| peer.id().into()).collect();
                let wait = DeclareAny { wait_id, task, to, asks: Vec::new(), exact: true };
                Some(ClientFrame::DeclareAny(wait))
            }
            _ => None,
        }
    }
}

/// The frame that begins the task of `requester`'s token. With a `call_id`, the task is a call.
fn begin_task_frame(
    ids: &RequestIds,
    requester: Requester,
    kind: TaskKind,
    call_id: Option<&str>,
) -> ClientFrame<'static> {
    ClientFrame::BeginTask(BeginTask {
        wait_id: ids.to_wire(requester.token),
        task: requester.task.map(|parent| ids.to_wire(parent)),
        background: kind == TaskKind::Background,
        call: call_id.map(String::from),
    })
}

/// The fields of a `declare_wait` frame. `other` is a session, or the id of a call.
fn declare_wait(
    wait_id: String,
    task: Option<String>,
    direction: Direction,
    other: &str,
) -> DeclareWait {
    let mut wait = DeclareWait { wait_id, task, to: None, from: None, call: None, exact: false };
    let other = Some(other.into());
    match direction {
        Direction::WaitsFor => wait.to = other,
        Direction::AwaitedBy => wait.from = other,
        Direction::AwaitedByCall => wait.call = other,
    }
    wait
}

/// The open requests of a client.
///
/// # Invariants
/// - A request gets at most one final response, since that removes it.
/// - Without a connection, only requests that outlive one are open, and none is due to be repeated.
#[derive(Clone, Debug, Default)]
pub(super) struct Requests {
    ids: RequestIds,
    /// In the order of their tokens, so that each task comes before the requests that are made in it.
    open: BTreeMap<Token, OpenRequest>,
    /// The waits to declare again, by when. A token stays here if its request ends meanwhile.
    redeclare_queue: BTreeSet<(Instant, Token)>,
    /// The end of the [`REDECLARE_WINDOW`] of the current connection.
    redeclare_deadline: Instant,
}

impl Requests {
    pub(super) fn new(ids: RequestIds) -> Self {
        Self { ids, ..Self::default() }
    }

    pub(super) fn ids(&self) -> &RequestIds {
        &self.ids
    }

    pub(super) fn contains(&self, token: Token) -> bool {
        self.open.contains_key(&token)
    }

    /// Whether `token` is that of an ask which still waits for its reply.
    pub(super) fn is_open_ask(&self, token: Token) -> bool {
        self.open.get(&token).is_some_and(|request| request.kind == Kind::Ask)
    }

    /// Forgets an ask whose reply has come.
    pub(super) fn finish_ask(&mut self, token: Token) {
        debug_assert!(self.is_open_ask(token), "the reply is late");
        self.open.remove(&token);
    }

    /// The ask that the request `token` answers, if it is a reply. It is returned only once.
    pub(super) fn take_answered_ask(&mut self, token: Token) -> Option<Arc<Body>> {
        self.open.get_mut(&token)?.answered_ask.take()
    }

    /// Tells the broker that an ask or a task no longer blocks, unless it has ended.
    pub(super) fn release(&mut self, conn: &mut Connection, token: Token) {
        let Some(request) = self.open.get_mut(&token) else { return };
        let id = self.ids.to_wire(token);
        match &mut request.kind {
            Kind::Ask => conn.send_if_possible(&ClientFrame::ReleaseAsk { message_id: id }),
            Kind::Task { kind: kind @ TaskKind::Awaited, .. } => {
                // After a reconnect, it begins as a background task.
                *kind = TaskKind::Background;
                conn.send_if_possible(&ClientFrame::DetachTask { wait_id: id });
            }
            _ => {}
        }
    }

    /// Forgets a request, and has the broker end its wait or its task.
    pub(super) fn withdraw(&mut self, conn: &mut Connection, token: Token) {
        let Some(request) = self.open.remove(&token) else { return };
        let frame = match request.kind {
            // The broker keeps nothing for these.
            Kind::Message | Kind::Block | Kind::Query(_) | Kind::Command => return,
            Kind::Ask => ClientFrame::CancelAsk { message_id: self.ids.to_wire(token) },
            Kind::Task { .. }
            | Kind::Declaring(_)
            | Kind::Wait { .. }
            | Kind::DeclaringAny
            | Kind::WaitForAny(_)
            | Kind::WaitForAsks => ClientFrame::EndWait { wait_id: self.ids.to_wire(token) },
        };
        conn.send_if_possible(&frame);
    }

    pub(super) fn fail_all(&mut self, error: &AskError) -> Vec<Outcome> {
        self.redeclare_queue.clear();
        let tokens = mem::take(&mut self.open).into_keys();
        tokens.map(|token| Outcome { token, response: Err(error.clone()) }).collect()
    }

    /// Fails the requests that do not outlive a connection.
    pub(super) fn handle_disconnected(&mut self) -> Vec<Outcome> {
        self.redeclare_queue.clear();

        let mut outcomes = Vec::new();
        for (&token, request) in &self.open {
            if !request.kind.outlives_connection() {
                outcomes.push(Outcome { token, response: Err(AskError::BrokerLost) });
            }
        }
        self.open.retain(|_, request| request.kind.outlives_connection());
        outcomes
    }

    /// Begins the tasks again, and makes the waits due for the next `handle_timeout`.
    pub(super) fn handle_reconnected(&mut self, now: Instant, conn: &mut Connection) {
        self.redeclare_deadline = now + REDECLARE_WINDOW;
        for (&token, request) in &self.open {
            if let Kind::Task { kind, call_id } = &request.kind {
                let requester = Requester { token, task: request.task };
                let frame = begin_task_frame(&self.ids, requester, *kind, call_id.as_deref());
                conn.send_if_possible(&frame);
            } else {
                // Besides tasks, only admitted waits have outlived the last connection.
                self.redeclare_queue.insert((now, token));
            }
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.redeclare_queue.first().map(|&(due, _)| due)
    }

    /// Declares again the waits that are due. They fail if the new broker is pi-intercom's.
    pub(super) fn handle_timeout(&mut self, now: Instant, conn: &mut Connection) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        while let Some(&(due, token)) = self.redeclare_queue.first()
            && now >= due
        {
            self.redeclare_queue.pop_first();
            // Since it was queued, the wait may have ended, or have become a `WaitForAsks`.
            let Some(request) = self.open.get(&token) else { continue };
            let Some(frame) = request.redeclare_frame(&self.ids, token) else { continue };
            if let Err(error) = conn.send(&frame) {
                self.open.remove(&token);
                outcomes.push(Outcome { token, response: Err(error) });
            }
        }
        outcomes
    }

    /// Checks the invariants that hold while the client has no connection.
    pub(super) fn assert_disconnected(&self) {
        for request in self.open.values() {
            assert!(request.kind.outlives_connection(), "{request:?} has outlived its connection");
        }
        assert!(self.redeclare_queue.is_empty(), "a wait is due with no connection");
    }
}
