//! Telling a stock asker that its target has left, after a grace in which the target may return.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use core::time::Duration;

use unwedge_core::{Instant, Peer, SessionId};

use crate::frame::{
    BrokerFrame, Content, Envelope, Message, NewMessage, Profile, Raw, Timing, encode,
};
use crate::types::{Map, Uuids};

/// Starts the id of a message that the broker wrote.
pub(crate) const NOTICE_ID: &str = "broker-notice-";
/// pi reconnects after a second, and still remembers what it was asked.
const GRACE: Duration = Duration::from_secs(3);

/// The sessions in whose name a notice may yet be written.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notices {
    left: Map<SessionId, (Profile, Instant)>,
    deadlines: BTreeSet<(Instant, SessionId)>,
}

impl Notices {
    pub(crate) fn begin_grace(&mut self, now: Instant, session: SessionId, profile: Profile) {
        self.left.insert(session, (profile, now + GRACE));
        self.deadlines.insert((now + GRACE, session));
    }

    pub(crate) fn end_grace(&mut self, session: SessionId) {
        if let Some((_, due)) = self.left.remove(&session) {
            self.deadlines.remove(&(due, session));
        }
    }

    pub(crate) fn is_in_grace(&self, session: SessionId) -> bool {
        self.left.contains_key(&session)
    }

    /// The grace that ends first.
    pub(crate) fn next_deadline(&self) -> Option<(Instant, SessionId)> {
        self.deadlines.first().copied()
    }

    /// A stock client wakes only for a reply from its target, so the broker writes one in its name.
    pub(crate) fn notice(
        &self,
        now_ms: u64,
        (target, who): (SessionId, &Peer),
        ask: &str,
        uuids: &mut Uuids,
    ) -> Option<String> {
        let (profile, _) = self.left.get(&target)?;
        let text = format!(
            "[broker notice] NOT an answer or approval: {who} left before it answered. \
             If it comes back and replies, that will arrive as a new message."
        );
        let message = encode(&NewMessage {
            id: &format!("{NOTICE_ID}{}", uuids.next()),
            timestamp: now_ms,
            content: Content { text: &text, attachments: None },
            expects_reply: false,
            reply_to: Some(ask),
            failed: false,
        });
        let message = Message::parse(Raw(&message)).ok()?.relayed(Timing::OnTime, now_ms, now_ms);
        Some(BrokerFrame::Message(Envelope::stock(profile, &message)).encode())
    }
}
