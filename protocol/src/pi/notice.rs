//! Messages that the broker writes, such as the one that tells a stock asker that its target has
//! left, after a grace in which the target may return.

use crate::frame::{Content, Envelope, Message, NewMessage, Profile, Raw, Timing, encode, field};
use crate::prelude::*;
use crate::session::Connected;

/// Starts the id of a message that the broker wrote.
pub(crate) const NOTICE_ID: &str = "broker-notice-";
/// pi reconnects after a second, and still remembers what it was asked.
const GRACE: Duration = Duration::from_secs(3);

/// The sessions in whose name a notice may yet be written.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notices {
    left: Map<SessionId, (Peer, Profile, Instant)>,
    written: u64,
    deadlines: BTreeSet<(Instant, SessionId)>,
}

impl Notices {
    pub(crate) fn begin_grace(&mut self, now: Instant, of: Connected) {
        self.left.insert(of.id, (of.who.peer(), of.profile.clone(), now + GRACE));
        self.deadlines.insert((now + GRACE, of.id));
    }

    pub(crate) fn end_grace(&mut self, session: SessionId) {
        if let Some((.., due)) = self.left.remove(&session) {
            self.deadlines.remove(&(due, session));
        }
    }

    /// Whether a session has returned within its grace, but not as the process that it was.
    pub(crate) fn is_another_process(&self, session: Connected) -> bool {
        let before = self.left.get(&session.id);
        before.is_some_and(|(_, before, _)| super::rival_pid(before, session.profile).is_some())
    }

    pub(crate) fn is_in_grace(&self, session: SessionId) -> bool {
        self.left.contains_key(&session)
    }

    /// The grace that ends first.
    pub(crate) fn next_deadline(&self) -> Option<(Instant, SessionId)> {
        self.deadlines.first().copied()
    }

    /// A stock client wakes only for a reply from its target, so the broker writes one in its name.
    pub(crate) fn notice(&mut self, now_ms: u64, target: SessionId, ask: &str) -> Option<String> {
        let (who, profile, _) = self.left.get(&target)?;
        let text: &str = &format!(
            "[broker notice] NOT an answer or approval: {who} left before it answered. \
             If it comes back and replies, that will arrive as a new message."
        );
        self.written += 1;
        let epoch: String = field(&profile.object().ok()?, "endpointEpoch").ok()?;
        notice(now_ms, profile, &format!("{epoch}-{}", self.written), text, Some(ask))
    }
}

/// The frame of a message in the name of `from`. `tag` makes its id unique.
pub(crate) fn notice(
    now_ms: u64,
    from: &Profile,
    tag: &str,
    text: &str,
    reply_to: Option<&str>,
) -> Option<String> {
    let (id, content) = (&format!("{NOTICE_ID}{tag}"), Content { text, attachments: None });
    let new = NewMessage { id, timestamp: now_ms, content, reply_to, ..Default::default() };
    let new = Message::parse(Raw(&encode(&new))).ok()?.relayed(Timing::OnTime, now_ms, now_ms);
    Some(Envelope::new(from).around(&new))
}
