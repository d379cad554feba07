//! How the broker names a message, a wait or a task.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use unwedge_core::SessionId;

/// A session, and the id that it has chosen for one of its messages, waits or tasks. The id alone
/// is not enough, since two sessions may choose the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub(crate) session: SessionId,
    pub(crate) id: Arc<str>,
}

impl Key {
    pub(crate) fn new(session: SessionId, id: &str) -> Self {
        Self { session, id: id.into() }
    }

    /// The keys in `map` that belong to `session`.
    pub(crate) fn all_of<T>(
        session: SessionId,
        map: &BTreeMap<Self, T>,
    ) -> impl Iterator<Item = &Self> {
        // Keys sort by session first, and the empty id sorts before any other.
        let lowest = Self::new(session, "");
        map.range(lowest..).map(|(key, _)| key).take_while(move |key| key.session == session)
    }
}
