//! Turning a new request into its frame.
//!
//! A request is recorded only if its frame could be queued. The exception is a plain task, which can
//! begin on a later connection.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;

use unwedge_core::session::{
    ActivityReport, AskError, Body, Direction, Outgoing, RawId, Recipient, ReplyKind, Request,
    Requester, Subject, Token,
};
use unwedge_core::{Graph, TaskKind};

use super::{FAILED_PREFIX, Kind, OpenRequest, Requests, begin_task_frame, declare_wait};
use crate::client::connection::Connection;
use crate::client::{timeout_millis, true_or_absent};
use crate::frame::{
    ClientFrame, Content, DeclareAny, Lenient, NewMessage, Raw, SendFrame, SetActivity, Text,
    encode,
};

impl Requests {
    /// Queues the frame of a request, and records the request. `unix_ms` is the wall clock's time.
    pub(in crate::client) fn submit(
        &mut self,
        unix_ms: u64,
        conn: &mut Connection,
        requester: Requester,
        request: &Request,
    ) -> Result<(), AskError> {
        let open = match request {
            Request::Send(outgoing) => self.send_message(unix_ms, conn, requester, outgoing)?,
            Request::Task(kind) => self.begin_task(conn, requester, *kind),
            Request::Call(id) => self.begin_call(conn, requester, id)?,
            Request::Declare(direction, other) => {
                self.declare(conn, requester, *direction, other)?
            }
            Request::DeclareAny(others) => self.declare_any(conn, requester, others)?,
            Request::Block(ask) => self.block(conn, requester, *ask)?,
            Request::BlockAny(asks) => self.block_any(conn, requester, asks)?,
            Request::Sessions => {
                self.query(conn, requester, |request_id| ClientFrame::List { request_id })?
            }
            Request::Graph => {
                self.query(conn, requester, |request_id| ClientFrame::Graph { request_id })?
            }
            Request::Status => {
                self.query(conn, requester, |request_id| ClientFrame::Status { request_id })?
            }
            Request::Report(report) => self.report(conn, requester, report)?,
            Request::CancelWaitsOf(session) => self.cancel_waits(conn, requester, session)?,
            Request::Acquire(..) => {
                debug_assert!(false, "`Client::submit` gives claims to `Claims`");
                return Err(AskError::Unsupported);
            }
        };
        self.open.insert(requester.token, open);
        Ok(())
    }

    /// Sends a plain message, an ask or a reply.
    fn send_message(
        &mut self,
        unix_ms: u64,
        conn: &mut Connection,
        requester: Requester,
        outgoing: &Outgoing,
    ) -> Result<OpenRequest, AskError> {
        if outgoing.durable && conn.has_pi_broker() {
            return Err(AskError::Unsupported);
        }
        let route = Route::to(&outgoing.to)?;

        let message = encode_message(&self.ids.to_wire(requester.token), unix_ms, &route, outgoing);
        let mut send = SendFrame {
            to: route.address.into(),
            message: Raw(&message),
            durable: true_or_absent(outgoing.durable),
            wait_id: Lenient(outgoing.attached_to.map(|wait| self.ids.to_wire(wait))),
            timeout_ms: None,
            released: Lenient(None),
            task: Lenient(None),
            quiet: Lenient(None),
        };
        // pi-intercom's broker knows none of these fields, and the message works without them.
        if conn.has_unwedge_broker() {
            send.timeout_ms = outgoing.timeout.map(|timeout| timeout_millis(timeout).into());
            send.released = true_or_absent(outgoing.released);
            send.task = Lenient(self.task_id(requester));
            // An ask has no use for its `delivered`, unless that tells that it has answered another.
            send.quiet = true_or_absent(outgoing.timeout.is_some() && route.answered_ask.is_none());
        }
        conn.send_request(&ClientFrame::Send(send))?;

        // A wait for any now ends with this ask, so it is not to be declared again after a reconnect.
        // The wait may also have ended already, which `AskAny` hears of from the wait's own response.
        if let Some(token) = outgoing.attached_to
            && let Some(wait) = self.open.get_mut(&token)
        {
            wait.kind = Kind::WaitForAsks;
        }
        if let Some(ask) = route.answered_ask {
            ask.answered.set(true);
        }
        Ok(OpenRequest {
            kind: if outgoing.timeout.is_some() { Kind::Ask } else { Kind::Message },
            task: requester.task,
            target: route.target,
            answered_ask: route.answered_ask.cloned(),
        })
    }

    /// A task cannot fail here. If there is no broker that knows tasks, it begins on the next
    /// connection to one.
    fn begin_task(
        &self,
        conn: &mut Connection,
        requester: Requester,
        kind: TaskKind,
    ) -> OpenRequest {
        conn.send_if_possible(&begin_task_frame(&self.ids, requester, kind, None));
        OpenRequest::new(Kind::Task { kind, call_id: None }, requester.task)
    }

    /// Unlike a plain task, a call has to begin now, since other processes are about to look for it.
    fn begin_call(
        &self,
        conn: &mut Connection,
        requester: Requester,
        id: &str,
    ) -> Result<OpenRequest, AskError> {
        let kind = TaskKind::Awaited;
        conn.send_request(&begin_task_frame(&self.ids, requester, kind, Some(id)))?;
        Ok(OpenRequest::new(Kind::Task { kind, call_id: Some(id.into()) }, requester.task))
    }

    fn declare(
        &self,
        conn: &mut Connection,
        requester: Requester,
        direction: Direction,
        other: &str,
    ) -> Result<OpenRequest, AskError> {
        let wait_id = self.ids.to_wire(requester.token);
        let wait = declare_wait(wait_id, self.task_id(requester), direction, other);
        conn.send_request(&ClientFrame::DeclareWait(wait))?;

        let mut request = OpenRequest::new(Kind::Declaring(direction), requester.task);
        request.target = other.into();
        Ok(request)
    }

    fn declare_any(
        &self,
        conn: &mut Connection,
        requester: Requester,
        others: &[String],
    ) -> Result<OpenRequest, AskError> {
        conn.send_request(&ClientFrame::DeclareAny(DeclareAny {
            wait_id: self.ids.to_wire(requester.token),
            task: self.task_id(requester),
            to: others.to_vec(),
            asks: Vec::new(),
            exact: false,
        }))?;
        Ok(OpenRequest::new(Kind::DeclaringAny, requester.task))
    }

    fn block(
        &self,
        conn: &mut Connection,
        requester: Requester,
        ask: Token,
    ) -> Result<OpenRequest, AskError> {
        conn.send_request(&ClientFrame::BlockAsk {
            wait_id: self.ids.to_wire(requester.token),
            message_id: self.ids.to_wire(ask),
        })?;
        Ok(OpenRequest::new(Kind::Block, requester.task))
    }

    fn block_any(
        &self,
        conn: &mut Connection,
        requester: Requester,
        asks: &[Token],
    ) -> Result<OpenRequest, AskError> {
        conn.send_request(&ClientFrame::DeclareAny(DeclareAny {
            wait_id: self.ids.to_wire(requester.token),
            task: self.task_id(requester),
            to: Vec::new(),
            asks: asks.iter().map(|&ask| self.ids.to_wire(ask)).collect(),
            exact: false,
        }))?;
        Ok(OpenRequest::new(Kind::WaitForAsks, requester.task))
    }

    /// Sends the frame that `make_frame` builds around the request's id.
    fn query(
        &self,
        conn: &mut Connection,
        requester: Requester,
        make_frame: fn(Text<'_>) -> ClientFrame<'_>,
    ) -> Result<OpenRequest, AskError> {
        self.send_with_request_id(conn, requester, make_frame)?;
        Ok(OpenRequest::new(Kind::Query(Graph::default()), requester.task))
    }

    fn send_with_request_id(
        &self,
        conn: &mut Connection,
        requester: Requester,
        make_frame: impl FnOnce(Text<'_>) -> ClientFrame<'_>,
    ) -> Result<(), AskError> {
        let id_as_json = encode(&self.ids.to_wire(requester.token));
        conn.send_request(&make_frame(Text(Raw(&id_as_json))))
    }

    fn report(
        &self,
        conn: &mut Connection,
        requester: Requester,
        report: &ActivityReport,
    ) -> Result<OpenRequest, AskError> {
        let (session, call) = match &report.subject {
            Subject::Session(name) => (Some(name.clone()), None),
            Subject::Call(id) => (None, Some(id.clone())),
        };
        self.send_with_request_id(conn, requester, |request_id| {
            ClientFrame::SetActivity(SetActivity {
                request_id,
                session,
                call,
                kind: report.kind,
                text: report.text.clone(),
                pool: report.pool.clone(),
                age_ms: report.age.as_millis() as u64,
            })
        })?;
        Ok(OpenRequest::new(Kind::Command, requester.task))
    }

    fn cancel_waits(
        &self,
        conn: &mut Connection,
        requester: Requester,
        session: &str,
    ) -> Result<OpenRequest, AskError> {
        self.send_with_request_id(conn, requester, |request_id| ClientFrame::CancelWaits {
            request_id,
            session: session.into(),
        })?;

        let mut request = OpenRequest::new(Kind::Command, requester.task);
        request.target = session.into();
        Ok(request)
    }

    /// The id on the wire of the task that makes a request, unless the session itself makes it.
    fn task_id(&self, requester: Requester) -> Option<String> {
        requester.task.map(|task| self.ids.to_wire(task))
    }
}

/// Where a message goes, and what it answers.
struct Route<'a> {
    /// The name or id that the broker looks up.
    address: &'a str,
    /// How an error names the receiver.
    target: String,
    /// The ask that the message answers, if it is a reply.
    answered_ask: Option<&'a Arc<Body>>,
    /// The id of that ask on the wire.
    reply_to: Option<&'a str>,
    /// Whether the message is a reply that reports a failure.
    failed: bool,
}

impl<'a> Route<'a> {
    fn to(recipient: &'a Recipient) -> Result<Self, AskError> {
        match recipient {
            Recipient::Named(name) => Ok(Self {
                address: name,
                target: name.clone(),
                answered_ask: None,
                reply_to: None,
                failed: false,
            }),
            Recipient::Asker { ask, kind } => match &ask.id.0 {
                RawId::Wire(ask_id) if ask.is_ask() => Ok(Self {
                    address: ask.from.id(),
                    target: ask.from.to_string(),
                    answered_ask: Some(ask),
                    reply_to: Some(ask_id),
                    failed: *kind == ReplyKind::Failure,
                }),
                // The message is not an ask, or it has come through a hub.
                _ => Err(AskError::NotAsked),
            },
        }
    }
}

/// The JSON of the `message` field of a `send`, which the broker relays to the receiver.
fn encode_message(id: &str, unix_ms: u64, route: &Route<'_>, outgoing: &Outgoing) -> String {
    let text =
        if route.failed { &format!("{FAILED_PREFIX}{}", outgoing.text) } else { &outgoing.text };
    encode(&NewMessage {
        id,
        timestamp: unix_ms,
        content: Content { text: text.as_str(), attachments: None },
        expects_reply: outgoing.timeout.is_some(),
        reply_to: route.reply_to,
        failed: route.failed,
        no_wake: outgoing.no_wake,
    })
}
