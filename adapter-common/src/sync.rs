//! Locks. The loom tests compile the hub against their own version of this module.

pub(crate) use std::sync::Mutex;
use std::sync::{MutexGuard, PoisonError};

/// Takes a lock, even one that a panic has poisoned: clean-up must still run.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
