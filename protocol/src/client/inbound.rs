//! What a client remembers of the messages that it gets: the asks to answer, and the mail.

use unwedge_core::session::Progress;

use crate::frame::ClientFrame;
use crate::prelude::*;

/// An ask to this session: its asker's id and its own.
pub(super) type AskId = (String, String);

/// The asks whose answers are still wanted, with their deadlines.
#[derive(Clone, Debug, Default)]
pub(super) struct Wanted {
    asks: BTreeMap<AskId, Instant>,
    prune_at: usize,
}

impl Wanted {
    pub(super) fn contains(&self, ask: &AskId) -> bool {
        self.asks.contains_key(ask)
    }

    pub(super) fn insert(&mut self, now: Instant, ask: AskId, due: Instant) {
        // A stock broker never says that an ask has ended.
        if self.asks.len() >= self.prune_at {
            self.asks.retain(|_, due| *due > now);
            self.prune_at = 64 + 2 * self.asks.len();
        }
        self.asks.insert(ask, due);
    }

    pub(super) fn remove(&mut self, ask: &AskId) -> bool {
        self.asks.remove(ask).is_some()
    }
}

/// The frame that tells the broker how far a message has got.
pub(super) fn progress_frame(progress: Progress, mail_id: u64) -> ClientFrame<'static> {
    match progress {
        Progress::Attempts(attempts) => ClientFrame::MailAttempts { mail_id, attempts },
        Progress::Handled => ClientFrame::MailAck { mail_id },
        Progress::Rejected => ClientFrame::MailReject { mail_id },
    }
}

/// More than a broker lets a client have unacknowledged, and so more than it can send again.
const REMEMBERED_MAIL: usize = 65_536;

/// Recent mail. A broker sends it again on each connection, until it has heard of its end.
#[derive(Clone, Debug, Default)]
pub(super) struct SeenMail {
    /// By number. A broker whose clock went back can reuse one, so each has a digest of its id.
    mail: BTreeMap<u64, (u64, Progress)>,
    /// Those that have ended, oldest first.
    ended: VecDeque<u64>,
}

impl SeenMail {
    /// Notes mail that has come, and returns its progress if it has come before.
    pub(super) fn note(&mut self, number: u64, id: &str, attempts: u32) -> Option<Progress> {
        let earlier = self.mail.get(&number).filter(|(own, _)| *own == digest(id)).map(|it| it.1);
        if earlier.is_none() {
            self.mail.insert(number, (digest(id), Progress::Attempts(attempts)));
        }
        earlier
    }

    pub(super) fn set(&mut self, number: u64, progress: Progress) {
        self.mail.entry(number).and_modify(|(_, own)| *own = progress);
        if !matches!(progress, Progress::Attempts(_)) {
            self.ended.push_back(number);
            if self.ended.len() > REMEMBERED_MAIL {
                self.ended.pop_front().map(|oldest| self.mail.remove(&oldest));
            }
        }
    }
}
