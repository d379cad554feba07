//! A message as a session holds it, and the types that come with it.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::{Inert, Instant, Peer, SessionId, WaitId};

/// A message's id, unique for its sender.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MessageId(#[doc(hidden)] pub RawId);

/// The contents of a [`MessageId`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RawId {
    /// On a hub, the number of the token under which the message was sent.
    Hub(u64),
    /// Through a broker, the `id` field of the message.
    Wire(Arc<str>),
}

impl fmt::Display for MessageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            RawId::Hub(number) => number.fmt(out),
            RawId::Wire(text) => text.fmt(out),
        }
    }
}

/// A plain message, an ask or a reply that has reached its receiver. A reply can be an ask too.
///
/// It is kept in an `Arc`, since it is moved many times and all copies of a public `Message` share it.
#[derive(Clone, Debug)]
pub struct Body {
    pub id: MessageId,
    pub from: Arc<Peer>,
    pub text: String,
    pub attachments: Vec<Attachment>,
    /// The ask that it answers, if it is a reply.
    pub reply_to: Option<MessageId>,
    /// Whether it is a reply that reports a failure.
    pub failed: bool,
    /// Whether it is a reply that came after its ask had ended.
    pub late: bool,
    /// Whether its sender has asked that no idle agent be woken for it.
    pub no_wake: bool,
    /// When its sender stops waiting for a reply. Exactly the asks have a deadline.
    pub deadline: Option<Instant>,
    /// Whether a reply to this ask has gone out, and has not been refused. The hub or the client
    /// sets it, so that dropping the public `Message` does not fail an ask that has its answer.
    pub answered: SharedFlag,
    pub origin: Origin,
}

impl Body {
    /// Whether its sender expects a reply.
    #[inline]
    pub fn is_ask(&self) -> bool {
        self.deadline.is_some()
    }

    /// Whether a broker keeps it until it is acknowledged.
    pub fn is_mail(&self) -> bool {
        matches!(self.origin, Origin::Wire(Arrival { mail_id: Some(_), .. }))
    }
}

/// A `bool` that can be set through a shared reference. It guards no other data, so relaxed
/// ordering is enough.
#[derive(Debug, Default)]
pub struct SharedFlag(AtomicBool);

impl SharedFlag {
    #[inline]
    pub fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn set(&self, value: bool) {
        self.0.store(value, Ordering::Relaxed);
    }
}

impl Clone for SharedFlag {
    fn clone(&self) -> Self {
        Self(AtomicBool::new(self.get()))
    }
}

/// How a message was delivered. The hub or the client needs this to route a reply to the message,
/// or to acknowledge it.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Hub {
        sender: SessionId,
        /// The sender's wait in the ledger, if the message is an ask. A reply finds the wait by this
        /// id, with no search.
        wait: Option<WaitId>,
        /// The only session that may reply.
        receiver: MemberId,
    },
    Wire(Arrival),
}

/// Identifies a session among those of all hubs in the process. A [`SessionId`] is unique only
/// within one hub, and a user can hand a message to a session of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberId(pub u64);

/// How a message has come from a broker.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// Which of the client's connections it came on, counted from 1.
    pub connection: u64,
    /// The bytes of its frame, which the broker gets back as credit once the message is read.
    pub size: usize,
    /// The broker's number for it, if the broker keeps it until it is acknowledged.
    pub mail_id: Option<u64>,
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
