//! The protocol's Message object.

use alloc::borrow::Cow;

use super::{Json, Malformed, Object, Value};

/// A message whose known fields all have the right type, since a wrong one would disconnect its
/// receiver. Other fields are kept, unread.
#[derive(Clone, Debug)]
pub struct WireMessage<'a> {
    pub(crate) object: Object<'a>,
    pub(crate) id: Cow<'a, str>,
    pub(crate) text: Value<'a>,
    pub(crate) attachments: Option<Value<'a>>,
    pub(crate) expects_reply: bool,
    pub(crate) reply_to: Option<Cow<'a, str>>,
    pub(crate) supersedes: Option<Cow<'a, str>>,
    pub(crate) retry_of: Option<Cow<'a, str>>,
}

impl<'a> WireMessage<'a> {
    pub(crate) fn parse(object: Object<'a>) -> Result<Self, Malformed> {
        object.need("timestamp", Value::number)?;
        for name in ["senderSequence", "receiverReceivedAt", "injectedAt"] {
            object.maybe(name, Value::number)?;
        }
        let content = object.need("content", Value::object)?;
        for attachment in content.maybe("attachments", Value::array)?.unwrap_or_default() {
            check_attachment(attachment).map_err(|_| Malformed("attachments"))?;
        }
        // To a JavaScript client, an empty id is no id.
        let link = |name| Ok(object.maybe(name, Value::string)?.filter(|id| !id.is_empty()));
        Ok(Self {
            id: object.need("id", Value::string)?,
            text: content.need("text", Value::quoted)?,
            attachments: content.get("attachments"),
            expects_reply: object.maybe("expectsReply", Value::boolean)? == Some(true),
            reply_to: link("replyTo")?,
            supersedes: link("supersedes")?,
            retry_of: link("retryOf")?,
            object,
        })
    }

    /// Writes the message as its receiver gets it: its own fields untouched, then the broker's.
    pub(crate) fn relay(&self, out: Json, late: bool, received_ms: u64, delivered_ms: u64) -> Json {
        let out = out.copy(&self.object, |name| match name {
            "brokerReceivedAt" | "brokerDeliveredAt" | "lateReplyTo" => false,
            "replyTo" => !late,
            _ => true,
        });
        out.maybe(
            "lateReplyTo",
            self.object.get("replyTo").filter(|_| late).map(Value::raw),
            Json::raw,
        )
        .number("brokerReceivedAt", received_ms)
        .number("brokerDeliveredAt", delivered_ms)
    }
}

fn check_attachment(attachment: Value<'_>) -> Result<(), Malformed> {
    let attachment = attachment.object().ok_or(Malformed("attachment"))?;
    let known = |kind: Value<'_>| {
        kind.string().filter(|kind| ["file", "snippet", "context"].contains(&&**kind)).map(drop)
    };
    attachment.need("type", known)?;
    attachment.need("name", Value::quoted)?;
    attachment.need("content", Value::quoted)?;
    attachment.maybe("language", Value::quoted).map(drop)
}
