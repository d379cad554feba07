//! The wakers of futures that wait on a session without a request, such as that of `recv`.

use alloc::vec::Vec;
use core::mem;
use core::task::Waker;

use super::{Token, Wakes};

/// A future that is being polled: a token that stays the same from poll to poll, and its waker.
pub type Listener<'a> = (Token, &'a Waker);

/// What a listener waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// A message has come into the inbox.
    Inbox,
    /// A message that this session has sent has bounced.
    Undelivered,
    /// An ask to this session has ended, or the session has.
    Endings,
}

/// The listeners of one session. Each is woken once, and registers again if it goes on waiting.
///
/// A waker that is replaced or removed is handed to the [`Wakes`] too, since it must not be dropped
/// under the caller's lock.
///
/// # Invariants
/// - No two entries have the same token.
#[derive(Clone, Debug, Default)]
pub(super) struct Listeners {
    entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
struct Entry {
    token: Token,
    topic: Topic,
    waker: Waker,
}

impl Listeners {
    /// Has the next event of `topic` wake the listener.
    #[inline]
    pub(super) fn register(&mut self, topic: Topic, listener: Listener<'_>, wakes: &mut Wakes) {
        let (token, waker) = listener;
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.token == token) else {
            self.entries.push(Entry { token, topic, waker: waker.clone() });
            return;
        };

        debug_assert_eq!(entry.topic, topic, "a listener has changed its topic");
        if !entry.waker.will_wake(waker) {
            let replaced = mem::replace(&mut entry.waker, waker.clone());
            wakes.push(Some(replaced));
        }
    }

    /// Removes a listener whose future is being dropped.
    pub(super) fn remove(&mut self, token: Token, wakes: &mut Wakes) {
        for entry in self.entries.extract_if(.., |entry| entry.token == token) {
            wakes.push(Some(entry.waker));
        }
    }

    /// Wakes and removes the listeners of `topic`.
    #[inline]
    pub(super) fn notify(&mut self, topic: Topic, wakes: &mut Wakes) {
        // The first two arms only spare the common cases the cost of `extract_if`.
        match self.entries.as_slice() {
            [] => {}
            [only] if only.topic == topic => {
                let only = self.entries.pop();
                wakes.push(only.map(|entry| entry.waker));
            }
            _ => {
                for entry in self.entries.extract_if(.., |entry| entry.topic == topic) {
                    wakes.push(Some(entry.waker));
                }
            }
        }
    }

    /// Wakes and removes every listener.
    pub(super) fn notify_all(&mut self, wakes: &mut Wakes) {
        for entry in self.entries.drain(..) {
            wakes.push(Some(entry.waker));
        }
    }

    pub(super) fn assert_invariants(&self) {
        for (index, entry) in self.entries.iter().enumerate() {
            let is_duplicate = self.entries[..index].iter().any(|other| other.token == entry.token);
            assert!(!is_duplicate, "a listener is registered twice");
        }
    }
}
