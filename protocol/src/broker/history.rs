//! What the broker remembers of each message: for resends, receipts, cancels and late replies.

use hashbrown::hash_map::Entry;

use super::key::{Key, id_reused};
use super::roster::Departures;
use crate::frame::{Code, Message, Verdict};
use crate::limits;
use crate::prelude::*;
use crate::session::Connected;

/// Stands for what a sender wrote. Only one sender's messages with one id are ever compared, so 64
/// bits are plenty. It is never stored on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    pub(super) fn of(target_id: &str, message: &Message) -> Self {
        let Message { content, expects_reply, reply_to, supersedes, retry_of, .. } = message;
        let content = (target_id, content.text.respelled(), content.attachments);
        let links = (expects_reply, reply_to, supersedes, retry_of, message.origin().ok());
        Self(digest((content, links)))
    }

    /// What to remember of this message.
    pub(super) fn sent(self, verdict: Verdict, to: Option<SessionId>, hold: Option<Hold>) -> Sent {
        let (is_ask, until) = (hold == Some(Hold::Ask), (Instant::ZERO, u64::MAX));
        Sent { fingerprint: self, verdict, to, delivered: None, is_ask, hold, until }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Sent {
    fingerprint: Fingerprint,
    verdict: Verdict,
    /// Its receiver, or the owner of the mailbox that holds it.
    pub(super) to: Option<SessionId>,
    /// When it went to its receiver.
    pub(super) delivered: Option<Departures>,
    pub(super) is_ask: bool,
    pub(super) hold: Option<Hold>,
    /// Once it has no hold: when it is forgotten, and its place among those that have finished.
    until: (Instant, u64),
}

/// What keeps a message in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hold {
    /// It may still be answered.
    Ask,
    /// It is the mail with this number.
    Mail(u64),
}

#[derive(Clone, Debug, Default)]
pub(super) struct History {
    /// Boxed, as a table is up to half empty, and is there twice while it grows.
    sent: Map<Key, Box<Sent>>,
    /// The finished ones, oldest first. A key is stale here if it has finished again since.
    finished: VecDeque<(Key, Instant)>,
    forgotten: u64,
    /// How many messages have gone to a receiver.
    routed: usize,
    /// From a receiver that sends receipts and a message's id to its sender, since a receipt names only the id.
    senders: Map<Key, SessionId>,
}

impl History {
    /// For `status`.
    pub(super) fn counters(&self) -> [(&'static str, usize); 2] {
        [("remembered_messages", self.sent.len()), ("messages", self.routed)]
    }

    pub(super) fn get(&self, now: Instant, key: &Key) -> Option<&Sent> {
        self.sent.get(key).map(Box::as_ref).filter(|sent| sent.hold.is_some() || now < sent.until.0)
    }

    /// The verdict that a resend gets again, or `None` if it is to be judged afresh.
    pub(super) fn replay(&self, now: Instant, key: &Key, content: Fingerprint) -> Option<Verdict> {
        let sent = self.get(now, key)?;
        match &sent.verdict {
            _ if sent.fingerprint != content => Some(Err(id_reused())),
            Err(refusal) if refusal.code == Code::ETargetRebound => None,
            Err(refusal) if refusal.code.is_unconfirmed() => None,
            verdict => Some(verdict.clone()),
        }
    }

    /// Remembers a verdict: while `hold` lasts, and then for a time.
    pub(super) fn record(&mut self, now: Instant, key: &Key, sent: Sent) {
        let is_finished = sent.hold.is_none();
        if let Some(old) = self.sent.insert(key.clone(), Box::new(sent)) {
            self.unroute(key, old.to);
        }
        if is_finished {
            self.finish(now, key);
        }
    }

    /// Sets what a resend gets from now on, unless the message has been taken back.
    pub(super) fn set_verdict(&mut self, key: &Key, verdict: Verdict) {
        let unknown = verdict.as_ref().is_err_and(|refusal| refusal.code.is_unconfirmed());
        if let Some(sent) = self.sent.get_mut(key).filter(|it| it.verdict.is_ok() || !unknown) {
            sent.verdict = verdict;
        }
    }

    /// Forgets a message at once, so that a resend of it is delivered.
    pub(super) fn forget(&mut self, key: &Key) {
        if let Some(sent) = self.sent.remove(key) {
            self.unroute(key, sent.to);
        }
    }

    /// Ends a message's hold. From now on it is remembered only for a time.
    pub(super) fn finish(&mut self, now: Instant, key: &Key) {
        self.prune(now);
        let Some(sent) = self.sent.get_mut(key) else { return };
        let due = now + limits::HISTORY_TIME;
        (sent.hold, sent.until) = (None, (due, self.forgotten + self.finished.len() as u64));
        self.finished.push_back((key.clone(), due));
    }

    /// Notes that a message has gone to a receiver, which may send receipts for it.
    pub(super) fn route(&mut self, key: &Key, to: Connected, when: Departures) {
        self.routed += 1;
        let Some(sent) = self.sent.get_mut(key) else { return };
        sent.delivered = Some(when);
        if !to.who.is_ours() || to.confirms.tells_reads() {
            self.senders.insert(Key { session: to.id, id: key.id.clone() }, key.session);
        }
    }

    /// Notes that mail has moved to another mailbox.
    pub(super) fn redirect(&mut self, key: &Key, to: SessionId) {
        let Some(sent) = self.sent.get_mut(key) else { return };
        sent.delivered = None;
        let former = sent.to.replace(to);
        self.unroute(key, former);
    }

    /// The message that a receiver knows by this id.
    pub(super) fn received(&self, by: &Key) -> Option<Key> {
        self.senders.get(by).map(|&session| Key { session, id: by.id.clone() })
    }

    /// Forgets what is too old, and more while there is too much.
    pub(super) fn prune(&mut self, now: Instant) {
        while let Some((key, due)) = self.finished.pop_front() {
            if now < due && self.finished.len() + 1 < limits::HISTORY {
                return self.finished.push_front((key, due));
            }
            if let Entry::Occupied(entry) = self.sent.entry(key)
                && entry.get().until.1 == self.forgotten
            {
                let (key, sent) = entry.remove_entry();
                self.unroute(&key, sent.to);
            }
            self.forgotten += 1;
        }
    }

    fn unroute(&mut self, key: &Key, to: Option<SessionId>) {
        let Some(session) = to.filter(|_| !self.senders.is_empty()) else { return };
        let received = Key { session, id: key.id.clone() };
        if self.senders.get(&received) == Some(&key.session) {
            self.senders.remove(&received);
        }
    }
}
