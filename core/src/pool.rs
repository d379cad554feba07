//! `Pool`, the name and size of a set of slots.

use alloc::string::String;
use core::fmt;

/// A pool is cloned for each claim, so its name is shared. `Arc` exists only on processors that have
/// atomic pointers, and on others the name is copied.
#[cfg(target_has_atomic = "ptr")]
pub(crate) type SharedKey = alloc::sync::Arc<PoolKey>;
#[cfg(not(target_has_atomic = "ptr"))]
pub(crate) type SharedKey = alloc::boxed::Box<PoolKey>;

/// A named set of slots, which sessions hold and wait for in turn. A lock is a pool of one.
///
/// This is only a description. The pool exists while anyone holds or waits for one of its slots,
/// and meanwhile all must agree on its size. Names are compared exactly.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    pub(crate) key: SharedKey,
    slots: usize,
}

/// What tells one pool from another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PoolKey {
    /// `None` for the default scope. An empty string would do, but `memcmp` is very slow on empty
    /// strings on some processors, and keys are compared for each claim.
    scope: Option<String>,
    name: String,
}

impl Pool {
    /// A pool of this many slots.
    pub fn new(name: impl Into<String>, slots: usize) -> Self {
        Self { key: PoolKey { scope: None, name: name.into() }.into(), slots }
    }

    /// A pool of one slot.
    pub fn lock(name: impl Into<String>) -> Self {
        Self::new(name, 1)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// How many slots it has.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// The pool of this name in one of a broker's scopes.
    #[doc(hidden)]
    pub fn in_scope(self, scope: &str) -> Self {
        let scope = if scope.is_empty() { None } else { Some(scope.into()) };
        Self { key: PoolKey { scope, name: self.name().into() }.into(), ..self }
    }
}

/// Such as `lock "db"`, or `pool "workers"`.
impl fmt::Display for Pool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.slots == 1 { "lock" } else { "pool" };
        write!(out, "{kind} {:?}", self.name())
    }
}
