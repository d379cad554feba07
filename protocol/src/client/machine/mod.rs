//! `Client`, which ties the parts together.
//!
//! This file has its state, and the methods that concern it as a whole. The others have one source of
//! input each: [`connecting`] the socket's coming and going, [`input`] the broker's frames, and
//! [`user`] the session's requests and reads.

mod connecting;
mod input;
mod user;

use alloc::collections::VecDeque;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::mem;

use unwedge_core::session::{
    AskError, Body, MessageId, Origin, Progress, RawId, SessionState, Topic, Wakes,
};
use unwedge_core::{Instant, Peer};

use super::claims::Claims;
use super::connection::{Connection, Phase};
use super::inbound::{MessageKey, OpenAsks, SeenMail};
use super::requests::Requests;
use super::{Config, ConnectFailure, Event, Need, Outcome, RequestIds, earliest};
use crate::Now;
use crate::frame::{ClientFrame, Decoder, Lease, Outbox, Raw, Receipt, ReceiptStatus, encode};

/// One session's end of the protocol, across any number of connections.
///
/// # Invariants
/// - The session is closed exactly if the connection is closing or has ended.
/// - A client that is registered has joined.
/// - Each request that is open in `session` is in `requests` or in `claims`, which owe it a response.
#[derive(Clone, Debug)]
pub struct Client {
    config: Config,
    /// The result of the first connection, once there is one.
    joined: Option<Result<Peer, ConnectFailure>>,
    conn: Connection,
    /// Splits the current socket's bytes into frames.
    decoder: Decoder,
    requests: Requests,
    claims: Claims,
    /// The lease that new claims name.
    lease: Option<Lease>,
    open_asks: OpenAsks,
    seen_mail: SeenMail,
    session: SessionState<()>,
    /// The wakers that the driver has yet to take.
    wakes: Wakes,
    /// What the driver has yet to log.
    events: VecDeque<Event>,
}

/// What the driver calls, besides the methods for a socket and its bytes.
impl Client {
    /// A client that is about to connect.
    pub fn new(now: Instant, config: Config) -> Self {
        let ids = RequestIds::new(&config.prefix);
        Self {
            config,
            joined: None,
            conn: Connection::new(now),
            decoder: Decoder::default(),
            requests: Requests::new(ids.clone()),
            claims: Claims::new(ids),
            lease: None,
            open_asks: OpenAsks::default(),
            seen_mail: SeenMail::default(),
            session: SessionState::default(),
            wakes: Wakes::default(),
            events: VecDeque::new(),
        }
    }

    /// The result of the first connection, once there is one: this session as others see it, or why
    /// the client has given up.
    pub fn joined(&self) -> Option<&Result<Peer, ConnectFailure>> {
        self.joined.as_ref()
    }

    /// What to do about a socket.
    pub fn need(&self) -> Need {
        self.conn.need()
    }

    /// The bytes to write. If writing fails, discard them and keep reading to the end of the stream,
    /// since the broker's last frames may say why.
    pub fn output(&mut self) -> &mut Outbox {
        self.conn.outbox()
    }

    /// The next event to log.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// The wakers of the futures that can now make progress.
    pub fn take_wakes(&mut self) -> Wakes {
        mem::take(&mut self.wakes)
    }

    /// Whether the driver has to keep its lease locked: the user has a claim, or has yet to withdraw
    /// one whose slot was lost.
    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    /// Sets the lease that new claims name. The driver must have locked its file already.
    pub fn set_lease(&mut self, lease: Option<Lease>) {
        self.lease = lease;
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). The timeouts of asks and claims are not
    /// included: the user keeps those, and withdraws the request.
    pub fn poll_timeout(&self) -> Option<Instant> {
        earliest([
            self.conn.poll_timeout(),
            self.requests.poll_timeout(),
            self.claims.poll_timeout(),
        ])
    }

    /// Does what is due.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.conn.handle_timeout(now);
        if self.conn.is_overdue(now) {
            self.connection_failed(now, ConnectFailure::Unresponsive);
        }

        let outcomes = self.claims.handle_timeout(now, &mut self.conn);
        self.settle(outcomes);
        let outcomes = self.requests.handle_timeout(now, &mut self.conn);
        self.settle(outcomes);
    }

    /// Ends the client at once, with no goodbye to the broker.
    pub fn abort(&mut self) {
        self.close_session(&AskError::BrokerLost);
        self.conn.end();
    }

    /// Walks the whole state, for the simulation.
    ///
    /// # Panics
    /// If an invariant of the client or of one of its parts is broken.
    pub fn assert_invariants(&self) {
        self.conn.assert_invariants();
        self.claims.assert_invariants();
        self.session.assert_invariants();
        assert_eq!(self.session.is_closed(), self.is_closed(), "closed on one side only");

        if matches!(self.conn.phase(), Phase::Registered(_)) {
            assert!(matches!(self.joined, Some(Ok(_))), "registered, and not joined");
        } else {
            self.requests.assert_disconnected();
        }

        for token in self.session.open_requests() {
            let is_known = self.requests.contains(token) || self.claims.contains(token);
            assert!(is_known, "{token:?} will never get a response");
        }
    }
}

/// Steps that several inputs share.
impl Client {
    fn is_closed(&self) -> bool {
        matches!(self.conn.phase(), Phase::Closing | Phase::Ended)
    }

    fn warn(&mut self, warning: impl Into<String>) {
        self.events.push_back(Event::Warning(warning.into()));
    }

    /// Hands responses over to the user's futures.
    fn settle(&mut self, outcomes: Vec<Outcome>) {
        for outcome in outcomes {
            self.session.settle(outcome.token, outcome.response, &mut self.wakes);
        }
    }

    /// Fails every request with `error`, and takes no more.
    fn close_session(&mut self, error: &AskError) {
        let outcomes = self.requests.fail_all(error);
        self.settle(outcomes);
        let outcomes = self.claims.fail_all(error);
        self.settle(outcomes);
        self.session.close(&mut self.wakes);
    }

    /// Notes that an ask to this session needs no answer any more, and returns whether it was open.
    fn end_incoming_ask(&mut self, ask: &MessageKey) -> bool {
        let was_open = self.open_asks.remove(ask);
        if was_open {
            self.session.notify(Topic::Endings, &mut self.wakes);
        }
        was_open
    }

    /// Tells the broker how far the user has got with a message.
    fn report_progress(&mut self, message: &Body, progress: Progress) {
        // Each message in a client's inbox has come over the wire.
        let Origin::Wire(arrival) = message.origin else { return };
        if let Some(mail_id) = arrival.mail_id {
            self.seen_mail.set_progress(mail_id, progress);
            self.send_progress(mail_id, progress);
        }
        if progress.is_final() {
            self.conn.return_credit(arrival);
        }
    }

    fn send_progress(&mut self, mail_id: u64, progress: Progress) {
        let frame = match progress {
            Progress::Unacknowledged { attempts } => {
                ClientFrame::MailAttempts { mail_id, attempts }
            }
            Progress::Acknowledged => ClientFrame::MailAck { mail_id },
            Progress::DeadLetter => ClientFrame::MailReject { mail_id },
        };
        self.conn.send_if_possible(&frame);
    }

    /// If `message` is an ask and this client sends read receipts, tells an unwedge broker whether the
    /// ask has been read. In pi's words, a read message is `Injected`, and an unread one is `Queued`.
    fn send_read_receipt(&mut self, now: Now, message: &Body, status: ReceiptStatus) {
        if !(self.config.read_receipts && self.conn.has_unwedge_broker() && message.is_ask()) {
            return;
        }
        let receipt = encode(&Receipt {
            message_id: message.id.to_string(),
            timestamp: now.unix_ms as f64,
            status,
            detail: None,
        });
        self.conn.send_if_possible(&ClientFrame::MessageReceipt { receipt: Raw(&receipt) });
    }
}

fn message_id_from_wire(id: &str) -> MessageId {
    MessageId(RawId::Wire(id.into()))
}
