//! What the broker remembers of each message: for resends, receipts, cancels and late replies.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::hash::BuildHasher;

use hashbrown::hash_map::Entry;
use unwedge_core::{Instant, SessionId};

use super::roster::{Connected, Departures};
use crate::frame::{Code, Message, Verdict};
use crate::limits;
use crate::types::Map;

/// A session, and the id of one of its messages or waits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub(super) session: SessionId,
    pub(super) id: Arc<str>,
}

impl Key {
    pub(super) fn new(session: SessionId, id: &str) -> Self {
        Self { session, id: id.into() }
    }
}

/// Stands for what a sender wrote. Only one sender's messages with one id are ever compared, so 64
/// bits are plenty. It is never stored on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    pub(super) fn of(target_id: &str, message: &Message<'_>) -> Self {
        let Message { content, expects_reply, reply_to, supersedes, retry_of, .. } = message;
        let content = (target_id, content.text.respelled(), content.attachments);
        let links = (expects_reply, reply_to, supersedes, retry_of);
        Self(foldhash::quality::FixedState::default().hash_one((content, links)))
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
    pub(super) hold: Hold,
}

/// What keeps a message in memory.
#[derive(Clone, Copy, Debug)]
pub(super) enum Hold {
    /// It may still be answered.
    Ask,
    /// It is the mail with this number.
    Mail(u64),
    /// Nothing: it is finished, and is the `serial`th to be so.
    Until { due: Instant, serial: u64 },
}

#[derive(Clone, Debug, Default)]
pub(super) struct History {
    sent: Map<Key, Sent>,
    /// The finished ones, oldest first. A key is stale here if it has finished again since.
    finished: VecDeque<(Key, Instant)>,
    forgotten: u64,
    /// From a stock receiver and a message's id to its sender, since a receipt names only the id.
    senders: Map<Key, SessionId>,
}

impl History {
    pub(super) fn len(&self) -> usize {
        self.sent.len()
    }

    pub(super) fn get(&self, now: Instant, key: &Key) -> Option<&Sent> {
        self.sent
            .get(key)
            .filter(|sent| !matches!(sent.hold, Hold::Until { due, .. } if now >= due))
    }

    /// The verdict that a resend gets again, or `None` if it is to be judged afresh.
    pub(super) fn replay(&self, now: Instant, key: &Key, content: Fingerprint) -> Option<Verdict> {
        let sent = self.get(now, key)?;
        let reused = "Message id was reused with different authored content";
        match &sent.verdict {
            _ if sent.fingerprint != content => Some(Err(Code::EMessageIdReuse.because(reused))),
            Err(refusal) if refusal.code == Code::ETargetRebound => None,
            verdict => Some(verdict.clone()),
        }
    }

    /// Remembers a verdict: while `hold` lasts, and then for a time.
    pub(super) fn record(
        &mut self,
        now: Instant,
        (key, fingerprint): (&Key, Fingerprint),
        verdict: Verdict,
        to: Option<SessionId>,
        hold: Option<Hold>,
    ) {
        let is_ask = matches!(hold, Some(Hold::Ask));
        let hold = hold.unwrap_or_else(|| self.next_finished(now, key));
        let sent = Sent { fingerprint, verdict, to, delivered: None, is_ask, hold };
        if let Some(old) = self.sent.insert(key.clone(), sent) {
            self.unroute(key, old.to);
        }
    }

    /// Sets what a resend gets from now on.
    pub(super) fn set_verdict(&mut self, key: &Key, verdict: Verdict) {
        if let Some(sent) = self.sent.get_mut(key) {
            sent.verdict = verdict;
        }
    }

    /// Ends a message's hold. From now on it is remembered only for a time.
    pub(super) fn finish(&mut self, now: Instant, key: &Key) {
        let until = self.next_finished(now, key);
        if let Some(sent) = self.sent.get_mut(key) {
            sent.hold = until;
        }
    }

    /// Notes that a message has gone to a receiver, which sends receipts if it is a stock client.
    pub(super) fn route(&mut self, key: &Key, to: Connected<'_>, when: Departures) {
        let Some(sent) = self.sent.get_mut(key) else { return };
        sent.delivered = Some(when);
        if !to.who.is_ours() {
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
        let is_due = |finished: &VecDeque<(Key, Instant)>| {
            finished
                .front()
                .is_some_and(|&(_, due)| now >= due || finished.len() >= limits::HISTORY)
        };
        while is_due(&self.finished) {
            let Some((key, _)) = self.finished.pop_front() else { return };
            if let Entry::Occupied(entry) = self.sent.entry(key)
                && matches!(entry.get().hold, Hold::Until { serial, .. } if serial == self.forgotten)
            {
                let (key, sent) = entry.remove_entry();
                self.unroute(&key, sent.to);
            }
            self.forgotten += 1;
        }
    }

    fn next_finished(&mut self, now: Instant, key: &Key) -> Hold {
        self.prune(now);
        let (due, serial) =
            (now + limits::HISTORY_TIME, self.forgotten + self.finished.len() as u64);
        self.finished.push_back((key.clone(), due));
        Hold::Until { due, serial }
    }

    fn unroute(&mut self, key: &Key, to: Option<SessionId>) {
        let Some(session) = to.filter(|_| !self.senders.is_empty()) else { return };
        let received = Key { session, id: key.id.clone() };
        if self.senders.get(&received) == Some(&key.session) {
            self.senders.remove(&received);
        }
    }
}
