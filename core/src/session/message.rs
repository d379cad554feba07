//! A message as a session holds it, and the types that come with it.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::{Inert, Instant, Peer, SessionId, WaitId};

/// A message's id, unique for its sender.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MessageId(#[doc(hidden)] pub Id);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Id {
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

/// A plain message, an ask or a reply. It is kept behind a pointer, as it is moved many times.
#[derive(Clone, Debug)]
pub struct Body {
    pub id: MessageId,
    pub from: Arc<Peer>,
    pub text: String,
    pub attachments: Vec<Attachment>,
    pub reply_to: Option<MessageId>,
    pub failed: bool,
    pub late: bool,
    pub no_wake: bool,
    /// Present on an ask.
    pub due: Option<Instant>,
    /// Whether a reply to this ask has gone out, and has not been refused.
    pub answered: Flag,
    pub origin: Origin,
}

impl Body {
    /// Whether a broker keeps it until it is acknowledged.
    pub fn is_mail(&self) -> bool {
        matches!(self.origin, Origin::Wire(Arrival { mail: Some(_), .. }))
    }
}

/// A `bool` that all who share a message can set. It orders nothing else.
#[derive(Debug, Default)]
pub struct Flag(AtomicBool);

impl Flag {
    #[inline]
    pub fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn set(&self, value: bool) {
        self.0.store(value, Ordering::Relaxed);
    }
}

impl Clone for Flag {
    fn clone(&self) -> Self {
        Self(self.get().into())
    }
}

/// What the hub or the client that has delivered a message needs to know about it later.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Hub { sender: SessionId, ask: Option<WaitId>, to: Address },
    Wire(Arrival),
}

/// Tells a hub's session from those of every hub in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub u64);

/// How a message has come from a broker.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// Which of the client's connections it came on.
    pub connection: u64,
    /// The bytes of its frame.
    pub size: usize,
    /// Its number, if the broker keeps it until it is acknowledged.
    pub mail: Option<u64>,
}

/// A file or snippet that came with a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    name: String,
    content: String,
}

impl Attachment {
    #[doc(hidden)]
    pub fn new(name: String, content: String) -> Self {
        Self { name, content }
    }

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
    id: MessageId,
    to: Peer,
    reason: String,
}

impl Undelivered {
    #[doc(hidden)]
    pub fn new(id: MessageId, to: Peer, reason: String) -> Self {
        Self { id, to, reason }
    }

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
