//! One message as the broker keeps it: its file, and its frame.

use serde_json::value::RawValue;

use crate::frame::{Dialect, Envelope, Malformed, Message, Profile, Raw, Timing};
use crate::limits;
use crate::prelude::*;
use crate::session::Identity;
use crate::store::{self, MAIL_FOLDER, RecordError};

/// The payload of a file of mail.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredMail {
    pub(super) queued_at: u64,
    pub(super) to: Identity,
    pub(super) sender: Identity,
    #[serde(default)]
    pub(super) late: bool,
    pub(super) from: Profile,
    pub(super) message: Box<RawValue>,
}

impl StoredMail {
    pub(super) fn read(contents: &[u8]) -> Result<Self, RecordError> {
        let stored: Self = store::read(contents)?;
        stored.from.object()?;
        Ok(stored)
    }

    pub(super) fn message(&self) -> Result<Message<'_>, Malformed> {
        Message::parse(Raw(self.message.get()))
    }

    pub(super) fn timing(&self) -> Timing {
        if self.late { Timing::Late } else { Timing::OnTime }
    }

    /// Its `message` frame. `message` is its own, parsed.
    pub(super) fn frame(&self, message: &Message, offer: Offer) -> String {
        let Offer { number, attempts, now_ms, dialect } = offer;
        let (one_shot, mail_id) = (self.sender.one_shot, Some(number));
        let attempts = (attempts > 0).then_some(attempts);
        let envelope = Envelope { one_shot, mail_id, attempts, ..Envelope::new(&self.from) };
        let relayed = message.relayed(self.timing(), self.queued_at, now_ms);
        match envelope.in_dialect(dialect).around(&relayed) {
            // It was measured without the count.
            frame if frame.len() > limits::FRAME && attempts.is_some() => {
                self.frame(message, Offer { attempts: 0, ..offer })
            }
            frame => frame,
        }
    }

    /// Its bytes, as a mailbox's limits count them.
    pub(super) fn size(&self) -> usize {
        self.from.size() + self.message.get().len()
    }
}

/// What a frame of mail says besides what is stored.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub(super) number: u64,
    pub(super) attempts: u32,
    pub(super) now_ms: u64,
    pub(super) dialect: Dialect,
}

pub(super) fn file_name(number: u64) -> String {
    format!("{number:020}.json")
}

pub(super) fn path(number: u64) -> String {
    format!("{MAIL_FOLDER}/{}", file_name(number))
}

/// The number of the mail in the file `name`.
pub(super) fn number(name: &str) -> Result<u64, Malformed> {
    let number = name.strip_suffix(".json").and_then(|number| number.parse().ok());
    number.filter(|&it| it < limits::EXACT && file_name(it) == name).ok_or(Malformed("file name"))
}
