//! Wakers that are collected under a lock, and woken after it.

use alloc::vec::Vec;
use core::task::Waker;

/// The wakers to wake once a lock is unlocked.
///
/// Waking a waker may run any code, and so may dropping it. That code could take the same lock. So a
/// waker that is merely no longer needed comes here too, at the price of a spurious wake-up.
#[derive(Clone, Debug, Default)]
pub struct Wakes {
    /// Nearly always there is just one waker, which then needs no allocation.
    first: Option<Waker>,
    /// Any further wakers. It is an `Option` so that the common case has no `Vec` to drop.
    rest: Option<Vec<Waker>>,
}

impl Wakes {
    /// Adds a waker, if there is one.
    #[inline]
    pub fn push(&mut self, waker: Option<Waker>) {
        if self.first.is_none() {
            self.first = waker;
        } else if let Some(waker) = waker {
            self.rest.get_or_insert_default().push(waker);
        }
    }

    /// Makes `stored` wake the same async task as `waker`, and takes over the waker that this replaces.
    #[inline]
    pub fn store(&mut self, stored: &mut Option<Waker>, waker: &Waker) {
        let is_up_to_date = stored.as_ref().is_some_and(|old| old.will_wake(waker));
        if !is_up_to_date {
            let replaced = stored.replace(waker.clone());
            self.push(replaced);
        }
    }

    /// Wakes them all. The caller must not hold the lock any more.
    #[inline(always)]
    pub fn wake(self) {
        let Self { first, rest } = self;
        if let Some(first) = first {
            first.wake();
        }
        if let Some(rest) = rest {
            wake_all(rest);
        }
    }
}

/// Kept out of line, so that [`Wakes::wake`] is small enough to inline everywhere.
#[cold]
fn wake_all(wakers: Vec<Waker>) {
    for waker in wakers {
        waker.wake();
    }
}
