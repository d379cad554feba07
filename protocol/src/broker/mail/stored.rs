//! One piece of mail as a file, and the frame that is made from that file.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::broker::identity::Identity;
use crate::frame::{Dialect, Envelope, Malformed, Message, Profile, Raw, Timing};
use crate::limits;
use crate::store::{self, MAIL_FOLDER, RecordError};

/// The payload of a file of mail.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredMail {
    /// When the broker received it, in Unix milliseconds.
    pub(crate) queued_at: u64,
    pub(crate) to: Identity,
    pub(crate) sender: Identity,
    /// Whether it replies to an ask that had been closed.
    #[serde(default)]
    pub(crate) late: bool,
    /// The sender as its receiver is to see it.
    pub(crate) from: Profile,
    /// The message, byte for byte as its sender wrote it.
    pub(crate) message: Box<RawValue>,
}

/// What goes into mail's frame beside its file.
#[derive(Clone, Copy)]
pub(crate) struct FrameDetails {
    pub(crate) number: u64,
    pub(crate) attempts: u32,
    pub(crate) now_ms: u64,
    /// The dialect of its receiver.
    pub(crate) dialect: Dialect,
}

impl StoredMail {
    pub(crate) fn read(contents: &[u8]) -> Result<Self, RecordError> {
        let stored: Self = store::read(contents)?;
        // A profile is kept as unchecked JSON, and one that is no object would break its receiver.
        stored.from.object()?;
        Ok(stored)
    }

    pub(super) fn message(&self) -> Result<Message<'_>, Malformed> {
        Message::parse(Raw(self.message.get()))
    }

    pub(super) fn timing(&self) -> Timing {
        if self.late { Timing::Late } else { Timing::OnTime }
    }

    /// Its bytes, as the limits on mailboxes count them.
    pub(super) fn size(&self) -> usize {
        self.from.size() + self.message.get().len()
    }

    /// Its `message` frame. `message` is [`Self::message()`], which each caller has parsed already.
    pub(crate) fn frame(&self, message: &Message, details: FrameDetails) -> String {
        let relayed = message.relayed(self.timing(), self.queued_at, details.now_ms);
        let frame_with = |attempts| {
            let envelope = Envelope {
                one_shot: self.sender.one_shot,
                mail_id: Some(details.number),
                attempts,
                ..Envelope::new(&self.from)
            };
            envelope.in_dialect(details.dialect).encode_with(&relayed)
        };

        // When the mail was accepted, its frame was checked against the limit without a count of
        // attempts. If the count takes the frame over that limit, the mail is sent without it.
        if details.attempts > 0 {
            let frame = frame_with(Some(details.attempts));
            if frame.len() <= limits::FRAME {
                return frame;
            }
        }
        frame_with(None)
    }
}

/// The name of the file of the mail with this number. It is padded to the 20 digits that a `u64`
/// can have, so that names sort as numbers do.
pub(crate) fn file_name(number: u64) -> String {
    format!("{number:020}.json")
}

/// The path of that file within the broker's folder.
pub(super) fn path(number: u64) -> String {
    format!("{MAIL_FOLDER}/{}", file_name(number))
}

/// The number of the mail in the file `name`, which must be just as [`file_name`] writes it.
pub(crate) fn parse_file_name(name: &str) -> Result<u64, Malformed> {
    if let Some(digits) = name.strip_suffix(".json")
        && let Ok(number) = digits.parse()
        && number < limits::JS_INTEGER_LIMIT
        && file_name(number) == name
    {
        return Ok(number);
    }
    Err(Malformed("file name"))
}
