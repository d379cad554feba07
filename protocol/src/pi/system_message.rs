//! The messages that the broker writes to pi clients.
//!
//! Only a message reaches pi's user, and only a reply from its target wakes a pi asker. So the
//! broker writes its news as a message in another session's name, and marks the text as its own.

use alloc::format;
use alloc::string::String;

use crate::frame::{Content, Envelope, Message, NewMessage, Profile, Raw, Timing, encode};

/// Starts the id of each system message.
pub(crate) const SYSTEM_MESSAGE_ID_PREFIX: &str = "broker-notice-";
/// Starts the text of each, so that an agent does not take it for the other session's answer.
const TEXT_PREFIX: &str = "[broker notice] NOT an answer or approval: ";

pub(crate) struct SystemMessage<'a> {
    /// The session that it appears to come from.
    pub(crate) from: &'a Profile,
    /// Makes its id unique.
    pub(crate) id_suffix: &'a str,
    pub(crate) text: &'a str,
    /// The id of the ask that it ends.
    pub(crate) reply_to: Option<&'a str>,
}

impl SystemMessage<'_> {
    /// Its `message` frame. It is `None` only by a bug in the broker, which a debug build panics
    /// on.
    pub(crate) fn frame(&self, now_ms: u64) -> Option<String> {
        let id = format!("{SYSTEM_MESSAGE_ID_PREFIX}{}", self.id_suffix);
        let text = format!("{TEXT_PREFIX}{}", self.text);
        let json = encode(&NewMessage {
            id: &id,
            timestamp: now_ms,
            content: Content { text: text.as_str(), attachments: None },
            reply_to: self.reply_to,
            ..NewMessage::default()
        });

        // It is parsed and relayed like any message, to get the broker's timestamps.
        let Ok(message) = Message::parse(Raw(&json)) else {
            debug_assert!(false, "the broker cannot parse its own message: {json}");
            return None;
        };
        let relayed = message.relayed(Timing::OnTime, now_ms, now_ms);
        Some(Envelope::new(self.from).encode_with(&relayed))
    }
}
