//! What the broker remembers of each message: for resends, receipts, cancels and late replies.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::hash::BuildHasher;

use super::asks::OpenAsk;
use super::dispatch::Caller;
use super::failure::{Delivery, Failure, Verdict};
use super::{Map, limits};
use crate::wire::{Value, WireMessage};
use crate::{Instant, SessionId};

/// A session, and an id that is unique for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub(super) member: SessionId,
    pub(super) id: Arc<str>,
}

impl Caller {
    pub(super) fn key(self, id: &str) -> Key {
        Key { member: self.member, id: id.into() }
    }
}

/// Stands for what a sender wrote. Only one sender's messages with one id are ever compared, so 64
/// bits are plenty. It is never stored on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    pub(super) fn of(target_id: &str, message: &WireMessage<'_>) -> Self {
        let WireMessage {
            text, attachments, expects_reply, reply_to, supersedes, retry_of, ..
        } = message;
        let content = (target_id, text.respelled(), attachments.map(Value::raw));
        Self(foldhash::quality::FixedState::default().hash_one((
            content,
            expects_reply,
            reply_to,
            supersedes,
            retry_of,
        )))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Sent {
    fingerprint: Fingerprint,
    verdict: Result<Delivery, Box<Failure>>,
    /// Its receiver, or the owner of the mailbox that holds it.
    pub(super) to: Option<SessionId>,
    /// When it went to its receiver, in the router's sequence.
    pub(super) delivered_tick: Option<u64>,
    pub(super) is_ask: bool,
    pub(super) hold: Hold,
}

/// What keeps a message in memory.
#[derive(Clone, Debug)]
pub(super) enum Hold {
    Ask(Box<OpenAsk>),
    Mail(u64),
    /// Nothing: it is finished, and is the `serial`th to be so.
    Until {
        due: Instant,
        serial: u64,
    },
}

impl Sent {
    pub(super) fn set_verdict(&mut self, verdict: Verdict) {
        self.verdict = verdict.map_err(Box::new);
    }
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

    pub(super) fn get(&mut self, now: Instant, key: &Key) -> Option<&mut Sent> {
        self.sent
            .get_mut(key)
            .filter(|sent| !matches!(sent.hold, Hold::Until { due, .. } if now >= due))
    }

    /// The verdict that a resend gets again, or `None` if it is to be judged afresh.
    pub(super) fn replay(
        &mut self,
        now: Instant,
        key: &Key,
        fingerprint: Fingerprint,
    ) -> Option<Verdict> {
        let sent = self.get(now, key)?;
        match sent.verdict.clone().map_err(|failure| *failure) {
            _ if sent.fingerprint != fingerprint => Some(Err(Failure::IdReuse)),
            Err(Failure::Rebound) => None,
            verdict => Some(verdict),
        }
    }

    /// Remembers a verdict: while `hold` lasts, and then for a time.
    pub(super) fn record(
        &mut self,
        now: Instant,
        key: &Key,
        fingerprint: Fingerprint,
        verdict: Verdict,
        to: Option<SessionId>,
        hold: Option<Hold>,
    ) {
        let is_ask = matches!(hold, Some(Hold::Ask(_)));
        let hold = hold.unwrap_or_else(|| self.next_finished(now, key));
        let sent = Sent {
            fingerprint,
            verdict: verdict.map_err(Box::new),
            to,
            delivered_tick: None,
            is_ask,
            hold,
        };
        if let Some(old) = self.sent.insert(key.clone(), sent) {
            self.unroute(key, old.to);
        }
    }

    /// Ends a message's hold, and returns it. From now on it is remembered only for a time.
    pub(super) fn finish(&mut self, now: Instant, key: &Key) -> Option<Hold> {
        self.sent.get(key).filter(|sent| !matches!(sent.hold, Hold::Until { .. }))?;
        let until = self.next_finished(now, key);
        self.sent.get_mut(key).map(|sent| core::mem::replace(&mut sent.hold, until))
    }

    /// Notes that a message has gone to a receiver, which sends receipts if it is a stock client.
    pub(super) fn route(&mut self, key: &Key, to: SessionId, tick: u64, stock: bool) {
        let Some(sent) = self.sent.get_mut(key) else { return };
        sent.delivered_tick = Some(tick);
        if stock {
            self.senders.insert(Key { member: to, id: key.id.clone() }, key.member);
        }
    }

    /// Notes that mail has moved to another mailbox.
    pub(super) fn redirect(&mut self, key: &Key, to: SessionId) {
        let Some(sent) = self.sent.get_mut(key) else { return };
        sent.delivered_tick = None;
        let former = sent.to.replace(to);
        self.unroute(key, former);
    }

    /// The message that a receiver knows by this id.
    pub(super) fn received(&self, by: &Key) -> Option<Key> {
        self.senders.get(by).map(|&member| Key { member, id: by.id.clone() })
    }

    /// Forgets what is too old, and more while there is too much.
    pub(super) fn prune(&mut self, now: Instant) {
        while self
            .finished
            .front()
            .is_some_and(|&(_, due)| now >= due || self.finished.len() >= limits::HISTORY)
        {
            let Some((key, _)) = self.finished.pop_front() else { return };
            if let hashbrown::hash_map::Entry::Occupied(entry) = self.sent.entry(key)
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
        let Some(member) = to.filter(|_| !self.senders.is_empty()) else { return };
        let received = Key { member, id: key.id.clone() };
        if self.senders.get(&received) == Some(&key.member) {
            self.senders.remove(&received);
        }
    }
}
