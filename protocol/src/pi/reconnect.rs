//! The *reconnect window* of a session whose connection has ended.
//!
//! pi reconnects a second after its connection breaks, and still remembers what it was asked. So
//! its pi askers go on waiting for a short time. If it is not back by then, or if another process
//! comes back with its id, each of them gets a system message in its name.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use core::time::Duration;

use unwedge_core::{Instant, Peer, SessionId};

use super::{SystemMessage, pid_if_different};
use crate::broker::identity::Connected;
use crate::frame::{Profile, field};
use crate::hash::Map;

/// The second after which pi reconnects, and a guessed margin for a busy machine.
const WINDOW_LENGTH: Duration = Duration::from_secs(3);

/// What is kept of a session during its window.
#[derive(Clone, Debug)]
struct Window {
    peer: Peer,
    /// The profile that it had on the connection that has ended.
    profile: Profile,
    deadline: Instant,
}

/// # Invariants
///
/// - `deadlines` has the deadline of each window, and no other.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReconnectWindows {
    windows: Map<SessionId, Window>,
    deadlines: BTreeSet<(Instant, SessionId)>,
    /// How many system messages have been written, which makes their ids unique.
    system_message_count: u64,
}

impl ReconnectWindows {
    pub(crate) fn open(&mut self, now: Instant, session: Connected) {
        let deadline = now + WINDOW_LENGTH;
        let window =
            Window { peer: session.identity.peer(), profile: session.profile.clone(), deadline };
        let replaced = self.windows.insert(session.id, window);
        debug_assert!(
            replaced.is_none(),
            "a window has stayed open while its session was connected"
        );
        self.deadlines.insert((deadline, session.id));
    }

    pub(crate) fn close(&mut self, session: SessionId) {
        if let Some(window) = self.windows.remove(&session) {
            self.deadlines.remove(&(window.deadline, session));
        }
    }

    pub(crate) fn is_open(&self, session: SessionId) -> bool {
        self.windows.contains_key(&session)
    }

    /// The sessions whose window is open.
    pub(crate) fn sessions(&self) -> impl Iterator<Item = SessionId> {
        self.windows.keys().copied()
    }

    /// Whether a session has returned within its window, but as another process.
    pub(crate) fn is_different_process(&self, session: Connected) -> bool {
        let Some(window) = self.windows.get(&session.id) else { return false };
        pid_if_different(&window.profile, session.profile).is_some()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(deadline, _)| deadline)
    }

    /// A session whose window has run out. The caller must [close](Self::close) it.
    pub(crate) fn first_expired(&self, now: Instant) -> Option<SessionId> {
        let &(deadline, session) = self.deadlines.first()?;
        if now >= deadline { Some(session) } else { None }
    }

    /// The frame that wakes a pi asker whose `target` has left. It is written from the profile in
    /// the target's window, so the caller must keep that open until it has ended the target's asks.
    pub(crate) fn target_left_message(
        &mut self,
        now_ms: u64,
        target: SessionId,
        ask_id: &str,
    ) -> Option<String> {
        let Some(Window { peer, profile, .. }) = self.windows.get(&target) else {
            debug_assert!(false, "a window was closed before its askers were told");
            return None;
        };
        let text = format!(
            "{peer} left before it answered. If it comes back and replies, that will arrive as a \
             new message."
        );
        let profile = profile.clone();
        self.system_reply(now_ms, &profile, ask_id, &text)
    }

    /// The frame that wakes a pi asker with a system message, in the name of the ask's `target`.
    pub(crate) fn system_reply(
        &mut self,
        now_ms: u64,
        target: &Profile,
        ask_id: &str,
        text: &str,
    ) -> Option<String> {
        // The count starts again with each broker, so the id also has the random epoch of the
        // target's registration. `Profile::new` has put that in the profile, so neither step can
        // fail.
        let epoch: String = field(&target.object().ok()?, "endpointEpoch").ok()?;
        self.system_message_count += 1;
        let id_suffix = format!("{epoch}-{}", self.system_message_count);

        SystemMessage { from: target, id_suffix: &id_suffix, text, reply_to: Some(ask_id) }
            .frame(now_ms)
    }

    pub(crate) fn assert_invariants(&self) {
        let expected = self.windows.iter().map(|(&session, window)| (window.deadline, session));
        assert_eq!(self.deadlines, expected.collect());
    }
}
