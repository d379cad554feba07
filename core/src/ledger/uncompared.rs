//! A wrapper for fields that `==`, `<`, `Hash` and `Debug` are to skip.

use core::cmp::Ordering;
use core::fmt;
use core::hash::{Hash, Hasher};

/// A value that is equal to every other, so that derived traits ignore the field that holds it.
///
/// The ledger wraps slab indices in this. Which index a wait gets depends on the order in which
/// earlier waits have ended. Two ledgers with the same waits must be equal regardless, so that the
/// model checks in `verification/ledger` recognise a state that they have visited.
#[derive(Clone, Copy)]
pub(super) struct Uncompared<T>(pub(super) T);

impl<T> fmt::Debug for Uncompared<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("..")
    }
}

impl<T> PartialEq for Uncompared<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Uncompared<T> {}

impl<T> PartialOrd for Uncompared<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Uncompared<T> {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl<T> Hash for Uncompared<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
