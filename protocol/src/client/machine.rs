//! The client: it gives each input and each frame to the part that owns it.

use unwedge_core::{DEFAULT_ASK_TIMEOUT, Inert};

use super::connection::{Connection, Pace, Phase};
use super::inbound::{Progress, SeenMail, Wanted};
use super::requests::{FAILED, Requests};
use super::{
    Answer, Config, ConnectFailure, Event, Failure, Incoming, Need, Request, RequestId, Unread,
};
use crate::frame::{
    Attachment, BrokerFrame, ClientFrame, Code, Decoder, Dialect, Envelope, FEATURE, Lenient,
    Malformed, Message, NewSession, Object, Outbox, RECEIPTS_FEATURE, Raw, Receipt, ReceiptStatus,
    Register, TASKS_FEATURE, Text, encode, field, has_feature,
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
    wanted: Wanted,
    seen_mail: SeenMail,
    events: VecDeque<Event>,
}

/// What the driver calls.
impl Client {
    /// A client that is about to connect.
    pub fn new(now: Instant, config: Config) -> Self {
        let (conn, requests) = (Connection::new(now), Requests::new(&config.prefix));
        let (joined, input, wanted, seen_mail, events) = Default::default();
        Self { config, joined, conn, input, requests, wanted, seen_mail, events }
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

    /// The next thing for the user.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// The earliest deadline. An ask's own is its caller's to keep, who withdraws it then.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.conn.poll_timeout().into_iter().chain(self.requests.poll_timeout()).min()
    }

    /// Does what is due.
    pub fn handle_timeout(&mut self, now: Instant) {
        if self.conn.handle_timeout(now) {
            self.fail(now, ConnectFailure::Unresponsive);
        }
        self.events.extend(self.requests.handle_timeout(now, &mut self.conn));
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
    pub fn handle_input(&mut self, now: Instant, bytes: &[u8]) {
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
                self.fail(now, ConnectFailure::Refused(reason.into()));
            }
        }
        self.input = input;
    }

    /// Ends the client at once, as its driver is going.
    pub fn abort(&mut self) {
        self.events.extend(self.requests.fail_all(Failure::BrokerLost));
        self.conn.end();
        self.events.push_back(Event::Closed);
    }
}

/// What the user calls.
impl Client {
    /// Starts a request. Unless it fails here or is withdrawn, it ends in an [`Event::Outcome`].
    pub fn submit(&mut self, now: Now, id: RequestId, request: Request) -> Result<(), Failure> {
        self.requests.submit(now.unix_ms, &mut self.conn, id, request)
    }

    /// Gives up on a request, and ends its wait.
    pub fn withdraw(&mut self, id: RequestId) {
        self.requests.withdraw(&mut self.conn, id);
    }

    /// Removes an ask's edge, and keeps the request.
    pub fn release(&mut self, id: RequestId) {
        if self.requests.is_ask(id) {
            let _ = self.conn.send(&ClientFrame::ReleaseAsk { message_id: self.message_id(id) });
        }
    }

    /// The id that others see on a request's message.
    pub fn message_id(&self, id: RequestId) -> String {
        self.requests.wire_id(id)
    }

    /// Whether the session with the id `asker` still waits for the answer to `ask`.
    pub fn is_wanted(&self, asker: &str, ask: &str) -> bool {
        !self.is_closed() && self.wanted.contains(&(asker.into(), ask.into()))
    }

    /// Tells the broker how far the user has got with a message. At its end, the broker sends more.
    pub fn report(&mut self, message: Unread, progress: Progress) {
        if let Some(number) = message.mail {
            self.seen_mail.set(number, progress);
            let _ = self.conn.send(&progress.frame(number));
        }
        if !matches!(progress, Progress::Attempts(_)) {
            self.conn.credit(message);
        }
    }

    /// Tells the broker whether the user has `read` the ask with this id, if it has promised to.
    pub fn report_read(&mut self, now: Now, ask: &str, read: bool) {
        if self.conn.has_additions() && self.config.read_receipts {
            let status = if read { ReceiptStatus::Injected } else { ReceiptStatus::Queued };
            let (message_id, timestamp) = (ask.into(), now.unix_ms as f64);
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
        self.events.extend(self.requests.fail_all(Failure::Closed));
        self.conn.close(now);
        self.events.push_back(Event::Closed);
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
        let pace = if self.requests.holds_a_slot() { Pace::Urgent } else { Pace::Usual };
        let may_retry = match self.joined {
            None => why == ConnectFailure::Unreachable,
            Some(_) => (!self.config.one_shot || pace == Pace::Urgent) && !self.is_closed(),
        };
        if !may_retry || !self.conn.retry(now, pace) {
            self.joined.get_or_insert(Err(why));
            self.abort();
        } else if was_registered {
            self.events.extend(self.requests.disconnected(now));
            // Their askers have lost the broker too, or have been told that we left.
            self.wanted = Wanted::default();
            let warning = Event::Warning("lost the broker; reconnecting".into());
            self.events.extend([Event::AskEnded, warning]);
        }
    }

    fn dispatch(&mut self, now: Instant, bytes: &[u8]) -> Result<(), Malformed> {
        let object = Object::from_bytes(bytes)?;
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
            BrokerFrame::Message(envelope) => self.receive(now, &envelope, bytes.len())?,
            BrokerFrame::MessageLost { message_id, to, reason, .. } => {
                self.events.push_back(Event::Lost(message_id, to.into(), reason));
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
                let id = id.into_iter().flatten().find_map(|id| self.requests.parse_id(&id));
                if let Some(id) = id {
                    self.answer(now, id, frame);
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
        self.requests.reconnected(now);
        self.events.extend(self.requests.handle_timeout(now, &mut self.conn));
    }

    /// Takes a frame that concerns one of our requests.
    fn answer(&mut self, now: Instant, id: RequestId, frame: BrokerFrame) {
        let delivered = matches!(frame, BrokerFrame::Delivered { .. });
        let answered =
            self.requests.take_answered(id).filter(|ask| delivered && self.wanted.remove(ask));
        self.events.extend(answered.map(|_| Event::AskEnded));
        let mut outcome = self.requests.answer(now, &mut self.conn, id, frame);
        // A stock broker sees only cycles of two, and names nobody.
        if let Some(Event::Outcome(_, Err(Failure::Refused(name, refusal)))) = &mut outcome
            && let (Code::EMutualAsk, None, Some(Ok(me))) =
                (refusal.code, &refusal.cycle, &self.joined)
        {
            refusal.cycle =
                Some(Vec::from([me, &Peer::new(name.clone(), None, false)].map(Into::into)));
        }
        self.events.extend(outcome);
    }

    fn receive(&mut self, now: Instant, envelope: &Envelope, size: usize) -> Result<(), Malformed> {
        let &Envelope { ref from, one_shot, message, timeout_ms, mail_id, attempts } = envelope;
        let (from, message) = (from.info(one_shot)?.peer().clone(), Message::parse(message)?);
        let attempts = attempts.unwrap_or(0);
        if let Some(number) = mail_id
            && let Some(progress) = self.seen_mail.note(number, &message.id, attempts)
        {
            // The broker may have missed what we said of it on the last connection.
            if progress != Progress::Attempts(attempts) {
                let _ = self.conn.send(&progress.frame(number));
            }
            self.conn.credit(self.conn.unread(size, None));
            return Ok(());
        }
        let no_wake = message.no_wake() == Ok(true);
        let file = |it: Attachment| (it.name.decode().into(), it.content.decode().into());
        let attachments = message.attachments()?.into_iter().map(file).collect();
        let (text, failed) = (message.content.text.decode(), message.failed.0 == Some(true));
        let ask = message.reply_to.as_ref().and_then(|id| self.requests.parse_id(id));
        let ask = ask.filter(|&ask| self.requests.is_ask(ask) && message.late_reply_to.0.is_none());
        let reply_to = message.reply_to.or(message.late_reply_to.0);
        let timeout = timeout_ms.map_or(DEFAULT_ASK_TIMEOUT, Duration::from_millis);
        let mut incoming = Incoming {
            id: message.id.into(),
            from,
            text: text.strip_prefix(FAILED).filter(|_| failed).unwrap_or(&text).into(),
            attachments,
            late: reply_to.is_some() && ask.is_none(),
            reply_to,
            failed,
            no_wake,
            attempts,
            due: message.expects_reply.then(|| now + timeout),
            unread: self.conn.unread(size, mail_id),
        };
        if let Some(due) = incoming.due {
            self.wanted.insert(now, (incoming.from.id().into(), incoming.id.clone()), due);
        }
        match ask {
            None => self.events.push_back(Event::Message(incoming)),
            Some(ask) => {
                // It bypasses the inbox, so it counts as read now.
                self.report(mem::take(&mut incoming.unread), Progress::Handled);
                self.events.extend(self.requests.finish(ask, Ok(Answer::Reply(incoming))));
            }
        }
        Ok(())
    }

    /// An ask stays in the inbox, as its text may still matter. A plain message is taken back.
    fn withdrawn(&mut self, from: String, id: String) {
        let is_ask = self.wanted.remove(&(from.clone(), id.clone()));
        self.events.push_back(if is_ask { Event::AskEnded } else { Event::Retracted(from, id) });
    }
}
