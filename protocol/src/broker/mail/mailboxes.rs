//! The index of the mail: whose each message is, what state it is in, and how much there is.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use unwedge_core::SessionId;

use super::stored::{FrameDetails, StoredMail};
use crate::broker::identity::Connected;
use crate::broker::key::Key;
use crate::broker::refusals::not_reading;
use crate::frame::{Checked, Code, Refusal};
use crate::hash::{Map, digest};
use crate::limits;

/// A new broker starts numbering mail at the Unix time in milliseconds times this. That is above
/// the last broker's numbers, unless it took over a million messages a second, which is far more
/// than a broker can.
const NUMBERS_PER_MS: u64 = 1000;

/// What stays in memory of one piece of mail.
#[derive(Clone, Debug)]
pub(crate) struct Mail {
    pub(super) key: Key,
    /// The session whose mailbox it is in.
    pub(super) owner: SessionId,
    pub(super) queued_at: u64,
    /// For [`Self::is_from`], which cannot ask the roster, as the sender may have been forgotten.
    /// Hashes take less memory than the strings.
    sender_id_hash: u64,
    sender_name_and_folder_hash: u64,
    size: u32,
    /// Whether its file is synced, and it has been accepted.
    is_saved: bool,
    /// Present while the mail is being saved, and briefly after it has been loaded.
    pub(super) contents: Option<Box<StoredMail>>,
}

impl Mail {
    pub(super) fn new(key: Key, owner: SessionId, stored: StoredMail) -> Self {
        Self {
            key,
            owner,
            queued_at: stored.queued_at,
            sender_id_hash: digest(&stored.sender.id),
            sender_name_and_folder_hash: digest(stored.sender.name_and_folder()),
            size: stored.size() as u32,
            is_saved: false,
            contents: Some(Box::new(stored)),
        }
    }

    /// Whether its sender had the id of `session`, or its name and folder. `session` must have a
    /// chosen name, or it would match every sender that had none.
    pub(super) fn is_from(&self, session: Connected) -> bool {
        debug_assert!(
            session.identity.name_and_folder().is_some(),
            "the session has no chosen name"
        );
        self.sender_id_hash == digest(&session.identity.id)
            || self.sender_name_and_folder_hash == digest(session.identity.name_and_folder())
    }

    pub(super) fn size(&self) -> usize {
        self.size as usize
    }

    /// Its `message` frame, or `None` if its contents are not loaded or do not hold this message,
    /// as when someone has replaced its file. The caller then bounces it as unreadable.
    pub(super) fn frame(&self, details: FrameDetails) -> Option<String> {
        let stored = self.contents.as_ref()?;
        let message = stored.message().ok()?;
        if *message.id == *self.key.id { Some(stored.frame(&message, details)) } else { None }
    }
}

/// An amount of mail.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Usage {
    pub(super) count: usize,
    pub(super) bytes: usize,
}

impl Usage {
    fn add(&mut self, mail: &Mail) {
        self.count += 1;
        self.bytes += mail.size();
    }

    fn subtract(&mut self, mail: &Mail) {
        self.count -= 1;
        self.bytes -= mail.size();
    }
}

/// One session's mail, by number.
#[derive(Clone, Debug, Default)]
struct Mailbox {
    waiting: BTreeSet<u64>,
    /// From the number of each piece of sent mail to its end in the connection's output, counted in
    /// bytes from the start of the connection.
    sent: BTreeMap<u64, u64>,
    /// This also counts the mail that is being saved, which is in neither list.
    usage: Usage,
}

/// All mail, by number and by owner.
///
/// # Invariants
///
/// - Saved mail is in exactly one of its owner's two lists. Unsaved mail is in neither.
/// - Each [`Usage`] is the sum of the mail that it covers, and no mailbox is empty.
/// - `next_number` is above every number in use.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mailboxes {
    by_number: BTreeMap<u64, Mail>,
    by_owner: Map<SessionId, Mailbox>,
    total: Usage,
    unsaved: Usage,
    next_number: u64,
}

/// Looking mail up.
impl Mailboxes {
    pub(super) fn new(now_ms: u64) -> Self {
        // Numbers follow the clock, so that a broker does not overwrite a file that it could not
        // read. The cap keeps them exact in JavaScript even if the clock is absurd.
        let next_number = now_ms.saturating_mul(NUMBERS_PER_MS).min(limits::HALF_JS_INTEGER_LIMIT);
        Self { next_number, ..Self::default() }
    }

    /// The number that the next new mail gets.
    pub(crate) fn next_number(&self) -> u64 {
        self.next_number
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_number.is_empty()
    }

    pub(super) fn total(&self) -> Usage {
        self.total
    }

    /// The mail that is on its way to the disk.
    pub(super) fn unsaved(&self) -> Usage {
        self.unsaved
    }

    pub(crate) fn get(&self, number: u64) -> Option<&Mail> {
        self.by_number.get(&number)
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = u64> {
        self.by_number.keys().copied()
    }

    /// The sessions that have mail in any state.
    pub(crate) fn owners(&self) -> impl ExactSizeIterator<Item = SessionId> {
        self.by_owner.keys().copied()
    }

    pub(crate) fn has_mail(&self, owner: SessionId) -> bool {
        self.by_owner.contains_key(&owner)
    }

    pub(super) fn has_waiting(&self, owner: SessionId) -> bool {
        self.by_owner.get(&owner).is_some_and(|mailbox| !mailbox.waiting.is_empty())
    }

    pub(super) fn has_sent(&self, owner: SessionId) -> bool {
        self.by_owner.get(&owner).is_some_and(|mailbox| !mailbox.sent.is_empty())
    }

    /// A session's waiting mail with its numbers, oldest first.
    pub(super) fn waiting(&self, owner: SessionId) -> impl Iterator<Item = (u64, &Mail)> {
        static NO_MAIL: BTreeSet<u64> = BTreeSet::new();
        let numbers = self.by_owner.get(&owner).map_or(&NO_MAIL, |mailbox| &mailbox.waiting);
        numbers.iter().filter_map(|&number| Some((number, self.get(number)?)))
    }

    /// The numbers of the waiting mail, in any mailbox, for which `matches` is true.
    pub(super) fn find_waiting(&self, matches: impl Fn(u64, &Mail) -> bool) -> Vec<u64> {
        let waiting = self.owners().flat_map(|owner| self.waiting(owner));
        waiting.filter(|&(number, mail)| matches(number, mail)).map(|(number, _)| number).collect()
    }

    /// The numbers of a session's mail that is sent or waiting.
    pub(super) fn accepted(&self, owner: SessionId) -> Vec<u64> {
        let Some(mailbox) = self.by_owner.get(&owner) else { return Vec::new() };
        mailbox.sent.keys().chain(&mailbox.waiting).copied().collect()
    }

    /// Whether this is mail for `owner` that is sent or waiting.
    pub(super) fn is_accepted_for(&self, owner: SessionId, number: u64) -> bool {
        self.get(number).is_some_and(|mail| mail.owner == owner && mail.is_saved)
    }

    /// The numbers of a session's sent mail that is out, now that its connection has written
    /// `written_bytes` in all.
    pub(super) fn written(&self, owner: SessionId, written_bytes: u64) -> Vec<u64> {
        let Some(mailbox) = self.by_owner.get(&owner) else { return Vec::new() };
        let written = mailbox.sent.iter().filter(|&(_, &end)| end <= written_bytes);
        written.map(|(&number, _)| number).collect()
    }

    /// Checks that there is room for new mail of this size. `reader` is the mailbox's owner, if
    /// that can be reached. Such an owner may catch up, so its mailbox takes more messages, and a
    /// full one gives the retryable `E_TARGET_BUSY`, not `E_MAILBOX_FULL`.
    pub(super) fn check_room(
        &self,
        owner: SessionId,
        reader: Option<Connected>,
        size: usize,
    ) -> Checked<()> {
        let usage = self.by_owner.get(&owner).map(|mailbox| mailbox.usage).unwrap_or_default();
        let is_over_bytes = usage.bytes + size > limits::MAILBOX_BYTES;
        if let Some(reader) = reader {
            if usage.count >= limits::CONNECTED_MAILBOX {
                return Err(not_reading(
                    reader,
                    "its mailbox is",
                    limits::CONNECTED_MAILBOX,
                    "messages",
                ));
            }
            if is_over_bytes {
                return Err(not_reading(reader, "its mailbox is", limits::MAILBOX_BYTES, "bytes"));
            }
        } else {
            if usage.count >= limits::MAILBOX {
                return Err(mailbox_full("a session", limits::MAILBOX, "messages"));
            }
            // pi-intercom's broker takes this many messages whatever their size, so this one does
            // too.
            if is_over_bytes && usage.count >= limits::MAILBOX_FLOOR {
                return Err(mailbox_full("a session", limits::MAILBOX_BYTES, "bytes"));
            }
        }

        if self.total.count >= limits::ALL_MAIL {
            return Err(mailbox_full("the broker", limits::ALL_MAIL, "messages"));
        }
        if self.total.bytes + size > limits::ALL_MAIL_BYTES {
            return Err(mailbox_full("the broker", limits::ALL_MAIL_BYTES, "bytes"));
        }
        Ok(())
    }
}

/// Changing mail. A method does nothing for a number that is not in use.
impl Mailboxes {
    /// Adds mail. If it is saved, it waits for its owner.
    pub(super) fn insert(&mut self, number: u64, mail: Mail) {
        self.next_number = self.next_number.max(number + 1);
        self.total.add(&mail);

        let mailbox = self.by_owner.entry(mail.owner).or_default();
        mailbox.usage.add(&mail);
        if mail.is_saved {
            mailbox.waiting.insert(number);
        } else {
            self.unsaved.add(&mail);
        }

        let replaced = self.by_number.insert(number, mail);
        debug_assert!(replaced.is_none(), "two pieces of mail have the number {number}");
    }

    /// Notes that mail's file is synced, and has the mail wait for its owner.
    pub(super) fn mark_saved(&mut self, number: u64) {
        let Some(mail) = self.by_number.get_mut(&number) else { return };
        debug_assert!(!mail.is_saved, "the mail {number} is saved twice");
        mail.is_saved = true;
        self.unsaved.subtract(mail);
        self.mark_waiting(number);
    }

    /// Has saved mail wait for its owner, whether or not it has been sent before.
    pub(super) fn mark_waiting(&mut self, number: u64) {
        if let Some(mailbox) = self.mailbox_of(number) {
            mailbox.sent.remove(&number);
            mailbox.waiting.insert(number);
        }
    }

    /// Notes that mail is queued on its owner's connection, and is out once that connection has
    /// written `end` bytes in all.
    pub(super) fn mark_sent(&mut self, number: u64, end: u64) {
        if let Some(mailbox) = self.mailbox_of(number) {
            mailbox.waiting.remove(&number);
            mailbox.sent.insert(number, end);
        }
    }

    /// Keeps the contents of mail's file in memory, until [`Self::unload`].
    pub(super) fn load(&mut self, number: u64, stored: StoredMail) {
        if let Some(mail) = self.by_number.get_mut(&number) {
            mail.contents = Some(Box::new(stored));
        }
    }

    pub(super) fn unload(&mut self, number: u64) {
        if let Some(mail) = self.by_number.get_mut(&number) {
            mail.contents = None;
        }
    }

    /// Has saved mail wait for another session.
    pub(super) fn transfer(&mut self, number: u64, new_owner: SessionId) {
        if let Some(mut mail) = self.remove(number) {
            mail.owner = new_owner;
            self.insert(number, mail);
        }
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<Mail> {
        let mail = self.by_number.remove(&number)?;
        self.total.subtract(&mail);
        if !mail.is_saved {
            self.unsaved.subtract(&mail);
        }

        if let Some(mailbox) = self.by_owner.get_mut(&mail.owner) {
            mailbox.waiting.remove(&number);
            mailbox.sent.remove(&number);
            mailbox.usage.subtract(&mail);
            if mailbox.usage.count == 0 {
                self.by_owner.remove(&mail.owner);
            }
        }
        Some(mail)
    }

    fn mailbox_of(&mut self, number: u64) -> Option<&mut Mailbox> {
        let mail = self.by_number.get(&number)?;
        self.by_owner.get_mut(&mail.owner)
    }

    pub(super) fn assert_invariants(&self) {
        let mut total = Usage::default();
        let mut unsaved = Usage::default();
        let mut by_owner: BTreeMap<SessionId, Usage> = BTreeMap::new();
        for (number, mail) in &self.by_number {
            assert!(*number < self.next_number);
            total.add(mail);
            by_owner.entry(mail.owner).or_default().add(mail);

            let mailbox = &self.by_owner[&mail.owner];
            let is_waiting = mailbox.waiting.contains(number);
            let is_sent = mailbox.sent.contains_key(number);
            if mail.is_saved {
                assert_ne!(is_waiting, is_sent, "the mail {number} is in both lists, or neither");
            } else {
                assert!(!is_waiting && !is_sent, "the mail {number} is listed before it is saved");
                unsaved.add(mail);
            }
        }

        assert_eq!(self.total, total);
        assert_eq!(self.unsaved, unsaved);
        let mut listed = 0;
        for (owner, mailbox) in &self.by_owner {
            assert_eq!(Some(&mailbox.usage), by_owner.get(owner));
            listed += mailbox.waiting.len() + mailbox.sent.len();
        }
        assert_eq!(listed, total.count - unsaved.count, "a list has mail that is gone");
    }
}

fn mailbox_full(owner: &str, limit: usize, unit: &str) -> Box<Refusal> {
    let reason = format!("Mailbox is full: the limit for {owner} is {limit} {unit}");
    Code::EMailboxFull.with_reason(reason)
}
