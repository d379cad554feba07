//! The frames that the broker sends.

use alloc::borrow::Cow;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Not;

use serde::de::{self, DeserializeOwned};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use unwedge_core::{Activity, AnyEdge, BrokerStatus, Dependency, Edge, OpenAsk, Peer, PoolState};

use super::features::Dialect;
use super::json::{Lenient, Raw, Text};
use super::profile::Profile;
use super::refusal::Code;
use super::tagged::tagged_frames;

tagged_frames! {
    /// A frame from the broker.
    ///
    /// `MessageLost`, and the variants from `AskEnded` to `Status`, are our additions to
    /// pi-intercom's protocol. A field with `skip_deserializing` is one that our client never reads.
    /// Nor does it use the [`Lenient`] ones, so a value that it does not know does no harm there.
    pub enum BrokerFrame<'a> {
        /// Answers `health`.
        HealthOk {
            /// From the request.
            request_id: Text<'a>,
            /// Always `pi-intercom`.
            protocol: &'a str,
            /// Always 1.
            version: u32,
        },
        /// Answers `register`.
        Registered {
            /// The session's id.
            session_id: String,
            /// The broker's features. Our client looks one up in the frame's text, with
            /// `has_feature` in `features.rs`.
            #[serde(skip_deserializing)]
            features: &'static [&'static str],
        },
        /// Reports a failure that belongs to no message. The broker usually closes the connection
        /// after it.
        Error {
            /// The reason, for people to read.
            error: String,
            /// Whether another connection has taken this session's id. The client must then not
            /// reconnect, or the two would take it from each other for ever.
            #[serde(default, skip_serializing_if = "Not::not")]
            replaced: bool,
        },
        /// Answers `list`.
        Sessions {
            /// From the request.
            request_id: Text<'a>,
            /// The scope's connected sessions, oldest first.
            sessions: Vec<Cow<'a, Profile>>,
        },
        /// Delivers a message.
        Message(Envelope<'a>),
        /// Says that a `send` was accepted, or that a request such as `cancel_message` has worked.
        Delivered {
            /// The message's id.
            message_id: Cow<'a, str>,
            /// Whether the message went to a connected receiver, or was queued.
            #[serde(skip_serializing_if = "Option::is_none")]
            delivery: Option<Delivery>,
            /// False for a `send`, since pi's client expects the field in every delivery status.
            /// Left out for any other request.
            #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
            retryable: Option<bool>,
            /// True for a `send`, and present in the same cases as `retryable`.
            #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
            outcome_known: Option<bool>,
            /// `late_reply`, if the message answers an ask that has already ended. The name is
            /// pi-intercom's: the reply is "demoted" to an ordinary message.
            #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
            demoted: Option<&'static str>,
        },
        /// Refuses a `send`, or any other request that has an id.
        DeliveryFailed {
            /// The message's id, or the request's `wait_id`.
            message_id: Cow<'a, str>,
            /// The cause, for people to read.
            reason: String,
            /// The cause, for programs.
            code: Option<Code>,
            /// `Failed`, or `Unknown` if the message may have arrived.
            delivery: Option<Delivery>,
            /// Whether sending the same message again may succeed.
            retryable: Option<bool>,
            /// The closest name, if the target was not found.
            #[serde(skip_serializing_if = "Option::is_none")]
            suggestion: Option<String>,
            /// The sessions of the deadlock that the request would cause.
            #[serde(skip_serializing_if = "Option::is_none")]
            cycle: Option<Vec<WirePeer>>,
            /// Some of the sessions that an ambiguous target could mean.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            candidates: Vec<WirePeer>,
            /// How each session of the `cycle` waits for the next. It is left out if it is too large.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            #[serde(deserialize_with = "list_or_empty")]
            dependencies: Vec<Dependency<WirePeer>>,
            /// Which of a request's several targets is the cause.
            #[serde(skip_serializing_if = "Option::is_none")]
            target: Option<String>,
            /// False if the message may have arrived.
            outcome_known: Option<bool>,
        },
        /// A bounce: tells a sender that mail which the broker had accepted is undeliverable.
        MessageLost {
            /// The message's id.
            message_id: String,
            /// Its receiver.
            to: WirePeer,
            /// The cause, for programs. Our client shows only `reason`.
            cause: Lenient<BounceCause>,
            /// The cause, for people to read.
            reason: String,
        },
        /// Tells a receiver that a message which it has been sent is cancelled or superseded.
        MessageControl {
            /// The message's sender.
            from: Cow<'a, Profile>,
            /// What has happened to which message.
            control: Control,
        },
        /// Passes a receipt on to the sender of its message.
        MessageReceipt {
            /// The message's receiver.
            from: Cow<'a, Profile>,
            /// A [`Receipt`](super::Receipt).
            receipt: Raw<'a>,
        },
        /// Tells an asker that its ask has ended without a reply.
        AskEnded {
            /// The ask's id.
            message_id: String,
            /// Why it has ended. Our client tells that from whether there is a `peer`.
            reason: Lenient<AskEnding>,
            /// The target, if that has left.
            #[serde(skip_serializing_if = "Option::is_none")]
            peer: Option<WirePeer>,
        },
        /// Tells an ask's target that nobody waits for its reply any more.
        AskWithdrawn {
            /// The asker's id.
            from_id: String,
            /// The ask's id.
            message_id: String,
        },
        /// Answers `declare_wait` and `block_ask`.
        WaitDeclared {
            /// From the request.
            wait_id: String,
            /// The session at the other end of the new edge.
            peer: WirePeer,
        },
        /// Answers `declare_any`.
        AnyDeclared {
            /// From the request.
            wait_id: String,
            /// The sessions that are waited for.
            peers: Vec<WirePeer>,
        },
        /// Answers `acquire`, once the claim has a slot.
        SlotGranted {
            /// From the request.
            wait_id: String,
            /// Whether the broker has found the claim's lease locked, and will watch it. If not,
            /// the client should send `health` to see that it is still heard.
            #[serde(default, skip_serializing_if = "Not::not")]
            leased: bool,
        },
        /// Says that a declared wait or a wait for any has been ended from its other end.
        WaitEnded {
            /// The id under which the wait was opened.
            wait_id: String,
            /// The session that has ended it, for example by leaving.
            peer: WirePeer,
        },
        /// Answers `graph`. A large graph comes in several frames, whose lists are to be joined.
        Graph {
            /// From the request.
            request_id: Text<'a>,
            /// The sessions that the other lists refer to by id.
            sessions: Vec<WirePeer>,
            /// The asks that block their askers, and the declared waits.
            #[serde(deserialize_with = "list_with_nulls")]
            edges: Vec<Edge>,
            /// The waits for any.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            any_waits: Vec<AnyEdge>,
            /// The pools in use. A large one comes in consecutive pieces with the same name.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pools: Vec<PoolState>,
            /// Every open ask, released ones included.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            open_asks: Vec<OpenAsk>,
            /// What the sessions are doing besides.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            #[serde(deserialize_with = "list_or_empty")]
            activities: Vec<Activity>,
            /// Whether another frame of this graph follows.
            more: bool,
        },
        /// Answers `status`.
        Status {
            /// From the request.
            request_id: Text<'a>,
            /// The broker's version, limits and counters.
            status: BrokerStatus,
        },
        /// A frame that our client has no use for, or that a later broker has added.
        #[serde(other)]
        Other,
    }
}

impl BrokerFrame<'_> {
    /// An `error` frame with this reason.
    pub fn error(reason: impl ToString) -> Self {
        Self::Error { error: reason.to_string(), replaced: false }
    }
}

/// Reads a list by `serde_json`'s rules, under which `null` is `None`. The edge of a declared wait
/// has `"remainingMs": null`, which our own deserializer would refuse.
fn list_with_nulls<'a, D, T>(list: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'a>,
    T: DeserializeOwned,
{
    let Raw(json) = Raw::deserialize(list)?;
    serde_json::from_str(json).map_err(de::Error::custom)
}

/// Reads a list that only adds detail, and gives an empty one if that fails. A later broker may
/// have added a kind of item, which must not make the whole frame malformed.
fn list_or_empty<'a, D, T>(list: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'a>,
    T: DeserializeOwned,
{
    Ok(list_with_nulls(list).unwrap_or_default())
}

/// The fields of a `message` frame: a message, and what its receiver needs to know about it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope<'a> {
    /// The sender.
    pub from: Cow<'a, Profile>,
    /// Whether the sender is a one-shot client.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub one_shot: bool,
    /// A [`Message`](super::Message). Serde writes `{}` here, and `Envelope::encode_with` fills that
    /// in. To find it, that method relies on all later fields being numbers.
    #[serde(borrow, serialize_with = "empty_object")]
    pub message: Raw<'a>,
    /// The timeout of an ask.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// The id by which the receiver acknowledges the message, if it is mail. It is the same on each
    /// new connection, so a client that still holds that message should drop the copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mail_id: Option<u64>,
    /// How often earlier receivers have taken the message without acknowledging it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
}

impl<'a> Envelope<'a> {
    /// An envelope with none of our additions, and no message yet.
    pub(crate) fn new(from: &'a Profile) -> Self {
        Self {
            from: Cow::Borrowed(from),
            one_shot: false,
            message: Raw("{}"),
            timeout_ms: None,
            mail_id: None,
            attempts: None,
        }
    }

    /// This envelope without the fields that a receiver of this dialect does not know.
    pub(crate) fn in_dialect(self, dialect: Dialect) -> Self {
        match dialect {
            Dialect::Unwedge => self,
            Dialect::Pi => {
                Self { one_shot: false, timeout_ms: None, mail_id: None, attempts: None, ..self }
            }
        }
    }

    /// The JSON of the frame that delivers `message`, which must be a valid JSON object.
    ///
    /// The message is spliced in as text. Serde would check its syntax again, which was measured at
    /// a fifth of the broker's work.
    pub(crate) fn encode_with(self, message: &str) -> String {
        debug_assert!(message.starts_with('{') && message.ends_with('}'));
        let message_fields = &message[1..message.len() - 1];

        let mut frame = BrokerFrame::Message(self).encode();
        // Only numbers follow the empty message, so its opening brace is the last in the frame.
        let opening_brace = frame.rfind('{').expect("a frame is an object");
        frame.insert_str(opening_brace + 1, message_fields);
        frame
    }
}

fn empty_object<S: Serializer>(_message: &Raw, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_map(Some(0))?.end()
}

/// How far a message had got when its sender was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// It was accepted for a connected receiver.
    SocketDelivered,
    /// It waits in the mailbox of a disconnected receiver.
    Queued,
    /// It was refused, and has had no effect.
    Failed,
    /// It may or may not have arrived. A value that a later broker has added also reads as this.
    #[serde(other)]
    Unknown,
}

/// Why mail that the broker had accepted is undeliverable. It displays as the reason in a bounce.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
#[serde(rename_all = "snake_case")]
pub enum BounceCause {
    /// It has been kept for as long as mail is.
    #[error("nobody took it within 24 hours")]
    Expired,
    /// Its receiver was a one-shot client, which left without acknowledging it.
    #[error("its receiver left, and keeps no mailbox")]
    NoMailbox,
    /// Its file has been deleted or damaged.
    #[error("the broker cannot read it back from its disk")]
    Unreadable,
    /// It has become a dead letter.
    #[error("its receiver has given up on it, so it is in the broker's set-aside folder")]
    SetAside,
}

/// What a sender has done to a message that was already delivered.
///
/// Our client needs only `message_id`, and treats that message as withdrawn whatever the `action`.
/// So `action` and `timestamp` are [`Lenient`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Control {
    /// What the sender has done.
    pub action: Lenient<ControlAction>,
    /// The message's id.
    pub message_id: String,
    /// The id of the message that replaces it, which comes next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded_by: Option<String>,
    /// When that happened.
    pub timestamp: Lenient<u64>,
}

/// The `action` of a [`Control`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ControlAction {
    /// The sender has withdrawn the message.
    Cancel,
    /// The sender has replaced the message with another.
    Supersede,
}

/// Why an ask has ended without a reply.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AskEnding {
    /// Its deadline has passed.
    TimedOut,
    /// Its target has left.
    TargetLeft,
}

/// A [`Peer`] as frames have it: a missing name is left out, and never `null`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WirePeer {
    /// The session's id.
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    one_shot: bool,
}

impl From<&Peer> for WirePeer {
    fn from(peer: &Peer) -> Self {
        Self {
            id: peer.id().into(),
            name: peer.name().map(String::from),
            one_shot: peer.is_one_shot(),
        }
    }
}

impl From<WirePeer> for Peer {
    fn from(peer: WirePeer) -> Self {
        Self::from_parts(peer.id, peer.name, peer.one_shot)
    }
}
