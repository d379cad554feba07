//! Where mail is held, and how much of it may be.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::vec::Vec;

use super::failure::Failure;
use super::history::{Fingerprint, Key};
use super::records::Letter;
use super::{Map, Now, limits};
use crate::{Instant, SessionId};

#[derive(Clone, Debug)]
pub(super) struct Mail {
    /// Its place in the order of all mail, and the name of its file.
    pub(super) number: u64,
    pub(super) key: Key,
    pub(super) fingerprint: Fingerprint,
    pub(super) letter: Letter,
}

#[derive(Clone, Copy, Debug, Default)]
struct Load {
    count: usize,
    bytes: usize,
}

#[derive(Clone, Debug, Default)]
struct Mailbox {
    waiting: BTreeMap<u64, Mail>,
    /// Given to the owner's connection, with how many bytes must be written for each to be out.
    offered: BTreeMap<u64, (Mail, u64)>,
    /// Those, and the mail that is being written.
    load: Load,
}

#[derive(Clone, Debug)]
pub(super) struct PostOffice {
    /// Only those with a load.
    boxes: Map<SessionId, Mailbox>,
    load: Load,
    pub(super) next_number: u64,
    pub(super) next_sweep: Instant,
}

impl PostOffice {
    pub(super) fn new(now: Now) -> Self {
        // Numbers follow the clock, so that no later broker reuses that of an unreadable file.
        let next_number = now.unix_ms.saturating_mul(1000).min(1 << 52);
        Self { boxes: Map::default(), load: Load::default(), next_number, next_sweep: now.instant }
    }

    pub(super) fn has_mail(&self, owner: SessionId) -> bool {
        self.boxes.contains_key(&owner)
    }

    pub(super) fn has_waiting(&self, owner: SessionId) -> bool {
        self.boxes.get(&owner).is_some_and(|mailbox| !mailbox.waiting.is_empty())
    }

    pub(super) fn mailboxes(&self) -> usize {
        self.boxes.len()
    }

    pub(super) fn len(&self) -> usize {
        self.load.count
    }

    /// Mail that a lost connection has not confirmed waits again.
    pub(super) fn take_back(&mut self, owner: SessionId) {
        if let Some(Mailbox { waiting, offered, .. }) = self.boxes.get_mut(&owner) {
            waiting.extend(
                core::mem::take(offered).into_iter().map(|(number, (mail, _))| (number, mail)),
            );
        }
    }

    pub(super) fn check_room(&self, owner: SessionId, size: usize) -> Result<(), Failure> {
        let own = self.boxes.get(&owner).map(|mailbox| mailbox.load).unwrap_or_default();
        let (whose, limit, unit) = if own.count >= limits::MAILBOX {
            ("a session", limits::MAILBOX, "messages")
        } else if own.count >= limits::MAILBOX_FLOOR && own.bytes + size > limits::MAILBOX_BYTES {
            ("a session", limits::MAILBOX_BYTES, "bytes")
        } else if self.load.count >= limits::ALL_MAIL {
            ("the broker", limits::ALL_MAIL, "messages")
        } else if self.load.bytes + size > limits::ALL_MAIL_BYTES {
            ("the broker", limits::ALL_MAIL_BYTES, "bytes")
        } else {
            return Ok(());
        };
        Err(Failure::MailboxFull(format!(
            "Mailbox is full: the limit for {whose} is {limit} {unit}"
        )))
    }

    pub(super) fn reserve(&mut self, owner: SessionId, mail: &Mail) {
        for load in [&mut self.boxes.entry(owner).or_default().load, &mut self.load] {
            (load.count, load.bytes) = (load.count + 1, load.bytes + mail.letter.size());
        }
    }

    pub(super) fn unreserve(&mut self, owner: SessionId, mail: &Mail) {
        let Some(mailbox) = self.boxes.get_mut(&owner) else { return };
        for load in [&mut mailbox.load, &mut self.load] {
            (load.count, load.bytes) = (load.count - 1, load.bytes - mail.letter.size());
        }
        if mailbox.load.count == 0 {
            self.boxes.remove(&owner);
        }
    }

    pub(super) fn put(&mut self, owner: SessionId, mail: Mail) {
        self.reserve(owner, &mail);
        self.boxes.entry(owner).or_default().waiting.insert(mail.number, mail);
    }

    pub(super) fn take(&mut self, owner: SessionId, number: u64) -> Option<Mail> {
        let mailbox = self.boxes.get_mut(&owner)?;
        let mail =
            mailbox.waiting.remove(&number).or_else(|| Some(mailbox.offered.remove(&number)?.0))?;
        self.unreserve(owner, &mail);
        Some(mail)
    }

    pub(super) fn waiting(&self, owner: SessionId) -> impl Iterator<Item = &Mail> {
        self.boxes.get(&owner).into_iter().flat_map(|mailbox| mailbox.waiting.values())
    }

    pub(super) fn all_waiting(&self) -> impl Iterator<Item = (SessionId, &Mail)> {
        self.boxes.keys().flat_map(|&owner| self.waiting(owner).map(move |mail| (owner, mail)))
    }

    /// Notes that mail has been given to its owner's connection, and is out once `end` bytes are.
    pub(super) fn offer(&mut self, owner: SessionId, number: u64, end: u64) {
        if let Some(Mailbox { waiting, offered, .. }) = self.boxes.get_mut(&owner) {
            offered.extend(waiting.remove(&number).map(|mail| (number, (mail, end))));
        }
    }

    /// The offered mail that is out, now that `written` bytes are.
    pub(super) fn out(&self, owner: SessionId, written: u64) -> Vec<u64> {
        let offered = self.boxes.get(&owner).into_iter().flat_map(|mailbox| &mailbox.offered);
        offered.filter(|(_, (_, end))| *end <= written).map(|(&number, _)| number).collect()
    }
}
