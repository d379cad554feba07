//! The locks that shared state is kept under.
//!
//! The loom tests compile some of this crate's files, such as the hub's, against their own version of
//! this module, in which these names are loom's types. Those files must therefore import their locks
//! from here.

use std::sync::PoisonError;
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard};

/// Takes a lock, even one that a panic has poisoned: clean-up must still run.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
