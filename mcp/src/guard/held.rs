//! Requests and answers that shared a line of the server's with other text, held back for a moment.
//!
//! Such a one may be the real message, after a `working...` with no line feed. It may also be a log of
//! the message that is about to follow, or of another service's with the same id. So it counts only if no
//! message of its kind and id comes on a line of its own meanwhile.

use crate::prelude::*;
use crate::rpc::{Id, Kind};

const DELAY: Duration = Duration::from_millis(250);
/// Past so many, the oldest is due at once.
const MAX_HELD: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Key {
    Request(Id),
    Answer(Id),
}

impl Key {
    pub(super) fn of(kind: Kind<'_>) -> Option<Self> {
        match kind {
            Kind::Request(id) => Some(Self::Request(Id::of(id))),
            Kind::Response(Some(id)) | Kind::Incomplete(id) => Some(Self::Answer(Id::of(id))),
            Kind::Response(None) | Kind::Notification | Kind::Other => None,
        }
    }
}

#[derive(Debug)]
pub(super) enum Part {
    Whole(String),
    /// The outline of one that cannot be read.
    Broken(String),
}

/// The oldest first.
#[derive(Debug, Default)]
pub(super) struct Held(VecDeque<(Instant, Key, Part)>);

impl Held {
    pub(super) fn push(&mut self, now: Instant, key: Key, part: Part) {
        self.0.push_back((now + DELAY, key, part));
    }

    /// A message of this kind and id has been passed on.
    pub(super) fn withdraw(&mut self, kind: Kind<'_>) {
        if !self.0.is_empty()
            && let Some(key) = Key::of(kind)
        {
            self.0.retain(|(_, held, _)| *held != key);
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.0.front().map(|(due, ..)| *due)
    }

    pub(super) fn pop_if_due(&mut self, now: Instant) -> Option<Part> {
        if self.next_due()? <= now || self.0.len() > MAX_HELD { self.pop() } else { None }
    }

    pub(super) fn pop(&mut self) -> Option<Part> {
        self.0.pop_front().map(|(.., part)| part)
    }
}
