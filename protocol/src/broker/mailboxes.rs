//! The mail that is held for each session, its limits, and its files.

use serde_json::value::RawValue;

use super::history::{Fingerprint, Key};
use crate::frame::{Checked, Code, Dialect, Envelope, Malformed, Message, Profile, Raw, Timing};
use crate::limits::{self, is_expired};
use crate::prelude::*;
use crate::session::Identity;
use crate::store::{self, Job, MAIL_FOLDER, RecordError};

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
    pub(super) fn message(&self) -> Result<Message<'_>, Malformed> {
        Message::parse(Raw(self.message.get()))
    }
}

/// A queued message.
#[derive(Clone, Debug)]
pub(super) struct Mail {
    /// Its place in the order of all mail, and the name of its file.
    pub(super) number: u64,
    pub(super) key: Key,
    pub(super) fingerprint: Fingerprint,
    pub(super) stored: StoredMail,
}

impl Mail {
    /// Reads the file `name` of the mail folder. `session` gives the id for one that it names.
    pub(super) fn read(
        name: &str,
        contents: &[u8],
        mut session: impl FnMut(&Identity, u64) -> SessionId,
    ) -> Result<(SessionId, Self), RecordError> {
        let stored: StoredMail = store::read(contents)?;
        let message = stored.from.object().and(stored.message())?;
        let number = name.strip_suffix(".json").and_then(|number| number.parse().ok());
        let is_ours = |&it: &u64| it < 1 << 53 && path(it) == format!("{MAIL_FOLDER}/{name}");
        let number = number.filter(is_ours).ok_or(Malformed("file name"))?;
        let [owner, sender] = [&stored.to, &stored.sender].map(|it| session(it, stored.queued_at));
        let (key, fingerprint) =
            (Key::new(sender, &message.id), Fingerprint::of(&stored.to.id, &message));
        Ok((owner, Self { number, key, fingerprint, stored }))
    }

    pub(super) fn save(&self) -> Job {
        Job::Save(Vec::from([(path(self.number), store::write(&self.stored))]))
    }

    pub(super) fn delete(&self) -> Job {
        Job::Remove { path: path(self.number) }
    }

    /// Its `message` frame. `message` is its own, parsed.
    pub(super) fn frame(&self, message: &Message, now_ms: u64, dialect: Dialect) -> String {
        let StoredMail { from, sender, late, queued_at, .. } = &self.stored;
        let timing = if *late { Timing::Late } else { Timing::OnTime };
        let mut envelope = Envelope::new(from);
        if dialect == Dialect::Unwedge {
            (envelope.one_shot, envelope.mail_id) = (sender.one_shot, Some(self.number));
        }
        envelope.around(&message.relayed(timing, *queued_at, now_ms))
    }

    fn size(&self) -> usize {
        self.stored.from.size() + self.stored.message.get().len()
    }
}

fn path(number: u64) -> String {
    format!("{MAIL_FOLDER}/{number:020}.json")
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
    /// Those, and the mail that is being saved.
    load: Load,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Mailboxes {
    /// Only those with a load.
    boxes: Map<SessionId, Mailbox>,
    load: Load,
    next_number: u64,
}

impl Mailboxes {
    pub(super) fn new(now_ms: u64) -> Self {
        // Numbers follow the clock, so that no later broker reuses that of an unreadable file.
        let next_number = now_ms.saturating_mul(1000).min(1 << 52);
        Self { next_number, ..Self::default() }
    }

    pub(super) fn next_number(&self) -> u64 {
        self.next_number
    }

    /// How many mailboxes hold anything, and how many messages they hold.
    pub(super) fn counts(&self) -> (usize, usize) {
        (self.boxes.len(), self.load.count)
    }

    pub(super) fn has_mail(&self, owner: SessionId) -> bool {
        self.boxes.contains_key(&owner)
    }

    pub(super) fn waiting(&self, owner: SessionId) -> impl Iterator<Item = &Mail> {
        self.boxes.get(&owner).into_iter().flat_map(|mailbox| mailbox.waiting.values())
    }

    pub(super) fn has_waiting(&self, owner: SessionId) -> bool {
        self.waiting(owner).next().is_some()
    }

    /// The owner and number of each waiting message that has grown too old.
    pub(super) fn expired(&self, now_ms: u64) -> Vec<(SessionId, u64)> {
        let old = |owner| self.waiting(owner).filter(|it| is_expired(now_ms, it.stored.queued_at));
        self.boxes.keys().flat_map(|&owner| old(owner).map(move |it| (owner, it.number))).collect()
    }

    /// Takes room for mail that is being saved, if there is any.
    pub(super) fn reserve(&mut self, owner: SessionId, mail: &Mail) -> Checked<()> {
        let own = self.boxes.get(&owner).map(|mailbox| mailbox.load).unwrap_or_default();
        let size = mail.size();
        let (whose, limit, unit) = if own.count >= limits::MAILBOX {
            ("a session", limits::MAILBOX, "messages")
        } else if own.count >= limits::MAILBOX_FLOOR && own.bytes + size > limits::MAILBOX_BYTES {
            ("a session", limits::MAILBOX_BYTES, "bytes")
        } else if self.load.count >= limits::ALL_MAIL {
            ("the broker", limits::ALL_MAIL, "messages")
        } else if self.load.bytes + size > limits::ALL_MAIL_BYTES {
            ("the broker", limits::ALL_MAIL_BYTES, "bytes")
        } else {
            self.count(owner, mail);
            return Ok(());
        };
        let reason = format!("Mailbox is full: the limit for {whose} is {limit} {unit}");
        Err(Code::EMailboxFull.because(reason))
    }

    pub(super) fn put(&mut self, owner: SessionId, mail: Mail) {
        self.count(owner, &mail).waiting.insert(mail.number, mail);
    }

    /// Removes mail that is waiting or offered.
    pub(super) fn take(&mut self, owner: SessionId, number: u64) -> Option<Mail> {
        let Mailbox { waiting, offered, .. } = self.boxes.get_mut(&owner)?;
        let mail = waiting.remove(&number).or_else(|| Some(offered.remove(&number)?.0))?;
        self.release(owner, &mail);
        Some(mail)
    }

    /// Gives back the room that mail has taken.
    pub(super) fn release(&mut self, owner: SessionId, mail: &Mail) {
        let Some(mailbox) = self.boxes.get_mut(&owner) else { return };
        for load in [&mut mailbox.load, &mut self.load] {
            (load.count, load.bytes) = (load.count - 1, load.bytes - mail.size());
        }
        if mailbox.load.count == 0 {
            self.boxes.remove(&owner);
        }
    }

    /// Notes that mail has been given to its owner's connection, and is out once `end` bytes are.
    pub(super) fn offer(&mut self, owner: SessionId, number: u64, end: u64) {
        if let Some(Mailbox { waiting, offered, .. }) = self.boxes.get_mut(&owner) {
            offered.extend(waiting.remove(&number).map(|mail| (number, (mail, end))));
        }
    }

    /// The offered mail that is out, now that `written` bytes are.
    pub(super) fn written(&self, owner: SessionId, written: u64) -> Vec<u64> {
        let offered = self.boxes.get(&owner).into_iter().flat_map(|mailbox| &mailbox.offered);
        offered.filter(|(_, (_, end))| *end <= written).map(|(&number, _)| number).collect()
    }

    /// Mail that a lost connection has not confirmed waits again.
    pub(super) fn take_back(&mut self, owner: SessionId) {
        if let Some(Mailbox { waiting, offered, .. }) = self.boxes.get_mut(&owner) {
            waiting.extend(mem::take(offered).into_values().map(|(it, _)| (it.number, it)));
        }
    }

    fn count(&mut self, owner: SessionId, mail: &Mail) -> &mut Mailbox {
        self.next_number = self.next_number.max(mail.number + 1);
        let mailbox = self.boxes.entry(owner).or_default();
        for load in [&mut mailbox.load, &mut self.load] {
            (load.count, load.bytes) = (load.count + 1, load.bytes + mail.size());
        }
        mailbox
    }
}
