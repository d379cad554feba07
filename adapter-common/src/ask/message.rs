//! `Message` and the types that come with it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use unwedge_core::{DEFAULT_ASK_TIMEOUT, Inert, Instant, Peer, SessionId, WaitId};

/// A message's id, unique for its sender.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MessageId(pub(crate) Id);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Id {
    Local(u64),
    Wire(Arc<str>),
}

impl fmt::Display for MessageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Id::Local(number) => number.fmt(out),
            Id::Wire(text) => text.fmt(out),
        }
    }
}

/// A plain message, an ask or a reply. A reply may be an ask too.
#[derive(Clone, Debug)]
pub struct Message(pub(crate) Arc<Body>);

/// Behind a pointer, since a message is moved many times on its way.
#[derive(Clone, Debug)]
pub(crate) struct Body {
    pub(crate) id: MessageId,
    pub(crate) from: Arc<Peer>,
    pub(crate) text: String,
    pub(crate) attachments: Vec<Attachment>,
    pub(crate) reply_to: Option<MessageId>,
    pub(crate) failed: bool,
    pub(crate) late: bool,
    pub(crate) no_wake: bool,
    /// How often it has been taken before, and not acknowledged.
    pub(crate) attempts: u32,
    /// Present on an ask.
    pub(crate) due: Option<Instant>,
    pub(crate) clock: Clock,
    pub(crate) origin: Origin,
}

/// Reads the clock of the runtime that a message has come to.
pub(crate) type Clock = fn() -> Instant;

/// What the link that delivered a message needs to know about it later.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin {
    Hub { asker: SessionId, ask: Option<WaitId>, to: Address },
    Wire { connection: u64, size: usize, mail: Option<u64> },
}

/// Tells a hub's session from those of every hub in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address(pub(crate) u64);

impl Message {
    pub(crate) fn new(body: Body) -> Self {
        Self(Arc::new(body))
    }

    /// Its id.
    pub fn id(&self) -> &MessageId {
        &self.0.id
    }

    /// Who sent it.
    pub fn from(&self) -> &Peer {
        &self.0.from
    }

    /// Its text.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// Its text, without a copy.
    pub fn into_text(self) -> String {
        Arc::unwrap_or_clone(self.0).text
    }

    /// The files and snippets that a pi session attached.
    pub fn attachments(&self) -> &[Attachment] {
        &self.0.attachments
    }

    /// Whether it is an ask, whose sender waits for a reply.
    pub fn expects_reply(&self) -> bool {
        self.0.due.is_some()
    }

    /// How long its asker will still wait, if it is an ask.
    pub fn remaining(&self) -> Option<Duration> {
        self.0.due.map(|due| due.duration_since((self.0.clock)()))
    }

    /// The timeout for a step of the work on this ask: what [remains](Self::remaining), less a
    /// `margin` in which to answer. The step then expires first, and what it has got so far can still
    /// be passed back. For a plain message it is [`DEFAULT_ASK_TIMEOUT`].
    ///
    /// ```
    /// # use {std::time::Duration, unwedge_tokio::*};
    /// # async fn example(session: Session, job: Message) -> Result<Message, AskError> {
    /// session.ask("tests", "run them").timeout(job.remaining_less(Duration::from_secs(5))).await
    /// # }
    /// ```
    pub fn remaining_less(&self, margin: Duration) -> Duration {
        self.remaining().map_or(DEFAULT_ASK_TIMEOUT, |left| left.saturating_sub(margin))
    }

    /// The ask that it answers, if it is a reply.
    pub fn reply_to(&self) -> Option<&MessageId> {
        self.0.reply_to.as_ref()
    }

    /// Whether it is a reply that came after its ask had ended.
    pub fn is_late(&self) -> bool {
        self.0.late
    }

    /// Whether it is a reply that reports a failure, with the reason as its text.
    pub fn is_failure(&self) -> bool {
        self.0.failed
    }

    /// Whether an idle agent should be woken for it. Its sender can say no.
    pub fn should_wake(&self) -> bool {
        !self.0.no_wake
    }

    /// Whether a broker keeps it until it is acknowledged.
    pub(crate) fn is_kept(&self) -> bool {
        matches!(self.0.origin, Origin::Wire { mail: Some(_), .. })
    }
}

/// A file or snippet that came with a [`Message`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub(crate) name: String,
    pub(crate) content: String,
}

impl Attachment {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its content.
    pub fn content(&self) -> &str {
        &self.content
    }
}

/// What became of a message that was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Delivery {
    /// It went to a session that is there now.
    Delivered,
    /// The session has left, and the broker keeps the message for its return.
    Queued,
}

/// A message that was accepted and will not be handled, from `Session::undelivered`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undelivered {
    pub(crate) id: MessageId,
    pub(crate) to: Peer,
    pub(crate) reason: String,
}

impl Undelivered {
    /// The message's id.
    pub fn id(&self) -> &MessageId {
        &self.id
    }

    /// Whom it was for.
    pub fn to(&self) -> &Peer {
        &self.to
    }

    /// Why, for people to read.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for Undelivered {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, to, reason } = self;
        write!(out, "message {id} to {to} was not handled, as {}", Inert(reason))
    }
}
