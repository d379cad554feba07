//! The protocol's Message, Attachment and Receipt objects.

use core::ops::Not;

use serde_json::value::RawValue;

use super::json::{Lenient, Malformed, Object, Raw, Text};
use super::reader::decode;
use crate::prelude::*;

/// A message as we write it.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewMessage<'a> {
    pub id: &'a str,
    pub timestamp: u64,
    pub content: Content<'a, &'a str>,
    #[serde(skip_serializing_if = "Not::not")]
    pub expects_reply: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<&'a str>,
    #[serde(skip_serializing_if = "Not::not")]
    pub failed: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub no_wake: bool,
}

/// A message as it was written. Its known fields all have the right type, since a wrong one would
/// disconnect its receiver. Other fields are kept, unread.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "the numbers are only checked")]
pub struct Message<'a> {
    #[serde(skip)]
    object: Object<'a>,
    timestamp: f64,
    sender_sequence: Option<f64>,
    receiver_received_at: Option<f64>,
    injected_at: Option<f64>,
    #[serde(borrow)]
    pub id: Cow<'a, str>,
    pub content: Content<'a, Text<'a>>,
    #[serde(default)]
    pub expects_reply: bool,
    pub reply_to: Option<String>,
    pub supersedes: Option<String>,
    pub retry_of: Option<String>,
    pub late_reply_to: Lenient<String>,
    pub failed: Lenient<bool>,
    /// These three are checked only in a new message.
    no_wake: Option<Raw<'a>>,
    provenance: Option<Raw<'a>>,
    cross_machine: Option<Raw<'a>>,
}

/// The fields that pi's client has checked since 0.12. Older mail may have them in any shape, so
/// only a new message must fit.
#[derive(Debug, Hash)]
pub(crate) struct Origin {
    provenance: Option<Provenance>,
    cross_machine: Option<CrossMachine>,
}

#[derive(Debug, Deserialize, Hash)]
#[serde(rename_all = "camelCase")]
struct Provenance {
    r#type: String,
    extension_id: String,
    extension_name: String,
    request_id: String,
}

#[derive(Debug, Deserialize, Hash)]
struct CrossMachine {
    r#type: String,
    version: u64,
    trust: String,
    origin: RemoteSession,
}

#[derive(Debug, Deserialize, Hash)]
#[serde(rename_all = "camelCase")]
struct RemoteSession {
    name: String,
    session_id: String,
    machine: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Content<'a, T> {
    pub text: T,
    #[serde(borrow, skip_serializing)]
    pub attachments: Option<Raw<'a>>,
}

#[derive(Debug, Deserialize)]
pub struct Attachment<'a> {
    pub r#type: AttachmentType,
    #[serde(borrow)]
    pub name: Text<'a>,
    pub content: Text<'a>,
    pub language: Option<Text<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttachmentType {
    File,
    Snippet,
    Context,
}

/// The fields of a message that only the broker sets.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Stamps<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    late_reply_to: Option<Raw<'a>>,
    broker_received_at: u64,
    broker_delivered_at: u64,
}

impl<'a> Message<'a> {
    pub(crate) fn parse(json: Raw<'a>) -> Result<Self, Malformed> {
        let object = Object::parse(json.0).map_err(|_| Malformed("message"))?;
        let mut message: Self = decode(&object)?;
        message.attachments()?;
        // To a JavaScript client, an empty id is no id.
        for id in [&mut message.reply_to, &mut message.supersedes, &mut message.retry_of] {
            id.take_if(|id| id.is_empty());
        }
        message.object = object;
        Ok(message)
    }

    pub(crate) fn attachments(&self) -> Result<Vec<Attachment<'a>>, Malformed> {
        let attachments = self.content.attachments.map_or(Ok(Vec::new()), decode);
        attachments.map_err(|_| Malformed("attachments"))
    }

    /// Whether its sender has asked that it wake nobody.
    pub(crate) fn no_wake(&self) -> Result<bool, Malformed> {
        self.no_wake.map_or(Ok(false), decode).map_err(|_| Malformed("noWake"))
    }

    pub(crate) fn origin(&self) -> Result<Origin, Malformed> {
        let provenance = |json| {
            let read = decode::<Provenance>(json).ok();
            read.filter(|it| it.r#type == "extension_outbox").ok_or(Malformed("provenance"))
        };
        let cross_machine = |json| {
            let is_known = |it: &CrossMachine| {
                (&*it.r#type, it.version, &*it.trust) == ("ssh-relay", 1, "ssh-asserted")
            };
            decode(json).ok().filter(is_known).ok_or(Malformed("crossMachine"))
        };
        Ok(Origin {
            provenance: self.provenance.map(provenance).transpose()?,
            cross_machine: self.cross_machine.map(cross_machine).transpose()?,
        })
    }

    pub(crate) fn to_owned(&self) -> Result<Box<RawValue>, Malformed> {
        RawValue::from_string(self.object.text().into()).map_err(|_| Malformed("message"))
    }

    /// The message as its receiver gets it: its own fields untouched, then the broker's.
    pub(crate) fn relayed(&self, timing: Timing, received_ms: u64, delivered_ms: u64) -> String {
        let ours = ["replyTo", "lateReplyTo", "brokerReceivedAt", "brokerDeliveredAt"];
        let (remove, late_reply_to) = match timing {
            Timing::OnTime => (&ours[1..], None),
            Timing::Late => (&ours[..], self.object.get("replyTo")),
        };
        let (broker_received_at, broker_delivered_at) = (received_ms, delivered_ms);
        self.object.edit(remove, &Stamps { late_reply_to, broker_received_at, broker_delivered_at })
    }
}

/// Whether a message is a reply that came after its ask had ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    OnTime,
    Late,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt<'a> {
    pub message_id: String,
    pub timestamp: f64,
    pub status: ReceiptStatus,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Text<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReceiptStatus {
    ReceiverReceived,
    Queued,
    Injected,
    Acknowledged,
    Expired,
    Cancelled,
    Superseded,
    CancellationRequested,
}
