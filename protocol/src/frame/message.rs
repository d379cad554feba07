//! The protocol's Message, Attachment and Receipt objects.
//!
//! pi's client disconnects when it gets a message in which a field that it knows has the wrong
//! type. So the broker checks every such field before it relays a message, even those that it has no
//! use for itself.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::deserializer::decode;
use super::json::{Lenient, Malformed, Raw, Text};
use super::object::Object;

/// A message as we write it. [`Message`] is one as we read it.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewMessage<'a> {
    /// Unique among its sender's messages.
    pub id: &'a str,
    /// When it was written.
    pub timestamp: u64,
    /// Its text.
    pub content: Content<'a, &'a str>,
    /// Whether it is an ask.
    #[serde(skip_serializing_if = "Not::not")]
    pub expects_reply: bool,
    /// The id of the ask that it answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<&'a str>,
    /// Whether it is a reply that reports a failure.
    #[serde(skip_serializing_if = "Not::not")]
    pub failed: bool,
    /// Whether its sender asks that no idle agent be woken for it.
    #[serde(skip_serializing_if = "Not::not")]
    pub no_wake: bool,
}

/// A message that has been read and checked. Fields that we do not know are kept, unread.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "the four numbers are read only to check their type")]
pub struct Message<'a> {
    /// All fields as they were written, for relaying.
    #[serde(skip)]
    object: Object<'a>,
    timestamp: f64,
    sender_sequence: Option<f64>,
    receiver_received_at: Option<f64>,
    injected_at: Option<f64>,
    /// Unique among its sender's messages. A resend has the same id.
    #[serde(borrow)]
    pub id: Cow<'a, str>,
    /// Its text and attachments.
    pub content: Content<'a, Text<'a>>,
    /// Whether it is an ask.
    #[serde(default)]
    pub expects_reply: bool,
    /// The id of the ask that it answers.
    pub reply_to: Option<String>,
    /// The id of an earlier message, from the same sender to the same receiver, that it replaces.
    pub supersedes: Option<String>,
    /// The id of an earlier message that it repeats. The broker only passes this on.
    pub retry_of: Option<String>,
    /// The broker puts this in place of `reply_to` if the ask has already ended. It is lenient
    /// because whatever a sender has put here is dropped when the message is relayed.
    pub late_reply_to: Lenient<String>,
    /// Whether it is a reply that reports a failure. This is our addition, which pi's client does
    /// not check, so a value of another type need not be refused. It counts as false.
    pub failed: Lenient<bool>,

    // Mail that an earlier release has stored may have these three in any shape, and must still be
    // delivered. So parsing does not check them: the broker calls `no_wake` and `origin` for that,
    // on new messages only.
    no_wake: Option<Raw<'a>>,
    provenance: Option<Raw<'a>>,
    cross_machine: Option<Raw<'a>>,
}

impl<'a> Message<'a> {
    /// Reads a message, and checks the types of its fields.
    pub(crate) fn parse(json: Raw<'a>) -> Result<Self, Malformed> {
        let object = Object::parse(json.0).map_err(|_| Malformed("message"))?;
        let mut message: Self = decode(&object)?;
        message.object = object;
        // `decode` has left the attachments as text. They are read here only to check them.
        message.attachments()?;

        // To a JavaScript client, an empty id is no id.
        for id in [&mut message.reply_to, &mut message.supersedes, &mut message.retry_of] {
            if id.as_deref() == Some("") {
                *id = None;
            }
        }
        Ok(message)
    }

    pub(crate) fn attachments(&self) -> Result<Vec<Attachment<'a>>, Malformed> {
        match self.content.attachments {
            Some(list) => decode(list).map_err(|_| Malformed("attachments")),
            None => Ok(Vec::new()),
        }
    }

    /// Whether its sender asks that no idle agent be woken for it.
    pub(crate) fn no_wake(&self) -> Result<bool, Malformed> {
        match self.no_wake {
            Some(flag) => decode(flag).map_err(|_| Malformed("noWake")),
            None => Ok(false),
        }
    }

    /// Where the message says that it comes from.
    pub(crate) fn origin(&self) -> Result<Origin, Malformed> {
        Ok(Origin {
            provenance: self.provenance.map(Provenance::parse).transpose()?,
            cross_machine: self.cross_machine.map(CrossMachine::parse).transpose()?,
        })
    }

    /// A copy of the message's JSON, for storing.
    pub(crate) fn to_owned(&self) -> Result<Box<RawValue>, Malformed> {
        RawValue::from_string(self.object.text().into()).map_err(|_| Malformed("message"))
    }

    /// The message's JSON as its receiver gets it: the sender's fields as they were written, and
    /// then the broker's. Whatever the sender has put in the broker's fields is dropped.
    pub(crate) fn relayed(&self, timing: Timing, received_ms: u64, delivered_ms: u64) -> String {
        let mut added = BrokerFields {
            late_reply_to: None,
            broker_received_at: received_ms,
            broker_delivered_at: delivered_ms,
        };
        let removed: &[&str] = match timing {
            Timing::OnTime => &["lateReplyTo", "brokerReceivedAt", "brokerDeliveredAt"],
            Timing::Late => {
                added.late_reply_to = self.object.get("replyTo");
                &["replyTo", "lateReplyTo", "brokerReceivedAt", "brokerDeliveredAt"]
            }
        };
        self.object.edit(removed, &added)
    }
}

/// Whether a message is a reply that came after its ask had ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    /// It answers an open ask, or is no reply.
    OnTime,
    /// It is relayed with `lateReplyTo` in place of `replyTo`, so that its receiver takes it as an
    /// ordinary message.
    Late,
}

/// The fields of a message that only the broker sets.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BrokerFields<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    late_reply_to: Option<Raw<'a>>,
    broker_received_at: u64,
    broker_delivered_at: u64,
}

/// The two fields in which a pi message says where it comes from. The broker checks their shape,
/// and hashes them to tell a resend from other content under the same id.
#[derive(Debug, Hash)]
pub(crate) struct Origin {
    provenance: Option<Provenance>,
    cross_machine: Option<CrossMachine>,
}

/// Says which pi extension has sent a message.
#[derive(Debug, Deserialize, Hash)]
#[serde(rename_all = "camelCase")]
struct Provenance {
    r#type: String,
    extension_id: String,
    extension_name: String,
    request_id: String,
}

impl Provenance {
    fn parse(json: Raw<'_>) -> Result<Self, Malformed> {
        match decode::<Self>(json) {
            Ok(provenance) if provenance.r#type == "extension_outbox" => Ok(provenance),
            _ => Err(Malformed("provenance")),
        }
    }
}

/// Says that pi has relayed a message from another machine, over SSH.
#[derive(Debug, Deserialize, Hash)]
struct CrossMachine {
    r#type: String,
    version: u64,
    trust: String,
    origin: RemoteSession,
}

impl CrossMachine {
    fn parse(json: Raw<'_>) -> Result<Self, Malformed> {
        match decode::<Self>(json) {
            Ok(relay) if relay.is_known_to_pi() => Ok(relay),
            _ => Err(Malformed("crossMachine")),
        }
    }

    /// Whether these three fields have the only values that pi's client accepts.
    fn is_known_to_pi(&self) -> bool {
        self.r#type == "ssh-relay" && self.version == 1 && self.trust == "ssh-asserted"
    }
}

/// The sender of a message from another machine.
#[derive(Debug, Deserialize, Hash)]
#[serde(rename_all = "camelCase")]
struct RemoteSession {
    name: String,
    session_id: String,
    machine: String,
}

/// The `content` of a message. `T` is `&str` in one that we write, and [`Text`] in one that we read.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Content<'a, T> {
    /// What the message says.
    pub text: T,
    /// A list of [`Attachment`]s. Only pi's client sends any.
    #[serde(borrow, skip_serializing)]
    pub attachments: Option<Raw<'a>>,
}

/// A piece of text that pi has attached to a message.
#[derive(Debug, Deserialize)]
pub struct Attachment<'a> {
    /// What kind of text it is.
    pub r#type: AttachmentType,
    /// Its title, or its file's name.
    #[serde(borrow)]
    pub name: Text<'a>,
    /// The text itself.
    pub content: Text<'a>,
    /// The programming language that it is in.
    pub language: Option<Text<'a>>,
}

/// The `type` of an [`Attachment`].
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttachmentType {
    /// A whole file.
    File,
    /// A piece of code.
    Snippet,
    /// Background for the receiver.
    Context,
}

/// A receiver's report of how far it has got with a message.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt<'a> {
    /// The message's id.
    pub message_id: String,
    /// When the message reached this status.
    pub timestamp: f64,
    /// How far the receiver has got.
    pub status: ReceiptStatus,
    /// More about that, for people to read.
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Text<'a>>,
}

/// The `status` of a [`Receipt`]. Each of the first four confirms that the message has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReceiptStatus {
    /// The receiver's client has read the frame.
    ReceiverReceived,
    /// The message waits for the receiving agent to read it.
    Queued,
    /// The receiving agent has been given the message.
    Injected,
    /// The receiver has accepted the message.
    Acknowledged,
    /// The receiver has dropped the message as too old.
    Expired,
    /// The receiver has dropped the message, because its sender cancelled it.
    Cancelled,
    /// The receiver has dropped the message, because its sender replaced it.
    Superseded,
    /// The sender has cancelled the message, but the receiving agent may already have it.
    CancellationRequested,
}
