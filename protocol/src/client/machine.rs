//! The client: it gives each input and each frame to the part that owns it.

use core::task::{Poll, Waker};

use unwedge_core::session::{
    Answer, AskError, Attachment, Body, Flag, Id, LoanEnd, MessageId, Origin, Progress, Request,
    Requester, Response, SessionState, Taking, Token, Topic, Undelivered, Unread, Wakes,
};
use unwedge_core::{DEFAULT_ASK_TIMEOUT, Inert};

use super::claims::{Claim, Claims};
use super::connection::{Connection, Pace, Phase};
use super::inbound::{AskId, SeenMail, Wanted, progress_frame};
use super::requests::{FAILED, Requests};
use super::{Config, ConnectFailure, Event, Need, Outcomes, RequestIds};
use crate::frame::{
    self, BrokerFrame, ClientFrame, Decoder, Dialect, Envelope, FEATURE, Lease, Lenient, Malformed,
    Message, NewSession, Object, Outbox, RECEIPTS_FEATURE, Raw, Receipt, ReceiptStatus, Register,
    TASKS_FEATURE, Text, encode, field, has_feature,
};
use crate::prelude::*;
use crate::{Now, limits};

/// One session's end of the protocol, across any number of connections.
#[derive(Clone, Debug)]
pub struct Client {
    config: Config,
    joined: Option<Result<Peer, ConnectFailure>>,
    conn: Connection,
    input: Decoder,
    requests: Requests,
    claims: Claims,
    lease: Option<Lease>,
    wanted: Wanted,
    seen_mail: SeenMail,
    session: SessionState<()>,
    wakes: Wakes,
    events: VecDeque<Event>,
}

/// What the driver calls.
impl Client {
    /// A client that is about to connect.
    pub fn new(now: Instant, config: Config) -> Self {
        let ids = RequestIds::new(&config.prefix);
        Self {
            config,
            joined: None,
            conn: Connection::new(now),
            input: Decoder::default(),
            requests: Requests::new(ids.clone()),
            claims: Claims::new(ids),
            lease: None,
            wanted: Wanted::default(),
            seen_mail: SeenMail::default(),
            session: SessionState::default(),
            wakes: Wakes::default(),
            events: VecDeque::new(),
        }
    }

    /// How the first connection has ended: with this session as others see it, or for good.
    pub fn joined(&self) -> Option<&Result<Peer, ConnectFailure>> {
        self.joined.as_ref()
    }

    /// What to do about a socket.
    pub fn need(&self) -> Need {
        self.conn.need()
    }

    /// The bytes to write. After a failure to write, discard them, and read on to the end.
    pub fn output(&mut self) -> &mut Outbox {
        self.conn.outbox()
    }

    /// The next thing for the log.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// The wakers of all who can now go on.
    pub fn take_wakes(&mut self) -> Wakes {
        mem::take(&mut self.wakes)
    }

    /// Whether the driver is to keep its lease locked: its user has a claim, or a lost slot that it
    /// has not let go of.
    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    /// Sets the lease that new claims name. Its file is locked already.
    pub fn set_lease(&mut self, lease: Option<Lease>) {
        self.lease = lease;
    }

    /// The earliest deadline. An ask's own is its caller's to keep, who withdraws it then.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let parts =
            [self.conn.poll_timeout(), self.requests.poll_timeout(), self.claims.poll_timeout()];
        parts.into_iter().flatten().min()
    }

    /// Does what is due.
    pub fn handle_timeout(&mut self, now: Instant) {
        if self.conn.handle_timeout(now) {
            self.fail(now, ConnectFailure::Unresponsive);
        }
        let mut outcomes = self.claims.handle_timeout(now, &mut self.conn);
        outcomes.extend(self.requests.handle_timeout(now, &mut self.conn));
        self.settle(outcomes);
    }

    /// Notes that there is a socket now, and registers on it.
    pub fn handle_connected(&mut self, now: Now) {
        if self.conn.phase() != Phase::Connecting {
            return;
        }
        let Config { id, name, scope, one_shot, cwd, model, pid, .. } = self.config.clone();
        let (label, name) = if one_shot { (name, None) } else { (None, name) };
        let (started_at, last_activity) = (self.config.started_ms, now.unix_ms);
        let session = encode(&NewSession { name, cwd, model, pid, started_at, last_activity });
        let resumed = self.joined.iter().flatten().next().filter(|_| one_shot);
        let register = ClientFrame::Register(Register {
            session_id: Some(resumed.map_or(id, |me| me.id().into())),
            resume: Lenient(resumed.map(|_| true)),
            scope_id: scope,
            session: Raw(&session),
            features: match self.config.read_receipts {
                true => &[FEATURE, RECEIPTS_FEATURE],
                false => &[FEATURE],
            },
            one_shot: Lenient(one_shot.then_some(true)),
            // A stock broker ignores it.
            label,
        });
        self.input = Decoder::default();
        if let Err(too_long) = self.conn.register(&register) {
            self.fail(now.instant, ConnectFailure::Refused(too_long.to_string()));
        }
    }

    /// Notes the end of the socket's input, or a failure to connect or to read.
    pub fn handle_disconnected(&mut self, now: Instant) {
        self.fail(now, ConnectFailure::Unreachable);
    }

    /// Takes bytes that were read.
    pub fn handle_input(&mut self, now: Now, bytes: &[u8]) {
        let mut input = mem::take(&mut self.input);
        input.push(bytes);
        while matches!(self.need(), Need::Input | Need::Shutdown) {
            let (fault, is_fatal) = match input.next_frame() {
                Ok(None) => break,
                Ok(Some(frame)) => match self.dispatch(now, frame) {
                    Ok(()) => continue,
                    Err(fault) => (fault.to_string(), self.conn.phase() == Phase::Registering),
                },
                Err(too_long) => (too_long.to_string(), true),
            };
            self.events.push_back(Event::Warning(format!("a bad frame from the broker: {fault}")));
            if is_fatal {
                let reason = "what listens there does not speak the protocol";
                self.fail(now.instant, ConnectFailure::Refused(reason.into()));
            }
        }
        self.input = input;
        // A grant may want a ping.
        self.handle_timeout(now.instant);
    }

    /// Ends the client at once, as its driver is going.
    pub fn abort(&mut self) {
        self.end_session(&AskError::BrokerLost);
        self.conn.end();
    }
}

/// What the user calls.
impl Client {
    /// Its open requests and its inbox, for what the broker need not hear of.
    pub fn session(&mut self) -> (&mut SessionState<()>, &mut Wakes) {
        (&mut self.session, &mut self.wakes)
    }

    /// Starts a request. Unless it fails here, its outcome comes to the [`session`](Self::session).
    /// Tokens must grow, so that a task is begun again before those of its own.
    pub fn submit(
        &mut self,
        now: Now,
        by: Requester,
        request: &Request,
        waker: &Waker,
    ) -> Result<(), AskError> {
        if self.is_closed() {
            return Err(AskError::Closed);
        }
        if let Request::Acquire(pool, timeout) = request {
            let due = timeout.map(|timeout| now.instant + timeout);
            let claim = Claim { pool: pool.clone(), task: by.task, lease: self.lease, due };
            self.claims.submit(now.instant, &mut self.conn, by.token, claim)?;
        } else {
            self.requests.submit(now.unix_ms, &mut self.conn, by, request)?;
        }
        self.session.open(by.token, (), Some(waker));
        Ok(())
    }

    /// Gives up on a request, and ends its wait. A slot that was lost needs this too.
    pub fn withdraw(&mut self, token: Token) {
        self.session.withdraw(token, &mut self.wakes);
        // A reply that is given up on has gone out all the same.
        if let Some(ask) = self.requests.take_answered(token) {
            self.end_ask(&ask);
        }
        self.requests.withdraw(&mut self.conn, token);
        self.claims.withdraw(&mut self.conn, token);
    }

    /// Removes an ask's edge, and keeps the request.
    pub fn release(&mut self, token: Token) {
        if self.requests.is_ask(token) {
            let message_id = self.requests.ids().wire(token);
            let _ = self.conn.send(&ClientFrame::ReleaseAsk { message_id });
        }
    }

    /// The id that others see on a request's message.
    pub fn message_id(&self, token: Token) -> MessageId {
        wire_id(&self.requests.ids().wire(token))
    }

    /// Whether its asker still waits for the answer to `ask`.
    pub fn is_wanted(&self, ask: &Body) -> bool {
        !self.is_closed() && self.wanted.contains(&ask_id(ask))
    }

    /// The next message, or `None` once the session has closed and none is left.
    pub fn poll_recv(
        &mut self,
        now: Now,
        how: Taking,
        listener: Option<(Token, &Waker)>,
    ) -> Poll<Option<Unread>> {
        let next = self.session.poll_recv(how, listener, &mut self.wakes);
        if let Poll::Ready(Some(unread)) = &next {
            self.report(&unread.message, unread.progress(how));
            self.send_receipt(now, &unread.message, ReceiptStatus::Injected);
        }
        next
    }

    /// Takes back a message that was on loan, and tells how far it has got.
    pub fn end_loan(&mut self, now: Now, unread: Unread, end: LoanEnd) -> Progress {
        let message = unread.message.clone();
        let progress = self.session.end_loan(unread, end, &mut self.wakes);
        self.report(&message, progress);
        if let Progress::Attempts(_) = progress {
            self.send_receipt(now, &message, ReceiptStatus::Queued);
        }
        progress
    }

    /// Tells the broker how far the user has got with a message. At its end, the broker sends more.
    fn report(&mut self, message: &Body, progress: Progress) {
        let Origin::Wire(arrival) = message.origin else { return };
        if let Some(number) = arrival.mail {
            self.seen_mail.set(number, progress);
            let _ = self.conn.send(&progress_frame(progress, number));
        }
        if !matches!(progress, Progress::Attempts(_)) {
            self.conn.credit(arrival);
        }
    }

    /// Tells the broker whether the user has read a message, if that is an ask and it has promised to.
    fn send_receipt(&mut self, now: Now, message: &Body, status: ReceiptStatus) {
        if self.conn.has_additions() && self.config.read_receipts && message.due.is_some() {
            let (message_id, timestamp) = (message.id.to_string(), now.unix_ms as f64);
            let receipt = encode(&Receipt { message_id, timestamp, status, detail: None });
            let _ = self.conn.send(&ClientFrame::MessageReceipt { receipt: Raw(&receipt) });
        }
    }

    /// Sets what lists show as its status, on this connection and on later ones.
    pub fn set_status(&mut self, status: &str) {
        let status = limits::clip(status, limits::ID);
        if self.config.status.as_deref().unwrap_or_default() != status {
            self.config.status = Some(status.into());
            self.send_status();
        }
    }

    fn send_status(&mut self) {
        let Some(status) = self.config.status.as_ref().map(encode) else { return };
        let status = Some(Text(Raw(&status)));
        let _ = self.conn.send(&ClientFrame::Presence {
            name: None,
            runtime_fallback_alias: None,
            status,
        });
    }

    /// Leaves, and gives the broker a moment to see that.
    pub fn close(&mut self, now: Instant) {
        let _ = self.conn.send(&ClientFrame::Unregister);
        self.end_session(&AskError::Closed);
        self.conn.close(now);
    }

    fn end_session(&mut self, error: &AskError) {
        let mut outcomes = self.requests.fail_all(error);
        outcomes.extend(self.claims.fail_all(error));
        self.settle(outcomes);
        self.session.close(&mut self.wakes);
    }

    fn settle(&mut self, outcomes: Outcomes) {
        for (token, outcome) in outcomes {
            self.session.settle(token, outcome, &mut self.wakes);
        }
    }

    fn is_closed(&self) -> bool {
        matches!(self.conn.phase(), Phase::Closing | Phase::Ended)
    }
}

/// What the broker says.
impl Client {
    /// Ends a connection, or an attempt at one.
    fn fail(&mut self, now: Instant, why: ConnectFailure) {
        let was_registered = matches!(self.conn.phase(), Phase::Registered(_));
        let pace = if self.claims.needs_a_broker() { Pace::Urgent } else { Pace::Usual };
        let may_retry = match self.joined {
            None => why == ConnectFailure::Unreachable,
            Some(_) => (!self.config.one_shot || pace == Pace::Urgent) && !self.is_closed(),
        };
        if !may_retry || !self.conn.retry(now, pace) {
            self.joined.get_or_insert(Err(why));
            self.abort();
        } else if was_registered {
            let mut outcomes = self.requests.disconnected();
            outcomes.extend(self.claims.disconnected(now));
            self.settle(outcomes);
            // Their askers have lost the broker too, or are told that we left.
            self.wanted = Wanted::default();
            self.session.notify(Topic::Endings, &mut self.wakes);
            self.events.push_back(Event::Warning("lost the broker; reconnecting".into()));
        }
    }

    fn dispatch(&mut self, time: Now, bytes: &[u8]) -> Result<(), Malformed> {
        let (now, object) = (time.instant, Object::from_bytes(bytes)?);
        let registering = self.conn.phase() == Phase::Registering;
        match BrokerFrame::decode(&object)? {
            BrokerFrame::Registered { session_id, .. } if registering => {
                self.registered(now, session_id, &object);
            }
            BrokerFrame::Error { error, .. } if registering => {
                self.fail(now, ConnectFailure::Refused(error))
            }
            _ if registering => return Err(Malformed("type")),
            BrokerFrame::Error { error, replaced } => {
                let warning = format!("the broker says: {}", Inert(&error));
                self.events.push_back(Event::Warning(warning));
                // Coming back would only throw the other one out in turn.
                replaced.then(|| self.close(now));
            }
            BrokerFrame::Message(envelope) => self.receive(time, &envelope, bytes.len())?,
            BrokerFrame::MessageLost { message_id, to, reason, .. } => {
                let undelivered = Undelivered::new(wire_id(&message_id), to.into(), reason);
                self.events.push_back(Event::Warning(undelivered.to_string()));
                self.session.note_undelivered(undelivered, &mut self.wakes);
            }
            BrokerFrame::HealthOk { request_id, .. } => {
                let outcomes = self.claims.pong(now, &request_id.decode());
                self.settle(outcomes);
            }
            BrokerFrame::MessageControl { from, control } => {
                self.withdrawn(field(&from.object()?, "id")?, control.message_id);
            }
            BrokerFrame::AskWithdrawn { from_id, message_id } => {
                self.withdrawn(from_id, message_id)
            }
            frame => {
                let id =
                    ["messageId", "waitId", "requestId"].map(|name| field::<String>(&object, name));
                let id = id.into_iter().flatten().find_map(|id| self.requests.ids().parse(&id));
                if let Some(token) = id
                    && let Some(outcome) = self.answer(now, token, frame)
                {
                    self.session.settle(token, outcome, &mut self.wakes);
                }
            }
        }
        Ok(())
    }

    fn registered(&mut self, now: Instant, id: String, frame: &Object) {
        let Config { name, one_shot, .. } = self.config.clone();
        let dialect = Dialect::of(frame);
        if dialect == Dialect::Unwedge && !has_feature(frame, TASKS_FEATURE) {
            if self.joined.is_some() {
                let warning = "the broker that has come back is too old for this client; stop it";
                self.events.push_back(Event::Warning(warning.into()));
            }
            // It knows nothing of the slots that were kept, and will grant them to others.
            let outcomes = self.claims.fail_all(&AskError::BrokerLost);
            self.settle(outcomes);
            return self.fail(now, ConnectFailure::TooOld);
        }
        self.conn.registered(dialect);
        // A stock broker has no labels. A generated name at least takes nobody's mail.
        if let (Some(label), true, Dialect::Stock) = (&name, one_shot, dialect) {
            let name = Some(format!("{label} (one-shot)"));
            let presence =
                ClientFrame::Presence { name, runtime_fallback_alias: Some(true), status: None };
            let _ = self.conn.send(&presence);
        }
        match self.joined {
            Some(_) => self.events.push_back(Event::Reconnected),
            None => self.joined = Some(Ok(Peer::new(id, name, one_shot))),
        }
        self.send_status();
        // Slots come before waits, which could make taking them back a deadlock.
        self.requests.reconnected(now, &mut self.conn);
        let outcomes = self.claims.reconnected(now, &mut self.conn);
        self.settle(outcomes);
        self.handle_timeout(now);
    }

    /// Takes a frame that concerns one of our requests, and returns the outcome if it brings one.
    fn answer(&mut self, now: Instant, token: Token, frame: BrokerFrame) -> Option<Response> {
        if self.claims.has(token) {
            return match frame {
                BrokerFrame::SlotGranted { leased, .. } => self.claims.granted(now, token, leased),
                frame => self.claims.refused(token, frame.into_refusal()?),
            };
        }
        if let Some(ask) = self.requests.take_answered(token) {
            match frame {
                BrokerFrame::Delivered { .. } => self.end_ask(&ask),
                _ => ask.answered.set(false),
            }
        }
        let me = self.joined.as_ref()?.as_ref().ok()?;
        self.requests.answer(now, &mut self.conn, me, token, frame)
    }

    /// Notes that an ask to this session has its answer.
    fn end_ask(&mut self, ask: &Body) {
        if self.wanted.remove(&ask_id(ask)) {
            self.session.notify(Topic::Endings, &mut self.wakes);
        }
    }

    fn receive(&mut self, now: Now, envelope: &Envelope, size: usize) -> Result<(), Malformed> {
        let &Envelope { ref from, one_shot, message, timeout_ms, mail_id, attempts } = envelope;
        let (from, message) = (from.info(one_shot)?.peer().clone(), Message::parse(message)?);
        let attempts = attempts.unwrap_or(0);
        if let Some(number) = mail_id
            && let Some(progress) = self.seen_mail.note(number, &message.id, attempts)
        {
            // The broker may have missed what we said of it on the last connection.
            if progress != Progress::Attempts(attempts) {
                let _ = self.conn.send(&progress_frame(progress, number));
            }
            self.conn.credit(self.conn.arrival(size, None));
            return Ok(());
        }
        let no_wake = message.no_wake() == Ok(true);
        let file = |it: frame::Attachment| {
            Attachment::new(it.name.decode().into(), it.content.decode().into())
        };
        let attachments = message.attachments()?.into_iter().map(file).collect();
        let (text, failed) = (message.content.text.decode(), message.failed.0 == Some(true));
        let ask = message.reply_to.as_ref().and_then(|id| self.requests.ids().parse(id));
        let ask = ask.filter(|&ask| self.requests.is_ask(ask) && message.late_reply_to.0.is_none());
        let reply_to = message.reply_to.or(message.late_reply_to.0);
        let timeout = timeout_ms.map_or(DEFAULT_ASK_TIMEOUT, Duration::from_millis);
        let body = Arc::new(Body {
            id: wire_id(&message.id),
            from: Arc::new(from),
            text: text.strip_prefix(FAILED).filter(|_| failed).unwrap_or(&text).into(),
            attachments,
            late: reply_to.is_some() && ask.is_none(),
            reply_to: reply_to.as_deref().map(wire_id),
            failed,
            no_wake,
            due: message.expects_reply.then(|| now.instant + timeout),
            answered: Flag::default(),
            origin: Origin::Wire(self.conn.arrival(size, mail_id)),
        });
        if let Some(due) = body.due {
            self.wanted.insert(now.instant, ask_id(&body), due);
        }
        let Some(ask) = ask else {
            self.session.deliver(body, attempts, &mut self.wakes);
            return Ok(());
        };
        // It bypasses the inbox, so it counts as read now.
        self.report(&body, Progress::Handled);
        self.send_receipt(now, &body, ReceiptStatus::Injected);
        if let Some(reply) = self.requests.finish(ask, Ok(Answer::Reply(body))) {
            self.session.settle(ask, reply, &mut self.wakes);
        }
        Ok(())
    }

    /// An ask stays in the inbox, as its text may still matter. A plain message is taken back.
    fn withdrawn(&mut self, from: String, id: String) {
        let (id, message) = (wire_id(&id), (from, id));
        if self.wanted.remove(&message) {
            self.session.notify(Topic::Endings, &mut self.wakes);
        } else if let Some(unread) =
            self.session.take(|it| it.due.is_none() && it.from.id() == message.0 && it.id == id)
        {
            self.report(&unread.message, Progress::Handled);
        }
    }
}

fn wire_id(id: &str) -> MessageId {
    MessageId(Id::Wire(id.into()))
}

fn ask_id(ask: &Body) -> AskId {
    (ask.from.id().into(), ask.id.to_string())
}
