//! A client's state, and the frames that it writes.

use std::io;
use std::sync::Arc;
use std::task::Waker;

use unwedge_core::wire::client::Send;
use unwedge_core::wire::{Json, MAX_FRAME, Outbox, TooLong};
use unwedge_core::{Graph, Instant, Peer};

use super::incoming::{Debt, Owed, SeenMail};
use crate::ask::error::AskError;
use crate::ask::link::{Declared, Outgoing, Recipient, ReplyKind, Request, Token};
use crate::ask::message::Origin;
use crate::ask::session_state::{SessionState, Topic, Wakes};
use crate::runtime::Runtime;
use crate::{clock, socket};

/// How much a broker that has stopped reading can make us hold.
const MAX_UNSENT: usize = 64 * MAX_FRAME;
/// How much is read before the broker is told, which is far less than it lets us fall behind.
const CREDIT_STEP: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct State<R: Runtime> {
    pub(super) session: SessionState<Asked>,
    pub(super) line: Option<Line<R>>,
    /// Counts the connections so far.
    pub(super) connection: u64,
    /// Starts each of our ids. It is new for each client, also under an old session id.
    prefix: String,
    pub(super) owed: Owed,
    pub(super) seen_mail: SeenMail,
    pub(super) driver: Option<Waker>,
    /// Whether the driver has ended.
    pub(super) finished: bool,
}

/// One connection.
#[derive(Debug)]
pub(super) struct Line<R: Runtime> {
    io: Arc<R::Io>,
    pub(super) outbox: Outbox,
    /// Whether the socket is full, and so left to the driver.
    pub(super) congested: bool,
    /// Whether the broker has our additions.
    ours: bool,
    /// Bytes of messages read that the broker has not been told of.
    credit: usize,
}

/// What we keep about an open request.
#[derive(Debug)]
pub(super) enum Asked {
    Post {
        to: String,
        is_ask: bool,
        settles: Option<Debt>,
    },
    /// With the other session, once the wait has been admitted.
    Wait {
        declared: Declared,
        peer: Option<Peer>,
        retry: Option<Retry>,
    },
    /// With the pages so far, if it is for the graph.
    Look(Graph),
}

/// Declaring a wait again, for a session that may not be back yet.
#[derive(Clone, Copy, Debug)]
pub(super) struct Retry {
    pub(super) next: Option<Instant>,
    pub(super) until: Instant,
}

impl<R: Runtime> State<R> {
    pub(super) fn new() -> Self {
        Self {
            session: SessionState::new(),
            line: None,
            connection: 0,
            prefix: format!("{}-", uuid::Uuid::new_v4().simple()),
            owed: Owed::default(),
            seen_mail: SeenMail::default(),
            driver: None,
            finished: false,
        }
    }

    pub(super) fn wire_id(&self, token: Token) -> String {
        format!("{}{}", self.prefix, token.0)
    }

    pub(super) fn token(&self, wire_id: &str) -> Option<Token> {
        wire_id.strip_prefix(&self.prefix)?.parse().ok().map(Token)
    }

    pub(super) fn connected(&mut self, io: Arc<R::Io>, ours: bool) {
        self.connection += 1;
        self.line = Some(Line { io, outbox: Outbox::default(), congested: false, ours, credit: 0 });
        let now = clock::now::<R>();
        for (_, asked) in self.session.requests() {
            if let Asked::Wait { retry, .. } = asked {
                *retry = Some(Retry {
                    next: Some(now),
                    until: now + std::time::Duration::from_secs(30),
                });
            }
        }
    }

    /// Ends every request but the admitted waits, which are declared again on the next connection.
    pub(super) fn disconnected(&mut self, wakes: &mut Wakes, waits_too: bool) {
        self.line = None;
        // Their askers have lost the broker too, or have been told that we left.
        self.owed = Owed::default();
        self.session.notify(Topic::Endings, wakes);
        let doomed = self
            .session
            .requests()
            .filter(|(_, asked)| waits_too || !matches!(asked, Asked::Wait { peer: Some(_), .. }));
        for token in doomed.map(|(token, _)| token).collect::<Vec<_>>() {
            self.session.settle(token, Err(AskError::BrokerLost), wakes);
        }
    }

    /// Declares the waits that are due for it again, and returns when the next one is.
    pub(super) fn redeclare(&mut self, now: Instant, wakes: &mut Wakes) -> Option<Instant> {
        let (mut due, mut later) = (Vec::new(), Vec::new());
        for (token, asked) in self.session.requests() {
            if let Asked::Wait { declared, retry: Some(Retry { next, .. }), .. } = asked {
                due.extend(next.take_if(|next| now >= *next).map(|_| (token, declared.clone())));
                later.extend(*next);
            }
        }
        for (token, declared) in due {
            if let Err(error) = self.say_ours(declare_frame(&self.wire_id(token), &declared)) {
                self.session.settle(token, Err(error), wakes);
            }
        }
        later.into_iter().min()
    }

    pub(super) fn is_redeclaring(&mut self) -> bool {
        self.session
            .requests()
            .any(|(_, asked)| matches!(asked, Asked::Wait { retry: Some(_), .. }))
    }

    pub(super) fn submit(
        &mut self,
        token: Token,
        request: Request,
        waker: &Waker,
    ) -> Result<(), AskError> {
        if self.session.is_closed() {
            return Err(AskError::Closed);
        }
        if self.line.as_ref().is_some_and(|line| line.outbox.pending().len() > MAX_UNSENT) {
            return Err(AskError::Limit {
                reason: format!("the broker has not read the last {MAX_UNSENT} bytes"),
            });
        }
        let id = self.wire_id(token);
        let look = |kind| Json::frame(kind).string("requestId", &id);
        let asked = match request {
            Request::Send(post) => self.post(&id, post)?,
            Request::Declare(declared) => {
                self.say_ours(declare_frame(&id, &declared))?;
                Asked::Wait { declared, peer: None, retry: None }
            }
            Request::Sessions => {
                self.say(&look("list").finish()).map(|()| Asked::Look(Graph::default()))?
            }
            Request::Graph => {
                self.say_ours(look("graph")).map(|()| Asked::Look(Graph::default()))?
            }
            Request::Status => {
                self.say_ours(look("status")).map(|()| Asked::Look(Graph::default()))?
            }
        };
        self.session.open(token, asked, waker);
        Ok(())
    }

    fn post(
        &mut self,
        id: &str,
        Outgoing { to, text, timeout }: Outgoing,
    ) -> Result<Asked, AskError> {
        let (address, shown, settles, failed) = match to {
            Recipient::Named(name) => (name.clone(), name, None, false),
            Recipient::Asker { ask, kind }
                if ask.expects_reply() && matches!(ask.0.origin, Origin::Wire { .. }) =>
            {
                let failed = kind == ReplyKind::Failure;
                (ask.from().id().into(), ask.from().to_string(), Some(Debt::of(&ask)), failed)
            }
            Recipient::Asker { .. } => return Err(AskError::NotAsked),
        };
        let send = Send {
            id,
            to: &address,
            text: &text,
            reply_to: settles.as_ref().map(Debt::id),
            failed,
            timeout,
        };
        self.say(
            &send.frame(clock::unix_millis(), self.line.as_ref().is_some_and(|line| line.ours)),
        )?;
        Ok(Asked::Post { to: shown, is_ask: timeout.is_some(), settles })
    }

    pub(super) fn withdraw(&mut self, token: Token, wakes: &mut Wakes) {
        let id = self.wire_id(token);
        // A lost connection has ended the wait already.
        let _ = match self.session.withdraw(token, wakes) {
            Some(Asked::Post { is_ask: true, .. }) => {
                self.say(&Json::frame("cancel_ask").string("messageId", &id).finish())
            }
            Some(Asked::Wait { .. }) => {
                self.say_ours(Json::frame("end_wait").string("waitId", &id))
            }
            _ => Ok(()),
        };
    }

    pub(super) fn release(&mut self, token: Token) {
        if self.session.state(token).is_some() {
            let _ =
                self.say_ours(Json::frame("release_ask").string("messageId", &self.wire_id(token)));
        }
    }

    /// Lets the broker delete a message, if it is mail, and send more.
    pub(super) fn mark_read(&mut self, origin: Origin) {
        let Origin::Wire { connection, size, mail } = origin else { return };
        if let Some(number) = mail {
            self.seen_mail.mark_read(number);
            let _ = self.say_ours(Json::frame("mail_ack").number("mailId", number));
        }
        let Some(line) = self.line.as_mut().filter(|_| connection == self.connection) else {
            return;
        };
        line.credit += size;
        if line.credit >= CREDIT_STEP {
            let bytes = std::mem::take(&mut line.credit) as u64;
            let _ = self.say_ours(Json::frame("read").number("bytes", bytes));
        }
    }

    pub(super) fn close(&mut self, wakes: &mut Wakes) {
        let _ = self.say(&Json::frame("unregister").finish());
        self.session.close(wakes);
        wakes.push(self.driver.take());
    }

    /// Writes what the socket takes now, and leaves the rest to the driver.
    pub(super) fn flush(&mut self, wakes: &mut Wakes) {
        let Some(line) = self.line.as_mut().filter(|line| !line.congested) else { return };
        while !line.outbox.pending().is_empty() {
            match socket::send(&line.io, line.outbox.pending()) {
                Ok(count) => line.outbox.advance(count),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    line.congested = true;
                    return wakes.push(self.driver.take());
                }
                // The driver reads what the broker said last, and then the end.
                Err(_) => line.outbox.discard(),
            }
        }
    }

    fn say(&mut self, frame: &str) -> Result<(), AskError> {
        let line =
            self.line.as_mut().filter(|_| !self.session.is_closed()).ok_or(AskError::BrokerLost)?;
        line.outbox.push(frame).map_err(|TooLong(size)| AskError::TooLarge {
            reason: format!(
                "the message is too large: {size} bytes as JSON, and the limit is {MAX_FRAME}"
            ),
        })
    }

    /// Says one of our own frames, which would make a stock broker drop us.
    fn say_ours(&mut self, frame: Json) -> Result<(), AskError> {
        match &self.line {
            Some(line) if !line.ours => Err(AskError::Unsupported),
            _ => self.say(&frame.finish()),
        }
    }
}

fn declare_frame(id: &str, declared: &Declared) -> Json {
    let frame = Json::frame("declare_wait").string("waitId", id);
    match declared {
        Declared::For(other) => frame.string("to", other),
        Declared::By(other) => frame.string("from", other),
    }
}
