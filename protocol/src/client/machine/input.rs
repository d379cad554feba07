//! Handling the broker's frames.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;
use core::{fmt, mem};

use unwedge_core::session::{
    Answer, Arrival, Attachment, Body, Origin, Progress, Response, SharedFlag, Token, Undelivered,
};
use unwedge_core::{DEFAULT_ASK_TIMEOUT, Inert, Instant, Peer};

use super::{Client, message_id_from_wire};
use crate::Now;
use crate::client::connection::Phase;
use crate::client::inbound::MessageKey;
use crate::client::requests::FAILED_PREFIX;
use crate::client::{ConnectFailure, Need};
use crate::frame::{BrokerFrame, Envelope, Malformed, Message, Object, ReceiptStatus, field};

/// The fields in which a frame can name one of the client's requests.
const REQUEST_ID_FIELDS: [&str; 3] = ["messageId", "waitId", "requestId"];

/// From bytes to frames.
impl Client {
    /// Takes bytes that were read from the socket.
    pub fn handle_input(&mut self, now: Now, bytes: &[u8]) {
        // A frame borrows from the decoder while its handler changes the rest of the client.
        let mut decoder = mem::take(&mut self.decoder);
        decoder.push(bytes);

        // Any frame can end the connection, and the frames after it are then dropped.
        while matches!(self.need(), Need::Input | Need::Shutdown) {
            match decoder.next_frame() {
                Ok(None) => break,
                Ok(Some(frame)) => self.handle_frame(now, frame),
                Err(too_long) => {
                    self.warn_of_bad_frame(&too_long);
                    self.reject_broker(now.instant);
                }
            }
        }
        self.decoder = decoder;

        // The grant of a slot without a lease has to be confirmed by a ping, which is due at once.
        self.handle_timeout(now.instant);
    }

    fn handle_frame(&mut self, now: Now, bytes: &[u8]) {
        if self.conn.phase() == Phase::Registering {
            if let Err(malformed) = self.dispatch_while_registering(now.instant, bytes) {
                self.warn_of_bad_frame(&malformed);
                self.reject_broker(now.instant);
            }
        } else if let Err(malformed) = self.dispatch(now, bytes) {
            // The broker has shown that it speaks the protocol, so one bad frame is only skipped.
            self.warn_of_bad_frame(&malformed);
        }
    }

    fn warn_of_bad_frame(&mut self, fault: &dyn fmt::Display) {
        self.warn(format!("a bad frame from the broker: {fault}"));
    }

    /// Gives up the connection, because its other end sends what no broker would.
    fn reject_broker(&mut self, now: Instant) {
        let reason = "what listens there does not speak the protocol";
        self.connection_failed(now, ConnectFailure::Refused(reason.into()));
    }

    /// Handles the first frame on a connection, which must accept or refuse the registration.
    fn dispatch_while_registering(&mut self, now: Instant, bytes: &[u8]) -> Result<(), Malformed> {
        let object = Object::from_bytes(bytes)?;
        match BrokerFrame::decode(&object)? {
            BrokerFrame::Registered { session_id, .. } => {
                self.handle_registered(now, session_id, &object);
            }
            BrokerFrame::Error { error, .. } => {
                self.connection_failed(now, ConnectFailure::Refused(error));
            }
            _ => return Err(Malformed("type")),
        }
        Ok(())
    }

    /// Handles any later frame.
    fn dispatch(&mut self, now: Now, bytes: &[u8]) -> Result<(), Malformed> {
        let object = Object::from_bytes(bytes)?;
        match BrokerFrame::decode(&object)? {
            BrokerFrame::Message(envelope) => self.handle_message(now, &envelope, bytes.len())?,
            // The sender has cancelled a message, or has replaced it with one that comes next.
            // Either way the old one is withdrawn, so `control.action` does not matter.
            BrokerFrame::MessageControl { from, control } => {
                let sender_id = field(&from.object()?, "id")?;
                self.handle_withdrawal(MessageKey { sender_id, message_id: control.message_id });
            }
            BrokerFrame::AskWithdrawn { from_id, message_id } => {
                self.handle_withdrawal(MessageKey { sender_id: from_id, message_id });
            }
            BrokerFrame::MessageLost { message_id, to, reason, .. } => {
                let id = message_id_from_wire(&message_id);
                let undelivered = Undelivered::new(id, to.into(), reason);
                self.warn(undelivered.to_string());
                self.session.note_undelivered(undelivered, &mut self.wakes);
            }
            BrokerFrame::HealthOk { request_id, .. } => {
                let outcomes = self.claims.handle_ping_answer(now.instant, &request_id.decode());
                self.settle(outcomes);
            }
            BrokerFrame::Error { error, replaced } => {
                self.warn(format!("the broker says: {}", Inert(&error)));
                // Another process has taken this session's id. Reconnecting would throw that process
                // out, and the two would take turns for ever.
                if replaced {
                    self.close(now.instant);
                }
            }
            // A frame that names no request of ours is of no use here, such as the news that another
            // session has joined.
            frame => {
                if let Some(token) = self.request_named_in(&object)
                    && let Some(response) = self.handle_response(now.instant, token, frame)
                {
                    self.session.settle(token, response, &mut self.wakes);
                }
            }
        }
        Ok(())
    }
}

/// Responses to the client's own requests.
impl Client {
    /// The token of the request that a frame is about, if it names one of this client's.
    fn request_named_in(&self, frame: &Object) -> Option<Token> {
        // Each kind of frame has only some of these fields, so a missing one is no error.
        for name in REQUEST_ID_FIELDS {
            if let Ok(id) = field::<String>(frame, name)
                && let Some(token) = self.requests.ids().parse(&id)
            {
                return Some(token);
            }
        }
        None
    }

    /// Handles a frame about the request `token`, and returns the response that it brings, if any.
    fn handle_response(
        &mut self,
        now: Instant,
        token: Token,
        frame: BrokerFrame,
    ) -> Option<Response> {
        if self.claims.contains(token) {
            return self.claims.handle_frame(now, token, frame);
        }

        // The first frame about a reply is its delivery status. If the reply was refused, the ask is
        // still open, and can be answered again.
        if let Some(ask) = self.requests.take_answered_ask(token) {
            if matches!(frame, BrokerFrame::Delivered { .. }) {
                self.end_incoming_ask(&MessageKey::of(&ask));
            } else {
                ask.answered.set(false);
            }
        }

        // Frames get here only after registering, so the client has joined.
        let Some(Ok(me)) = &self.joined else { return None };
        self.requests.handle_frame(now, &mut self.conn, me, token, frame)
    }
}

/// Messages from other sessions.
impl Client {
    /// Handles a `message` frame of `size` bytes. A reply to an open ask goes to that ask's future, and
    /// any other message goes to the inbox.
    fn handle_message(
        &mut self,
        now: Now,
        envelope: &Envelope,
        size: usize,
    ) -> Result<(), Malformed> {
        let from = envelope.from.info(envelope.one_shot)?.peer().clone();
        let message = Message::parse(envelope.message)?;
        let arrival = self.conn.arrival(size, envelope.mail_id);
        // Only mail can have had earlier receivers. Without the field, this is the first attempt.
        let attempts = envelope.attempts.unwrap_or(0);

        if let Some(mail_id) = envelope.mail_id
            && let Some(progress) = self.seen_mail.note_arrival(mail_id, &message.id, attempts)
        {
            // The mail is a duplicate, which the user does not get. If we have got further with it
            // than the broker's count of attempts shows, the broker has missed our last report.
            if progress != (Progress::Unacknowledged { attempts }) {
                self.send_progress(mail_id, progress);
            }
            self.conn.return_credit(arrival);
            return Ok(());
        }

        let answered_ask = self.open_ask_answered_by(&message);
        let mut body = decode_body(from, message, arrival, now.instant + ask_timeout(envelope))?;
        body.late = body.reply_to.is_some() && answered_ask.is_none();
        let body = Arc::new(body);

        if let Some(deadline) = body.deadline {
            self.open_asks.insert(now.instant, MessageKey::of(&body), deadline);
        }
        match answered_ask {
            Some(token) => self.deliver_reply(now, token, body),
            None => self.session.deliver(body, attempts, &mut self.wakes),
        }
        Ok(())
    }

    /// The token of this client's ask that `message` answers in time, if there is one.
    fn open_ask_answered_by(&self, message: &Message) -> Option<Token> {
        let broker_found_it_late = message.late_reply_to.0.is_some();
        if broker_found_it_late {
            return None;
        }
        let token = self.requests.ids().parse(message.reply_to.as_ref()?)?;
        if self.requests.is_open_ask(token) { Some(token) } else { None }
    }

    /// Ends the ask `token` with its reply.
    fn deliver_reply(&mut self, now: Now, token: Token, reply: Arc<Body>) {
        // The reply bypasses the inbox, so it counts as read at once.
        self.report_progress(&reply, Progress::Acknowledged);
        self.send_read_receipt(now, &reply, ReceiptStatus::Injected);

        self.requests.finish_ask(token);
        self.session.settle(token, Ok(Answer::Reply(reply)), &mut self.wakes);
    }

    /// Handles a sender's withdrawal of its message. An ask stays in the inbox, since its text may
    /// still matter. A plain message is removed, if it is still unread.
    fn handle_withdrawal(&mut self, key: MessageKey) {
        let was_open_ask = self.end_incoming_ask(&key);
        if was_open_ask {
            return;
        }

        let id = message_id_from_wire(&key.message_id);
        let removed = self.session.remove_unread(|message| {
            !message.is_ask() && message.from.id() == key.sender_id && message.id == id
        });
        if let Some(unread) = removed {
            // Nobody will read it, so return its credit, and have the broker drop it if it is mail.
            self.report_progress(&unread.message, Progress::Acknowledged);
        }
    }
}

/// How long the sender waits, if the message is an ask. pi-intercom's broker does not tell, so there
/// we assume the default.
fn ask_timeout(envelope: &Envelope) -> Duration {
    envelope.timeout_ms.map_or(DEFAULT_ASK_TIMEOUT, Duration::from_millis)
}

/// Converts a message from its form on the wire. `ask_deadline` applies only if it is an ask, and the
/// caller decides whether it is late.
fn decode_body(
    from: Peer,
    message: Message,
    arrival: Arrival,
    ask_deadline: Instant,
) -> Result<Body, Malformed> {
    let mut attachments = Vec::new();
    for file in message.attachments()? {
        attachments.push(Attachment::new(file.name.decode().into(), file.content.decode().into()));
    }

    // `failed` is our addition, and pi's clients leave it out. A value that is no boolean counts as
    // absent too, so the asker still gets the text, as an ordinary reply.
    let failed = message.failed.0 == Some(true);
    // `encode_message` adds the prefix for receivers that do not know `failed`. Ours need none.
    let full_text = message.content.text.decode();
    let text = match full_text.strip_prefix(FAILED_PREFIX) {
        Some(reason) if failed => reason,
        _ => &full_text,
    };

    // A malformed `noWake` counts as absent. That costs a needless wake-up, and keeps the message.
    let no_wake = message.no_wake() == Ok(true);
    // If the ask had ended, the broker has moved its id from `replyTo` to `lateReplyTo`.
    let reply_to = message.reply_to.or(message.late_reply_to.0);
    Ok(Body {
        id: message_id_from_wire(&message.id),
        from: Arc::new(from),
        text: text.into(),
        attachments,
        reply_to: reply_to.as_deref().map(message_id_from_wire),
        failed,
        late: false,
        no_wake,
        deadline: if message.expects_reply { Some(ask_deadline) } else { None },
        answered: SharedFlag::default(),
        origin: Origin::Wire(arrival),
    })
}
