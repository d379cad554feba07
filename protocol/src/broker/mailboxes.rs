//! The index of the mail: whose each message is, where it is, and how much there is.

use core::ops::{AddAssign, SubAssign};

use super::key::Key;
use super::mail::StoredMail;
use super::refusals::not_reading;
use crate::frame::{Checked, Code};
use crate::limits;
use crate::prelude::*;
use crate::session::Connected;

/// A message that the broker keeps until it has arrived.
#[derive(Clone, Debug)]
pub(super) struct Mail {
    pub(super) key: Key,
    pub(super) owner: SessionId,
    pub(super) queued_at: u64,
    /// Stands for its sender's name and folder, and for the sender's id.
    sender: [u64; 2],
    size: u32,
    /// Whether its file is synced. It is not accepted before.
    pub(super) is_saved: bool,
    /// Once it is saved, this is here only on its way to a reader.
    pub(super) body: Option<Box<StoredMail>>,
}

impl Mail {
    pub(super) fn new(key: Key, owner: SessionId, body: StoredMail) -> Self {
        let sender = [digest(body.sender.name_and_folder()), digest(&body.sender.id)];
        let (queued_at, size) = (body.queued_at, body.size() as u32);
        Self { key, owner, queued_at, sender, size, is_saved: false, body: Some(Box::new(body)) }
    }

    /// Whether this session, which has a chosen name, or a namesake of it has sent it.
    pub(super) fn is_from(&self, session: Connected) -> bool {
        let [name_and_folder, id] = self.sender;
        id == digest(&session.who.id) || name_and_folder == digest(session.who.name_and_folder())
    }

    pub(super) fn size(&self) -> usize {
        self.size as usize
    }

    fn load(&self) -> Load {
        let (bytes, unsaved) = (self.size(), usize::from(!self.is_saved));
        Load { count: 1, bytes, unsaved, unsaved_bytes: unsaved * bytes }
    }
}

/// An amount of mail.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub(super) count: usize,
    bytes: usize,
    /// The part of it that is on its way to the disk.
    pub(super) unsaved: usize,
    pub(super) unsaved_bytes: usize,
}

impl Load {
    fn combine(&mut self, other: Self, with: fn(&mut usize, usize)) {
        with(&mut self.count, other.count);
        with(&mut self.bytes, other.bytes);
        with(&mut self.unsaved, other.unsaved);
        with(&mut self.unsaved_bytes, other.unsaved_bytes);
    }
}

/// Mail that is in neither list has not been accepted yet.
#[derive(Clone, Debug, Default)]
struct Mailbox {
    waiting: BTreeSet<u64>,
    /// Given to the owner's connection, with how many bytes must be written for each to be out.
    offered: BTreeMap<u64, u64>,
    load: Load,
}

/// Each message has a number: its place in the order of all mail, and the name of its file.
#[derive(Clone, Debug, Default)]
pub(super) struct Mailboxes {
    mail: BTreeMap<u64, Mail>,
    /// Only those with a load.
    boxes: Map<SessionId, Mailbox>,
    load: Load,
    next_number: u64,
}

impl Mailboxes {
    pub(super) fn new(now_ms: u64) -> Self {
        // Numbers follow the clock, so that no later broker reuses that of an unreadable file.
        let next_number = now_ms.saturating_mul(1000).min(limits::HALF_EXACT);
        Self { next_number, ..Self::default() }
    }

    pub(super) fn next_number(&self) -> u64 {
        self.next_number
    }

    pub(super) fn get(&self, number: u64) -> Option<&Mail> {
        self.mail.get(&number)
    }

    pub(super) fn numbers(&self) -> impl Iterator<Item = u64> {
        self.mail.keys().copied()
    }

    /// The sessions that have any mail.
    pub(super) fn owners(&self) -> impl ExactSizeIterator<Item = SessionId> {
        self.boxes.keys().copied()
    }

    pub(super) fn total(&self) -> Load {
        self.load
    }

    pub(super) fn has_mail(&self, owner: SessionId) -> bool {
        self.boxes.contains_key(&owner)
    }

    pub(super) fn waiting(&self, owner: SessionId) -> impl Iterator<Item = (u64, &Mail)> {
        let numbers = self.boxes.get(&owner).into_iter().flat_map(|mailbox| &mailbox.waiting);
        numbers.filter_map(|&number| Some((number, self.get(number)?)))
    }

    pub(super) fn has_waiting(&self, owner: SessionId) -> bool {
        self.boxes.get(&owner).is_some_and(|mailbox| !mailbox.waiting.is_empty())
    }

    /// A session's accepted mail, waiting or offered.
    pub(super) fn accepted(&self, owner: SessionId) -> Vec<u64> {
        let all = |it: &Mailbox| it.offered.keys().chain(&it.waiting).copied().collect();
        self.boxes.get(&owner).map(all).unwrap_or_default()
    }

    pub(super) fn is_accepted(&self, number: u64) -> bool {
        let mailbox = self.get(number).and_then(|mail| self.boxes.get(&mail.owner));
        mailbox.is_some_and(|it| it.waiting.contains(&number) || it.offered.contains_key(&number))
    }

    /// Whether a session's mailbox takes a new message of this size. `reader` is that session, if it
    /// is connected.
    pub(super) fn check_room(
        &self,
        owner: SessionId,
        reader: Option<Connected>,
        size: usize,
    ) -> Checked<()> {
        let own = self.boxes.get(&owner).map(|mailbox| mailbox.load).unwrap_or_default();
        let (floor, most) = match reader {
            Some(_) => (0, limits::OPEN_MAILBOX),
            None => (limits::MAILBOX_FLOOR, limits::MAILBOX),
        };
        let own_is_full = |limit, unit| match reader {
            Some(reader) => Err(not_reading(reader, "its mailbox is", limit, unit)),
            None => full("a session", limit, unit),
        };
        if own.count >= most {
            own_is_full(most, "messages")
        } else if own.count >= floor && own.bytes + size > limits::MAILBOX_BYTES {
            own_is_full(limits::MAILBOX_BYTES, "bytes")
        } else if self.load.count >= limits::ALL_MAIL {
            full("the broker", limits::ALL_MAIL, "messages")
        } else if self.load.bytes + size > limits::ALL_MAIL_BYTES {
            full("the broker", limits::ALL_MAIL_BYTES, "bytes")
        } else {
            Ok(())
        }
    }

    /// Adds mail that has not been accepted yet.
    pub(super) fn insert(&mut self, number: u64, mail: Mail) {
        self.next_number = self.next_number.max(number + 1);
        self.count(mail.owner, mail.load(), usize::add_assign);
        self.mail.insert(number, mail);
    }

    /// Has mail wait for its owner: when it is accepted, and when it comes back.
    pub(super) fn put_in_line(&mut self, number: u64) {
        if let Some(mailbox) = self.mailbox_of(number) {
            mailbox.offered.remove(&number);
            mailbox.waiting.insert(number);
        }
    }

    /// Notes that mail has been given to its owner's connection, and is out once `end` bytes are.
    pub(super) fn offer(&mut self, number: u64, end: u64) {
        if let Some(mailbox) = self.mailbox_of(number) {
            mailbox.waiting.remove(&number);
            mailbox.offered.insert(number, end);
        }
    }

    /// The offered mail that is out, now that `written` bytes are.
    pub(super) fn written(&self, owner: SessionId, written: u64) -> Vec<u64> {
        let offered = self.boxes.get(&owner).into_iter().flat_map(|mailbox| &mailbox.offered);
        offered.filter(|&(_, &end)| end <= written).map(|(&number, _)| number).collect()
    }

    /// Notes that a message's file is synced.
    pub(super) fn set_saved(&mut self, number: u64) {
        let Some(mail) = self.mail.get_mut(&number) else { return };
        let before = mail.load();
        mail.is_saved = true;
        let (owner, after) = (mail.owner, mail.load());
        self.count(owner, after, usize::add_assign);
        self.count(owner, before, usize::sub_assign);
    }

    /// Brings a message into memory, or takes it out again.
    pub(super) fn cache(&mut self, number: u64, body: Option<StoredMail>) {
        if let Some(mail) = self.mail.get_mut(&number) {
            mail.body = body.map(Box::new);
        }
    }

    /// Has mail wait for another session.
    pub(super) fn transfer(&mut self, number: u64, owner: SessionId) {
        if let Some(mail) = self.remove(number) {
            self.insert(number, Mail { owner, ..mail });
            self.put_in_line(number);
        }
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<Mail> {
        let mailbox = self.mailbox_of(number)?;
        mailbox.waiting.remove(&number);
        mailbox.offered.remove(&number);
        let mail = self.mail.remove(&number)?;
        self.count(mail.owner, mail.load(), usize::sub_assign);
        Some(mail)
    }

    fn count(&mut self, owner: SessionId, load: Load, with: fn(&mut usize, usize)) {
        self.load.combine(load, with);
        let own = &mut self.boxes.entry(owner).or_default().load;
        own.combine(load, with);
        if own.count == 0 {
            self.boxes.remove(&owner);
        }
    }

    fn mailbox_of(&mut self, number: u64) -> Option<&mut Mailbox> {
        self.boxes.get_mut(&self.mail.get(&number)?.owner)
    }
}

fn full(whose: &str, limit: usize, unit: &str) -> Checked<()> {
    let reason = format!("Mailbox is full: the limit for {whose} is {limit} {unit}");
    Err(Code::EMailboxFull.because(reason))
}
