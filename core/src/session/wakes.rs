//! The wakers that a step has set off.

use alloc::vec::Vec;
use core::task::Waker;

/// Wakers to be woken once the lock is released, since a waker may run any code, also when dropped.
#[derive(Clone, Debug, Default)]
pub struct Wakes {
    /// Nearly always there is just one, which needs no allocation.
    first: Option<Waker>,
    rest: Option<Vec<Waker>>,
}

impl Wakes {
    #[inline]
    pub fn push(&mut self, waker: Option<Waker>) {
        match (&self.first, waker) {
            (None, waker) => self.first = waker,
            (Some(_), Some(waker)) => self.rest.get_or_insert_default().push(waker),
            (Some(_), None) => {}
        }
    }

    /// Stores `waker` in `place`, unless it is there already.
    #[inline]
    pub fn store(&mut self, place: &mut Option<Waker>, waker: &Waker) {
        if !place.as_ref().is_some_and(|old| old.will_wake(waker)) {
            self.push(place.replace(waker.clone()));
        }
    }

    #[inline(always)]
    pub fn wake(self) {
        #[cold]
        fn wake_all(wakers: Vec<Waker>) {
            for waker in wakers {
                waker.wake();
            }
        }
        let Self { first, rest } = self;
        if let Some(first) = first {
            first.wake();
        }
        if let Some(rest) = rest {
            wake_all(rest);
        }
    }
}
