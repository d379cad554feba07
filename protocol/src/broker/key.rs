//! How the broker names a message or a wait.

use crate::frame::{Code, Refusal};
use crate::prelude::*;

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

    /// A session's keys in a map.
    pub(super) fn all_of<T>(
        session: SessionId,
        map: &BTreeMap<Self, T>,
    ) -> impl Iterator<Item = &Self> {
        let from_its_first = map.range(Self::new(session, "")..).map(|(key, _)| key);
        from_its_first.take_while(move |key| key.session == session)
    }
}

pub(super) fn id_reused() -> Box<Refusal> {
    Code::EMessageIdReuse.because("Message id was reused with different authored content")
}
