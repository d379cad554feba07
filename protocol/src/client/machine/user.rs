//! What the client's user calls: making requests, reading messages and closing.

use core::task::{Poll, Waker};

use unwedge_core::Instant;
use unwedge_core::session::{
    AckMode, AskError, Body, Disposition, Listener, MessageId, Progress, Request, Requester,
    SessionState, Token, Unread, Wakes,
};

use super::{Client, message_id_from_wire};
use crate::client::claims::ClaimRequest;
use crate::client::inbound::MessageKey;
use crate::frame::{ClientFrame, Raw, ReceiptStatus, Text, encode};
use crate::{Now, limits};

impl Client {
    /// The session's responses and inbox, with the `Wakes` to pass to their methods. This is for the
    /// steps that the broker need not hear of, such as picking up a response.
    pub fn session(&mut self) -> (&mut SessionState<()>, &mut Wakes) {
        (&mut self.session, &mut self.wakes)
    }

    /// Starts a request. Unless it fails here, its response comes to the [`session`](Self::session),
    /// and wakes `waker`.
    ///
    /// Requests may come in any order of their tokens, but a request's token must be greater than that
    /// of the task in which it is made. After a reconnect, tasks begin again in the order of their
    /// tokens, and the broker has to hear of a task before it hears of that task's own tasks.
    pub fn submit(
        &mut self,
        now: Now,
        requester: Requester,
        request: &Request,
        waker: &Waker,
    ) -> Result<(), AskError> {
        let follows_its_task = requester.task.is_none_or(|task| task < requester.token);
        debug_assert!(follows_its_task, "a request's token is older than its task's");
        if self.is_closed() {
            return Err(AskError::Closed);
        }

        if let Request::Acquire(pool, timeout) = request {
            let claim = ClaimRequest {
                pool: pool.clone(),
                task: requester.task,
                lease: self.lease,
                deadline: timeout.map(|timeout| now.instant + timeout),
            };
            self.claims.submit(now.instant, &mut self.conn, requester.token, claim)?;
        } else {
            self.requests.submit(now.unix_ms, &mut self.conn, requester, request)?;
        }
        self.session.open(requester.token, (), Some(waker));
        Ok(())
    }

    /// Gives up on a request, which ends its wait or its task, or frees its slot. A claim whose slot
    /// was lost has to be withdrawn too.
    pub fn withdraw(&mut self, token: Token) {
        self.session.withdraw(token, &mut self.wakes);
        // A reply cannot be taken back, so the ask that it answers is over.
        if let Some(ask) = self.requests.take_answered_ask(token) {
            self.end_incoming_ask(&MessageKey::of(&ask));
        }
        // At most one of these two knows the token, and the other does nothing.
        self.requests.withdraw(&mut self.conn, token);
        self.claims.withdraw(&mut self.conn, token);
    }

    /// Removes the edge of an ask, or of the wait for a task, and keeps that ask or task open.
    pub fn release(&mut self, token: Token) {
        self.requests.release(&mut self.conn, token);
    }

    /// The id that others see on a request's message.
    pub fn message_id(&self, token: Token) -> MessageId {
        message_id_from_wire(&self.requests.ids().to_wire(token))
    }

    /// Whether the sender of `ask` still waits for the answer, as far as the broker has told.
    pub fn is_wanted(&self, ask: &Body) -> bool {
        !self.is_closed() && self.open_asks.contains(&MessageKey::of(ask))
    }

    /// Reads the next message, and tells the broker. It gives `None` once the session has closed and
    /// no message is left.
    pub fn poll_recv(
        &mut self,
        now: Now,
        mode: AckMode,
        listener: Option<Listener<'_>>,
    ) -> Poll<Option<Unread>> {
        let next = self.session.poll_recv(mode, listener, &mut self.wakes);
        if let Poll::Ready(Some(unread)) = &next {
            self.report_progress(&unread.message, unread.progress_when_read(mode));
            self.send_read_receipt(now, &unread.message, ReceiptStatus::Injected);
        }
        next
    }

    /// Ends an attempt to handle a message that was read with [`AckMode::Manual`], and tells the
    /// broker.
    pub fn end_attempt(&mut self, now: Now, unread: Unread, disposition: Disposition) -> Progress {
        let message = unread.message.clone();
        let progress = self.session.end_attempt(unread, disposition, &mut self.wakes);
        self.report_progress(&message, progress);

        let is_requeued = !progress.is_final();
        if is_requeued {
            self.send_read_receipt(now, &message, ReceiptStatus::Queued);
        }
        progress
    }

    /// Sets what lists show as the session's status, on this connection and on later ones.
    pub fn set_status(&mut self, status: &str) {
        // A broker refuses a status that makes its list of sessions too long for one frame. The limit
        // on ids serves as a generous bound for one line of text.
        let status = limits::truncate_to_bytes(status, limits::ID);
        // An unchanged status is not sent again, and having none counts as having an empty one.
        if self.config.status.as_deref().unwrap_or_default() != status {
            self.config.status = Some(status.into());
            self.send_status();
        }
    }

    /// Tells the broker the session's status, if one has been set.
    pub(super) fn send_status(&mut self) {
        let Some(status) = &self.config.status else { return };
        let status_as_json = encode(status);
        self.conn.send_if_possible(&ClientFrame::Presence {
            name: None,
            runtime_fallback_alias: None,
            status: Some(Text(Raw(&status_as_json))),
        });
    }

    /// Leaves, and gives the broker a moment to see that.
    pub fn close(&mut self, now: Instant) {
        self.conn.send_if_possible(&ClientFrame::Unregister);
        self.close_session(&AskError::Closed);
        self.conn.close(now);
    }
}
