//! Sending plain messages, asks and replies between the sessions of a hub.
//!
//! Each goes through the same steps: find its [`Route`], check that the receiver has room, update the
//! ledger, and deliver it. Only the last step changes an inbox, so a refused message leaves no trace.

use std::mem;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use unwedge_core::session::{
    Answer, AskError, Body, Delivery, MAX_UNREAD, MAX_UNREAD_BYTES, MessageId, Origin, Outgoing,
    RawId, Recipient, ReplyKind, Response, SharedFlag, Token, Undelivered, Wakes,
};
use unwedge_core::{Instant, Refusal, SessionId, WaitId};

use super::state::{HubState, Submission};

/// Where a message goes, and what it answers.
#[derive(Clone, Copy)]
struct Route<'a> {
    to: SessionId,
    /// The ask that the message answers, if it is a reply.
    reply_to: Option<&'a Body>,
    /// That ask in the hub, if it is still open. Otherwise the reply is late.
    open_ask: Option<OpenAsk>,
    /// Whether the message is a reply that reports a failure.
    failed: bool,
}

/// An ask that still waits for its reply.
#[derive(Clone, Copy)]
struct OpenAsk {
    wait: WaitId,
    /// The asker's request, which the reply settles.
    token: Token,
}

/// The parts of a message that do not depend on its route.
struct Content {
    text: String,
    no_wake: bool,
    /// The sender's wait, if the message is an ask.
    wait: Option<WaitId>,
    /// When that wait times out.
    deadline: Option<Instant>,
}

impl Content {
    /// The content of a message that is not an ask.
    #[inline]
    fn plain(text: String) -> Self {
        Self { text, no_wake: false, wait: None, deadline: None }
    }
}

impl HubState {
    /// Sends any message. An ask is then pending, and any other message has its response at once.
    pub(super) fn send(
        &mut self,
        submission: Submission<'_>,
        outgoing: &mut Outgoing,
        wakes: &mut Wakes,
    ) -> Poll<Response> {
        // A hub has no disk to save a message on.
        if outgoing.durable {
            return Poll::Ready(Err(AskError::Unsupported));
        }
        let mut content = Content::plain(mem::take(&mut outgoing.text));
        content.no_wake = outgoing.no_wake;

        let actor = self.actor(submission)?;
        let route = match &outgoing.to {
            Recipient::Named(name) => self.route_to(name)?,
            Recipient::Asker { ask, kind } => self.route_reply(submission.session, ask, *kind)?,
        };
        self.check_room(route)?;

        let Some(timeout) = outgoing.timeout else {
            self.end_answered_ask(submission, route)?;
            self.deliver(submission, route, content, wakes);
            return Poll::Ready(Ok(Answer::Sent(Delivery::Delivered)));
        };

        let wait = if outgoing.released {
            self.admit_released_ask(submission, actor, route, timeout, outgoing.attached_to)?
        } else {
            self.admit_ask(submission, actor, route, timeout)?
        };
        content.wait = Some(wait);
        content.deadline = Some(submission.now + timeout);
        self.deliver(submission, route, content, wakes);
        self.open_request(submission, wait);
        Poll::Pending
    }

    /// The fast path of [`send`](Self::send) for a reply that asks nothing in return.
    pub(super) fn reply(
        &mut self,
        submission: Submission<'_>,
        ask: &Body,
        kind: ReplyKind,
        text: String,
        wakes: &mut Wakes,
    ) -> Result<(), AskError> {
        if self.session(submission.session).is_closed() {
            return Err(AskError::Closed);
        }
        let route = self.route_reply(submission.session, ask, kind)?;
        self.check_room(route)?;
        self.end_answered_ask(submission, route)?;
        self.deliver(submission, route, Content::plain(text), wakes);
        Ok(())
    }

    /// The route to the session with this name or id.
    #[inline]
    fn route_to(&self, name: &str) -> Result<Route<'static>, AskError> {
        let to = self.members.find(name)?;
        Ok(Route { to, reply_to: None, open_ask: None, failed: false })
    }

    /// The route of `replier`'s reply to `ask`.
    #[inline]
    fn route_reply<'a>(
        &self,
        replier: SessionId,
        ask: &'a Body,
        kind: ReplyKind,
    ) -> Result<Route<'a>, AskError> {
        // A user can pass any message: a plain one, one from a broker, or an ask to another session.
        let Origin::Hub { sender, wait: Some(wait), receiver } = ask.origin else {
            return Err(AskError::NotAsked);
        };
        if receiver != self.members[replier].member_id {
            return Err(AskError::NotAsked);
        }

        let open_ask = self.ledger.get(wait).map(|open| OpenAsk { wait, token: open.tag().token });
        // A late reply goes to the asker's inbox, so the asker must still be there.
        if open_ask.is_none() && !self.members.is_present(sender) {
            return Err(AskError::not_connected(ask.from.to_string()));
        }
        Ok(Route { to: sender, reply_to: Some(ask), open_ask, failed: kind == ReplyKind::Failure })
    }

    /// Refuses a message for a full inbox. A reply to an open ask does not go through the inbox.
    #[inline]
    fn check_room(&self, route: Route<'_>) -> Result<(), AskError> {
        if route.open_ask.is_some() || !self.members[route.to].session.is_full() {
            return Ok(());
        }
        let peer = &self.members[route.to].peer;
        let mib = MAX_UNREAD_BYTES >> 20;
        Err(AskError::limit(format!(
            "{peer} is not reading: its inbox holds {MAX_UNREAD} messages or {mib} MiB"
        )))
    }

    /// Ends the wait of the ask that a message answers, if there is such a wait.
    #[inline(always)]
    fn end_answered_ask(
        &mut self,
        submission: Submission<'_>,
        route: Route<'_>,
    ) -> Result<(), AskError> {
        let Some(ask) = route.open_ask else { return Ok(()) };
        let replied = self.ledger.reply(submission.now, submission.session, ask.wait);
        replied.map_err(|refusal| self.refusal_error(refusal))
    }

    /// Adds the edge of an ask from `actor`, unless that would deadlock.
    #[inline(always)]
    fn admit_ask(
        &mut self,
        submission: Submission<'_>,
        actor: SessionId,
        route: Route<'_>,
        timeout: Duration,
    ) -> Result<WaitId, AskError> {
        let now = submission.now;
        let tag = submission.tag();
        let admitted = match route.open_ask {
            // The answered ask's edge and the new ask's edge would form a cycle, so the ledger has to
            // swap them in one step.
            Some(answered) => self.ledger.reply_and_ask(now, actor, answered.wait, timeout, tag),
            None => self.ledger.ask(now, actor, route.to, timeout, tag),
        };
        admitted.map_err(|refusal| self.refusal_error(refusal))
    }

    /// Opens an ask from `actor` that has no edge, and attaches it to the wait for any that has the
    /// token `attached_to`.
    fn admit_released_ask(
        &mut self,
        submission: Submission<'_>,
        actor: SessionId,
        route: Route<'_>,
        timeout: Duration,
        attached_to: Option<Token>,
    ) -> Result<WaitId, AskError> {
        let now = submission.now;
        let admitted = self.ledger.ask_released(now, actor, route.to, timeout, submission.tag());
        let wait = admitted.map_err(|refusal| self.refusal_error(refusal))?;

        // This comes second so that a refusal above leaves the answered ask open. A released ask has
        // no edge, so unlike in `admit_ask`, the two asks cannot form a cycle meanwhile.
        self.end_answered_ask(submission, route).expect("the route was checked under this lock");

        // The wait for any may have ended already, with an earlier ask. `AskAny` then declares another.
        if let Some(token) = attached_to
            && let Some(wait_for_any) = self.wait_of(submission.session, token)
        {
            let attached = self.ledger.attach(now, actor, wait, wait_for_any);
            // An ask with a timeout of zero has expired already, and needs no attaching.
            debug_assert!(matches!(attached, Ok(()) | Err(Refusal::NotOpen)), "{attached:?}");
        }
        Ok(wait)
    }

    /// Hands a message to its receiver: a reply to an open ask goes to that ask's future, and any
    /// other message goes to the inbox.
    #[inline(always)]
    fn deliver(
        &mut self,
        submission: Submission<'_>,
        route: Route<'_>,
        content: Content,
        wakes: &mut Wakes,
    ) {
        if let Some(ask) = route.reply_to {
            ask.answered.set(true);
        }

        let from = self.members[submission.session].peer.clone();
        let receiver = &mut self.members[route.to];
        let message = Arc::new(Body {
            id: MessageId(RawId::Hub(submission.token.0)),
            from,
            text: content.text,
            attachments: Vec::new(),
            reply_to: route.reply_to.map(|ask| ask.id.clone()),
            failed: route.failed,
            late: route.reply_to.is_some() && route.open_ask.is_none(),
            no_wake: content.no_wake,
            deadline: content.deadline,
            answered: SharedFlag::default(),
            origin: Origin::Hub {
                sender: submission.session,
                wait: content.wait,
                receiver: receiver.member_id,
            },
        });

        match route.open_ask {
            Some(ask) => receiver.session.settle(ask.token, Ok(Answer::Reply(message)), wakes),
            None => {
                let failed_attempts = 0;
                receiver.session.deliver(message, failed_attempts, wakes);
            }
        }
    }

    /// Whether `message` is an ask to `session` that still waits for its reply.
    pub(super) fn is_open_ask_to(&self, session: SessionId, message: &Body) -> bool {
        let Origin::Hub { wait: Some(wait), receiver, .. } = message.origin else { return false };
        receiver == self.members[session].member_id && self.ledger.get(wait).is_some()
    }

    /// Tells the sender of a plain message that `receiver` will not handle it. An ask is not bounced,
    /// as its sender gets an error from the ask itself.
    pub(super) fn bounce(
        &mut self,
        message: &Body,
        receiver: SessionId,
        reason: &str,
        wakes: &mut Wakes,
    ) {
        let Origin::Hub { sender, wait: None, .. } = message.origin else { return };
        // A sender that has been removed has no handle left on which to hear of it.
        if self.members.get(sender).is_none() {
            return;
        }
        let undelivered = Undelivered::new(message.id.clone(), self.peer(receiver), reason.into());
        self.session(sender).note_undelivered(undelivered, wakes);
    }
}
