//! The frames that a client sends.
//!
//! A request that stays open, such as a declared wait, a claim or a task, has a `wait_id` that the
//! client chooses. The broker's answer carries that id, a refusal carries it as its `message_id`,
//! and `end_wait` ends the request.

use alloc::borrow::Cow;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Not;

use serde::{Deserialize, Serialize};
use unwedge_core::ActivityKind;
use uuid::Uuid;

use super::json::{Lenient, Malformed, Raw, Text};
use super::tagged::tagged_frames;

tagged_frames! {
    /// A frame from a client. Only `Health` and `Register` may come before it has registered.
    ///
    /// The variants from `ReleaseAsk` to `CancelWaits` are our additions to pi-intercom's protocol.
    pub enum ClientFrame<'a> {
        /// Joins as a session. The answer is `registered`, and then the session's mail.
        Register(Register<'a>),
        /// Leaves. The connection may register again.
        Unregister,
        /// A ping. The answer is `health_ok`.
        Health {
            /// Comes back in the answer.
            request_id: Text<'a>,
        },
        /// Asks who is connected in the session's scope. The answer is `sessions`.
        List {
            /// Comes back in the answer.
            request_id: Text<'a>,
        },
        /// Changes the session's profile. These are only the fields that our client sets: the broker
        /// reads the frame through [`Profile`](super::Profile), which knows them all.
        Presence {
            /// The new name.
            #[serde(skip_serializing_if = "Option::is_none")]
            name: Option<String>,
            /// Whether the name was generated, and not chosen by a user.
            #[serde(skip_serializing_if = "Option::is_none")]
            runtime_fallback_alias: Option<bool>,
            /// What the session is doing, for lists.
            #[serde(skip_serializing_if = "Option::is_none")]
            status: Option<Text<'a>>,
        },
        /// Sends a message. The answer is its delivery status: `delivered` or `delivery_failed`.
        Send(SendFrame<'a>),
        /// Ends one of the session's asks. There is no answer.
        CancelAsk {
            /// The ask's id.
            message_id: String,
        },
        /// Deletes a message of the session's that is still queued, or tells its receiver that it
        /// is cancelled. An ask ends too. The answer is `delivered` or `delivery_failed`.
        CancelMessage {
            /// The message's id.
            message_id: String,
        },
        /// Tells a message's sender how far the receiver has got with it.
        MessageReceipt {
            /// A [`Receipt`](super::Receipt).
            receipt: Raw<'a>,
        },
        /// Removes an ask's edge, and keeps the ask open for its reply.
        ReleaseAsk {
            /// The ask's id.
            message_id: String,
        },
        /// Adds an edge with no message. The answer is `wait_declared`.
        DeclareWait(DeclareWait),
        /// Waits for any of several sessions. The answer is `any_declared`.
        DeclareAny(DeclareAny),
        /// Claims a slot. The answer is `slot_granted`, now or later.
        Acquire(Acquire),
        /// After a reconnect, lists the claims that the client still has. The broker frees this
        /// lease's orphaned slots that are not in the list.
        Claims {
            /// The client's lease.
            lease: Lease,
            /// The claims that it still has.
            wait_ids: Vec<String>,
        },
        /// Gives a released ask its edge again. The answer is `wait_declared`.
        BlockAsk {
            /// Comes back in the answer. Unlike other requests, this one needs no `end_wait`.
            wait_id: String,
            /// The ask's id.
            message_id: String,
        },
        /// Begins a task. Only a refusal is answered.
        BeginTask(BeginTask),
        /// Makes an awaited task a background task. There is no answer.
        DetachTask {
            /// The id under which it was begun.
            wait_id: String,
        },
        /// The same as a `BeginTask` with only these two fields. Only clients of earlier releases
        /// send it.
        BeginCall {
            /// Names the task.
            wait_id: String,
            /// The id by which other clients name the call.
            call: String,
        },
        /// Ends a declared wait, a wait for any, a claim or a task. There is no answer.
        EndWait {
            /// The id under which it was opened.
            wait_id: String,
        },
        /// Acknowledges mail, which the broker then deletes. Until then it comes again at each
        /// registration.
        MailAck {
            /// From the message's [`Envelope`](super::Envelope).
            mail_id: u64,
        },
        /// Says that the client is about to handle a message, which becomes a dead letter after too
        /// many attempts. The broker cannot just count deliveries: if one message crashes its
        /// receiver each time, the mail behind it is delivered as often, and is never looked at.
        MailAttempts {
            /// From the message's [`Envelope`](super::Envelope).
            mail_id: u64,
            /// How often handling has begun, this time included.
            attempts: u32,
        },
        /// Makes a message a dead letter now.
        MailReject {
            /// From the message's [`Envelope`](super::Envelope).
            mail_id: u64,
        },
        /// Gives credit: reports that the client's user has read messages, so that they no longer
        /// count as backlog.
        Read {
            /// The size of those `message` frames, without their length prefixes.
            bytes: u64,
        },
        /// Asks who waits for whom in the session's scope. The answer is one or more `graph`s.
        Graph {
            /// Comes back in the answer.
            request_id: Text<'a>,
        },
        /// Asks for the broker's version, limits and counters. The answer is `status`.
        Status {
            /// Comes back in the answer.
            request_id: Text<'a>,
        },
        /// Says what a session is doing besides its waits. The answer is `delivered` or
        /// `delivery_failed`.
        SetActivity(SetActivity<'a>),
        /// Ends a session's asks and its waits for slots, each of which it is told has failed with
        /// `E_CANCELLED`. The answer is `delivered` or `delivery_failed`.
        CancelWaits {
            /// Comes back as the answer's `message_id`.
            request_id: Text<'a>,
            /// The session's whole id.
            session: String,
        },
        /// A frame that only pi's client sends, or one of an unknown type.
        #[serde(other)]
        Other,
    }
}

impl ClientFrame<'_> {
    /// Whether it is one of our additions, on which pi-intercom's broker would drop the connection.
    pub(crate) fn is_addition(&self) -> bool {
        !matches!(
            self,
            Self::Register(_)
                | Self::Unregister
                | Self::Health { .. }
                | Self::List { .. }
                | Self::Presence { .. }
                | Self::Send(_)
                | Self::CancelAsk { .. }
                | Self::CancelMessage { .. }
                | Self::MessageReceipt { .. }
                | Self::Other
        )
    }

    /// The `wait_id` of the request that this frame opens, if it opens one.
    pub(crate) fn new_wait_id(&self) -> Option<&str> {
        match self {
            Self::BlockAsk { wait_id, .. }
            | Self::BeginCall { wait_id, .. }
            | Self::BeginTask(BeginTask { wait_id, .. })
            | Self::DeclareWait(DeclareWait { wait_id, .. })
            | Self::DeclareAny(DeclareAny { wait_id, .. })
            | Self::Acquire(Acquire { wait_id, .. }) => Some(wait_id),
            _ => None,
        }
    }
}

/// The fields of a `register`.
///
/// `one_shot` and `resume` are our additions, and mean nothing from a pi client. They are [`Lenient`]
/// so that such a client can register whatever it has under those names. Only `true` turns them on.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Register<'a> {
    /// The session's id. Without one, the broker chooses. An earlier connection with the same id
    /// is closed.
    pub session_id: Option<String>,
    /// The session sees only others in this scope. It is trimmed, and blank means none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope_id: Option<String>,
    /// The fields of the session's [`Profile`](super::Profile).
    #[serde(borrow)]
    pub session: Raw<'a>,
    /// The client's features. This field is only written: the broker looks a feature up in the
    /// frame's text, with `has_feature` in `features.rs`.
    #[serde(skip_deserializing)]
    pub features: &'static [&'static str],
    /// Whether this is a one-shot client, which gets a new id, is unlisted and has no mailbox.
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub one_shot: Lenient<bool>,
    /// Lets a one-shot client that reconnects keep its `session_id`, unless that belongs to a
    /// session that is not one-shot.
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub resume: Lenient<bool>,
    /// The name on a one-shot client's messages. For any other client it is unused, but must still
    /// be a string.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

/// The fields of a `send`. pi's client may add `targetId` and `targetEpoch`, which the broker reads
/// from the frame's text.
///
/// `to` and `message` are pi-intercom's fields, and are strict. The rest are our additions, which
/// pi-intercom's broker ignores. Five of those are [`Lenient`], so that our broker also delivers a
/// pi client's message whatever it has under those names. `timeout_ms` is the exception: it has
/// always been checked, for every client, and what the broker accepts is kept stable.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SendFrame<'a> {
    /// The receiver: its id, its name, or the start of its id.
    #[serde(borrow)]
    pub to: Cow<'a, str>,
    /// A [`Message`](super::Message).
    pub message: Raw<'a>,
    /// An ask's own timeout. Without one, the broker's applies. Anything but a positive number has
    /// the `send` refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<serde_json::Number>,
    /// If `true`, the message is refused unless it can be kept as mail. With any other value, of
    /// any type, it is sent as usual.
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub durable: Lenient<bool>,
    /// If `true`, an ask starts without an edge. With any other value, or from a pi client, it
    /// blocks its asker as usual.
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub released: Lenient<bool>,
    /// With `released`, the wait for any that is to end when this ask does. A value that is no
    /// string names none.
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub wait_id: Lenient<String>,
    /// The `wait_id` of the task that asks. If this is missing, is no string or is from a pi client,
    /// the session itself asks. In [`Acquire`] and the other frames that pi's client never sends,
    /// `task` is strict.
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub task: Lenient<String>,
    /// If `true`, the broker may leave out the `delivered` of an ask, whose outcome says as much. A
    /// refusal still comes. The flag is ignored for any other message, and from a pi client. It needs
    /// no feature, since a broker that does not know it just sends the `delivered`.
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub quiet: Lenient<bool>,
}

/// The fields of a `begin_task`. The task lasts until its `end_wait` or the connection's end, and
/// its open waits then end with no frame.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BeginTask {
    /// Names the new task.
    pub wait_id: String,
    /// The `wait_id` of its parent. Without one, its parent is the session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// Whether its parent stays free. Otherwise its parent waits for it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub background: bool,
    /// Makes the task a call: an id by which other clients can declare that it waits for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
}

/// The fields of a `declare_wait`. It needs exactly one of `to`, `from` and `call`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeclareWait {
    /// Names the wait.
    pub wait_id: String,
    /// With `to`, the `wait_id` of the task that waits. Without one, the session itself does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// The session that the sender waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// The session that waits for the sender.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The call that waits for the sender. The wait ends when that call does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// Whether `to` or `from` is a whole id, and never a name or the start of an id.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub exact: bool,
}

/// The fields of a `declare_any`. It needs either `to` or `asks`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeclareAny {
    /// Names the wait.
    pub wait_id: String,
    /// The `wait_id` of the task that waits. Without one, the session itself does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// The sessions to wait for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub to: Vec<String>,
    /// The ids of open asks, whose targets are waited for until one of those asks ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asks: Vec<String>,
    /// Whether each of `to` is a whole id, and never a name or the start of an id.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub exact: bool,
}

/// The fields of an `acquire`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Acquire {
    /// Names the claim. If the session has an orphaned slot under this id, it gets that back.
    pub wait_id: String,
    /// The `wait_id` of the task that claims. Without one, the session itself does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// The pool's name.
    pub pool: String,
    /// The pool's size, on which all of its users must agree.
    pub slots: u64,
    /// How long to wait in the queue. Without one, the claim fails unless a slot is free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// Says that the client already held this slot before it reconnected. That goes ahead of the
    /// queue, but only in a new broker's first [`RECLAIM_TIME`](crate::limits::RECLAIM_TIME).
    #[serde(default, skip_serializing_if = "Not::not")]
    pub reclaim: bool,
    /// The client's lease, if it is on the broker's machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
}

/// The fields of a `set_activity`. It needs exactly one of `session` and `call`. Longer texts than
/// [`limits::ID`](crate::limits::ID) are cut.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetActivity<'a> {
    /// Comes back as the answer's `message_id`.
    #[serde(borrow)]
    pub request_id: Text<'a>,
    /// The name or whole id of the session that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The id of a call of the session that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// Without a kind, the frame says only that the session no longer waits for permission.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<ActivityKind>,
    /// What the kind calls for.
    #[serde(default)]
    pub text: String,
    /// For the kind `slot`, the pool's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// How long the activity has gone on.
    #[serde(default)]
    pub age_ms: u64,
}

/// The name of a file in the broker's folder, which a client keeps locked for as long as it has
/// claims. The system unlocks the file once that client's processes are gone.
///
/// It must be a UUID, so that a client cannot name any other path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Lease(pub Uuid);

impl TryFrom<String> for Lease {
    type Error = Malformed;

    fn try_from(name: String) -> Result<Self, Malformed> {
        Uuid::try_parse(&name).map(Self).map_err(|_| Malformed("lease"))
    }
}

impl From<Lease> for String {
    fn from(lease: Lease) -> Self {
        lease.0.to_string()
    }
}
